//! What the engine tells its operators.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Serialize;
use utoipa::ToSchema;

use crate::Fault;
use crate::model::TableName;
pub use crate::runtime::ActorKind;
use crate::sink::ConsumerLag;
pub use crate::supervisor::{BreakerState, Phase};

/// The `tracing` target of the debug event that tells of each delivered batch, and when it passed each stage.
pub const DELIVERIES: &str = "wakeline_actors::deliveries";

#[derive(Clone, Debug)]
pub struct ActorReport {
    pub kind: ActorKind,
    pub name: String,
    pub state: &'static str,
    /// Of its whole group, which restarts as one.
    pub restarts: u64,
    pub breaker: BreakerState,
    /// Messages in its mailbox.
    pub queue: usize,
    pub last_progress: Option<SystemTime>,
    pub last_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Health {
    Healthy,
    Degraded,
    Stopped,
}

/// A source's state in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Normal,
    /// Running, with a problem.
    Degraded,
    /// Connecting, or waiting to.
    Recovering,
    /// Waiting for a person.
    Halted,
    /// By an operator, or for its consumers.
    Paused,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    #[serde(flatten)]
    pub fault: Fault,
    /// What to type, if it waits for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SourceReport {
    pub name: String,
    pub condition: Condition,
    pub health: Health,
    pub state: Phase,
    pub breaker: BreakerState,
    pub restarts: u64,
    /// Why it is not running.
    pub error: Option<Problem>,
    /// What keeps a running source from being healthy, each with its remedy.
    pub problems: Vec<Problem>,
    /// One of the problems keeps changes from being delivered, and will not pass by itself.
    #[serde(skip)]
    pub is_stuck: bool,
    /// What an operator should know but cannot mend.
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub flow: FlowReport,
}

/// The figures of a report. Most are known only while the source is connected.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct FlowReport {
    pub read_position: Option<String>,
    pub confirmed_position: Option<String>,
    pub log_end_position: Option<String>,
    pub lag_bytes: u64,
    pub lag_seconds: f64,
    pub retained_log_bytes: u64,
    /// Past this, a blocked sink spools.
    pub max_retained_log_bytes: u64,
    /// Past this, the source discards log that has not been delivered.
    pub log_limit_bytes: Option<u64>,
    /// Until then, at the last minute's growth. Null unless it is growing.
    pub log_limit_seconds_left: Option<u64>,
    /// What the state folder may still take.
    pub disk_room_bytes: Option<u64>,
    /// Until that is used up, at the last minute's growth of the spool and the open transactions.
    pub disk_seconds_left: Option<u64>,
    /// Null while it keeps up.
    pub bottleneck: Option<Bottleneck>,
    pub buffered_bytes: u64,
    pub open_transactions: u64,
    pub spilled_bytes: u64,
    pub tables: usize,
    pub sinks: Vec<SinkReport>,
    pub held: Vec<HeldReport>,
    pub snapshots: Vec<SnapshotProgress>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Bottleneck {
    pub stage: Stage,
    pub sink: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It sends no faster.
    Source,
    SnapshotRate,
    /// Changes wait for a snapshot's seam, for fetched values or for the state folder.
    Assembler,
    /// Decoding and encoding fill the source's thread.
    Processor,
    Sink,
    Consumers,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SinkReport {
    pub name: String,
    pub position: String,
    /// Since the source last connected.
    pub delivered_events: u64,
    /// Over the last five seconds.
    pub events_per_second: f64,
    pub bytes_per_second: f64,
    pub spooled_events: u64,
    pub spooled_bytes: u64,
    /// The source has been allowed to discard changes that are still in the spool.
    pub spool_is_only_copy: bool,
    pub paused_for_consumers: bool,
    pub consumers: Vec<ConsumerLag>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct HeldReport {
    pub sink: String,
    pub table: String,
    #[serde(flatten)]
    pub hold: Hold,
    pub events: u64,
    pub bytes: u64,
    /// What to type.
    pub command: String,
}

impl std::fmt::Display for HeldReport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sink {} holds {}: {}", self.sink, self.table, self.hold.cause)
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Hold {
    pub kind: HoldKind,
    pub cause: String,
    /// Of the first event that is held.
    pub event_id: String,
    pub key: Option<String>,
    /// Its size once encoded, if it got that far.
    pub record_bytes: Option<usize>,
}

/// What ends a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum HoldKind {
    /// Mending the cause and retrying, or skipping the event.
    Undeliverable,
    /// Recovering from the gap.
    Gap,
    /// Accepting the new version.
    Schema,
    /// Making the schema registry take the new version, and retrying.
    Registry,
    /// Accepting the new count.
    Partitions,
    /// Changing the rules on its columns.
    Columns,
    /// Giving the table a topic of its own.
    Topic,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SnapshotReport {
    pub table: String,
    pub sinks: Vec<String>,
    pub state: String,
    pub rows: u64,
    /// From 0 to 1.
    pub done: f64,
    /// It meets the stream exactly, so no change passes it.
    #[serde(skip)]
    pub(crate) at_seam: bool,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SnapshotProgress {
    #[serde(flatten)]
    pub report: SnapshotReport,
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RecentTable {
    pub source: String,
    pub table: String,
    /// Oldest first.
    pub events: Vec<RecentEvent>,
}

/// Each column's value as text, cut to 256 bytes.
pub type RowText = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RecentEvent {
    pub id: String,
    pub operation: &'static str,
    pub transaction: u64,
    pub commit_time_ms: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub before: Option<RowText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub after: Option<RowText>,
}

/// The text as one word for a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain =
        text.chars().all(|character| character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '/'));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub(crate) fn stale_rows_note(source: &str, table: &TableName, columns: &[String]) -> String {
    let (columns, word) = (columns.join(", "), shell_word(&table.to_string()));
    format!(
        "altering {table} may have changed {columns} in existing rows, with no events. To send them again: wakeline snapshot {source} {word}"
    )
}
