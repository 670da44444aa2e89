//! A Kafka sink as `verify` needs to know it, and the set-ups that leave no table to fold.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wakeline_actors::SinkSpec;
use wakeline_actors::model::TableName;

use super::record::{Dialect, Schemas};
use crate::config::{Config, Destination, RegistryConfig, SinkConfig, SourceConfig};
use crate::pattern::Pattern;
use crate::registry::builtin;
use crate::registry::external::External;
use crate::sink::kafka;

pub struct Target {
    pub spec: SinkSpec,
    pub kafka: kafka::Settings,
    pub dialect: Dialect,
    /// `None` for JSON.
    pub schemas: Option<Schemas>,
    pub has_truncates: bool,
    outboxes: Vec<Pattern>,
}

impl Target {
    /// The error says why none of its tables can be verified.
    pub fn new(config: &Config, source: &SourceConfig, sink: &SinkConfig) -> Result<Self, String> {
        let keys = &config.shown["sinks"][&sink.name];
        let Destination::Kafka(kafka) = &sink.destination else {
            return Err(format!("only a Kafka sink can be read back, and this one has type = {}", keys["type"]));
        };
        let dialect = match keys["format"].as_str() {
            None | Some("native") => Dialect::Native,
            Some("debezium") if keys["flat"].is_null() => Dialect::Envelope,
            Some("debezium") => Dialect::Flat,
            Some(other) => return Err(format!("only the formats native and debezium can be folded, and not {other}")),
        };
        if keys["flat"]["deletes"] == "drop" {
            return Err("with `flat.deletes = \"drop\"` its topics keep the rows that were deleted".into());
        }
        let outboxes = keys["outbox"]["tables"].as_array().into_iter().flatten();
        Ok(Self {
            spec: sink.spec(source),
            kafka: kafka.clone(),
            dialect,
            schemas: config.registry.as_ref().filter(|_| sink.is_avro).map(schemas),
            has_truncates: dialect != Dialect::Flat,
            outboxes: outboxes.filter_map(|text| Pattern::new(text.as_str()?).ok()).collect(),
        })
    }

    pub fn is_outbox(&self, table: &TableName) -> bool {
        self.outboxes.iter().any(|pattern| pattern.matches(&table.to_string()))
    }
}

/// It only reads, and the built-in registry's topic directly, so that it needs no running service.
fn schemas(registry: &RegistryConfig) -> Schemas {
    match registry {
        RegistryConfig::External(settings) => {
            let (registry, runtime) = (External::new(settings), tokio::runtime::Handle::current());
            Arc::new(move |id| Ok(runtime.block_on(registry.schema(id))?.map(Arc::from)))
        }
        RegistryConfig::BuiltIn(settings) => {
            let (settings, known) = (settings.clone(), Mutex::new(HashMap::new()));
            Arc::new(move |id| {
                let mut known = known.lock();
                if !known.contains_key(&id) {
                    known.extend(builtin::schemas(&settings)?);
                }
                Ok(known.get(&id).cloned())
            })
        }
    }
}
