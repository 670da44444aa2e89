//! What one sink has been handed, in order, and how much of that it has finished.
//!
//! Publishers finish out of order, but the cursor passes an entry only when that entry and all before it are done.
//! A ticket that is dropped never counts as done, so a lost message can stop the cursor but not move it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::model::Position;
use crate::store::{Key, Kind, Writes};

/// Everything before it is delivered or spooled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub position: Position,
    /// How many ledger entries lie behind it. Spool entries are filed under these numbers.
    pub sequence: u64,
}

impl Cursor {
    pub fn key(source: &str, sink: &str) -> Key {
        Key::new(source, Kind::Cursor).text(sink)
    }
}

#[derive(Clone)]
struct Entry {
    unfinished: usize,
    through: Position,
    commit_time_us: Option<i64>,
    writes: Writes,
    bookmark: Option<Arc<str>>,
}

/// A cursor, and what is to be stored with it.
#[derive(Default)]
pub(crate) struct Progress {
    pub cursor: Cursor,
    writes: Writes,
    bookmark: Option<Arc<str>>,
}

impl Progress {
    fn pass(&mut self, entry: Entry) {
        self.cursor.position = self.cursor.position.max(entry.through);
        self.cursor.sequence += 1;
        self.writes.append(entry.writes);
        self.bookmark = entry.bookmark.or(self.bookmark.take());
    }

    pub fn is_bare(&self) -> bool {
        self.writes.is_empty() && self.bookmark.is_none()
    }

    pub fn record(self, source: &str, sink: &str, writes: &mut Writes) {
        writes.append(self.writes);
        self.bookmark.inspect(|bookmark| writes.put(Key::new(source, Kind::Bookmark).text(sink), bookmark));
        writes.put(Cursor::key(source, sink), &self.cursor);
    }
}

struct State {
    /// Since the last checkpoint.
    passed: Progress,
    entries: VecDeque<Entry>,
}

#[derive(Clone)]
pub(crate) struct Ledger(Arc<Mutex<State>>);

impl Ledger {
    pub fn new(cursor: Cursor) -> Self {
        let passed = Progress { cursor, ..Progress::default() };
        Self(Arc::new(Mutex::new(State { passed, entries: VecDeque::new() })))
    }

    /// Enters a batch that was split among `parts` Publishers, and returns its sequence number.
    pub fn enter(&self, parts: usize, through: Position, commit_time_us: Option<i64>) -> u64 {
        let mut state = self.0.lock();
        state.entries.push_back(Entry {
            unfinished: parts,
            through,
            commit_time_us,
            writes: Writes::default(),
            bookmark: None,
        });
        state.passed.cursor.sequence + state.entries.len() as u64 - 1
    }

    /// Moves the cursor to `through`, and stores `writes`, once all that was entered so far is done.
    pub fn then(&self, through: Position, writes: Writes) {
        let state = &mut *self.0.lock();
        let (position, pending) = match state.entries.back_mut() {
            Some(last) => (&mut last.through, &mut last.writes),
            None => (&mut state.passed.cursor.position, &mut state.passed.writes),
        };
        *position = through.max(*position);
        pending.append(writes);
    }

    /// Has it stored with the cursor, in place of earlier ones, once all that was entered so far is done.
    pub fn bookmark(&self, text: &Arc<str>) {
        let state = &mut *self.0.lock();
        *state.entries.back_mut().map_or(&mut state.passed.bookmark, |last| &mut last.bookmark) = Some(text.clone());
    }

    pub fn ticket(&self, sequence: u64) -> Ticket {
        Ticket { ledger: self.clone(), sequence }
    }

    pub fn checkpoint(&self) -> Progress {
        let state = &mut *self.0.lock();
        #[cfg(test)]
        if let Some(last) = state.entries.back().filter(|_| crate::simulation::checkpoints_ahead()) {
            state.passed.cursor.position = last.through;
        }
        let cursor = state.passed.cursor;
        std::mem::replace(&mut state.passed, Progress { cursor, ..Progress::default() })
    }

    pub fn position(&self) -> Position {
        self.0.lock().passed.cursor.position
    }

    pub fn len(&self) -> usize {
        self.0.lock().entries.len()
    }

    pub fn is_drained(&self) -> bool {
        self.0.lock().entries.is_empty()
    }

    /// Whether rows that are not from the log, and so do not move the cursor, are under way.
    pub fn has_synthetic(&self) -> bool {
        self.0.lock().entries.iter().any(|entry| entry.commit_time_us.is_none())
    }

    pub fn oldest_commit_time_us(&self) -> Option<i64> {
        self.0.lock().entries.iter().find_map(|entry| entry.commit_time_us)
    }
}

pub(crate) struct Ticket {
    ledger: Ledger,
    sequence: u64,
}

impl Ticket {
    pub fn finish(self) {
        let State { passed, entries } = &mut *self.ledger.0.lock();
        entries[(self.sequence - passed.cursor.sequence) as usize].unfinished -= 1;
        while let Some(entry) = entries.pop_front_if(|entry| entry.unfinished == 0) {
            passed.pass(entry);
        }
    }

    /// What finishing this ticket and all before it would pass.
    pub fn preview(&self) -> Progress {
        let State { passed, entries } = &*self.ledger.0.lock();
        let mut progress = Progress { cursor: passed.cursor, ..Progress::default() };
        for entry in entries {
            if entry.unfinished > 0 && progress.cursor.sequence > self.sequence {
                break;
            }
            progress.pass(entry.clone());
        }
        progress
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursor_never_passes_an_unfinished_part() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let ledger = Ledger::new(Cursor::default());
            let mut tickets = Vec::new();
            for commit in 1..=20 {
                let parts = random.usize(1..4);
                let sequence = ledger.enter(parts, Position::before_commit(commit), None);
                tickets.extend((0..parts).map(|_| (commit, ledger.ticket(sequence))));
            }
            ledger.then(Position::before_commit(99), Writes::default());
            random.shuffle(&mut tickets);
            while let Some((_, ticket)) = tickets.pop() {
                ticket.finish();
                let expected = tickets.iter().map(|(commit, _)| commit - 1).min().unwrap_or(99);
                assert_eq!(ledger.checkpoint().cursor.position.commit, expected);
            }
        }
    }
}
