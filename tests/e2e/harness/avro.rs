//! A service that writes Avro in both formats, and Confluent's Python client to read it.

use serde_json::Value;
use wakeline_services::{free_port, python_with_avro_client, run};

use super::values::parse;
use super::{Database, KAFKA, PATIENCE, Service};

pub const FORMATS: [&str; 2] = ["native", "debezium"];

pub struct AvroService {
    pub service: Service,
    registry: String,
    name: String,
}

impl AvroService {
    /// Each format has a sink of its name. `settings` are the source's.
    pub fn start(db: &Database, settings: &str) -> Self {
        let (name, registry, brokers) = (db.name.clone(), format!("127.0.0.1:{}", free_port()), KAFKA.brokers());
        let sinks = FORMATS.map(|format| {
            format!(
                "[sinks.{format}]\ntype = 'kafka'\nbrokers = '{brokers}'\ntopic_prefix = '{name}.{format}'\n\
                 format = '{format}'\nencoding = 'avro'\npartitions = 1\n"
            )
        });
        let section = format!("[registry]\nlisten = '{registry}'\ntopic = '{name}.schemas'\n");
        let service = Service::start(&(section + &db.source(settings) + &sinks.concat()));
        service.catch_up(db);
        Self { service, registry, name }
    }

    pub fn prefix(&self, format: &str) -> String {
        format!("{}.{format}", self.name)
    }

    /// Waits until each topic, named without its prefix, has that many records. `options` are those of `read_avro.py`.
    ///
    /// Each record has its `topic`, `key`, `value` and `headers`, and the `schemas` of its key and value.
    #[track_caller]
    pub fn read(&self, format: &str, topics: &[(&str, usize)], options: &[&str]) -> Vec<Value> {
        let mut names = Vec::new();
        for &(topic, count) in topics {
            let topic = format!("{}.{topic}", self.prefix(format));
            let arrived = || Some(KAFKA.record_count(&topic) as usize).filter(|&arrived| arrived >= count);
            let what = format!("{topic} has {count} records");
            assert_eq!(self.service.sandbox.wait_until(&what, PATIENCE, arrived), count, "in {topic}");
            names.push(topic);
        }
        read(&self.registry, &names, options)
    }
}

pub fn read(registry: &str, topics: &[String], options: &[&str]) -> Vec<Value> {
    let mut python = python_with_avro_client();
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/harness/read_avro.py")).env("no_proxy", "*");
    python.args(["--brokers", KAFKA.brokers(), "--registry", &format!("http://{registry}")]).args(options).args(topics);
    run(&mut python).lines().map(parse).collect()
}

/// The old and the new row of a record in either format.
pub fn images(record: &Value) -> [&Value; 2] {
    let names = if record["value"]["op"].is_null() { ["beforeImage", "afterImage"] } else { ["before", "after"] };
    names.map(|name| &record["value"][name])
}
