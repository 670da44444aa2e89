//! What the engine is asked to run.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::format::{Format, Registrar};
use crate::model::{Operation, TableName};
use crate::registry::{Compatibility, OnIncompatible};
use crate::shaping::Shaping;
use crate::sink::Sink;
use crate::source::Source;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GapPolicy {
    #[default]
    Halt,
    Resnapshot,
    Continue,
}

pub struct SourceSpec {
    pub name: String,
    pub source: Arc<dyn Source>,
    pub sinks: Vec<SinkSpec>,
    /// Whether a sink gets the existing rows of each table that is new to it.
    pub initial_snapshot: bool,
    pub snapshot_threads: usize,
    /// Whether values that an update did not log are read from the table.
    pub fetch_unchanged: bool,
    pub skip_operations: Vec<Operation>,
    /// Its sinks' formats apply it. The engine only guards it.
    pub shaping: Option<Arc<dyn Shaping>>,
    /// Set where other nodes may run it too.
    pub lease: Option<Arc<dyn Lease>>,
    pub tuning: Tunable<Tuning>,
}

/// A node's right to run a source. It only keeps nodes out of each other's way: the sinks' fences keep the data right.
#[async_trait::async_trait]
pub trait Lease: Send + Sync {
    /// Fails unless the right still stands. Asked before each generation fences its predecessor.
    async fn confirm(&self) -> Result<(), Fault>;
}

impl SourceSpec {
    pub(crate) fn tuning(&self) -> Arc<Tuning> {
        self.tuning.get()
    }
}

/// What may change while a source runs.
pub struct Tuning {
    /// This source's share of the memory budget, in bytes.
    pub memory: usize,
    /// Rows a second.
    pub snapshot_rate: Option<u64>,
    pub on_gap: GapPolicy,
    pub max_retained_log: u64,
    /// How long a change waits for a sink before the sink counts as blocked.
    pub blocked_after: Duration,
    pub compatibility: Box<dyn Fn(&TableName) -> Compatibility + Send + Sync>,
    pub on_incompatible: OnIncompatible,
    /// Whether recent events keep their rows' values.
    pub show_rows: bool,
    /// In the order of the sinks.
    pub sinks: Vec<SinkTuning>,
}

#[derive(Clone)]
pub struct SinkTuning {
    /// About how much is encoded and handed to it at a time.
    pub batch_bytes: usize,
    pub backpressure: Option<Backpressure>,
}

/// How far a sink's consumers may lag, in any one partition.
#[derive(Clone)]
pub struct Backpressure {
    pub groups: Vec<String>,
    pub warn: LagLimit,
    pub pause: LagLimit,
    /// A pause ends at this or below.
    pub resume: LagLimit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LagLimit {
    Messages(u64),
    Time(Duration),
}

impl std::fmt::Display for LagLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Messages(1) => write!(f, "1 message"),
            Self::Messages(messages) => write!(f, "{messages} messages"),
            Self::Time(time) => write!(f, "{time:?}"),
        }
    }
}

/// A value that a reload replaces whole. Readers look it up each time, and keep no copy.
pub struct Tunable<T>(RwLock<Arc<T>>);

impl<T> Tunable<T> {
    pub fn new(value: T) -> Self {
        Self(RwLock::new(Arc::new(value)))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.read().clone()
    }

    pub fn set(&self, value: T) {
        *self.0.write() = Arc::new(value);
    }
}

pub type TopicNamer = Box<dyn Fn(&TableName) -> String + Send + Sync>;

pub struct SinkSpec {
    pub name: String,
    pub sink: Box<dyn Sink>,
    pub format: Box<dyn Format>,
    /// Needed if the format has wire schemas.
    pub registrar: Option<Arc<dyn Registrar>>,
    pub topic: TopicNamer,
    pub extras: Extras,
}

impl SinkSpec {
    pub(crate) fn is_exactly_once(&self) -> bool {
        self.sink.exactly_once().is_some()
    }

    /// One transaction spans all of an exactly-once sink's topics, so they share a Publisher.
    pub(crate) fn has_publisher_per_topic(&self) -> bool {
        self.sink.orders_by_topic() && !self.is_exactly_once()
    }
}

/// What a sink is sent only if it asks.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// `Begin` and `Commit`, and each change's [`Order`](crate::model::Order). The sink must have one total order.
    pub counts_changes: bool,
    /// The time between two rows of [`Table::heartbeats`](crate::model::Table::heartbeats).
    pub heartbeat: Option<Duration>,
    /// The rows of [`Table::statements`](crate::model::Table::statements).
    pub statements: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct SupervisionSpec {
    /// How long one step of an actor may take.
    pub stall_timeout: Duration,
    pub breaker_cooldown: Duration,
}
