//! What the engine tells its operators.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use crate::Fault;
use crate::model::TableName;
pub use crate::runtime::ActorKind;
use crate::source::LogGauge;
pub use crate::supervisor::{BreakerState, Phase};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Health {
    Healthy,
    Degraded,
    Stopped,
}

#[derive(Clone, Debug, Serialize)]
pub struct SourceReport {
    pub name: String,
    pub health: Health,
    pub state: Phase,
    pub breaker: BreakerState,
    pub restarts: u64,
    /// Why it is not running.
    pub error: Option<Fault>,
    /// What keeps a running source from being healthy, each with its remedy.
    pub problems: Vec<Fault>,
    /// One of the problems keeps changes from being delivered, and will not pass by itself.
    #[serde(skip)]
    pub is_stuck: bool,
    /// What an operator should know but cannot mend.
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub flow: FlowReport,
}

/// The part of a report that only a connected source has.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FlowReport {
    pub read_position: Option<String>,
    pub confirmed_position: Option<String>,
    pub log_end_position: Option<String>,
    pub lag_bytes: u64,
    pub lag_seconds: f64,
    pub retained_log_bytes: u64,
    pub max_retained_log_bytes: u64,
    pub buffered_bytes: u64,
    pub open_transactions: u64,
    pub spilled_bytes: u64,
    pub tables: usize,
    pub sinks: Vec<SinkReport>,
    pub held: Vec<HeldReport>,
    pub snapshots: Vec<SnapshotReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SinkReport {
    pub name: String,
    pub position: String,
    /// Since the source last connected.
    pub delivered_events: u64,
    pub spooled_events: u64,
    pub spooled_bytes: u64,
    /// The source has been allowed to discard changes that are still in the spool.
    pub spool_is_only_copy: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct HeldReport {
    pub sink: String,
    pub table: String,
    #[serde(flatten)]
    pub hold: Hold,
    pub events: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
    /// Giving the table a topic of its own.
    Topic,
}

#[derive(Clone, Debug, Serialize)]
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

/// A table's name as one word for a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|character| character.is_ascii_alphanumeric() || matches!(character, '.' | '_'));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub(crate) fn stale_rows_note(source: &str, table: &TableName, columns: &[String]) -> String {
    let (columns, word) = (columns.join(", "), shell_word(&table.to_string()));
    format!(
        "altering {table} may have changed {columns} in existing rows, with no events. To send them again: wakeline snapshot {source} {word}"
    )
}

/// One generation's figures. Actors write them and reports read them, so reporting never waits on a mailbox.
#[derive(Default)]
pub(crate) struct Figures {
    pub read: u64,
    pub confirmed: u64,
    pub gauge: LogGauge,
    /// How old the latest batch was when it was handed to the sinks, and when that was.
    pub delay: Option<(Duration, Instant)>,
    pub open_transactions: u64,
    pub spilled_bytes: u64,
    pub tables: Vec<TableName>,
    pub refused: Vec<(TableName, String)>,
    pub table_gaps: BTreeMap<TableName, String>,
    pub holds: BTreeMap<(usize, TableName), Hold>,
    pub snapshots: BTreeMap<(TableName, u64), SnapshotReport>,
    pub problems: BTreeMap<String, Fault>,
    pub notes: Vec<String>,
}

impl Figures {
    /// Whether a snapshot relies on the table's changes for the rows that they move.
    pub fn is_snapshotting(&self, table: &TableName) -> bool {
        let mut reports = self.snapshots.range((table.clone(), 0)..=(table.clone(), u64::MAX));
        reports.any(|(_, report)| !report.at_seam || report.done < 1.0)
    }
}

pub(crate) struct Live {
    source: String,
    figures: Mutex<Figures>,
}

impl Live {
    pub fn new(source: &str) -> Self {
        Self { source: source.to_owned(), figures: Mutex::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Figures> {
        self.figures.lock()
    }

    /// Raises, replaces or clears the problem that is filed under `subject`, and logs the change.
    pub fn problem(&self, subject: &str, fault: Option<Fault>) {
        let problems = &mut self.lock().problems;
        match fault.map(|fault| fault.context(subject)) {
            Some(fault) if problems.get(subject) != Some(&fault) => {
                tracing::warn!(source = self.source, "{fault}");
                problems.insert(subject.to_owned(), fault);
            }
            None if problems.remove(subject).is_some() => tracing::info!(source = self.source, "{subject}: recovered"),
            _ => {}
        }
    }

    pub fn note(&self, note: String) {
        let notes = &mut self.lock().notes;
        if !notes.contains(&note) {
            tracing::warn!(source = self.source, "{note}");
            notes.push(note);
        }
    }
}
