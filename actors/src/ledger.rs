//! What one sink has been handed, in order, and how much of that it has finished.
//!
//! Publishers finish out of order, but the cursor passes an entry only when that entry and all before it are done.
//! A ticket that is dropped never counts as done, so a lost message can stop the cursor but not move it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::model::Position;
use crate::store::Writes;

/// Everything before it is delivered or spooled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub position: Position,
    /// How many ledger entries lie behind it. Spool entries are filed under these numbers.
    pub sequence: u64,
}

struct Entry {
    unfinished: usize,
    through: Position,
    commit_time_us: Option<i64>,
    writes: Writes,
    bookmark: Option<Arc<str>>,
}

struct State {
    cursor: Cursor,
    entries: VecDeque<Entry>,
    /// Of the entries passed since the last checkpoint.
    writes: Writes,
    bookmark: Option<Arc<str>>,
}

impl State {
    fn advance(&mut self) {
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.unfinished == 0) {
            self.cursor.position = self.cursor.position.max(entry.through);
            self.cursor.sequence += 1;
            self.writes.append(entry.writes);
            self.bookmark = entry.bookmark.or(self.bookmark.take());
        }
    }
}

#[derive(Clone)]
pub(crate) struct Ledger(Arc<Mutex<State>>);

impl Ledger {
    pub fn new(cursor: Cursor) -> Self {
        Self(Arc::new(Mutex::new(State {
            cursor,
            entries: VecDeque::new(),
            writes: Writes::default(),
            bookmark: None,
        })))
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
        state.cursor.sequence + state.entries.len() as u64 - 1
    }

    /// Moves the cursor to `through`, and stores `writes`, once all that was entered so far is done.
    pub fn then(&self, through: Position, writes: Writes) {
        let state = &mut *self.0.lock();
        let (position, pending) = match state.entries.back_mut() {
            Some(last) => (&mut last.through, &mut last.writes),
            None => (&mut state.cursor.position, &mut state.writes),
        };
        *position = through.max(*position);
        pending.append(writes);
    }

    /// Has it stored with the cursor, in place of earlier ones, once all that was entered so far is done.
    pub fn bookmark(&self, text: &Arc<str>) {
        let state = &mut *self.0.lock();
        *state.entries.back_mut().map_or(&mut state.bookmark, |last| &mut last.bookmark) = Some(text.clone());
    }

    pub fn ticket(&self, sequence: u64) -> Ticket {
        Ticket { ledger: self.clone(), sequence }
    }

    pub fn checkpoint(&self) -> (Cursor, Writes, Option<Arc<str>>) {
        let mut state = self.0.lock();
        #[cfg(test)]
        if let Some(last) = state.entries.back().filter(|_| crate::simulation::checkpoints_ahead()) {
            state.cursor.position = last.through;
        }
        (state.cursor, std::mem::take(&mut state.writes), state.bookmark.take())
    }

    pub fn position(&self) -> Position {
        self.0.lock().cursor.position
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
        let mut state = self.ledger.0.lock();
        let index = (self.sequence - state.cursor.sequence) as usize;
        state.entries[index].unfinished -= 1;
        state.advance();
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
                assert_eq!(ledger.checkpoint().0.position.commit, expected);
            }
        }
    }
}
