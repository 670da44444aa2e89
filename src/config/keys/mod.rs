//! The config file's keys. Their comments are the reference: `docs/configuration.md` is generated from them, and a last
//! line `Default: …` fills its second column. Serialising a section shows it with its secrets redacted.

/// Declares an enum of choices. The first is the default.
macro_rules! choices {
    ($($name:ident { $default:ident $(, $other:ident)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { #[default] $default $(, $other)* }
    )*};
}

pub mod sink;
pub mod source;
pub mod transforms;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::values::{Choice, Lag, Secret, Size, Time};
use crate::logging::{LogFormat, LogLevel};

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct File {
    /// Cursors, schema versions, open transactions and the spool. One process at a time. It holds rows, so it is
    /// created private.
    /// Default: `"state"`
    pub state_dir: Option<PathBuf>,
    /// Bounds buffered changes, shared equally among the sources. A row that is larger passes alone.
    /// Default: `"64MiB"`
    pub memory_budget: Option<Spanned<Size>>,
    /// With less free under `state_dir`, nothing more is spooled and reading stops.
    /// Default: `"256MiB"`
    pub min_free_disk: Option<Size>,
    /// How long a stop, a restart or a reload waits for the sinks.
    /// Default: `"25s"`
    pub shutdown_timeout: Option<Time>,
    #[serde(default)]
    pub log: Log,
    #[serde(default)]
    pub admin: Admin,
    #[serde(default)]
    pub otlp: Otlp,
    #[serde(default)]
    pub registry: Registry,
    pub cluster: Option<Spanned<Cluster>>,
    #[serde(default)]
    pub supervision: Supervision,
    #[serde(default)]
    pub sources: BTreeMap<Spanned<String>, source::Source>,
    #[serde(default)]
    pub sinks: BTreeMap<Spanned<String>, sink::Sink>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// The consumer group through which [nodes share out the sources](cluster.md). An empty `[cluster]` turns that on.
    /// Default: `"wakeline"`
    pub name: Option<Spanned<String>>,
    /// What `status` calls this node.
    /// Default: its host name and admin port
    pub node: Option<Spanned<String>>,
    /// How long a node may be silent before its sources move. Brokers allow no less than 6 seconds by default.
    /// Default: `"6s"`
    pub session_timeout: Option<Spanned<Time>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// `error`, `warn`, `info` or `debug`. Debug includes librdkafka's messages.
    /// Default: `"info"`
    pub level: Choice<LogLevel>,
    /// Or `json`. `run --log-format` overrides it.
    /// Default: `"text"`
    pub format: Choice<LogFormat>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Admin {
    /// The [admin API](api.md). Any other than a loopback address needs `token`.
    /// Default: `"127.0.0.1:8686"`
    pub listen: Option<Spanned<String>>,
    /// Required of every request but health and metrics.
    pub token: Option<Spanned<Secret>>,
    /// Serves HTTPS with this certificate and its chain, as PEM.
    pub cert_file: Option<Spanned<PathBuf>>,
    /// Its key.
    pub key_file: Option<Spanned<PathBuf>>,
    /// Whether `/events/recent` shows rows' values.
    /// Default: `false`
    #[serde(default)]
    pub show_rows: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Otlp {
    /// An OpenTelemetry collector's OTLP/HTTP address, for [traces](monitoring.md#traces).
    pub url: Option<Spanned<Secret>>,
    /// The `Authorization` header to send it.
    pub authorization: Option<Spanned<Secret>>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Registry {
    /// Where the [built-in registry](registry.md) listens, once a sink uses Avro.
    /// Default: `"127.0.0.1:8081"`
    pub listen: Option<Spanned<String>>,
    /// The Kafka topic that holds its schemas.
    /// Default: `"_wakeline_schemas"`
    pub topic: Option<Spanned<String>>,
    /// An external registry, in place of the built-in one.
    pub url: Option<Spanned<Secret>>,
    /// Its login.
    pub username: Option<Spanned<Secret>>,
    /// Its login's password.
    pub password: Option<Spanned<Secret>>,
    /// The authorities to trust for it, as PEM.
    /// Default: the system's
    pub ca_file: Option<Spanned<PathBuf>>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Supervision {
    /// How long a change may wait before its sink counts as blocked, or the source as silent.
    /// Default: `"10s"`
    pub blocked_after: Option<Time>,
    /// How long one step of an actor may take. At least 3 s.
    /// Default: `"60s"`
    pub stall_timeout: Option<Time>,
    /// The wait between trials while a circuit breaker is open.
    /// Default: `"15s"`
    pub breaker_cooldown: Option<Time>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Backpressure {
    /// The ids of the consumer groups to watch.
    /// Default: required
    pub groups: Spanned<Vec<String>>,
    /// The lag, in any one partition, past which delivery pauses: a number of messages, or a time like `"10m"`.
    /// Default: `1000000`
    pub pause_at: Option<Spanned<Lag>>,
    /// The lag at which it goes on.
    /// Default: half of `pause_at`
    pub resume_at: Option<Spanned<Lag>>,
    /// The lag past which health is `DEGRADED`.
    /// Default: a tenth of `pause_at`
    pub warn_at: Option<Spanned<Lag>>,
}
