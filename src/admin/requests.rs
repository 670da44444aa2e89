//! The bodies of the commands' requests, which are also those commands' arguments.

use std::collections::BTreeMap;

use clap::Args;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wakeline_actors::SourceHandle;

use super::{ApiError, find_source};
use crate::service::Service;

#[derive(Args, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Snapshot {
    /// Tables as schema.table [default: all that are captured]
    #[arg(value_name = "TABLE")]
    pub tables: Vec<String>,
    /// Only the rows that meet this SQL condition
    #[arg(long = "where", value_name = "CONDITION", requires = "tables")]
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Only for this sink
    #[arg(long)]
    pub sink: Option<String>,
    /// Send a truncate first, which removes the rows that the table no longer has
    #[arg(long, conflicts_with = "filter")]
    pub truncate: bool,
}

#[derive(Args, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// A held table [default: all]
    pub table: Option<String>,
    /// Only for this sink
    #[arg(long)]
    pub sink: Option<String>,
    /// Accept a topic's new partition count, though its keys may now overtake their older changes
    #[arg(long)]
    pub accept_partitions: bool,
}

#[derive(Args, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Skip {
    /// The held table
    pub table: String,
    /// Only for this sink
    #[arg(long)]
    pub sink: Option<String>,
    /// Every event that is held for the same cause, not just the first
    #[arg(long)]
    #[serde(default)]
    pub all: bool,
}

#[derive(Args, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Recover {
    /// Send a truncate and then the current rows, so that the sinks are right again
    #[arg(long, group = "way")]
    pub resnapshot: bool,
    /// Go on from the earliest position that can be read; what was missed stays missing
    #[arg(long = "continue", group = "way")]
    #[serde(rename = "continue")]
    pub go_on: bool,
    /// Go on from this position
    #[arg(long, value_name = "POSITION", group = "way")]
    pub from: Option<String>,
    /// Only this table's gap
    #[arg(long)]
    pub table: Option<String>,
}

pub const MAX_AWAIT_SECONDS: u64 = 600;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Await {
    pub table: String,
    pub sink: String,
    /// How long to wait. The default is 60, and the most is 600
    pub seconds: Option<u64>,
}

/// The answer to [`Await`].
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Delivered {
    /// Those that the table's records may have, oldest first
    pub versions: Vec<DeliveredVersion>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DeliveredVersion {
    pub version: u32,
    /// When its first change committed
    pub since_ms: i64,
    /// The source's own number for each column's type
    pub types: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Repair {
    pub table: String,
    pub sink: String,
    /// Each has the values of the key's columns, as text
    pub keys: Vec<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Migration {
    /// One or more ALTER TABLE statements
    pub statements: Option<String>,
}

/// The query `?source=`
#[derive(Deserialize)]
pub struct Scope {
    source: Option<String>,
}

impl Scope {
    pub(super) fn sources(&self, service: &Service) -> Result<Vec<SourceHandle>, ApiError> {
        self.source.as_ref().map_or_else(|| Ok(service.engine.sources()), |name| Ok(vec![find_source(service, name)?]))
    }
}
