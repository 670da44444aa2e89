//! What Debezium 3 emits through Kafka Connect's JSON converter, so that its consumers need no change.

mod connect;
mod defaults;
mod encoder;
mod java;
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

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The JSON converter's `schemas.enable`.
    pub include_schema: bool,
    pub decimals: Decimals,
    pub times: Times,
    pub binary: Binary,
    /// Debezium's `tombstones.on.delete`.
    pub tombstones: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            include_schema: false,
            decimals: Decimals::default(),
            times: Times::default(),
            binary: Binary::default(),
            tombstones: true,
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
        Self { options, origin }
    }
}

impl Format for Debezium {
    fn encoder(&self, table: &Arc<Table>) -> Box<dyn Encoder> {
        match table.kind {
            TableKind::Rows | TableKind::Messages => {
                Box::new(encoder::DebeziumEncoder::new(table, &self.options, &self.origin))
            }
            // Debezium has no form for a gap.
            TableKind::Gaps => Native::new(false).encoder(table),
        }
    }
}
