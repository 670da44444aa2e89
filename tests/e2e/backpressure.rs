//! Delivery that is held back: by an operator, or for a sink's consumers.

use crate::harness::*;

/// More log than `max_retained_log = '1MiB'`.
const BULK: &str = "INSERT INTO ev SELECT id, 0, repeat('x', 500) FROM generate_series(1001, 5999) id";

#[test]
fn lagging_consumers_warn_then_pause_the_sink_which_spools_past_the_limit() {
    let db = Database::new(&Load::table("ev", 10));
    let config = |limit: &str, thresholds: &str| {
        let backpressure = format!("backpressure = {{ groups = ['{}', 'absent'], {thresholds} }}", db.name);
        db.source(&format!("max_retained_log = '{limit}'")) + &db.kafka_sink(&KAFKA, &backpressure)
    };
    let by_count = "warn_at = 20, pause_at = 100, resume_at = 50";
    let (service, topic) = (Service::start(&config("1TiB", by_count)), db.topic("ev"));
    let lags_by = |messages: u64| {
        service.wait_for(&format!("it lags by {messages}"), |status| {
            status["sinks"][0]["consumers"][0]["messages"] == messages
        })
    };
    service.catch_up(&db);
    KAFKA.commit_for_group(&db.name, &topic, 0, 0);
    let status = lags_by(10);
    assert!(
        status["condition"] == "normal" && status["sinks"][0]["consumers"][0]["seconds"].as_f64() > Some(0.0),
        "{status}"
    );

    db.run("INSERT INTO ev SELECT generate_series(11, 100), 0");
    assert_contains(&service.wait_for_screen("lags by over 20 messages"), "db: degraded");
    db.run("INSERT INTO ev VALUES (101, 0)");
    assert_contains(&service.wait_for_screen("db: paused"), "lags by up to 101 messages");
    let metrics = service.request("GET", "/metrics", &[], "").1;
    assert_contains(&metrics, &format!(r#"group="{}",topic="{topic}",partition="0"}} 101"#, db.name));

    db.run("INSERT INTO ev VALUES (1000, 0)");
    let status = service.wait_for("a change waits", |status| status["lag_seconds"].as_f64() > Some(1.0));
    assert_eq!(status["bottleneck"]["stage"], "consumers");
    db.run(BULK);
    KAFKA.commit_for_group(&db.name, &topic, 0, 50);
    lags_by(51);
    let status = service.wait_for("changes have waited", |status| status["lag_seconds"].as_f64() > Some(4.0));
    assert_eq!((KAFKA.record_count(&topic), status["sinks"][0]["spooled_events"].as_u64()), (101, Some(0)));
    assert_eq!(status["bottleneck"]["stage"], "consumers");

    service.reload(&config("1MiB", by_count));
    service.wait_for("it spools", |status| {
        status["sinks"][0]["spooled_events"] == 5000 && status["sinks"][0]["spool_is_only_copy"] == true
    });
    assert_eq!(KAFKA.record_count(&topic), 101);
    KAFKA.commit_for_group(&db.name, &topic, 0, 51);
    service.sandbox.wait_until("it goes on", PATIENCE, || (KAFKA.record_count(&topic) > 101).then_some(()));

    service.reload(&config("1MiB", "pause_at = '1h', warn_at = '1s'"));
    service.wait_for_screen("lags by over 1s");
    lags_by(5101 - 51);
    KAFKA.commit_for_group(&db.name, &topic, 0, 5101);
    assert_eq!(service.wait_until_healthy()["restarts"], 0);
    let events = Events::from_kafka(&KAFKA, &topic);
    assert!(events.len() == 5101 && events.fold() == db.rows("ev"));
}

#[test]
fn a_pause_outlasts_a_restart_and_repeats_nothing() {
    let db = Database::new(&Load::table("ev", 1));
    let service = Service::start(&db.to_file(""));
    service.catch_up(&db);
    service.cli(&["pause", "db"]).expect(0);
    db.run("INSERT INTO ev VALUES (2, 0)");
    let status = service.wait_for("the change waits", |status| status["lag_seconds"].as_f64() > Some(1.0));
    assert_eq!([&status["condition"], &status["health"]], ["paused", "DEGRADED"]);
    service.stop();
    assert_contains(&service.once().expect(1).stderr, "it was paused");

    service.spawn();
    assert_contains(&service.wait_for_screen("db: paused"), "wakeline resume db");
    assert_eq!(service.events().len(), 1);
    service.cli(&["resume", "db"]).expect(0);
    assert_eq!(service.all_events(&db).operations(), ["SNAPSHOT", "INSERT"]);
}

#[test]
fn a_paused_snapshot_keeps_no_transaction_open() {
    let db = Database::new(&Load::table("ev", 20_000));
    db.run("CREATE TABLE keyless AS SELECT generate_series(1, 5000) n; ALTER TABLE keyless REPLICA IDENTITY FULL");
    let service = Service::new(&db.to_file("snapshot_rate = 1000"));
    service.spawn();
    let screen = service.wait_for_screen(" s left");
    assert!(screen.contains("....]") && screen.contains("% public."), "{screen}");
    service.cli(&["pause", "db"]).expect(0);
    service.wait_for_screen("db: paused");
    let open =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'";
    service.wait_for("every snapshot waits", |status| {
        status["snapshots"].as_array().unwrap().iter().all(|snapshot| snapshot["state"] == "queued")
    });
    service.sandbox.wait_until("its transactions have ended", PATIENCE, || (db.value(open) == "0").then_some(()));

    service.reload(&db.to_file(""));
    service.cli(&["resume", "db"]).expect(0);
    let events = service.all_events(&db);
    assert!(events.of("ev").len() == 20_000 && events.of("keyless").fold() == db.rows("keyless"));
}
