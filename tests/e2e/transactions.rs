//! Transactions that the server streams before they end.

use std::collections::BTreeSet;
use std::io::BufRead;

use serde_json::json;
use wakeline_services::Postgres;

use crate::harness::values::*;
use crate::harness::*;

fn streaming<'a>(postgres: &'a Postgres, setup: &str) -> Database<'a> {
    let db = Database::on(postgres, &format!("CREATE TABLE ev (id int PRIMARY KEY); {setup}"));
    db.run(&format!("ALTER DATABASE {} SET logical_decoding_work_mem = '64kB'", db.name));
    db
}

fn fill(first: u32, last: u32) -> String {
    format!("INSERT INTO ev (id) SELECT generate_series({first}, {last});")
}

fn ids(events: &Events) -> Vec<u64> {
    events.iter().map(|event| event.key["id"].as_u64().unwrap()).collect()
}

/// Until the service has stored all that the server has streamed of this many open transactions.
fn wait_for_open(service: &Service, db: &Database, count: u32) {
    service.catch_up(db);
    service.wait_for("the open transactions are streamed", |status| status["open_transactions"] == count);
}

#[test]
fn only_what_commits_leaves_and_in_commit_order() {
    on_every_version(|postgres| {
        let db = streaming(postgres, "");
        let service = Service::start(&db.to_file(""));
        let mut first = db.begin(&format!(
            "{} SAVEPOINT a; {} SAVEPOINT b; {} RELEASE b; SAVEPOINT c; {}",
            fill(1, 4000),
            fill(4001, 5000),
            fill(5001, 6000),
            fill(6001, 8000)
        ));
        let (mut second, mut undone) = (db.begin(&fill(10_001, 12_000)), db.begin(&fill(20_001, 22_000)));
        wait_for_open(&service, &db, 3);
        assert!(service.events().is_empty());

        let kept_inside = format!("SAVEPOINT d; {} SAVEPOINT e; {} ROLLBACK TO e;", fill(4001, 5000), fill(7001, 9000));
        first.batch_execute(&format!("ROLLBACK TO a; {kept_inside} {}", fill(9000, 9000))).unwrap();
        db.run(&fill(30_000, 30_000));
        second.batch_execute(&format!("{} COMMIT", fill(12_001, 13_000))).unwrap();
        undone.batch_execute("ROLLBACK").unwrap();
        first.batch_execute("COMMIT").unwrap();

        let events = service.all_events(&db);
        assert!(ids(&events).into_iter().eq([30_000].into_iter().chain(10_001..=13_000).chain(1..=5000).chain([9000])));
        assert!(events.is_sorted_by(|a, b| a.id() < b.id()));
        assert_eq!(events.iter().map(|event| event.value["transactionId"].as_str()).collect::<BTreeSet<_>>().len(), 3);
        service.wait_for("nothing is left over", |status| {
            status["open_transactions"] == 0 && status["spilled_bytes"] == 0
        });
    });
}

#[test]
fn a_streamed_transaction_may_alter_and_create_tables() {
    on_every_version(|postgres| {
        let db = streaming(postgres, "");
        db.run(&format!("CREATE PUBLICATION {} FOR ALL TABLES", db.name));
        let service = Service::start(&db.to_file("compatibility = 'none'"));
        db.run(&fill(0, 0));
        let mut open = db.begin(&format!(
            "{} ALTER TABLE ev ADD note text DEFAULT 'n'; {} ALTER TABLE ev DROP note; {}
             SAVEPOINT s; ALTER TABLE ev ADD undone int; {} ROLLBACK TO s; {}
             CREATE TYPE hue AS ENUM ('red'); CREATE DOMAIN qty AS numeric(4,2);
             CREATE TABLE fresh (h hue[], q qty, id int, PRIMARY KEY (id, q)); ALTER TABLE fresh REPLICA IDENTITY FULL;
             INSERT INTO fresh SELECT '{{red}}', 1.5, generate_series(1, 2000)",
            fill(1, 2000),
            fill(2001, 2001),
            fill(2002, 2500),
            fill(2501, 4500),
            fill(2501, 3000),
        ));
        wait_for_open(&service, &db, 1);
        open.batch_execute("COMMIT; INSERT INTO fresh VALUES ('{red}', 1.5, 2001); INSERT INTO ev VALUES (3001)")
            .unwrap();

        let events = service.all_events(&db);
        assert!(ids(&events.of("ev")).into_iter().eq(0..=3001));
        for (id, event) in events.of("ev").iter().enumerate() {
            let row = if id == 2001 { json!({"id": id, "note": "n"}) } else { json!({"id": id}) };
            let version = format!("public.ev:v{}", 1 + usize::from(id > 2000) + usize::from(id > 2001));
            assert_eq!((event.after(), &event.value["schemaVersionId"]), (&row, &json!(version)));
        }
        let fresh = Events(events.of("fresh").0.into_iter().filter(|event| event.operation() == "INSERT").collect());
        assert!(ids(&fresh).into_iter().eq(1..=2001));
        for event in fresh.iter() {
            let id = &event.key["id"];
            assert_eq!(event.key, json!({"id": id, "q": "1.50"}));
            assert_eq!(event.after(), &json!({"h": ["red"], "q": "1.50", "id": id}));
            assert_eq!(event.value["schemaVersionId"], "public.fresh:v1");
        }
    });
}

#[test]
fn events_are_the_same_whether_streamed_or_not_and_across_kills() {
    on_every_version(|postgres| {
        let db = streaming(postgres, &format!("{MEMO} INSERT INTO memo VALUES (1, 1, repeat('k', 3000))"));
        let config = db.to_file("snapshot = 'never'");
        let service = Service::start(&config);
        // With messages on, the server sends a transaction only once it has committed.
        let unstreamed = Service::start(&config.replace("slot = '", "messages = true\nslot = 'whole_"));

        // COPY logs many rows at one position.
        let mut open =
            db.begin(&format!("COPY ev FROM PROGRAM 'seq 1 8000'; UPDATE memo SET rev = 2; {}", fill(8001, 10_000)));
        wait_for_open(&service, &db, 1);
        service.kill();
        open.batch_execute("COMMIT; BEGIN; LOCK memo").unwrap();
        // The lock stops it at the update's fetch, in the middle of the transaction.
        service.spawn();
        service.wait_for_events(1);
        service.kill();
        drop(open);
        service.spawn();

        let distinct = |service: &Service| {
            let events = service.all_events(&db);
            let rows = events.iter().filter(|event| event.operation() != "MESSAGE");
            rows.map(|event| event.value.to_string()).collect::<BTreeSet<_>>()
        };
        let (streamed, whole) = (distinct(&service), distinct(&unstreamed));
        assert_eq!((streamed.len(), whole.len()), (10_001, 10_001));
        assert_eq!(streamed.difference(&whole).next(), None);
    });
}

#[test]
fn a_huge_transaction_passes_in_bounded_memory() {
    let db = streaming(&POSTGRES, "ALTER TABLE ev ADD pad text DEFAULT repeat('p', 1000)");
    let service = Service::start(&format!("memory_budget = '8MiB'\n{}", db.to_file("")));
    let before = service.usage().peak_rss_bytes;
    db.run(&fill(1, 250_000));
    service.catch_up(&db);
    let growth = service.usage().peak_rss_bytes - before;
    assert!(growth < 80 << 20, "250 MB of rows took {growth} bytes");
    let file = std::fs::File::open(service.path("events.jsonl")).unwrap();
    assert_eq!(std::io::BufReader::new(file).split(b'\n').count(), 250_000);
}

#[test]
fn skipped_operations_are_left_out() {
    for (skipped, expected) in
        [("'update', 'truncate'", ["INSERT", "DELETE"]), ("'insert', 'delete'", ["UPDATE", "TRUNCATE"])]
    {
        let db = Database::new(MEMO);
        let service = Service::start(&db.to_file(&format!("skip_operations = [{skipped}]")));
        db.run("INSERT INTO memo VALUES (1, 1); UPDATE memo SET rev = 2; DELETE FROM memo; TRUNCATE memo");
        assert_eq!(service.all_events(&db).operations(), expected);
    }
}

#[test]
fn messages_arrive_once_and_in_order_across_restarts() {
    on_every_version(|postgres| {
        let db = streaming(postgres, "");
        let service = Service::start(&(db.to_file("messages = true") + &debezium_sink("debezium", "")));
        let emit = |transactional: bool, prefix: &str| {
            format!(r"SELECT pg_logical_emit_message({transactional}, '{prefix}', '\x00ff'::bytea);")
        };
        db.run(&format!("BEGIN; {} {} ROLLBACK", emit(true, "undone"), emit(false, "a")));
        db.run(&format!(
            "BEGIN; {} SAVEPOINT s; {} ROLLBACK TO s; {} COMMIT",
            emit(true, "b"),
            emit(true, "undone"),
            fill(1, 1)
        ));
        // A message outside a transaction is read once something else has flushed the log.
        db.run(&format!("BEGIN; {} {} COMMIT", emit(false, "c"), fill(2, 2)));
        service.wait_for_events(5);
        service.miss(&db, &[&emit(false, "d"), &emit(false, "e"), &emit(true, "f")]);
        service.wait_for_events(8);
        service.miss(&db, &[]);

        let mut events = service.all_events(&db);
        events.0.retain(|event| event.key["prefix"] != "catch-up");
        assert!(events.is_sorted_by(|a, b| a.id() < b.id()));
        let names: Vec<_> = events.iter().map(|event| event.key["prefix"].as_str().unwrap_or("row")).collect();
        assert_eq!(names, ["a", "b", "row", "c", "row", "d", "e", "f"]);
        for (event, prefix, transactional) in [(&events[0], "a", false), (&events[1], "b", true)] {
            assert_eq!(event.topic, "db.message");
            assert_eq!(event.after(), &json!({"prefix": prefix, "content": "AP8=", "transactional": transactional}));
        }
        let record = parse(&service.lines("debezium")[0]);
        assert_eq!((&record["topic"], &record["value"]["op"]), (&json!("cdc.message"), &json!("m")));
        assert_eq!(record["value"]["message"], json!({"prefix": "a", "content": "AP8="}));
    });
}

#[test]
fn a_transaction_that_the_server_cannot_stream_arrives_after_its_commit() {
    on_every_version(|postgres| {
        let db = streaming(postgres, "");
        let service = Service::start(&db.to_file("snapshot = 'never'\ncompatibility = 'none'"));
        let undone = format!("SAVEPOINT s; ALTER TABLE ev ADD undone int; {} ROLLBACK TO s;", fill(1001, 3000));
        let altered =
            format!("ALTER TABLE ev ADD note text DEFAULT 'n'; {} ALTER TABLE ev DROP note;", fill(2001, 2001));
        db.run(&format!(
            "BEGIN; {} {undone} {} {altered} {} COMMIT",
            fill(1, 1000),
            fill(1001, 2000),
            fill(2002, 3000)
        ));
        assert_eq!(ids(&service.all_events(&db).of("ev")), Vec::from_iter(1..=3000));
    });
}
