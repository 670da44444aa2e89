//! The `debezium` format against Debezium's recorded output.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::harness::recordings::{Case, comparable};
use crate::harness::values::*;
use crate::harness::*;

impl Case {
    /// Leaves the service running, with the sinks `plain` and `typed`.
    fn run(&self) -> (Service, Database<'static>) {
        let db = Database::new(&self.fixture("setup.sql"));
        let sinks = debezium_sink("plain", "") + &debezium_sink("typed", "include_schema = true");
        let service = Service::start(&(db.source("") + &sinks));
        self.make_changes(&db);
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
                lines.retain(|line| {
                    line.ends_with("}}") && !line.contains("__truncate") && !line.contains("._schema_changes")
                });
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

#[test]
fn operations_keys_and_names_are_as_recorded() {
    let case = Case::changes();
    let (service, db) = case.run();
    service.catch_up(&db);
    case.assert_delivered(&service, &[]);
    let truncate = parse(service.lines("plain").last().unwrap());
    assert_eq!((&truncate["topic"], &truncate["value"]["op"]), (&json!("cdc.public.composite"), &json!("t")));
    assert_eq!(truncate["value"]["source"]["db"], db.name);
}

#[test]
fn types_are_as_recorded() {
    let mut case = Case::types();

    // Debezium writes null for the NaN, and a row of nulls for the nested array.
    let (service, _db) = case.run();
    case.assert_delivered(&service, &[("plain", 3), ("plain", 4), ("typed", 3), ("typed", 4), ("typed", 14)]);
    service.wait_for("each is held", |status| status["held"][2].is_object());
    service.cli(&["skip", "db", "public.numbers"]).expect(0);
    let next = case.records.remove(4);
    case.records.push(next);
    case.assert_delivered(&service, &[("plain", 3), ("typed", 3), ("typed", 13)]);
}
