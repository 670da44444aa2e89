//! The config file's keys. `docs/configuration.md` describes each.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU64};
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;
use wakeline_actors::{Compatibility, GapPolicy, OnIncompatible};

use super::values::{Choice, CommaList, Dotted, Secret, Size, Time};
use crate::format::debezium::{Binary, Decimals, Times};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub state_dir: Option<PathBuf>,
    pub memory_budget: Option<Spanned<Size>>,
    pub min_free_disk: Option<Size>,
    pub shutdown_timeout: Option<Time>,
    #[serde(default)]
    pub log: Log,
    #[serde(default)]
    pub admin: Admin,
    #[serde(default)]
    pub registry: Registry,
    #[serde(default)]
    pub supervision: Supervision,
    #[serde(default)]
    pub sources: BTreeMap<Spanned<String>, Source>,
    #[serde(default)]
    pub sinks: BTreeMap<Spanned<String>, Sink>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub level: Choice<LogLevel>,
    pub format: Choice<LogFormat>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Admin {
    pub listen: Option<Spanned<String>>,
    pub token: Option<Spanned<Secret>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub listen: Option<Spanned<String>>,
    pub topic: Option<Spanned<String>>,

    pub url: Option<Spanned<Secret>>,
    pub username: Option<Spanned<Secret>>,
    pub password: Option<Spanned<Secret>>,
    pub ca_file: Option<Spanned<PathBuf>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Supervision {
    pub stall_timeout: Option<Time>,
    pub breaker_cooldown: Option<Time>,
    pub blocked_after: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub url: Spanned<Secret>,
    pub password: Option<Secret>,
    pub password_file: Option<Spanned<PathBuf>>,
    pub tables: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    pub exclude_tables: Vec<Spanned<String>>,
    pub slot: Option<Spanned<String>>,
    pub publication: Option<Spanned<String>>,
    pub failover: Option<bool>,
    #[serde(default)]
    pub snapshot: Choice<Snapshot>,
    pub snapshot_threads: Option<Spanned<NonZeroU16>>,
    pub snapshot_rate: Option<NonZeroU64>,
    #[serde(default)]
    pub on_gap: Choice<GapPolicy>,
    #[serde(default)]
    pub compatibility: Choice<Compatibility>,
    #[serde(default)]
    pub table_compatibility: BTreeMap<Spanned<String>, Choice<Compatibility>>,
    #[serde(default)]
    pub on_incompatible: Choice<OnIncompatible>,
    pub max_retained_log: Option<Size>,
    #[serde(default)]
    pub unchanged_toast: Choice<UnchangedToast>,
    #[serde(default)]
    pub replica_identity: Choice<ReplicaIdentity>,
    #[serde(default)]
    pub skip_operations: Vec<Choice<Skippable>>,
    #[serde(default)]
    pub messages: bool,
    #[serde(default)]
    pub pacing: Choice<Pacing>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    #[serde(rename = "type")]
    pub kind: Choice<SinkKind>,
    pub source: Option<Spanned<String>>,
    pub topic_prefix: Option<Spanned<String>>,
    pub topics: Option<Spanned<Dotted>>,
    #[serde(default)]
    pub format: Choice<FormatName>,
    pub encoding: Option<Spanned<Choice<Encoding>>>,
    #[serde(default, rename = "delivery")]
    _delivery: Choice<Delivery>,

    pub path: Option<Spanned<PathBuf>>,

    pub brokers: Option<Spanned<CommaList>>,
    pub partitions: Option<Spanned<NonZeroU16>>,
    pub replication_factor: Option<Spanned<NonZeroU16>>,
    pub topic_config: Option<Spanned<Dotted>>,
    pub compression: Option<Spanned<Choice<Compression>>>,
    pub max_record_size: Option<Spanned<Size>>,
    pub properties: Option<Spanned<Dotted>>,

    pub include_schema: Option<Spanned<bool>>,
    pub decimals: Option<Spanned<Choice<Decimals>>>,
    pub times: Option<Spanned<Choice<Times>>>,
    pub binary: Option<Spanned<Choice<Binary>>>,
    pub tombstones: Option<Spanned<bool>>,
}

/// Declares an enum of choices. The first is the default.
macro_rules! choices {
    ($($name:ident { $default:ident $(, $other:ident)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, clap::ValueEnum)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { #[default] $default $(, $other)* }
    )*};
}

choices! {
    LogLevel { Info, Error, Warn, Debug }
    LogFormat { Text, Json }
    Snapshot { Initial, Never }
    UnchangedToast { Fetch, Mark }
    ReplicaIdentity { Keep, Full }
    Skippable { Insert, Update, Delete, Truncate }
    Pacing { Auto, Off }
    SinkKind { Kafka, File, Stdout }
    FormatName { Native, Debezium }
    Encoding { Json, Avro }
    Delivery { AtLeastOnce }
    Compression { Lz4, None, Gzip, Snappy, Zstd }
}
