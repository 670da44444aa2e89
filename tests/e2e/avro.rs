//! Avro in both formats, as Confluent's Python client reads it from Kafka through the built-in registry.

use serde_json::{Value, json};

use crate::harness::avro::{AvroService, FORMATS, images};
use crate::harness::*;

fn new_rows(records: &[Value]) -> Value {
    records.iter().map(|record| images(record)[1].clone()).collect()
}

#[test]
fn old_and_new_readers_read_across_an_added_column_and_keys_keep_their_bytes() {
    let db = Database::new("CREATE TABLE t (id varchar(5) PRIMARY KEY, n int); INSERT INTO t VALUES ('a', 1)");
    let avro = AvroService::start(&db, "");
    db.run("ALTER TABLE t ADD extra text, ALTER id TYPE text; UPDATE t SET n = 2, extra = 'x'");
    for format in FORMATS {
        let read_as = |version| new_rows(&avro.read(format, &[("public.t", 2)], &["--reader-version", version]));
        assert_eq!(read_as("1"), json!([{"id": "a", "n": 1}, {"id": "a", "n": 2}]));
        assert_eq!(read_as("2"), json!([{"id": "a", "n": 1, "extra": null}, {"id": "a", "n": 2, "extra": "x"}]));
        let records = KAFKA.read(&format!("{}.public.t", avro.prefix(format)));
        assert_eq!(records[0].key, records[1].key);

        let announced = &avro.read(format, &[("_schema_changes", 1)], &[])[0]["value"];
        assert_eq!(announced["operationType"], "SCHEMA_CHANGE");
        assert_eq!(announced["afterImage"]["newSchemaVersionId"], "public.t:v2");
    }
}

#[test]
fn a_change_that_only_avro_cannot_read_holds_its_table() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, total numeric(6,2)); INSERT INTO t VALUES (1, 1.5)");
    let avro = AvroService::start(&db, "");
    db.run("ALTER TABLE t ALTER total TYPE numeric(12,2); INSERT INTO t VALUES (2, 1234567.89)");
    let status = avro.service.wait_for("both sinks hold it", |status| status["held"][1].is_object());
    assert_contains(&status.to_string(), "an Avro reader of decimal(12,2) cannot read decimal(6,2)");
    avro.service.cli(&["schema", "accept", "public.t"]).expect(0);
    for format in FORMATS {
        let rows = new_rows(&avro.read(format, &[("public.t", 2)], &[]));
        assert_eq!(rows, json!([{"id": 1, "total": "1.50"}, {"id": 2, "total": "1234567.89"}]));
    }
}

#[test]
fn odd_names_stay_apart_and_messages_decode() {
    let db = Database::new(r#"CREATE TABLE "9lives" ("p$q" int PRIMARY KEY, "p#q" int, p_q int, "r.s" int, "山" int)"#);
    let avro = AvroService::start(&db, "messages = true");
    db.run(r#"INSERT INTO "9lives" VALUES (1, 2, 3, 4, 5); SELECT pg_logical_emit_message(true, 'audit', 'hi')"#);
    for format in FORMATS {
        // The first message is the one with which the start caught up.
        let records = avro.read(format, &[("public.9lives", 1), ("message", 2)], &[]);
        assert_eq!(records[0]["key"], json!({"p_u0024q": 1}));
        assert_eq!(
            *images(&records[0])[1],
            json!({"p_u0024q": 1, "p_u0023q": 2, "p_q": 3, "r_u002es": 4, "_u5c71": 5})
        );
        assert_eq!(records[0]["schemas"]["key"]["namespace"], avro.prefix(format) + ".public._u0039lives");

        let message = &records[2]["value"][if format == "native" { "afterImage" } else { "message" }];
        assert_eq!((&records[2]["key"], &message["content"]), (&json!({"prefix": "audit"}), &json!("aGk=")));
    }
}

#[test]
fn a_null_stays_null_whatever_the_catalogue_says() {
    let db = Database::new(
        "CREATE TABLE pref (id serial PRIMARY KEY, lvl int DEFAULT 5, fee numeric(5,2) DEFAULT 1.28, due date NOT NULL);
         CREATE TABLE whole (id int PRIMARY KEY, name text NOT NULL);
         ALTER TABLE whole REPLICA IDENTITY FULL; INSERT INTO whole VALUES (1, 'a')",
    );
    let avro = AvroService::start(&db, "");
    db.run("INSERT INTO pref VALUES (1, NULL, NULL, '2024-02-29'); DELETE FROM pref; UPDATE whole SET name = 'b'");
    avro.service.catch_up(&db);
    db.run("ALTER TABLE whole ALTER name DROP NOT NULL; UPDATE whole SET name = NULL");
    for format in FORMATS {
        let records = avro.read(format, &[("public.pref", 3), ("public.whole", 3)], &[]);
        let [insert, delete, tombstone, _, _, update] = &records[..] else { panic!("{records:?}") };
        assert_eq!([&images(insert)[1]["lvl"], &images(insert)[1]["fee"], &tombstone["value"]], [&Value::Null; 3]);
        assert_eq!(*images(delete)[0], json!({"id": 1, "lvl": null, "fee": null, "due": null}));
        assert_eq!([&insert["key"], &delete["key"], &tombstone["key"]], [&json!({"id": 1}); 3]);
        assert_eq!(images(update), [&json!({"id": 1, "name": "b"}), &json!({"id": 1, "name": null})]);
        if format == "native" {
            assert_eq!(delete["value"]["missingColumns"], json!(["lvl", "fee", "due"]));
        }
    }
    avro.service.wait_until_healthy();
}
