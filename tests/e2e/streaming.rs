//! What a change in the log becomes.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn each_change_of_a_transaction_is_its_own_event_and_a_rollback_is_none() {
    on_every_version(|postgres| {
        let db = Database::on(
            postgres,
            "CREATE TABLE orders (id int PRIMARY KEY, total numeric(8,2)); ALTER TABLE orders REPLICA IDENTITY FULL",
        );
        let service = Service::start(&db.to_file(""));
        db.run("BEGIN; INSERT INTO orders VALUES (1, 1); ROLLBACK");
        let xid = db.value("INSERT INTO orders VALUES (7, 150); UPDATE orders SET total = 155; DELETE FROM orders; SELECT pg_current_xact_id()");

        let events = service.all_events(&db);
        let (old, new) = (json!({"id": 7, "total": "150.00"}), json!({"id": 7, "total": "155.00"}));
        let images: Vec<_> = events.iter().map(|event| (event.operation(), event.before(), event.after())).collect();
        assert_eq!(images, [("INSERT", &Value::Null, &old), ("UPDATE", &old, &new), ("DELETE", &new, &Value::Null)]);
        assert!(events.is_sorted_by(|a, b| a.id() < b.id()));
        for event in events.iter() {
            assert_eq!((&*event.topic, &event.key), ("db.public.orders", &json!({"id": 7})));
            assert_eq!([&event.value["transactionId"], &event.value["schemaVersionId"]], [&xid, "public.orders:v1"]);
        }
        assert_eq!(service.records().operations().last(), Some(&"TOMBSTONE"));
    });
}

#[test]
fn a_transaction_that_began_earlier_but_commits_after_a_restart_is_not_skipped() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY)");
    let service = Service::start(&db.to_file(""));
    let mut early = db.client();
    early.batch_execute("BEGIN; INSERT INTO ev VALUES (1)").unwrap();
    db.run("INSERT INTO ev VALUES (2)");
    service.catch_up(&db);
    service.stop();
    service.spawn();
    early.batch_execute("COMMIT").unwrap();
    let events = service.all_events(&db);
    assert_eq!(events.iter().map(|event| &event.key["id"]).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn a_changed_key_is_a_delete_a_tombstone_and_an_insert() {
    let db = Database::new("CREATE TABLE memo (id int PRIMARY KEY, rev int)");
    let service = Service::start(&db.to_file(""));
    db.run("INSERT INTO memo VALUES (1, 1); UPDATE memo SET id = 40");
    service.catch_up(&db);
    let records = service.records();
    let keyed: Vec<_> = records.iter().map(|record| (record.operation(), record.key["id"].as_i64().unwrap())).collect();
    assert_eq!(keyed, [("INSERT", 1), ("DELETE", 1), ("TOMBSTONE", 1), ("INSERT", 40)]);
    assert_eq!((records[1].before(), records[3].after()), (&json!({"id": 1}), &json!({"id": 40, "rev": 1})));
    assert!(records[1].id() < records[3].id());
}

#[test]
fn a_truncate_of_several_tables_is_an_event_for_each() {
    on_every_version(|postgres| {
        let db = Database::on(postgres, &(Load::table("ev", 2) + &Load::table("acct", 2)));
        let service = Service::start(&db.to_file(""));
        db.run("TRUNCATE ev, acct; INSERT INTO ev VALUES (9, 0)");
        let events = service.all_events(&db);
        assert_eq!(events.of("ev").operations(), ["SNAPSHOT", "SNAPSHOT", "TRUNCATE", "INSERT"]);
        assert_eq!(events.of("acct").operations(), ["SNAPSHOT", "SNAPSHOT", "TRUNCATE"]);
        events.assert_no_repeats();
    });
}

#[test]
fn once_prints_what_was_committed_and_the_next_run_only_what_is_new() {
    let db = Database::new(&Load::table("ev", 2));
    let service = Service::new(&(db.source("") + "[sinks.out]\ntype = 'stdout'"));
    let run = || {
        let outcome = service.once().expect(0);
        let operation = |line| serde_json::from_str::<Value>(line).unwrap()["operationType"].clone();
        outcome.stdout.lines().map(operation).collect::<Vec<_>>()
    };
    assert_eq!(run(), ["SNAPSHOT", "SNAPSHOT"]);
    db.run("SET synchronous_commit = off; DELETE FROM ev WHERE id = 1; INSERT INTO ev VALUES (3, 0)");
    let end = db.value("SELECT pg_current_wal_insert_lsn()");
    assert_eq!(run(), ["DELETE", "INSERT"]);
    assert_eq!(db.slot(&format!("confirmed_flush_lsn >= '{end}'")), "t");
    assert!(run().is_empty());
}

#[test]
fn an_idle_source_keeps_no_log() {
    let db = Database::new(&Load::table("quiet", 1));
    let service = Service::start(&db.to_file(""));
    let elsewhere = Database::new("CREATE TABLE noise AS SELECT generate_series(1, 300000) n");
    let end = elsewhere.value("SELECT pg_current_wal_lsn()");
    service.sandbox.wait_until("the slot has passed the noise", PATIENCE, || {
        (db.slot(&format!("confirmed_flush_lsn >= '{end}'")) == "t").then_some(())
    });
    // The stored cursor has kept up, or this start would find the slot ahead of it.
    service.kill();
    service.spawn();
    assert_eq!(service.all_events(&db).operations(), ["SNAPSHOT"]);
}

#[test]
fn sources_and_sinks_in_one_process_are_independent() {
    let (db, other) = (Database::new(&Load::table("ev", 1)), Database::new(&Load::table("ev", 1)));
    let broken =
        other.source_at(&other.url().replace(":postgres@", ":wrong@"), "").replace("sources.db", "sources.other");
    let sinks = "source = 'db'\n[sinks.out]\ntype = 'stdout'\nsource = 'db'\nformat = 'debezium'\n[sinks.third]\ntype = 'stdout'\nsource = 'other'\n";
    let service = Service::start(&(broken + &db.to_file("") + sinks));
    db.run("INSERT INTO ev VALUES (2, 0)");
    assert_eq!(service.all_events(&db).operations(), ["SNAPSHOT", "INSERT"]);
    let ops: Vec<_> =
        service.stdout().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["op"].clone()).collect();
    assert_eq!(ops, ["r", "c"]);
    service.sandbox.wait_until("the other source halts", PATIENCE, || {
        (service.get("/sources/other")["state"] == "halted").then_some(())
    });
    let health = service.get("/health");
    assert_eq!([&health["status"], &health["components"]["db"]["status"]], ["DEGRADED", "HEALTHY"]);
}
