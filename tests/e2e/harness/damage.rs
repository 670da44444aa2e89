//! Damages a topic on purpose, and asks `wakeline verify` about it.

use std::collections::HashSet;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;
use wakeline_services::Record;

use super::{KAFKA, PATIENCE, Service, unique_name};

/// Writes the records to their partitions of their topics, in one transaction.
pub fn forge(records: &[(String, Record)], commits: bool) {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", KAFKA.brokers()).set("transactional.id", unique_name());
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    for (topic, record) in records {
        let mut forged = BaseRecord::to(topic).partition(record.partition);
        (forged.key, forged.payload) = (record.key.as_ref(), record.value.as_ref());
        producer.send(forged).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
}

/// Records that undo every change which `change` brings to the topics, and one more for each that buries another key.
pub fn undoing(topics: &[String], change: impl FnOnce()) -> Vec<(String, Record)> {
    let before: Vec<_> = topics.iter().map(|topic| KAFKA.settled(topic).read(topic)).collect();
    change();
    let mut forged = Vec::new();
    for (topic, before) in topics.iter().zip(before) {
        let changes = KAFKA.settled(topic).read(topic).into_iter().filter(|record| !before.contains(record));
        let keys: HashSet<_> = changes.map(|record| record.key).collect();
        let (changed, others): (Vec<_>, Vec<_>) = before.into_iter().partition(|record| keys.contains(&record.key));
        let tombstone = Record { value: None, ..others[0].clone() };
        forged.extend(changed.into_iter().chain([tombstone]).map(|record| (topic.clone(), record)));
    }
    forged
}

impl Service {
    /// Each table's report.
    #[track_caller]
    pub fn verify(&self, options: &[&str], code: i32) -> Vec<Value> {
        let outcome = self.cli(&[&["verify", "--config", "wakeline.toml", "--json"], options].concat()).expect(code);
        serde_json::from_value(serde_json::from_str::<Value>(&outcome.stdout).unwrap()["tables"].take()).unwrap()
    }

    /// Each topic must have one row missing, one extra, and one that differs in `n`. Returns the reports that say so.
    #[track_caller]
    pub fn find_and_repair(&self) -> Vec<Value> {
        let reports = self.verify(&[], 1);
        for report in &reports {
            assert_eq!(counts(report, ["missing", "extra", "differing", "undecided"]), [1, 1, 1, 0], "{report:#}");
            assert_eq!(key_of(report, "differing")["columns"], serde_json::json!(["n"]), "{report:#}");
        }
        for report in self.verify(&["--repair"], 0) {
            assert_eq!(counts(&report, ["repaired", "partial"]), [3, 0], "{report:#}");
        }
        reports
    }
}

pub fn counts<const N: usize>(report: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| report[name].as_u64().unwrap())
}

#[track_caller]
pub fn key_of<'a>(report: &'a Value, kind: &str) -> &'a Value {
    report["keys"].as_array().unwrap().iter().find(|key| key["kind"] == kind).unwrap()
}

/// A sink for each of these names and settings, and the topics that they give a table.
pub fn sinks(prefix: &str, table: &str, kinds: &[(&str, &str)]) -> (String, Vec<String>) {
    let sink = |(name, settings): &(&str, &str)| {
        let address = format!("brokers = '{}'\ntopic_prefix = '{prefix}.{name}'", KAFKA.brokers());
        format!("[sinks.{name}]\ntype = 'kafka'\n{address}\npartitions = 2\n{settings}\n")
    };
    let port = wakeline_services::free_port();
    let registry = format!("[registry]\nlisten = '127.0.0.1:{port}'\ntopic = '{prefix}.schemas'\n");
    let topics = kinds.iter().map(|(name, _)| format!("{prefix}.{name}.{table}")).collect();
    (kinds.iter().map(sink).chain([registry]).collect(), topics)
}

pub const ENVELOPES: [(&str, &str); 4] = [
    ("native", ""),
    ("native_avro", "encoding = 'avro'\ndelivery = 'exactly-once'"),
    ("debezium", "format = 'debezium'\ninclude_schema = true\ntombstones = false"),
    ("debezium_avro", "format = 'debezium'\nencoding = 'avro'"),
];
