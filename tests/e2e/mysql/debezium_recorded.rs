//! The `debezium` format against Debezium's recorded output. Each deliberate difference is an edit to the recording.

use serde_json::{Value, json};
use wakeline_services::{free_port, python_with_avro_client, run};

use super::harness::*;
use crate::harness::values::{blank_clocks, debezium_sink, parse, raw};

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/fixtures/debezium/mysql-{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn recorded(name: &str) -> Vec<Value> {
    fixture(name).lines().map(parse).collect()
}

#[track_caller]
fn differs(record: &mut Value, field: &str, theirs: Value, ours: Value) {
    assert_eq!(std::mem::replace(record["value"].pointer_mut(field).unwrap(), ours), theirs);
}

pub fn comparable(mut record: Value) -> Value {
    if !record["value"].is_null() {
        blank_clocks(&mut record["value"]);
        let source = &mut record["value"]["source"];
        assert!(source["file"].take().as_str().unwrap().starts_with("binlog.") && source["pos"].take().is_u64());
        ["server_id", "gtid", "thread", "row"].into_iter().for_each(|name| drop(source[name].take()));
    }
    record.as_object_mut().unwrap().entry("headers").or_insert(json!({}));
    record
}

/// The sinks `plain`, `typed` and `avro`, and what they wrote with the recording's names.
struct Run {
    db: Db<'static>,
    service: Service,
    registry: String,
}

impl Run {
    fn of(case: &str, server: &'static Mysql) -> Self {
        let db = Db::new(server, &fixture(&format!("{case}.setup.sql")));
        let (registry, name) = (format!("127.0.0.1:{}", free_port()), &db.name);
        let avro = format!(
            "[sinks.avro]\ntype = 'kafka'\nbrokers = '{}'\ntopic_prefix = 'cdc'\nformat = 'debezium'\nencoding = 'avro'\npartitions = 1\n\
             [registry]\nlisten = '{registry}'\ntopic = '{name}.schemas'\n",
            KAFKA.brokers()
        );
        let sinks = debezium_sink("plain", "") + &debezium_sink("typed", "include_schema = true") + &avro;
        let service = Service::start(&(db.source("compatibility = 'none'") + &sinks));
        db.catch_up(&service);
        db.run(&fixture(&format!("{case}.changes.sql")).replace("'kept'", "'$DB'").replace("'lost'", "'$DB lost'"));
        db.wait_until_delivered(&service);
        Self { db, service, registry }
    }

    fn as_recorded(&self, line: &str) -> String {
        line.replace(&format!("cdc.{}.", self.db.name), "cdc.shop.")
            .replace(&format!("\"{}\"", self.db.name), "\"shop\"")
    }

    fn lines(&self, sink: &str) -> Vec<String> {
        let lines = self
            .service
            .lines(sink)
            .into_iter()
            .filter(|line| !line.contains("__truncate") && !line.contains("._schema_changes"));
        lines.map(|line| self.as_recorded(&line)).collect()
    }

    /// `held` are the records that do not fit a schema.
    fn assert_delivered(&self, case: &str, records: &[Value], held: &[usize], schemas_of: &[&str]) {
        let plain = self.lines("plain");
        assert_eq!(plain.len(), records.len());
        for (line, record) in plain.iter().zip(records) {
            assert_eq!(comparable(parse(line)), comparable(record.clone()));
            assert!(fixture(&format!("{case}.events.jsonl")).contains(&format!("\"key\":{},", raw(line, &["key"]))));
        }
        let typed: Vec<_> = self.lines("typed").iter().map(|line| parse(line)).collect();
        assert_eq!(typed.len(), records.len() - held.len());
        for table in schemas_of {
            let topic = format!("cdc.shop.{table}");
            let first = |records: &[Value]| records.iter().find(|record| record["topic"] == topic).unwrap().clone();
            let (written, schemas) = (first(&typed), first(&recorded(&format!("{case}.schemas.jsonl"))));
            assert_eq!([&written["key"]["schema"], &written["value"]["schema"]], [&schemas["key"], &schemas["value"]]);
        }

        let mut python = python_with_avro_client();
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/harness/read_avro.py")).env("no_proxy", "*");
        python.args([
            "--brokers",
            KAFKA.brokers(),
            "--registry",
            &format!("http://{}", self.registry),
            "--unscaled-decimals",
            "--counts",
        ]);
        let avro = run(python.args(schemas_of.iter().map(|table| format!("cdc.{}.{table}", self.db.name))));
        let mut avro: Vec<_> = avro.lines().map(|line| parse(&self.as_recorded(line))).collect();
        avro.dedup_by_key(|record| record["topic"].clone());
        assert_eq!(avro.len(), schemas_of.len());
        for mut written in avro {
            let first =
                |records: &[Value]| records.iter().find(|record| record["topic"] == written["topic"]).unwrap().clone();
            let (record, schemas) = (first(records), first(&recorded(&format!("{case}.avro.jsonl"))));
            let ours = written.as_object_mut().unwrap().remove("schemas").unwrap();
            assert_eq!([&ours["key"], &ours["value"]], [&schemas["key"], &schemas["value"]]);
            assert_eq!(comparable(written), comparable(record));
        }
    }
}

#[test]
fn operations_keys_and_names_are_as_recorded() {
    let mut records = recorded("changes.events.jsonl");
    for record in &mut records {
        for image in ["before", "after"] {
            record["value"].pointer_mut(&format!("/{image}/note")).filter(|note| *note == "none").map(Value::take);
        }
    }
    // These rows were given no note, so they do have the default.
    for (record, image) in [(6, "after"), (7, "before"), (9, "after")] {
        records[record]["value"][image]["note"] = json!("none");
    }
    for (record, title, extra) in [(11, "two", 5), (12, "three", 6)] {
        differs(&mut records[record], "/after/title", Value::Null, json!(title));
        differs(&mut records[record], "/after/extra", json!(4), json!(extra));
    }
    assert_eq!(records.remove(18)["key"], json!({"id": 21}), "it was rolled back");
    assert_eq!(records.remove(16), json!({"topic": "cdc.shop.keyless", "key": null, "value": null}));
    for server in flavors().map(shared_full) {
        let run = Run::of("changes", server);
        run.assert_delivered("changes", &records, &[], &["keyed", "composite", "keyless"]);
        let truncate = parse(run.service.lines("plain").last().unwrap());
        assert_eq!(
            [&truncate["value"]["op"], &truncate["value"]["source"]["server_id"]],
            [&json!("t"), &json!(server.port())]
        );
        assert!(truncate["value"]["source"]["gtid"].is_string());
    }
}

#[test]
fn types_are_as_recorded() {
    if !has_mysql() {
        return;
    }
    let mut records = recorded("types.events.jsonl");
    differs(&mut records[1], "/after/u8", json!(-1), json!(u64::MAX));
    differs(&mut records[3], "/after/e", json!("a\\,b"), json!("a,b"));
    differs(&mut records[9], "/after/y", json!(1900), json!(0));
    let run = Run::of("types", shared(Flavor::Mysql));
    run.assert_delivered("types", &records, &[1, 2], &["numbers", "texts", "times"]);
    assert_contains(&run.service.status()["held"].to_string(), "bigint_unsigned");
}
