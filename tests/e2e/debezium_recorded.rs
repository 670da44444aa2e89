//! The `debezium` format against Debezium's recorded output. Each deliberate difference is an edit to the recording.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::harness::values::*;
use crate::harness::*;

struct Case {
    /// With the record's line as it was recorded.
    records: Vec<(Value, String)>,
    schemas: Vec<Value>,
    name: &'static str,
}

fn fixture(name: &str, part: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/fixtures/debezium/postgres-{name}.{part}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

impl Case {
    fn load(name: &'static str) -> Self {
        // The recording was printed again, and serde_json reads the two spellings of this float a hair apart.
        let records = fixture(name, "events.jsonl").replace("1e-30", "1.0E-30");
        let records = records.lines().map(|line| (parse(line), line.to_owned())).collect();
        Self { records, schemas: fixture(name, "schemas.jsonl").lines().map(parse).collect(), name }
    }

    #[track_caller]
    fn differs(&mut self, record: usize, field: &str, theirs: Value, ours: Value) {
        let value = self.records[record].0["value"].pointer_mut(field).unwrap();
        assert_eq!(std::mem::replace(value, ours), theirs);
    }

    /// The columns of `before` and of `after`.
    fn edit_columns(&mut self, table: &str, edit: impl Fn(&mut Vec<Value>)) {
        let schema = self.schemas.iter_mut().find(|schema| schema["topic"] == format!("cdc.public.{table}")).unwrap();
        (0..2).for_each(|image| edit(schema["value"]["fields"][image]["fields"].as_array_mut().unwrap()));
    }

    /// Leaves the service running, with the sinks `plain` and `typed`.
    fn run(&self) -> (Service, Database<'static>) {
        let db = Database::new(&fixture(self.name, "setup.sql"));
        let sinks = debezium_sink("plain", "") + &debezium_sink("typed", "include_schema = true");
        let service = Service::start(&(db.source("") + &sinks));
        let mut client = db.client();
        fixture(self.name, "changes.sql").split(";\n").for_each(|sql| client.batch_execute(sql).unwrap());
        (service, db)
    }

    /// Both have their tables' records in order, but a held table's come later or never.
    fn assert_delivered(&self, service: &Service, held: &[(&str, usize)]) {
        for sink in ["plain", "typed"] {
            let expected: Vec<_> = self
                .records
                .iter()
                .enumerate()
                .filter(|(n, _)| !held.contains(&(sink, *n)))
                .map(|(_, record)| record)
                .collect();
            let lines = service.sandbox.wait_until("every record is written", PATIENCE, || {
                let mut lines = service.lines(sink);
                lines.retain(|line| line.ends_with("}}") && !line.contains("__truncate"));
                (lines.len() >= expected.len()).then_some(lines)
            });
            assert_eq!(lines.len(), expected.len());
            let mut schemas = HashMap::<String, Vec<Value>>::new();
            for (line, (recorded, recorded_line)) in lines.iter().zip(expected) {
                let (mut record, mut key) = (parse(line), raw(line, &["key"]));
                if sink == "typed" {
                    key = if key == "null" { key } else { raw(key, &["payload"]) };
                    let [key, value] = ["key", "value"].map(|part| {
                        let mut whole = record[part].take();
                        record[part] = whole["payload"].take();
                        whole["schema"].take()
                    });
                    let schema = json!({"topic": record["topic"], "key": key, "value": value});
                    schemas
                        .entry(record["topic"].to_string())
                        .or_default()
                        .extend((!value.is_null()).then_some(schema));
                }
                assert_eq!(key, raw(recorded_line, &["key"]));
                assert_eq!(comparable(record), comparable(recorded.clone()), "in {sink}");
            }
            for written in schemas.values_mut() {
                written.dedup();
                let recorded = self.schemas.iter().filter(|schema| schema["topic"] == written[0]["topic"]);
                assert_eq!(*written, recorded.cloned().collect::<Vec<_>>());
            }
        }
    }
}

fn comparable(mut record: Value) -> Value {
    if !record["value"].is_null() {
        blank_clocks(&mut record["value"]);
        ["db", "lsn", "txId"].into_iter().for_each(|name| drop(record["value"]["source"][name].take()));
    }
    record.as_object_mut().unwrap().entry("headers").or_insert(json!({}));
    record
}

#[test]
fn operations_keys_and_names_are_as_recorded() {
    let mut case = Case::load("changes");
    for record in 1..4 {
        case.differs(record, "/after/note", json!("none"), Value::Null);
    }
    for (record, id) in [(4, 1), (7, 2)] {
        let invented = json!({"id": id, "name": "", "qty": 0, "note": "none"});
        case.differs(record, "/before", invented, json!({"id": id, "name": null, "qty": null, "note": null}));
    }
    case.edit_columns("keyed", |columns| columns[1..].iter_mut().for_each(|column| column["optional"] = json!(true)));
    case.differs(15, "/after/body", json!("__debezium_unavailable_value"), json!("y".repeat(2500)));
    case.records[15].0["headers"] = json!({"__wakeline.fetched": ["body"]});
    let (keyless_tombstone, _) = case.records.remove(21);
    assert_eq!(keyless_tombstone, json!({"topic": "cdc.public.keyless", "key": null, "value": null}));

    let (service, db) = case.run();
    service.catch_up(&db);
    case.assert_delivered(&service, &[]);
    let truncate = parse(service.lines("plain").last().unwrap());
    assert_eq!((&truncate["topic"], &truncate["value"]["op"]), (&json!("cdc.public.composite"), &json!("t")));
    assert_eq!(truncate["value"]["source"]["db"], db.name);
}

#[test]
fn types_are_as_recorded() {
    let mut case = Case::load("types");
    case.differs(11, "/after/d", json!(-2147472692), json!(i32::MAX));
    case.differs(11, "/after/ts3", json!(-9223372036832400i64), json!(i64::MIN));
    case.differs(11, "/after/ts6", json!(9223372036825200000i64), json!(i64::MAX));
    case.differs(14, "/after/grid", json!([null, null]), json!([[1, 2], [3, 4]]));
    case.records[13].0["value"]["after"]["p"] = json!(r#"(1,"x y")"#);
    case.records[14].0["value"]["after"]["p"] = Value::Null;
    case.edit_columns("others", |columns| {
        columns.insert(15, json!({"type": "string", "optional": true, "field": "p"}))
    });

    // Debezium writes null for the NaN, and a row of nulls for the nested array.
    let (service, _db) = case.run();
    case.assert_delivered(&service, &[("plain", 3), ("plain", 4), ("typed", 3), ("typed", 4), ("typed", 14)]);
    service.wait_for("each is held", |status| status["held"][2].is_object());
    service.cli(&["skip", "db", "public.numbers"]).expect(0);
    let next = case.records.remove(4);
    case.records.push(next);
    case.assert_delivered(&service, &[("plain", 3), ("typed", 3), ("typed", 13)]);
}
