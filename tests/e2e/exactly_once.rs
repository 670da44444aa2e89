//! A reader of committed records sees each change once, whatever happens to the service or its state folder.

use std::collections::HashSet;

use wakeline_services::{Kafka, Postgres, wait_until};

use crate::harness::*;

pub const EXACTLY_ONCE: &str = "delivery = 'exactly-once'\n";

/// Kills it, and takes its state folder away.
pub fn lose_machine(service: &Service) {
    service.kill();
    std::fs::remove_dir_all(service.path("state")).unwrap();
}

#[track_caller]
pub fn assert_exact(events: &Events, rows: &[String]) {
    assert!(events.fold() == rows, "{} rows were delivered of {}", events.fold().len(), rows.len());
    events.assert_in_order_per_key();
    events.assert_no_repeats();
}

fn committed(kafka: &Kafka, topic: &str) -> Events {
    Events::from_kafka(kafka.settled(topic), topic)
}

fn snapshot_rows(events: &Events) -> Vec<String> {
    events.iter().filter(|line| line.operation() == "SNAPSHOT").map(|line| line.key.to_string()).collect()
}

fn commits(service: &Service) -> u64 {
    let metrics = service.request("GET", "/metrics", &[], "").1;
    let counts = metrics.lines().filter(|line| line.starts_with("wakeline_sink_commits_total"));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).min().unwrap_or(0)
}

#[test]
fn kafka_and_a_file_get_each_change_once_through_kills_and_lost_state_folders() {
    let db = Database::new(&(Load::table("a", 300) + &Load::table("b", 300)));
    let kafka = db.kafka_sink(&KAFKA, &format!("{EXACTLY_ONCE}partitions = 3"));
    let plain = "[sinks.plain]\ntype = 'file'\npath = 'plain.jsonl'\n";
    let service = Service::start(&(db.to_file("") + EXACTLY_ONCE + &kafka + plain));
    service.catch_up(&db);
    let load = Load::start(&db, &["a", "b"], 400);
    for round in 0..6 {
        let before = commits(&service);
        db.run(&format!("ALTER TABLE a ADD extra{round} int"));
        db.run("UPDATE a SET n = n + 1");
        service.sandbox.wait_until("it has committed", PATIENCE, || (commits(&service) > before + 1).then_some(()));
        load.wait_for_commits(5 * round);
        if round % 2 == 0 {
            service.kill()
        } else {
            lose_machine(&service)
        }
        service.spawn();
    }
    drop(load);
    db.run("UPDATE a SET n = n + 1");
    service.catch_up(&db);
    for table in ["a", "b"] {
        for events in [committed(&KAFKA, &db.topic(table)), service.events().of(table)] {
            assert_exact(&events, &db.rows(table));
            assert_eq!(snapshot_rows(&events).len(), 300);
        }
        assert!(service.records_in("plain.jsonl").of(table).fold() == db.rows(table));
    }
    let announced = committed(&KAFKA, &format!("{}._schema_changes", db.name));
    assert_eq!((announced.len(), service.events().of("_schema_changes").len()), (6, 6));
    assert!(service.events().of("_gaps").is_empty());

    service.stop();
    service.cli(&["drop", "--config", "wakeline.toml", "db", "--yes"]).expect(0);
    service.once().expect(0);
}

#[test]
fn a_snapshot_that_is_cut_short_goes_on_without_repeating_a_row() {
    let db = Database::new(&(Load::table("ev", 40_000) + &Load::table("other", 10)));
    let config = |rate| db.source(&format!("snapshot_threads = 3\n{rate}")) + &db.kafka_sink(&KAFKA, EXACTLY_ONCE);
    let service = Service::new(&config("snapshot_rate = 1000"));
    let rows = || KAFKA.read(&db.topic("ev")).len();
    let mut load = None;
    for lose in [Service::kill, lose_machine] {
        let before = rows();
        service.spawn();
        service.wait_for_text("public.ev");
        // Its changes wait behind the first snapshot, which must be committed all the same.
        load.get_or_insert_with(|| Load::start(&db, &["other"], 10));
        service.sandbox.wait_until("more rows are committed", PATIENCE, || (rows() > before).then_some(()));
        lose(&service);
    }
    drop(load);
    service.configure(&config(""));
    service.once().expect(0);
    let events = committed(&KAFKA, &db.topic("ev"));
    assert_eq!(events.len(), 40_000);
    assert!(events.fold() == db.rows("ev"));
}

#[test]
fn a_source_transaction_is_committed_whole_unless_it_passes_the_stated_size() {
    let db = Database::new(&(Load::table("a", 0) + &Load::table("b", 0)));
    let config = |limit| format!("memory_budget = '2MiB'\n{}{EXACTLY_ONCE}{limit}", db.to_file(""));
    let service = Service::start(&config(""));
    let insert = |first: u32, rows: u32| {
        let insert =
            |table| format!("INSERT INTO {table} SELECT id, 0 FROM generate_series({first}, {}) id;", first + rows - 1);
        db.run(&(insert("a") + &insert("b")));
    };
    // The transactions that a commit ends in the middle of.
    let split = || {
        let (text, mut cuts) = (std::fs::read_to_string(service.path("events.jsonl")).unwrap(), HashSet::new());
        for line in std::fs::read_to_string(service.path("events.jsonl.state")).unwrap().lines() {
            let Ok(commit) = serde_json::from_str::<serde_json::Value>(line) else { continue };
            let end = commit["end"]["length"].as_u64().unwrap() as usize;
            let id = |line: &str| serde_json::from_str::<Line>(line).unwrap().value["transactionId"].to_string();
            let (before, after) = (text[..end].lines().next_back().map(id), text[end..].lines().next().map(id));
            cuts.extend(before.filter(|before| Some(before) == after.as_ref()));
        }
        (text.lines().count(), cuts.len())
    };
    insert(1, 15_000);
    (0..20).for_each(|part| insert(100_000 + part * 700, 700));
    service.catch_up(&db);
    assert_eq!(split(), (58_000, 0));
    service.reload(&config("max_transaction_size = '1MiB'"));
    insert(200_000, 5_000);
    service.catch_up(&db);
    assert_eq!(split(), (68_000, 1));
}

#[test]
fn a_held_table_outlasts_its_spool_and_a_released_one_is_a_gap() {
    let db = Database::new(&(Load::table("held", 0) + &Load::table("free", 0)));
    let config = |settings| db.source(settings) + &db.kafka_sink(&KAFKA, EXACTLY_ONCE);
    let limit = |bytes| KAFKA.set_topic_config(&db.topic("held"), "max.message.bytes", bytes);
    KAFKA.create_topic(&db.topic("held"), 1, &[("max.message.bytes", "5000")]);
    let (service, read) = (Service::start(&config("")), |table| committed(&KAFKA, &db.topic(table)));
    let write = |id: usize, note_bytes: u32| {
        db.run(&format!(
            "INSERT INTO held VALUES ({id}, 0, repeat('x', {note_bytes})); INSERT INTO free VALUES ({id}, 0)"
        ));
        service.sandbox.wait_until("the other table goes on", PATIENCE, || (read("free").len() == id).then_some(()));
    };
    write(1, 1);
    write(2, 6000);
    write(3, 1);
    for (id, lose) in [(4, lose_machine as fn(&Service)), (5, Service::kill), (6, lose_machine)] {
        lose(&service);
        service.spawn();
        write(id, 1);
    }
    service.wait_for("five changes are held", |status| status["held"][0]["events"] == 5);
    assert_eq!(read("held").len(), 1);
    limit("7000");
    service.sandbox.wait_until("the table is released", PATIENCE, || {
        service.cli(&["retry", "db"]);
        (read("held").len() == 6).then_some(())
    });
    ["held", "free"].into_iter().for_each(|table| assert_exact(&read(table), &db.rows(table)));

    service.reload(&config("max_retained_log = '1B'"));
    write(7, 8000);
    service.wait_for_text("\"spool_is_only_copy\":true");
    lose_machine(&service);
    service.spawn();
    service.wait_for_text("public.held has a gap: some of its changes were only in the spool");
    write(8, 1);
    assert_exact(&read("free"), &db.rows("free"));
}

#[test]
fn a_broker_outage_is_spooled_across_a_restart_and_repeats_nothing() {
    let (postgres, kafka) = (Postgres::builder().start(), Kafka::builder().start());
    let db = Database::on(&postgres, &Load::table("ev", 100));
    let service = Service::start(&(db.source("max_retained_log = '1B'") + &db.kafka_sink(&kafka, EXACTLY_ONCE)));
    service.catch_up(&db);
    // An outage that began in the middle of a commit would keep the source waiting, so it begins while none can start.
    service.cli(&["pause", "db"]).expect(0);
    service.stop();
    kafka.freeze();
    let load = Load::start(&db, &["ev"], 200);
    service.spawn();
    service.wait_for_text("cannot reach Kafka");
    service.cli(&["resume", "db"]).expect(0);
    for _ in 0..2 {
        load.wait_for_commits(50);
        let end = db.value("SELECT pg_current_wal_lsn()");
        wait_until("the log is released", PATIENCE, || {
            (db.slot(&format!("confirmed_flush_lsn >= '{end}'")) == "t").then_some(())
        });
        service.kill();
        service.spawn();
    }
    service.wait_for_text("cannot reach Kafka");
    kafka.thaw();
    drop(load);
    service.catch_up(&db);
    assert_exact(&committed(&kafka, &db.topic("ev")), &db.rows("ev"));
}

#[test]
fn markers_are_no_lag_and_a_changed_partition_count_holds_its_table() {
    let db = Database::new(&Load::table("ev", 3));
    let (topic, backpressure) = (db.topic("ev"), format!("backpressure.groups = ['{}']", db.name));
    let service = Service::start(&(db.source("") + &db.kafka_sink(&KAFKA, &(EXACTLY_ONCE.to_owned() + &backpressure))));
    service.catch_up(&db);
    KAFKA.commit_for_group(&db.name, &topic, 0, KAFKA.settled(&topic).read(&topic).last().unwrap().offset + 1);
    service.wait_for("the group has no lag", |status| status["sinks"][0]["consumers"][0]["messages"] == 0);

    KAFKA.add_partitions(&topic, 2);
    lose_machine(&service);
    db.run("UPDATE ev SET n = 1");
    service.spawn();
    service.wait_for_text("has gone from 1 to 2 partitions");
    service.cli(&["retry", "db", "ev", "--accept-partitions"]).expect(0);
    service.catch_up(&db);
    assert_eq!(committed(&KAFKA, &topic).len(), 6);
}

#[test]
fn a_file_that_is_rotated_or_no_longer_exactly_once_keeps_its_lines() {
    let db = Database::new(&Load::table("ev", 1));
    let (plain, exact) = (db.to_file(""), db.to_file("") + EXACTLY_ONCE);
    let service = Service::start(&exact);
    service.catch_up(&db);
    std::fs::rename(service.path("events.jsonl"), service.path("rotated.jsonl")).unwrap();
    for config in [&plain, &exact, &exact] {
        db.run("UPDATE ev SET n = n + 1");
        service.catch_up(&db);
        service.reload(config);
    }
    lose_machine(&service);
    service.once().expect(0);
    assert_eq!(service.records_in("rotated.jsonl").operations(), ["SNAPSHOT"]);
    assert_eq!(service.events().operations(), ["UPDATE"; 3]);
}

#[test]
fn state_that_is_newer_or_anothers_is_refused() {
    let db = Database::new(&Load::table("ev", 1));
    let config = db.to_file("") + EXACTLY_ONCE;
    let service = Service::new(&config);
    service.once().expect(0);
    service.configure(&config.replace("sinks.file", "sinks.renamed"));
    assert_contains(&service.once().expect(1).stderr, "holds the state of the sink file of the source db");

    service.configure(&config);
    let state = std::fs::read_to_string(service.path("events.jsonl.state")).unwrap();
    service.sandbox.write("events.jsonl.state", state.replace(r#"{\"format\":1,"#, r#"{\"format\":2,"#));
    assert_contains(&service.once().expect(1).stderr, "Run the newer wakeline");

    KAFKA.create_topic(&db.name, 1, &[]);
    service.configure(&(db.source("") + &db.kafka_sink(&KAFKA, &format!("{EXACTLY_ONCE}state_topic = '{}'", db.name))));
    assert_contains(&service.check().expect(1).stdout, "Set its cleanup.policy to compact");
}
