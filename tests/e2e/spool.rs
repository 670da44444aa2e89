//! Held tables and blocked sinks.

use std::os::unix::fs::symlink;

use crate::harness::*;

const TABLES: &str = "CREATE TABLE docs (id int PRIMARY KEY, body text); ALTER TABLE docs REPLICA IDENTITY FULL;
                      CREATE TABLE other (id int PRIMARY KEY);
                      CREATE FUNCTION noise(bytes int) RETURNS text RETURN (SELECT string_agg(md5(n::text), '') FROM generate_series(1, bytes / 32) n)";

fn held_events(count: u64) -> impl Fn(&serde_json::Value) -> bool {
    move |status| status["held"][0]["events"] == count
}

#[test]
fn an_oversize_record_holds_only_its_table_until_the_limit_is_raised() {
    let db = Database::new(TABLES);
    let service = Service::start(&(db.source("") + &db.kafka_sink(&KAFKA, "")));
    db.run("INSERT INTO docs VALUES (1, noise(600000)), (2, noise(1040000))");
    service.catch_up(&db);
    db.run(
        "UPDATE docs SET body = body || '!' WHERE id = 1; INSERT INTO docs VALUES (3, noise(3000000)), (4, 'small')",
    );
    let after = db.value("SELECT pg_current_wal_lsn()");
    db.run("INSERT INTO other VALUES (1)");

    for restarted in [false, true] {
        let status = service.wait_for("three events are held", held_events(3));
        assert_eq!(
            [&status["health"], &status["held"][0]["table"], &status["held"][0]["key"]],
            ["DEGRADED", "public.docs", "id=1"]
        );
        assert!(status["held"][0]["record_bytes"].as_u64() > Some(1_200_000));
        service.sandbox.wait_until("the other table goes on", PATIENCE, || {
            (KAFKA.record_count(&db.topic("other")) > 0).then_some(())
        });
        assert_eq!(KAFKA.record_count(&db.topic("docs")), 2);
        assert_eq!(db.slot(&format!("confirmed_flush_lsn < '{after}'")), "t", "the source keeps what is held");
        if !restarted {
            service.kill();
            service.spawn();
        }
    }
    let screen = service.cli(&["status"]).expect(0).stdout;
    assert_contains(&screen, "Raise the topic's max.message.bytes");
    assert_contains(&screen, "wakeline retry db public.docs");

    KAFKA.set_topic_config(&db.topic("docs"), "max.message.bytes", "4000000");
    service.cli(&["retry", "db", "public.docs"]).expect(0);
    db.run("DELETE FROM docs WHERE id = 4");
    service.catch_up(&db);
    let events = Events::from_kafka(&KAFKA, &db.topic("docs")).without_tombstones();
    assert_eq!(events.operations(), ["INSERT", "INSERT", "UPDATE", "INSERT", "INSERT", "DELETE"]);
    assert!(events.fold() == db.rows("docs"));
    service.sandbox.wait_until("the source is released", PATIENCE, || {
        (db.slot(&format!("confirmed_flush_lsn > '{after}'")) == "t").then_some(())
    });
}

#[test]
fn a_limit_that_is_lowered_meanwhile_holds_the_table_too() {
    let db = Database::new(TABLES);
    let service = Service::start(&(db.source("") + &db.kafka_sink(&KAFKA, "")));
    db.run("INSERT INTO docs VALUES (0, '')");
    service.catch_up(&db);
    KAFKA.set_topic_config(&db.topic("docs"), "max.message.bytes", "20000");
    db.run("INSERT INTO docs SELECT id, noise(CASE id WHEN 300 THEN 100000 ELSE 2000 END) FROM generate_series(1, 302) id; INSERT INTO other VALUES (1)");
    let status = service.wait_for("the large row and those behind it are held", held_events(3));
    assert_eq!(status["held"][0]["key"], "id=300");
    let events = Events::from_kafka(&KAFKA, &db.topic("docs"));
    assert_eq!(events.fold().len(), 300);
    assert!(events.is_sorted_by_key(Line::id), "nothing overtook the batch that was refused");
}

#[test]
fn skip_passes_one_event_or_all_with_its_cause_and_keeps_a_record() {
    let db = Database::new(
        "CREATE TABLE amounts (id int PRIMARY KEY, n numeric(8,2)); CREATE TABLE other (id int PRIMARY KEY)",
    );
    let service = Service::start(&(db.to_file("") + "format = 'debezium'"));
    let delivered = || service.events().iter().map(|event| event.key["id"].as_i64().unwrap()).collect::<Vec<_>>();
    db.run("INSERT INTO amounts VALUES (1, 1), (2, 'NaN'), (3, 3), (4, 'NaN'); INSERT INTO other VALUES (10)");
    db.run("INSERT INTO amounts VALUES (5, 'NaN'), (6, 6)");
    service.wait_for("five are held", held_events(5));
    assert_eq!(delivered(), [1, 10]);

    service.cli(&["skip", "db", "public.amounts"]).expect(0);
    assert_eq!(service.wait_for("three are held", held_events(3))["held"][0]["key"], "id=4");
    assert_eq!(delivered(), [1, 10, 3]);
    service.cli(&["skip", "db", "amounts", "--all"]).expect(0);
    service.catch_up(&db);
    assert_eq!(delivered(), [1, 10, 3, 6]);

    db.run("INSERT INTO amounts VALUES (7, 'NaN')");
    service.wait_for("a later one is held again", held_events(1));
    service.stop();
    service.spawn();
    let skipped = service.get("/sources/db/skipped");
    assert_eq!(
        skipped.as_array().unwrap().iter().map(|record| &record["key"]).collect::<Vec<_>>(),
        ["id=2", "id=4", "id=5"]
    );
}

#[test]
fn a_blocked_sink_spools_while_the_other_goes_on_and_catches_up_in_order() {
    let db = Database::new(&(Load::table("accounts", 100) + "CREATE TABLE bulk (id int PRIMARY KEY)"));
    let service = Service::new(&format!("memory_budget = '4MiB'\n{}{}", db.to_file(""), db.kafka_sink(&KAFKA, "")));
    symlink("/dev/full", service.path("events.jsonl")).unwrap();
    service.spawn();
    service.wait_for_text("No space left");
    let load = Load::start(&db, &["accounts"], 120);
    db.run("INSERT INTO bulk SELECT generate_series(1, 50000)");
    service
        .sandbox
        .wait_until("Kafka has it all", PATIENCE, || (KAFKA.record_count(&db.topic("bulk")) == 50_000).then_some(()));
    let status = service.wait_for("the file's changes are spooled", |status| {
        status["sinks"][0]["spooled_events"].as_u64() > Some(50_000)
    });
    assert_eq!(
        (status["health"].as_str(), status["sinks"][0]["spool_is_only_copy"].as_bool()),
        (Some("DEGRADED"), Some(false))
    );

    service.stop();
    service.spawn();
    load.wait_for_commits(50);
    std::fs::remove_file(service.path("events.jsonl")).unwrap();
    service.wait_until_healthy();
    drop(load);
    let events = service.all_events(&db);
    for table in ["accounts", "bulk"] {
        assert!(events.of(table).fold() == db.rows(table));
    }
    let streamed: Vec<_> = events.iter().filter(|event| event.operation() != "SNAPSHOT").map(Line::id).collect();
    assert!(streamed.is_sorted_by(|a, b| a < b), "in commit order, and none twice");
}

#[test]
fn a_nearly_full_disk_stops_the_reading_and_drops_nothing() {
    let db = Database::new("CREATE TABLE amounts (id int PRIMARY KEY, n numeric(8,2))");
    let config =
        |top: &str, option: &str| format!("{top}\n{}format = 'debezium'\n{option}", db.to_file("snapshot = 'never'"));
    let service = Service::start(&config("min_free_disk = '1000TiB'", ""));
    db.run("INSERT INTO amounts VALUES (1, 'NaN'), (2, 2)");
    let status = service.wait_for_text("reading has stopped");
    assert_eq!((status["health"].as_str(), status["sinks"][0]["spooled_events"].as_u64()), (Some("DEGRADED"), Some(0)));
    service.kill();
    service.configure(&config("", "decimals = 'string'"));
    service.once().expect(0);
    assert_eq!(service.events().iter().map(|event| &event.value["after"]["n"]).collect::<Vec<_>>(), ["NAN", "2.00"]);
}

#[test]
fn a_held_table_can_be_released_on_a_nearly_full_disk() {
    let db = Database::new(&Load::table("ev", 1));
    let service = Service::start(&format!("min_free_disk = '1000TiB'\n{}", db.to_file("")));
    db.run("ALTER TABLE ev DROP note; INSERT INTO ev VALUES (2, 0)");
    service.wait_for_text("reading has stopped");
    service.cli(&["schema", "accept", "ev"]).expect(0);
    assert_eq!(service.wait_for_events(3).operations(), ["SNAPSHOT", "SCHEMA_CHANGE", "INSERT"]);
}
