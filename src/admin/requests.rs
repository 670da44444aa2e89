//! The bodies of the commands' requests, which are also those commands' arguments.

use clap::Args;
use serde::{Deserialize, Serialize};

#[derive(Args, Default, Serialize, Deserialize)]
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
}

#[derive(Args, Default, Serialize, Deserialize)]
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

#[derive(Args, Serialize, Deserialize)]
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

#[derive(Args, Default, Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Migration {
    pub statements: Option<String>,
}
