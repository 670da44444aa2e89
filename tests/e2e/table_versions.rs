//! Rows that are read after their table or its types have changed, or are gone.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::values::*;
use crate::harness::*;

#[test]
fn events_keep_the_version_that_they_were_written_under_and_a_replay_adds_none() {
    on_every_version(|postgres| {
        let setup = "CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY, a int, h hue)";
        let db = Database::on(postgres, &format!("{MEMO} INSERT INTO memo VALUES (1, 1, repeat('k', 3000)); {setup}"));
        let service = Service::start(&db.to_file("compatibility = 'none'"));
        service.stop();
        // One transaction, so that all of it is read again while its end has not been delivered.
        db.run(
            "INSERT INTO t VALUES (1, 5, 'red');
             ALTER TABLE t ALTER a TYPE text; INSERT INTO t VALUES (2, 5, 'red');
             ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (3, 5, 'red');
             ALTER TABLE t RENAME b TO a; ALTER TABLE t ALTER a TYPE int USING 0; INSERT INTO t VALUES (4, 5, 'red');
             INSERT INTO memo SELECT id, 0, repeat('f', 1000) FROM generate_series(2, 1000) id;
             UPDATE memo SET rev = 2 WHERE id = 1; INSERT INTO t VALUES (5, 5, 'red')",
        );
        let lock = db.begin("LOCK memo");
        service.spawn();
        service.wait_for_events(5);
        service.kill();
        drop(lock);
        db.run("ALTER TYPE hue RENAME TO colour; ALTER TABLE t DROP h; INSERT INTO t VALUES (6, 5)");
        service.spawn();

        let events = service.all_events(&db).of("t");
        let written: BTreeSet<_> =
            events.iter().map(|event| json!([event.value["schemaVersionId"], event.after()]).to_string()).collect();
        let expected = json!([
            ["public.t:v1", {"id": 1, "a": 5, "h": "red"}],
            ["public.t:v2", {"id": 2, "a": "5", "h": "red"}],
            ["public.t:v3", {"id": 3, "b": "5", "h": "red"}],
            ["public.t:v4", {"id": 4, "a": 5, "h": "red"}],
            ["public.t:v4", {"id": 5, "a": 5, "h": "red"}],
            ["public.t:v5", {"id": 6, "a": 5}],
        ]);
        assert_eq!(written.iter().map(|text| parse(text)).collect::<Value>(), expected);
    });
}

/// Has the service read `missed`, note the catalogue as it is after that, and die before it delivers any of it.
fn replay(db: &Database, service: &Service, missed: &[&str]) {
    service.stop();
    db.run("UPDATE memo SET rev = rev + 1");
    missed.iter().for_each(|sql| db.run(sql));
    let lock = db.begin("LOCK memo");
    service.spawn();
    service.wait_for_text("is locked");
    service.kill();
    drop(lock);
    service.spawn();
    service.catch_up(db);
}

#[test]
fn rows_keep_their_key_bytes_and_types_whatever_has_happened_to_their_table_since() {
    let tables = [
        ("dropped", "", "DROP TABLE dropped"),
        ("dropped_full", "ALTER TABLE dropped_full REPLICA IDENTITY FULL", "DROP TABLE dropped_full"),
        ("renamed_key", "", "ALTER TABLE renamed_key RENAME a TO z"),
        (
            "wide_identity",
            "CREATE UNIQUE INDEX wide ON wide_identity (a, b, c); ALTER TABLE wide_identity REPLICA IDENTITY USING INDEX wide",
            "ALTER TABLE wide_identity ADD d int",
        ),
        ("retyped", "", "ALTER TABLE retyped ALTER h TYPE text[]"),
    ];
    let db = Database::new(&format!(
        "{MEMO} INSERT INTO memo VALUES (1, 1, repeat('k', 3000)); CREATE TYPE hue AS ENUM ('red')"
    ));
    for (name, identity, _) in tables {
        db.run(&format!(
            "CREATE TABLE {name} (a serial, b int, c int NOT NULL, h hue[], PRIMARY KEY (b, a)); {identity};
             INSERT INTO {name} VALUES (1, 2, 3, '{{red}}')"
        ));
    }
    let service = Service::start(&(db.to_file("") + &debezium_sink("typed", "include_schema = true")));
    let changes = tables.map(|(name, _, later)| format!("UPDATE {name} SET c = 3; {later};")).concat();
    replay(&db, &service, &[&changes, "DROP TYPE hue CASCADE"]);

    for (name, ..) in tables {
        let events = service.events().of(name);
        assert_eq!(events.operations(), ["SNAPSHOT", "UPDATE"], "{name}");
        assert_eq!(events[1].after(), &json!({"a": 1, "b": 2, "c": 3, "h": ["red"]}), "{name}");
        assert_eq!(events[1].value["schemaVersionId"], format!("public.{name}:v1"));
        for sink in ["events", "typed"].into_iter().filter(|sink| (*sink, name) != ("typed", "renamed_key")) {
            let mut lines = service.lines(sink);
            lines.retain(|line| raw(line, &["topic"]).ends_with(&format!(".{name}\"")));
            assert_eq!(raw(&lines[1], &["key"]), raw(&lines[0], &["key"]), "{name}");
        }
    }
}

#[test]
fn a_table_that_is_dropped_before_its_first_row_is_read_keeps_its_key() {
    let db =
        Database::new("CREATE TABLE t (a int, b int, c int, PRIMARY KEY (b, a)); ALTER TABLE t REPLICA IDENTITY FULL");
    let service = Service::start(&db.to_file(""));
    service.miss(&db, &["INSERT INTO t VALUES (1, 2, 3)", "DROP TABLE t"]);
    service.catch_up(&db);
    assert_eq!(raw(&service.lines("events")[0], &["key"]), r#"{"b":2,"a":1}"#);
}
