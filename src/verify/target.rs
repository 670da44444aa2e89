//! A Kafka sink as `verify` needs to know it, and the set-ups that leave no table to fold.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wakeline_actors::SinkSpec;
use wakeline_actors::model::TableName;

use super::record::{Dialect, Schemas};
use crate::config::{Config, Destination, FormatConfig, RegistryConfig, SinkConfig, SourceConfig};
use crate::format::debezium::Deletes;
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
        let Destination::Kafka(kafka) = &sink.destination else {
            return Err("only a Kafka sink can be read back".into());
        };
        let dialect = match &sink.format {
            FormatConfig::Native => Dialect::Native,
            FormatConfig::Debezium(options) => match &options.flat {
                None => Dialect::Envelope,
                Some(flat) if flat.deletes == Deletes::Drop => {
                    return Err("with `flat.deletes = \"drop\"` its topics keep the rows that were deleted".into());
                }
                Some(_) => Dialect::Flat,
            },
            _ => return Err("only the formats native and debezium can be folded".into()),
        };
        let outbox = sink.format.debezium().and_then(|options| options.outbox.as_ref());
        Ok(Self {
            spec: sink.spec(source),
            kafka: kafka.clone(),
            dialect,
            schemas: config.registry.as_ref().filter(|_| sink.is_avro).map(schemas),
            has_truncates: dialect != Dialect::Flat,
            outboxes: outbox.map(|outbox| outbox.tables.clone()).unwrap_or_default(),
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
