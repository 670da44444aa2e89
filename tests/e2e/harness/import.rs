//! Imports a connector's config, and compares what the two programs wrote.

use std::collections::HashMap;

use serde_json::Value;
use wakeline_services::{Postgres, Record};

use super::{KAFKA, Service};

impl Service {
    /// Not started. `secrets` fill in the variables that the config asks for.
    #[track_caller]
    pub fn imported(connector: &str, [properties, worker]: &[String; 2], secrets: &[(&str, &str)]) -> (Self, String) {
        let service = Self::new("");
        service.sandbox.write("connector.properties", properties);
        service.sandbox.write("worker.properties", worker);
        let mut config = service.cli(&["import", connector, "--worker", "worker.properties"]).expect(0).stdout;
        config = config.replace("${DATABASE_PASSWORD}", Postgres::PASSWORD);
        for (name, value) in secrets {
            assert!(!config.contains(value), "{name} is printed in:\n{config}");
            config = config.replace(&format!("${{{name}}}"), value);
        }
        // The harness asks for the source `db`.
        config = config.replace("[sources.debezium]", "[sources.db]");
        service.configure(&config);
        (service, config)
    }
}

pub fn json(bytes: &Option<Vec<u8>>) -> Value {
    let parsed =
        |bytes: &Vec<u8>| serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into());
    bytes.as_ref().map_or(Value::Null, parsed)
}

/// With or without a schema around it.
pub fn payload(bytes: &Option<Vec<u8>>) -> Value {
    let mut value = json(bytes);
    if value.get("schema").is_some() { value["payload"].take() } else { value }
}

pub fn is_debeziums(record: &Record) -> bool {
    record.header("__debezium.context.connectorName").is_some()
}

/// Both programs have written to the topic, each row has had one key in one partition, and the last word on each key is
/// the table's row.
#[track_caller]
pub fn assert_taken_over(topic: &str, rows: &[String]) {
    let (mut places, mut folded, mut writers) = (HashMap::new(), HashMap::new(), HashMap::<_, [bool; 2]>::new());
    for record in KAFKA.read(topic) {
        let (id, place) = (payload(&record.key)["id"].to_string(), (record.key.clone(), record.partition));
        assert_eq!(*places.entry(id.clone()).or_insert(place.clone()), place, "the key of row {id} has moved");
        writers.entry(id).or_default()[usize::from(is_debeziums(&record))] = true;
        let value = payload(&record.value);
        assert!(is_debeziums(&record) || value["op"] != "r", "wakeline took a snapshot");
        folded.insert(record.key, value["after"].clone());
    }
    let mut folded: Vec<_> = folded.values().filter(|row| !row.is_null()).map(Value::to_string).collect();
    folded.sort();
    assert_eq!(folded, rows);
    let shared = writers.values().filter(|writers| **writers == [true; 2]).count();
    assert!(shared > 20, "only {shared} keys were written by both");
}
