//! Keeps an open transaction's changes back until its last event.
//!
//! The binlog holds a transaction in one piece, but may end it with a rollback, or undo part of it, if it also touched
//! something that cannot be rolled back. Small transactions wait here, in the batch that they will leave in. A large
//! one goes to the engine as uncommitted, with each run of rows as a part that can be undone.

use wakeline_actors::model::{Batch, Change, Position, Transaction};
use wakeline_actors::source::LogItem;

use crate::source::mysql::mark::{Mark, to_json};

const MAX_HELD_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Outbox {
    pub items: Vec<LogItem>,
    /// Full batches that end in the open transaction, and the one after them.
    held: Vec<Batch>,
    pub batch: Batch,
    /// How many changes at the start of the first of them are of earlier transactions.
    committed: usize,
    has_spilled: bool,
    bookmarked: u64,
}

pub fn run_of(change: &Change) -> u32 {
    change.offset as u32
}

impl Outbox {
    pub fn has_moved(&self, mark: &Mark) -> bool {
        mark.position > self.bookmarked
    }

    /// Sends all that is committed, up to `mark`: the last transaction's end, or the open one's start.
    pub fn flush(&mut self, mark: &Mark) {
        let (committed, first) =
            (std::mem::take(&mut self.committed), self.held.first_mut().unwrap_or(&mut self.batch));
        let batch = match committed {
            0 => Batch::default(),
            _ if committed == first.changes.len() => first.take(),
            _ => {
                let open = first.select(committed..first.changes.len());
                first.changes.truncate(committed);
                std::mem::replace(first, open)
            }
        };
        self.items.push(LogItem::Committed { batch, through: Position::before_commit(mark.position) });
        self.bookmark(mark);
    }

    fn bookmark(&mut self, mark: &Mark) {
        if self.has_moved(mark) {
            self.bookmarked = mark.position;
            self.items.push(LogItem::Bookmark { position: mark.position, text: to_json(mark).into() });
        }
    }

    /// Called between the open transaction's events. It starts at `mark`.
    #[inline]
    pub fn make_room(&mut self, mark: &Mark) {
        if self.batch.is_full() {
            self.held.push(self.batch.take());
            if self.has_spilled || self.held.iter().map(Batch::bytes).sum::<usize>() > MAX_HELD_BYTES {
                self.spill(mark);
            }
        }
    }

    fn spill(&mut self, mark: &Mark) {
        if !std::mem::replace(&mut self.has_spilled, true) {
            self.flush(mark);
        }
        for mut batch in self.held.drain(..) {
            let mut parts: Vec<Transaction> = Vec::new();
            for change in &mut batch.changes {
                let id = run_of(change).into();
                parts.extend(
                    parts.last().is_none_or(|last| last.id != id).then(|| Transaction { id, ..Default::default() }),
                );
                change.transaction = parts.len() as u32 - 1;
            }
            batch.transactions = parts;
            self.items.push(LogItem::Uncommitted { transaction: mark.position, batch });
        }
    }

    /// Undoes these runs of the open transaction, which are its last.
    pub fn undo(&mut self, mark: &Mark, runs: std::ops::RangeInclusive<u32>) {
        if self.committed > 0 {
            self.flush(mark);
        }
        for batch in self.held.iter_mut().chain([&mut self.batch]) {
            batch.changes.truncate(batch.changes.partition_point(|change| run_of(change) < *runs.start()));
        }
        if self.has_spilled {
            self.items.extend(runs.map(|run| LogItem::Abort { transaction: mark.position, part: run.into() }));
        }
    }

    pub fn roll_back(&mut self, mark: &Mark) {
        self.flush(mark);
        (self.held, self.batch) = Default::default();
        if std::mem::take(&mut self.has_spilled) {
            self.items.push(LogItem::Abort { transaction: mark.position, part: mark.position });
        }
    }

    /// `mark` is still the transaction's start, and `end` is where it ends.
    #[inline]
    pub fn commit(&mut self, mark: &Mark, transaction: Option<Transaction>, end: u64) {
        if let Some(transaction) = transaction.filter(|_| self.has_spilled) {
            self.held.push(self.batch.take());
            self.spill(mark);
            self.has_spilled = false;
            self.items.push(LogItem::Commit {
                transaction,
                through: Position::before_commit(end),
                redescribed: Vec::new(),
            });
        } else if !self.held.is_empty() {
            std::mem::take(&mut self.held).into_iter().for_each(|batch| self.send_part(batch));
            self.bookmark(mark);
        }
        self.committed = self.batch.changes.len();
    }

    /// Committed changes, after which their transaction may go on.
    pub fn send_part(&mut self, batch: Batch) {
        if let Some(through) = batch.events().last().map(|last| last.position().passed()) {
            self.items.push(LogItem::Committed { batch, through });
        }
    }
}
