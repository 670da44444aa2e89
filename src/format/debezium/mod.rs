//! What Debezium 3 emits through Kafka Connect, so that its consumers need no change.

pub(super) mod avro;
mod binlog;
mod connect;
mod converter;
mod defaults;
mod encoder;
mod headers;
mod java;
mod mysql;
mod numbers;
mod placeholder;
mod schemas;
mod source;
mod times;
mod types;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wakeline_actors::format::{Encoder, Format};
use wakeline_actors::model::{Table, TableKind};

use super::native::Native;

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

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The JSON converter's `schemas.enable`.
    pub include_schema: bool,
    pub decimals: Decimals,
    pub times: Times,
    pub binary: Binary,
    /// Debezium's `tombstones.on.delete`.
    pub tombstones: bool,
    pub bigint_unsigned: BigintUnsigned,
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
            is_mysql: false,
        }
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
        let mut signature = types::key_spellings(table, &self.options);
        if self.options.include_schema && !table.key.is_empty() {
            let schemas = schemas::TableSchemas::in_json(table, &self.options, &self.origin);
            signature += &format!(" after {}", schemas.key);
        }
        // Names are respelled too.
        let mut signature = signature.into_bytes();
        java::escape_supplementary_characters(&mut signature, 0);
        String::from_utf8_lossy(&signature).into_owned()
    }

    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder> {
        if is_native(table) {
            return Native::new(false).encoder(table, ids);
        }
        Box::new(encoder::DebeziumEncoder::new(table, &self.options, &self.origin))
    }
}
