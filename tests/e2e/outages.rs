//! A broker or a network that stops answering harms neither the source nor the data.

use std::time::{Duration, Instant};

use wakeline_services::{Kafka, Postgres, Proxy, wait_until};

use crate::harness::*;

const WIDE: &str = "CREATE TABLE ev (id int PRIMARY KEY, body text)";

fn insert(db: &Database, ids: std::ops::Range<u32>) {
    db.run(&format!(
        "INSERT INTO ev SELECT id, repeat(md5(id::text), 8) FROM generate_series({}, {}) id",
        ids.start,
        ids.end - 1
    ));
}

#[test]
fn a_long_broker_outage_costs_no_memory_no_data_and_no_shutdown() {
    let postgres = Postgres::builder().setting("wal_sender_timeout", "3s").start();
    let (kafka, db) = (Kafka::builder().start(), Database::on(&postgres, WIDE));
    let service = Service::start(&format!("memory_budget = '8MiB'\n{}{}", db.source(""), db.kafka_sink(&kafka, "")));
    insert(&db, 0..5_000);
    service.catch_up(&db);
    let (reader, resting) = (db.slot("active_pid"), service.usage().rss_bytes);

    kafka.stop();
    (0..12).for_each(|part| insert(&db, 5_000 + part * 20_000..25_000 + part * 20_000));
    let (began, end) = (Instant::now(), db.value("SELECT pg_current_wal_lsn()"));
    service.wait_for("the server's time-out has passed twice, and it says why it waits", |status| {
        assert!(status["buffered_bytes"].as_u64().unwrap() <= 8 << 20, "{status}");
        let names_cause = status.to_string().contains("cannot reach Kafka");
        began.elapsed() > Duration::from_secs(6) && status["health"] == "DEGRADED" && names_cause
    });
    assert_eq!((service.get("/health")["status"].as_str(), db.slot("active_pid")), (Some("DEGRADED"), reader));
    assert!(service.usage().rss_bytes < resting + (16 << 20), "70 MB of rows are waiting");

    assert!(postgres.stop("fast", Duration::from_secs(10)), "the server could not shut down");
    postgres.start_again();
    assert_eq!(db.slot(&format!("confirmed_flush_lsn < '{end}'")), "t");
    kafka.start_again();
    service.catch_up(&db);
    assert!(Events::from_kafka(&kafka, &db.topic("ev")).fold() == db.rows("ev"));

    db.run("CREATE TABLE uncaptured AS SELECT 1 n");
    assert!(postgres.stop("fast", Duration::from_secs(10)), "the server could not shut down");
}

#[test]
fn the_source_is_not_confirmed_past_what_a_frozen_broker_has_acknowledged() {
    let (kafka, db) = (Kafka::builder().start(), Database::new(WIDE));
    let service = Service::start(&(db.source("") + &db.kafka_sink(&kafka, "partitions = 4")));
    insert(&db, 0..150_000);
    let end = db.value("SELECT pg_current_wal_lsn()");
    wait_until("delivery has begun", PATIENCE, || (kafka.record_count(&db.topic("ev")) > 0).then_some(()));
    kafka.freeze();
    service.wait_for_text("cannot reach Kafka");
    assert_eq!(db.slot(&format!("confirmed_flush_lsn < '{end}'")), "t");
    service.kill();
    // Even with the state lost, the slot alone must bring the rest.
    std::fs::remove_dir_all(service.path("state")).unwrap();
    service.configure(&(db.source("snapshot = 'never'") + &db.kafka_sink(&kafka, "")));
    kafka.thaw();
    service.spawn();
    service.catch_up(&db);
    assert!(Events::from_kafka(&kafka, &db.topic("ev")).fold() == db.rows("ev"));
}

#[test]
fn a_connection_that_goes_silent_is_noticed_and_replaced() {
    let postgres = Postgres::builder().setting("wal_sender_timeout", "5s").start();
    let (db, proxy) = (Database::on(&postgres, WIDE), Proxy::start(postgres.port()));
    let url = db.url().replace(&postgres.port().to_string(), &proxy.port().to_string());
    let service = Service::start(&(db.source_at(&url, "") + Service::FILE_SINK));
    proxy.stall();
    insert(&db, 0..10);
    let status = service.wait_for_text("has sent nothing");
    assert_eq!(status["health"], "DEGRADED");
    service.wait_for_text("has not answered");
    proxy.resume();
    assert_eq!(service.all_events(&db).fold(), db.rows("ev"));
}

#[test]
fn past_the_limit_the_log_is_released_and_the_spool_delivers_it_across_a_kill() {
    let postgres = Postgres::builder().start();
    let (kafka, db) = (Kafka::builder().start(), Database::on(&postgres, WIDE));
    let service = Service::start(&(db.source("max_retained_log = '16MiB'") + &db.kafka_sink(&kafka, "partitions = 2")));
    insert(&db, 0..1_000);
    service.catch_up(&db);
    kafka.stop();
    for part in 1..=8 {
        insert(&db, part * 20_000..(part + 1) * 20_000);
        db.run(&format!("UPDATE ev SET body = 'part {part}' WHERE id < 1000; DELETE FROM ev WHERE id = {part}"));
        if part == 5 {
            service.wait_for_text("\"spool_is_only_copy\":true");
            service.kill();
            service.spawn();
        }
    }
    service.sandbox.wait_until("the source keeps less than the limit", PATIENCE, || {
        db.run("CHECKPOINT");
        (db.slot("pg_current_wal_lsn() - restart_lsn <= 16 * 1024 * 1024") == "t").then_some(())
    });
    assert_contains(&service.cli(&["status"]).expect(0).stdout, "the spool is the only copy");
    service.kill();
    service.spawn();
    kafka.start_again();
    service.catch_up(&db);
    let events = Events::from_kafka(&kafka, &db.topic("ev"));
    assert!(events.fold() == db.rows("ev"));
    events.assert_in_order_per_key();
    events.assert_no_repeats();
}
