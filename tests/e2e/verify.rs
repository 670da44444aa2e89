//! `wakeline verify`, on topics that are right and on topics that were damaged on purpose.

use std::collections::HashSet;

use serde_json::json;
use wakeline_services::Record;

use crate::harness::damage::{ENVELOPES, counts, forge, key_of, sinks, undoing};
use crate::harness::registry::MockRegistry;
use crate::harness::*;

const FLAT: [(&str, &str); 2] = [
    ("flat", "format = 'debezium'\nflat = { fields = ['op', 'ts_ms'] }\ndecimals = 'string'\ntimes = 'isostring'"),
    ("flat_avro", "format = 'debezium'\nencoding = 'avro'\nflat = { deletes = 'rewrite' }"),
];

fn forged(topic: String, key: &str, value: Option<&str>) -> (String, Record) {
    (
        topic,
        Record {
            partition: 0,
            offset: 0,
            timestamp_ms: None,
            key: Some(key.into()),
            value: value.map(Vec::from),
            headers: Vec::new(),
        },
    )
}

#[test]
fn damage_is_found_and_repaired_in_every_format() {
    let db = Database::new(
        r#"CREATE TABLE t (id int, code text, day date, at timestamptz, ms timestamp(3), price numeric(6,2), raw bytea,
             u uuid, flag bool, n int NOT NULL, doc jsonb, list int[], ssn text, card text,
             PRIMARY KEY (code, id, day, at, ms, price, raw, u, flag));
           INSERT INTO t SELECT id, 'o''"\😀' || id, '1960-02-29', '2024-02-29 13:14:15.50+02', '1969-01-01 00:00:10.25',
             -0.5, '\x00ff', md5(id::text)::uuid, true, 0, '{"a": ["}"]}', '{1,2}', 'secret', 'secret'
           FROM generate_series(1, 20) id"#,
    );
    let (sinks, topics) = sinks(&db.name, "public.t", &[&ENVELOPES[..], &FLAT].concat());
    let rules = "columns.exclude = ['*.ssn']\ncolumns.hash = { '*.card' = 'pepper' }\nskip_operations = ['truncate']";
    let service = Service::start(&(db.source(rules) + &sinks));
    service.catch_up(&db);
    let damage = undoing(&topics, || {
        db.run("UPDATE t SET n = 1 WHERE id = 7; DELETE FROM t WHERE id = 8");
        service.catch_up(&db);
    });
    forge(&damage, false);
    for report in service.verify(&[], 0) {
        assert_eq!(counts(&report, ["rows", "partial"]), [19, 0], "{report:#}");
    }

    forge(&damage, true);
    let text = service.cli(&["verify", "--config", "wakeline.toml", "--sink", "native", "t"]).expect(1).stdout;
    assert_contains(&text, "different  public.t in sink native: 19 rows, 26 records, 1 missing, 1 extra, 1 differing");
    for report in service.find_and_repair() {
        assert_eq!([7, 8], ["differing", "extra"].map(|kind| key_of(&report, kind)["key"]["id"].as_u64().unwrap()));
        assert!(!report.to_string().contains("secret"), "{report:#}");
    }
    let mut mended = KAFKA.read(&topics[0]);
    mended
        .retain(|record| record.value.as_ref().is_some_and(|value| String::from_utf8_lossy(value).contains("DELETE")));
    assert_eq!((mended.len(), KAFKA.read(&topics[0]).len()), (2, 30), "two rows, a delete and its tombstone");
}

#[test]
fn writes_raise_no_alarm_and_a_repair_undoes_none() {
    let db = Database::new(&Load::table("t", 5000));
    let sink = db.kafka_sink(&KAFKA, "partitions = 3\ntopic_config = { 'cleanup.policy' = 'compact' }");
    let service = Service::start(&(db.source("") + &sink));
    let slots = || db.column("SELECT active_pid FROM pg_replication_slots WHERE database = current_database()");
    let (reader, load) = (slots(), Load::start(&db, &["t"], 300));
    load.wait_for_commits(50);
    for _ in 0..2 {
        service.verify(&[], 0);
    }
    // Keys that come and go all the time, so that many of the deletes would be stale.
    let keys: Vec<_> = (1..=300).map(|id: u32| [id.to_string()]).collect();
    let repair = |keys| {
        let body = json!({ "table": "t", "sink": "kafka", "keys": keys }).to_string();
        service.request("POST", "/sources/db/repair", &[], &body)
    };
    for _ in 0..5 {
        assert_eq!(repair(json!(keys)).0, 200);
    }
    drop(load);
    service.verify(&[], 0);
    assert_eq!(slots(), reader);
    let (mut live, mut deletes) = (HashSet::new(), 0);
    for record in KAFKA.read(&db.topic("t")) {
        let Some(value) = &record.value else { continue };
        if !String::from_utf8_lossy(value).contains("DELETE") {
            live.insert(record.key);
        } else if record.header("eventId").unwrap().ends_with(b"-s") {
            assert!(!live.contains(&record.key), "a repair deleted a live row: {record:?}");
            deletes += 1;
        } else {
            live.remove(&record.key);
        }
    }
    assert!(deletes > 0);
    for keys in [json!([["01"]]), json!([["1) OR (true"]]), json!([["1", "2"]]), json!([])] {
        assert_contains(&repair(keys).1, "each with the values of (id)");
    }
}

#[test]
fn a_delete_gives_way_to_a_row_that_commits_while_it_waits() {
    let db = Database::new(&Load::table("t", 3));
    let service = Service::start(&db.to_file(""));
    // The first transaction keeps the look-up waiting, and only ends once the window is open.
    let mut writer = db.client();
    writer.batch_execute("BEGIN; INSERT INTO t VALUES (10, 0, 'late')").unwrap();
    std::thread::scope(|scope| {
        let body = r#"{"table":"t","sink":"file","keys":[["10"],["11"],["12"]]}"#;
        let repair = scope.spawn(|| service.request("POST", "/sources/db/repair", &[], body));
        let is_waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
                          AND pid <> pg_backend_pid() AND query LIKE '%pg_current_snapshot%'";
        service.sandbox.wait_until("it waits for the writer", PATIENCE, || db.column(is_waiting).pop());
        db.run("INSERT INTO t VALUES (11, 0, 'new')");
        writer.batch_execute("COMMIT").unwrap();
        assert_eq!(repair.join().unwrap().0, 200);
    });
    let events = service.all_events(&db);
    let deleted: Vec<_> = events.iter().filter(|line| line.operation() == "DELETE").map(|line| &line.key).collect();
    assert_eq!(deleted, [&json!({ "id": 12 })]);
    assert_eq!(events.of("t").fold(), db.rows("t"));
}

#[test]
fn truncates_older_versions_and_absent_values_are_no_alarm() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int, total numeric(6,2), gone int, big text);
         ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
         INSERT INTO t SELECT id, 0, 1.5, 0, 'old' FROM generate_series(1, 30) id",
    );
    let (sinks, topics) = sinks(&db.name, "public.t", &ENVELOPES);
    let service = Service::start(&(db.source("unchanged_toast = 'mark'\ncompatibility = 'none'") + &sinks));
    service.catch_up(&db);
    db.run("TRUNCATE t; INSERT INTO t SELECT id, 0, 1.5, 0, repeat('x', 3000) FROM generate_series(1, 5) id");
    db.run("UPDATE t SET n = 1 WHERE id = 1");
    for report in service.verify(&[], 0) {
        assert_eq!(counts(&report, ["rows", "partial"]), [5, 0], "{report:#}");
    }
    db.run("ALTER TABLE t DROP gone, ADD added int DEFAULT 7, ALTER total TYPE numeric(8,4)");
    db.run("UPDATE t SET n = 2 WHERE id = 2");
    db.run("SELECT pg_sleep(0.01); UPDATE t SET n = 3 WHERE id = 2");
    for report in service.verify(&[], 0) {
        assert_eq!(counts(&report, ["rows", "partial"]), [5, 4], "{report:#}");
    }

    // A record of the new version answers for the column's new type.
    let damage = undoing(&topics, || {
        db.run("UPDATE t SET total = 2 WHERE id = 2");
        service.catch_up(&db);
    });
    let is_last = |(index, (topic, record)): &(usize, &(String, Record))| {
        record.value.is_some() && damage[index + 1].1.value.is_none() && damage[index + 1].0 == *topic
    };
    forge(&damage.iter().enumerate().filter(is_last).map(|(_, it)| it.clone()).collect::<Vec<_>>(), true);
    for report in service.verify(&[], 1) {
        assert_eq!(key_of(&report, "differing")["columns"], json!(["total"]), "{report:#}");
    }
}

#[test]
fn hidden_and_chosen_keys_stay_hidden_and_need_leave_to_truncate() {
    let db = Database::new(
        "CREATE TABLE t (email text NOT NULL, n int, id serial PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t SELECT 'secret' || id, 0 FROM generate_series(1, 5) id",
    );
    let rules = "table_keys = { 'public.t' = ['email'] }\ncolumns.hash = { '*.email' = 'pepper' }";
    let service = Service::start(&(db.source(rules) + &db.kafka_sink(&KAFKA, "partitions = 1")));
    service.catch_up(&db);
    let mut damage = undoing(&[db.topic("t")], || {
        db.run("UPDATE t SET n = 1 WHERE email = 'secret3'");
        service.catch_up(&db);
    });
    damage.push(forged(db.topic("t"), r#"{"email":"secret9"}"#, Some("{")));
    damage.push(forged(db.topic("t"), "secret", Some("secret")));
    forge(&damage, true);
    let report = service.verify(&[], 1).remove(0);
    assert_eq!(counts(&report, ["missing", "extra", "differing"]), [1, 2, 1]);
    assert!(key_of(&report, "differing")["key"]["email"].is_string() && !report.to_string().contains("secret"));

    let report = service.verify(&["--repair"], 1).remove(0);
    assert_eq!(counts(&report, ["missing", "extra", "differing", "repaired"]), [0, 2, 0, 2]);
    assert_contains(&report["notes"].to_string(), "--allow-truncate");
    service.verify(&["--repair", "--allow-truncate"], 0);

    db.run("CREATE TABLE keyless (email text); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES ('a')");
    service.reload(&(db.source(&rules.replace("public.t", "*")) + &db.kafka_sink(&KAFKA, "partitions = 1")));
    service.catch_up(&db);
    let topic = db.topic("keyless");
    forge(&[(topic.clone(), Record { value: None, ..KAFKA.read(&topic).pop().unwrap() })], true);
    assert_contains(&service.verify(&["keyless", "--repair"], 1)[0]["notes"].to_string(), "--allow-truncate");
    service.verify(&["keyless", "--repair", "--allow-truncate"], 0);
}

#[test]
fn what_cannot_be_verified_is_named() {
    let tables = ["cut", "fine", "outbox", "shard1", "shard2", "skipping"].map(|name| Load::table(name, 3)).concat();
    let db = Database::new(&(tables + "CREATE TABLE keyless (n int); ALTER TABLE keyless REPLICA IDENTITY FULL"));
    let sink = "partitions = 1\nformat = 'debezium'\nroutes = [{ from = '(.*)shard.', to = '$1shards' }]\n\
                outbox = { tables = ['*.outbox'], key = 'id', payload = 'note', route_by = 'n' }";
    let source = db.to_file("table_skip_operations = { 'public.skipping' = ['delete'] }");
    let service = Service::start(&(source + &db.kafka_sink(&KAFKA, sink)));
    service.catch_up(&db);
    KAFKA.delete_records(&db.topic("cut"), 0, 2);
    let reports = service.verify(&[], 3);
    let expected = [
        "only a Kafka sink",
        "2 rows have no record, and retention has cut the topic",
        "",
        "it has no key",
        "it is an outbox",
        "shares its topic with public.shard2",
        "shares its topic with public.shard1",
        "`skip_operations` lists delete",
    ];
    assert_eq!(reports.len(), expected.len());
    for (report, note) in reports.iter().zip(expected) {
        assert_eq!(report["verdict"], if note.is_empty() { "equal" } else { "unverified" }, "{report:#}");
        assert_contains(report["notes"][0].as_str().unwrap_or_default(), note);
    }
    for (options, complaint) in [
        (["--sink", "nope"], "the sinks are file of db, kafka of db"),
        (["fine", "nope"], "nope matches no captured table"),
        (["--temp-dir", "nowhere"], "Choose another with --temp-dir"),
    ] {
        assert_contains(
            &service.cli(&[&["verify", "-c", "wakeline.toml"], &options[..]].concat()).expect(2).stderr,
            complaint,
        );
    }

    let fine = ["--sink", "kafka", "fine"];
    service.cli(&["pause", "db"]).expect(0);
    assert_contains(&service.verify(&fine, 3)[0]["notes"].to_string(), "is paused");
    service.stop();
    service.verify(&fine, 0);
    db.run("DELETE FROM fine WHERE id = 1");
    let report = service.verify(&fine, 3).remove(0);
    assert_eq!(counts(&report, ["extra", "undecided"]), [0, 1]);
    assert_contains(&report["notes"].to_string(), "cannot reach wakeline");
}

#[test]
fn an_external_registry_is_only_read() {
    let (db, registry) = (Database::new(&Load::table("t", 3)), MockRegistry::start(None));
    let sink = db.kafka_sink(&KAFKA, "encoding = 'avro'");
    let service = Service::start(&format!("[registry]\nurl = '{}'\n{}{sink}", registry.url, db.source("")));
    service.catch_up(&db);
    registry.state().requests.clear();
    assert_eq!(service.verify(&[], 0)[0]["records"], 3);
    assert!(registry.state().requests.iter().all(|request| request.starts_with("GET /api/schemas/ids/")));
}
