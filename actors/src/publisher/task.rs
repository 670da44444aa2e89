//! A Publisher's share of one batch, from its first encoded row until it leaves no trace.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::spool::{Edit, Entry, Queue};
use crate::chain::SinkState;
use crate::credits::Funded;
use crate::ledger::Ticket;
use crate::model::{Event, Position, TableName};
use crate::store::Writes;

/// Where in the stream a task stands.
#[derive(Clone)]
pub(crate) struct Origin {
    /// Its ledger entry's.
    pub sequence: u64,
    /// A position from which the log would yield it again, and what it takes to read on from there.
    pub floor: u64,
    pub bookmark: Option<Arc<str>>,
    /// No later change of the log lies before this.
    pub through: Option<Position>,
    pub edge: Edge,
}

/// How well an exactly-once sink could commit behind a task. For other sinks it is always `Within`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) enum Edge {
    /// A source transaction is half sent.
    #[default]
    Within,
    /// Only a snapshot's chunk is.
    Between,
    Seal,
}

pub(crate) struct Work {
    pub funded: Arc<Funded>,
    /// Indexes of the batch's changes.
    pub rows: Vec<u32>,
    pub origin: Origin,
    pub ticket: Ticket,
    pub arrived: Instant,
}

/// What would bring the task back after a crash.
pub(super) enum Home {
    Log { ticket: Ticket, arrived: Instant },
    Spool(Entry),
}

pub(super) struct Task {
    funded: Arc<Funded>,
    rows: Vec<u32>,
    /// `rows[..delivered]` are acknowledged and `rows[delivered..sent]` are in flight.
    pub delivered: usize,
    pub sent: usize,
    /// Taken out of `rows` because their table is held.
    diverted: Vec<u32>,
    /// The records of skipped events, to be stored with the task's end.
    pub skipped: Writes,
    pub origin: Origin,
    pub home: Home,
}

impl From<Work> for Task {
    fn from(Work { funded, rows, origin, ticket, arrived }: Work) -> Self {
        Self::new(funded, rows, origin, Home::Log { ticket, arrived })
    }
}

impl Task {
    fn new(funded: Arc<Funded>, rows: Vec<u32>, origin: Origin, home: Home) -> Self {
        Self { funded, rows, delivered: 0, sent: 0, diverted: Vec::new(), skipped: Writes::default(), origin, home }
    }

    pub fn from_spool(entry: Entry, funded: Funded) -> Self {
        let rows = (0..funded.batch.changes.len() as u32).collect();
        Self::new(Arc::new(funded), rows, entry.origin(), Home::Spool(entry))
    }

    pub fn unsent(&self) -> impl Iterator<Item = Event<'_>> {
        self.rows[self.sent..].iter().map(|&row| self.funded.batch.event(row as usize))
    }

    pub fn is_sent(&self) -> bool {
        self.sent == self.rows.len()
    }

    pub fn is_delivered(&self) -> bool {
        self.delivered == self.rows.len()
    }

    pub fn needs_disk(&self) -> bool {
        !self.diverted.is_empty() && matches!(self.home, Home::Log { .. })
    }

    /// When it came from the log, unless it is in the spool.
    pub fn arrived(&self) -> Option<Instant> {
        match self.home {
            Home::Log { arrived, .. } => Some(arrived),
            Home::Spool(_) => None,
        }
    }

    pub fn was_held(&self) -> bool {
        matches!(self.home, Home::Spool(Entry { queue: Queue::Held(_), .. }))
    }

    pub fn drop_next(&mut self) {
        self.rows.remove(self.sent);
    }

    /// Sets aside the unsent rows of the tables that are held.
    pub fn divert(&mut self, is_held: impl Fn(&TableName) -> bool) {
        let batch = &self.funded.batch;
        let held: Vec<_> = batch.tables.iter().map(|table| is_held(&table.name)).collect();
        let is_diverted = |row: &mut u32| held[batch.changes[*row as usize].table as usize];
        self.diverted.extend(self.rows.extract_if(self.sent.., is_diverted));
        self.diverted.sort_unstable();
    }

    /// Copies what is not yet delivered into the backlog, and lets go of the source's batch and its credit.
    /// Rows in flight stay in flight. The ticket is to be finished once `edit` is stored.
    pub fn move_to_spool(&mut self, sink: &SinkState, queue: &Queue, edit: &mut Edit) -> Option<Ticket> {
        self.arrived()?;
        self.store_rest(sink, queue, edit)
    }

    /// Takes what has been delivered out of its entry in the spool.
    pub fn trim_entry(&mut self, sink: &SinkState, edit: &mut Edit) {
        if let Home::Spool(entry) = &self.home
            && self.delivered > 0
            && !self.is_delivered()
        {
            let queue = entry.queue.clone();
            sink.spool.remove(edit, entry.clone());
            edit.add_records(std::mem::take(&mut self.skipped));
            self.store_rest(sink, &queue, edit);
        }
    }

    fn store_rest(&mut self, sink: &SinkState, queue: &Queue, edit: &mut Edit) -> Option<Ticket> {
        let mut kept = [&self.rows[self.delivered..], &self.diverted].concat();
        if kept.is_empty() && self.origin.edge == Edge::Within {
            return None;
        }
        kept.sort_unstable();
        let batch = self.funded.batch.select(kept.iter().map(|&row| row as usize));
        self.rows.drain(..self.delivered);
        self.sent -= std::mem::take(&mut self.delivered);
        for row in self.rows.iter_mut().chain(&mut self.diverted) {
            *row = kept.partition_point(|earlier| earlier < row) as u32;
        }
        let entry = sink.spool.add(edit, queue.clone(), &self.origin, &batch);
        self.funded = Arc::new(sink.spool_credits.fund(batch));
        match std::mem::replace(&mut self.home, Home::Spool(entry)) {
            Home::Log { ticket, .. } => Some(ticket),
            Home::Spool(_) => None,
        }
    }

    /// Ends a delivered task: its diverted rows join their held queues in the same write that removes its own entry.
    /// The ticket is to be finished once `edit` is stored.
    pub fn finish(self, sink: &SinkState, edit: &mut Edit) -> Option<Ticket> {
        edit.add_records(self.skipped);
        let ticket = match self.home {
            Home::Log { ticket, .. } => Some(ticket),
            Home::Spool(entry) => {
                sink.spool.remove(edit, entry);
                None
            }
        };
        let batch = &self.funded.batch;
        let mut by_table = BTreeMap::<&TableName, Vec<usize>>::new();
        for row in self.diverted.iter().map(|&row| row as usize) {
            by_table.entry(&batch.event(row).table().name).or_default().push(row);
        }
        for (table, rows) in by_table {
            sink.spool.add(edit, Queue::Held(table.clone()), &self.origin, &batch.select(rows));
        }
        ticket
    }
}
