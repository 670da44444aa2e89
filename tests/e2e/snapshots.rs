//! Snapshots: exact at a seam, convergent elsewhere, and never in the application's way.

use std::time::{Duration, Instant};

use serde_json::Value;
use wakeline_services::{Postgres, wait_until};

use crate::harness::*;

fn rows_read(at_least: u64) -> impl Fn(&Value) -> bool {
    move |status| status["snapshots"][0]["rows"].as_u64() >= Some(at_least)
}

fn count(events: &Events, operation: &str) -> usize {
    events.iter().filter(|event| event.operation() == operation).count()
}

#[test]
fn the_first_snapshot_meets_the_stream_exactly() {
    on_every_version(|postgres| {
        let keyless = "CREATE TABLE tally (id int, n int, note text); ALTER TABLE tally REPLICA IDENTITY FULL;
                       CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.tally VALUES (NEW.id, NEW.n); RETURN NEW; END';
                       CREATE TRIGGER copy AFTER UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION copy()";
        let db = Database::on(postgres, &(Load::table("accounts", 20_000) + keyless));
        let load = Load::start(&db, &["accounts"], 20_000);
        load.wait_for_commits(30);
        let service = Service::start(&db.to_file("snapshot_threads = 4"));
        load.wait_for_commits(30);
        drop(load);
        let events = service.all_events(&db);
        for table in ["accounts", "tally"] {
            let events = events.of(table);
            assert!(events.fold() == db.rows(table), "{table} differs");
            assert!(
                events.is_sorted_by_key(|event| event.operation() != "SNAPSHOT"),
                "{table} has a change inside its snapshot"
            );
        }
        events.assert_no_repeats();
    });
}

#[test]
fn a_snapshot_on_demand_converges_while_streaming_goes_on() {
    on_every_version(|postgres| {
        let db = Database::on(postgres, &Load::table("accounts", 3_000));
        let service = Service::start(&db.to_file("snapshot = 'never'\nsnapshot_rate = 3000"));
        let load = Load::start(&db, &["accounts"], 3_000);
        service.cli(&["snapshot", "db", "public.accounts"]).expect(0);
        service.wait_until_healthy();
        drop(load);
        let events = service.all_events(&db);
        assert!(events.fold() == db.rows("accounts"));
        let read = |event: &Line| event.operation() == "SNAPSHOT";
        let (first, last) = (events.iter().position(read).unwrap(), events.iter().rposition(read).unwrap());
        assert!(!events[first..last].iter().all(read), "changes flow between the chunks");
    });
}

#[test]
fn a_killed_snapshot_resumes_without_rereading_and_a_keyless_one_starts_again() {
    let keyless = "CREATE TABLE tally AS SELECT id % 100 n FROM generate_series(1, 20000) id; ALTER TABLE tally REPLICA IDENTITY FULL";
    let db = Database::new(&(Load::table("accounts", 20_000) + keyless));
    let service = Service::new(&db.to_file("snapshot_rate = 10000"));
    service.spawn();
    service.wait_for("half is read", rows_read(10_000));
    service.wait_for("both have begun", |status| status["snapshots"][1]["rows"].as_u64() > Some(0));
    service.kill();
    assert!(count(&service.events().of("accounts"), "SNAPSHOT") < 20_000);
    // Rows that the first attempt sent are deleted or moved, and so are rows that it did not reach.
    db.run("DELETE FROM accounts WHERE id % 1000 = 1; UPDATE accounts SET n = 1 WHERE id % 100 = 0; DELETE FROM tally WHERE n = 1");
    db.run("VACUUM accounts");
    db.run("UPDATE accounts SET n = 2 WHERE id > 19900");
    service.configure(&db.to_file(""));
    service.once().expect(0);

    let events = service.events();
    assert!(events.of("accounts").fold() == db.rows("accounts"));
    assert!(count(&events.of("accounts"), "SNAPSHOT") < 26_000, "finished chunks were read again");
    assert_eq!(count(&events.of("accounts"), "TRUNCATE"), 0);
    let tally = events.of("tally");
    let restart = tally.iter().position(|event| event.operation() == "TRUNCATE").expect("a truncate");
    assert!(Events(tally[restart..].to_vec()).fold() == db.rows("tally"));
}

#[test]
fn a_snapshot_stopped_cleanly_repeats_no_row_and_keeps_to_its_rate() {
    let db = Database::new(&Load::table("accounts", 12_000));
    let (service, began) = (Service::new(&db.to_file("snapshot_rate = 4000")), Instant::now());
    service.spawn();
    service.wait_for("a third is read", rows_read(4_000));
    service.stop();
    assert!(service.events().len() < 12_000);
    service.once().expect(0);
    assert_eq!(service.events().len(), 12_000);
    assert!(began.elapsed() > Duration::from_secs(2));
}

#[test]
fn a_blocked_snapshot_gives_way_to_an_alter_that_rewrites_its_table() {
    let db = Database::new(&Load::table("accounts", 400_000));
    let service = Service::new(&format!("memory_budget = '1MiB'\n{}", db.to_file("")));
    // A pipe that nobody reads blocks the sink, and with it a chunk in the middle of its COPY.
    wakeline_services::run(std::process::Command::new("mkfifo").arg(service.path("events.jsonl")));
    let pipe = std::fs::File::options().read(true).write(true).open(service.path("events.jsonl")).unwrap();
    service.spawn();
    service.wait_for_text("changes have waited");
    db.run("SET lock_timeout = '10s'; ALTER TABLE accounts ALTER n TYPE bigint, ADD extra int DEFAULT 7");
    db.run("DELETE FROM accounts WHERE id > 5000");

    std::fs::remove_file(service.path("events.jsonl")).unwrap();
    drop(pipe);
    service.wait_until_healthy();
    assert!(service.all_events(&db).of("accounts").fold() == db.rows("accounts"));
}

#[test]
fn a_chunk_that_holds_its_lock_lets_go_when_a_statement_waits() {
    let slow = "CREATE FUNCTION slow(int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1) ; RETURN true; END'
                SET lock_timeout = 0";
    let db = Database::new(&(Load::table("accounts", 100) + slow));
    let service = Service::start(&db.to_file("snapshot = 'never'"));
    let mut brake = db.client();
    brake.batch_execute("SELECT pg_advisory_lock(1)").unwrap();
    service.cli(&["snapshot", "db", "accounts", "--where", "public.slow(id)"]).expect(0);
    let copying = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = '{}' AND query LIKE 'COPY%' AND wait_event = 'advisory'",
        db.name
    );
    wait_until("a chunk holds its lock", PATIENCE, || (db.value(&copying) != "0").then_some(()));
    db.run("SET lock_timeout = '10s'; ALTER TABLE accounts ADD extra int DEFAULT 7");
    drop(brake);
    assert_eq!(service.all_events(&db).fold(), db.rows("accounts"));
}

#[test]
fn a_condition_selects_rows_for_one_sink_and_cannot_escape_its_place() {
    let db = Database::new(
        &(Load::table("accounts", 100) + "CREATE TABLE tally (n int); ALTER TABLE tally REPLICA IDENTITY FULL"),
    );
    let service = Service::start(&(db.to_file("snapshot = 'never'") + "[sinks.out]\ntype = 'stdout'"));
    for condition in [
        "true) UNION SELECT 1, 1, usename FROM pg_user WHERE (true",
        "true; DELETE FROM public.accounts",
        "nothing = 1",
    ] {
        assert_contains(
            &service.cli(&["snapshot", "db", "accounts", "--where", condition]).expect(1).stderr,
            "the condition does not work",
        );
    }
    assert_contains(&service.cli(&["snapshot", "db", "tally", "--where", "n = 1"]).expect(1).stderr, "has no key");
    service.cli(&["snapshot", "db", "accounts", "--where", "id > 97 -- the last", "--sink", "file"]).expect(0);
    assert_eq!(service.all_events(&db).iter().map(|event| &event.key["id"]).collect::<Vec<_>>(), [98, 99, 100]);
    assert_eq!(service.stdout(), "");
}

#[test]
fn a_sink_that_is_added_gets_a_snapshot_and_the_others_do_not() {
    let db = Database::new(&Load::table("accounts", 10));
    let service = Service::new(&db.to_file(""));
    service.once().expect(0);
    db.run("INSERT INTO accounts VALUES (11, 0)");
    service.configure(&(db.to_file("") + &db.kafka_sink(&KAFKA, "")));
    service.once().expect(0);
    assert_eq!(service.events().len(), 11);
    assert_eq!(Events::from_kafka(&KAFKA, &db.topic("accounts")).fold(), db.rows("accounts"));
}

#[test]
fn a_row_that_was_streamed_but_is_not_visible_yet_is_never_overwritten_by_a_chunk() {
    let postgres = Postgres::builder()
        .setting("synchronous_commit", "local")
        .setting("synchronous_standby_names", "absent")
        .start();
    let toasted = "ALTER TABLE accounts ALTER note SET STORAGE EXTERNAL; UPDATE accounts SET note = repeat('k', 9000) WHERE id = 2000;";
    let db = Database::on(&postgres, &(Load::table("accounts", 2_000) + toasted));
    let service = Service::start(&db.to_file("snapshot = 'never'\nsnapshot_rate = 1000\nunchanged_toast = 'mark'"));
    let release = || db.run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    let invisibly =
        |id: u32| db.run(&format!("SET synchronous_commit = on; UPDATE accounts SET n = 20 WHERE id = {id}"));
    std::thread::scope(|scope| {
        // Before the snapshot is asked for: it waits.
        scope.spawn(|| invisibly(1));
        service.wait_for_events(1);
        service.cli(&["snapshot", "db"]).expect(0);
        service.wait_for_text("waiting for the transaction of pid");
        release();
        // While it reads: the chunk leaves the row out, and an event that lacks a large value gets it all the same.
        service.wait_for("it reads", rows_read(1));
        db.run("UPDATE accounts SET n = 5 WHERE id = 2000");
        scope.spawn(|| invisibly(1999));
        service.wait_until_healthy();
        release();
    });
    let events = service.all_events(&db);
    assert!(events.fold() == db.rows("accounts"));
    assert_eq!(
        events.iter().filter(|event| event.key["id"] == 1999).map(Line::operation).collect::<Vec<_>>(),
        ["UPDATE"]
    );
    assert_eq!(
        events.iter().find(|event| event.key["id"] == 2000).unwrap().after()["note"].as_str().map(str::len),
        Some(9000)
    );
}

#[test]
fn the_order_of_keys_does_not_matter() {
    let db = Database::new(
        "CREATE TYPE fruit AS ENUM ('pear', 'fig', 'apple'); CREATE EXTENSION citext;
         CREATE TABLE odd (f fruit, c citext, n int, PRIMARY KEY (f, c)) WITH (fillfactor = 10);
         INSERT INTO odd SELECT f, c || n, 0 FROM unnest(enum_range(NULL::fruit)) f, unnest('{a,B,é,Z}'::text[]) c, generate_series(1, 60) n",
    );
    let service = Service::start(&db.to_file("snapshot = 'never'\nsnapshot_rate = 700"));
    service.cli(&["snapshot", "db"]).expect(0);
    service.wait_for("it is done", |status| {
        db.run("UPDATE odd SET n = n + 1 WHERE random() < 0.01");
        status["snapshots"][0].is_null()
    });
    assert!(service.all_events(&db).fold() == db.rows("odd"));
}

#[test]
fn a_truncate_or_a_rewrite_in_the_middle_of_a_snapshot_leaves_the_right_rows() {
    for statement in ["TRUNCATE accounts; INSERT INTO accounts VALUES (1, 1)", "CLUSTER accounts USING backwards"] {
        let db = Database::new(&(Load::table("accounts", 4_000) + "CREATE INDEX backwards ON accounts (id DESC)"));
        let service = Service::new(&db.to_file("snapshot_rate = 3000"));
        service.spawn();
        service.wait_for("it reads", rows_read(1));
        db.run(statement);
        assert!(service.all_events(&db).fold() == db.rows("accounts"), "after {statement}");
    }
}

#[test]
fn a_row_that_a_skipped_update_moves_is_still_sent() {
    let db = Database::new(&Load::table("accounts", 3_000));
    let service = Service::start(&db.to_file("snapshot = 'never'\nsnapshot_rate = 1500\nskip_operations = ['update']"));
    service.cli(&["snapshot", "db"]).expect(0);
    service.wait_for("it reads", rows_read(1));
    db.run("UPDATE accounts SET n = 1 WHERE id > 2700");
    let events = service.all_events(&db);
    assert_eq!((events.fold().len(), count(&events, "UPDATE")), (3_000, 0));
}
