//! Nothing is lost or reordered, whoever dies.

use std::time::Duration;

use wakeline_services::{Kafka, PgVersion, Postgres};

use crate::harness::*;

const TABLES: &[&str] = &["accounts", "orders"];

fn tables() -> String {
    TABLES.iter().map(|table| Load::table(table, 500)).collect()
}

#[test]
fn the_topics_equal_the_tables_after_kills_and_restarts_of_everything_under_load() {
    let postgres =
        Postgres::builder().version(PgVersion::newest()).setting("logical_decoding_work_mem", "64kB").start();
    let (kafka, db) = (Kafka::builder().start(), Database::on(&postgres, &tables()));
    let load = Load::start(&db, TABLES, 600);
    let service = Service::new(&(db.source("") + &db.kafka_sink(&kafka, "partitions = 3")));
    let mut random = fastrand::Rng::with_seed(2);
    service.spawn();
    for round in 0..12 {
        // Every other kill falls into the start-up.
        if round % 2 == 1 {
            service.wait_until_healthy();
        }
        load.wait_for_commits(random.u64(1..150));
        service.kill();
        service.spawn();
    }
    for restart_broker in [true, false, true, false] {
        service.wait_until_healthy();
        load.wait_for_commits(random.u64(1..100));
        match (restart_broker, random.bool()) {
            (true, true) => kafka.stop(),
            (true, false) => kafka.kill(),
            (false, clean) => assert!(postgres.stop(if clean { "fast" } else { "immediate" }, Duration::from_secs(20))),
        }
        if restart_broker {
            kafka.start_again()
        } else {
            postgres.start_again()
        }
        load.wait_for_commits(50);
    }
    drop(load);
    service.catch_up(&db);
    for table in TABLES {
        let events = Events::from_kafka(&kafka, &db.topic(table));
        assert!(events.fold() == db.rows(table), "{table} differs");
        events.assert_in_order_per_key();
    }
}

#[test]
fn a_clean_restart_repeats_nothing_even_inside_a_transaction() {
    let db = Database::new(&(tables() + "CREATE TABLE bulk (id int PRIMARY KEY)"));
    let service = Service::start(&(db.to_file("") + &db.kafka_sink(&KAFKA, "partitions = 3")));
    let load = Load::start(&db, TABLES, 600);
    db.run("INSERT INTO bulk SELECT generate_series(1, 150000)");
    for _ in 0..5 {
        service.stop();
        service.spawn();
        service.wait_for("it runs", |status| status["state"] == "running");
        load.wait_for_commits(10);
    }
    drop(load);
    let from_file = service.all_events(&db);
    for table in ["accounts", "orders", "bulk"] {
        for events in [from_file.of(table), Events::from_kafka(&KAFKA, &db.topic(table))] {
            assert!(events.fold() == db.rows(table), "{table} differs");
            events.assert_no_repeats();
        }
    }
}

#[test]
fn rows_that_share_one_log_position_survive_a_kill_between_them() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY)");
    let service = Service::start(&db.to_file(""));
    db.run("COPY ev FROM PROGRAM 'seq 200000'");
    let written = || service.path("events.jsonl").metadata().map_or(0, |file| file.len());
    for _ in 0..3 {
        let before = written();
        service.sandbox.wait_until("more is written", PATIENCE, || {
            (written() > before + 5_000_000 || before > 30_000_000).then_some(())
        });
        service.kill();
        service.spawn();
    }
    let events = service.all_events(&db);
    assert!(events.fold() == db.rows("ev"));
    let ids: std::collections::HashSet<_> = events.iter().map(|event| (event.id(), event.key.to_string())).collect();
    assert_eq!(ids.len(), 200_000, "a replayed event has the id that it had before");
}
