//! One generation's figures. Actors write them and reports read them, so reporting never waits on a mailbox.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::Fault;
use crate::model::TableName;
use crate::source::LogGauge;
use crate::status::{Hold, SnapshotReport};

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
                fault.count(&self.source);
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
