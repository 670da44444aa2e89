//! What Debezium 3 emits through Kafka Connect, so that its consumers need no change.

pub(super) mod avro;
mod binlog;
mod connect;
mod converter;
mod defaults;
mod encoder;
mod ending;
mod flat;
mod headers;
mod java;
mod mysql;
mod naming;
mod numbers;
mod outbox;
mod placeholder;
mod schemas;
mod side;
mod source;
mod times;
mod transaction;
mod types;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wakeline_actors::format::{Encoder, Format};
use wakeline_actors::model::{Table, TableKind};

pub use flat::{Deletes, Flat, Part};
pub use naming::{Adjustment, Merge};
pub use outbox::{Outbox, Spelling};

use super::encoding::Json;
use super::native::Native;
use crate::pattern::Pattern;

pub struct Debezium {
    options: Options,
    origin: SourceInfo,
}

/// What every record's `source` says of where it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceInfo {
    /// Debezium's name for the kind of database, such as `postgresql`.
    pub connector: &'static str,
    /// The topic prefix.
    pub name: String,
    pub database: String,
}

impl SourceInfo {
    fn reads_binlog(&self) -> bool {
        ["mysql", "mariadb"].contains(&self.connector)
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The JSON converter's `schemas.enable`.
    pub include_schema: bool,
    /// The same for keys, where that differs.
    pub include_key_schema: Option<bool>,
    pub decimals: Decimals,
    pub times: Times,
    pub binary: Binary,
    /// Debezium's `tombstones.on.delete`.
    pub tombstones: bool,
    pub bigint_unsigned: BigintUnsigned,
    pub schema_names: Option<Adjustment>,
    pub field_names: Option<Adjustment>,
    /// Whether envelopes name their transaction.
    pub transaction_metadata: bool,
    pub flat: Option<Flat>,
    pub merge: Option<Merge>,
    pub outbox: Option<Outbox>,
    /// The tables whose key the config chooses. Only such a key may hold a null.
    pub chosen_keys: Vec<Pattern>,
    /// Whether columns are mapped as MySQL's connector does. The format sets it from its [`SourceInfo`].
    pub is_mysql: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            include_schema: false,
            decimals: Decimals::default(),
            times: Times::default(),
            binary: Binary::default(),
            tombstones: true,
            bigint_unsigned: BigintUnsigned::default(),
            include_key_schema: None,
            schema_names: None,
            field_names: None,
            transaction_metadata: false,
            flat: None,
            merge: None,
            outbox: None,
            chosen_keys: Vec::new(),
            is_mysql: false,
        }
    }
}

impl Options {
    fn has_key_schema(&self) -> bool {
        self.include_key_schema.unwrap_or(self.include_schema)
    }

    /// For a key's signature.
    fn key_spellings(&self, table: &Table, naming: &naming::Naming) -> String {
        let added = naming.key_field.as_ref().map(|(name, value)| format!(" and {name:?} as {value:?}"));
        types::key_spellings(naming::renamed(table, self).as_ref().unwrap_or(table), self) + &added.unwrap_or_default()
    }
}

/// Debezium's `decimal.handling.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decimals {
    #[default]
    Precise,
    String,
    Double,
}

/// Debezium's `time.precision.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Times {
    #[default]
    Adaptive,
    AdaptiveTimeMicroseconds,
    Connect,
    Isostring,
    Microseconds,
    Nanoseconds,
}

/// Debezium's `bigint.unsigned.handling.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BigintUnsigned {
    #[default]
    Long,
    Precise,
}

/// Debezium's `binary.handling.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Binary {
    #[default]
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

impl Debezium {
    pub fn new(options: Options, origin: SourceInfo) -> Self {
        Self { options: Options { is_mysql: origin.reads_binlog(), ..options }, origin }
    }
}

/// Whether it is a side stream that Debezium has no form for.
fn is_native(table: &Table) -> bool {
    matches!(table.kind, TableKind::Gaps | TableKind::SchemaChanges)
}

impl Format for Debezium {
    fn key_signature(&self, table: &Table) -> String {
        if is_native(table) {
            return Native::new(false).key_signature(table);
        }
        if let Some(outbox) = self.options.outbox.as_ref().filter(|outbox| outbox.takes(table)) {
            return format!("an outbox's {:?} as {:?}", outbox.key, outbox.key_as);
        }
        let schemas = schemas::TableSchemas::new(table, &self.options, &self.origin, false);
        let mut signature = self.options.key_spellings(table, &schemas.naming);
        if self.options.has_key_schema() && !table.key.is_empty() {
            signature += &format!(" after {}", schemas.key);
        }
        // Names are respelled too.
        let mut signature = signature.into_bytes();
        java::escape_supplementary_characters(&mut signature, 0);
        String::from_utf8_lossy_owned(signature)
    }

    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder> {
        if is_native(table) {
            return Native::new(false).encoder(table, ids);
        }
        if let Some(outbox) = self.options.outbox.as_ref().filter(|outbox| outbox.takes(table)) {
            return outbox.encoder(table, &self.options);
        }
        if let Some(schemas) = side::schemas(table, &self.origin) {
            let frames =
                [(0, self.options.has_key_schema()), (1, self.options.include_schema)].map(|(part, has_schema)| {
                    if has_schema {
                        (schemas::opening(schemas[part].clone()).into_bytes(), "}")
                    } else {
                        (Vec::new(), "")
                    }
                });
            return Box::new(side::SideEncoder::<Json>::new(&self.origin, schemas, frames));
        }
        Box::new(encoder::DebeziumEncoder::new(table, &self.options, &self.origin))
    }
}
