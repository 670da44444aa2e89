//! The books of a transactional stream: which ids stand, which undos are owed, and where to resume.
//!
//! - An id is stored as used before it is handed out. Ids are reserved many at a time, so most events cost no write.
//! - An undo moves ids out of the standing ones, in the same write that records it as owed. So no id is ever in two
//!   undos, and an undo comes again, with its own id, until it is committed.
//! - A watermark is stored only once all before it is committed. What stands behind the last stored one is undone when
//!   the books are opened, because the server will send it again.
//! - Pruning goes by stored watermarks alone, and keeps the one that it stops at. Whatever follows a kept watermark can
//!   therefore be undone, and the server can be asked to resume from there.

use std::collections::VecDeque;
use std::ops::Range;

use super::range::of_network;
use super::store::Turn;
use super::{BlockRange, Cause, Error, Head, Id, Invalidation, State, StateStore, Undo, Watermark};

const RESERVED_IDS: u64 = 1024;

pub(super) struct Ledger {
    store: Box<dyn StateStore>,
    turn: Turn,
    /// `head.next` is the end of the reservation.
    head: Head,
    next: Id,
    /// Oldest first.
    watermarks: VecDeque<Watermark>,
    /// How many of them are in the store.
    stored: usize,
    retention: u64,
    /// A write failed, so the store may differ from these books.
    failure: Option<Error>,
}

impl Ledger {
    /// Undoes what stands behind the last watermark.
    pub fn open(store: Box<dyn StateStore>, turn: Turn, state: State, retention: u64) -> Result<Self, Error> {
        let State { head, watermarks } = state;
        let (next, stored, watermarks) = (head.next, watermarks.len(), watermarks.into());
        let mut ledger = Self { store, turn, head, next, watermarks, stored, retention, failure: None };
        if ledger.is_settled() {
            ledger.save(&[], 0..0)?;
        } else {
            ledger.undo(stored, Cause::Rewind)?;
        }
        Ok(ledger)
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    /// The newest watermark's ranges, committed or not.
    pub fn position(&self) -> &[BlockRange] {
        self.watermarks.back().map_or(&[], |watermark| &watermark.ranges)
    }

    pub fn take_id(&mut self) -> Result<Id, Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.next += 1;
        if self.next > self.head.next {
            self.head.next += RESERVED_IDS;
            self.save(&[], 0..0)?;
        }
        Ok(self.next - 1)
    }

    pub fn watermark(&mut self, ranges: Vec<BlockRange>) -> Result<Id, Error> {
        let id = self.take_id()?;
        self.watermarks.push_back(Watermark { id, ranges });
        Ok(id)
    }

    /// Undoes all behind the newest watermark that the fork may have spared.
    pub fn reorg(&mut self, incoming: &[BlockRange], invalidation: Vec<Invalidation>) -> Result<Undo, Error> {
        let taken_from = |watermark: &Watermark| {
            invalidation.iter().find_map(|invalid| {
                let (ours, fork) =
                    (of_network(&watermark.ranges, &invalid.network)?, of_network(incoming, &invalid.network)?);
                // A fork whose parent is not our block began earlier than the server could tell.
                let is_taken = ours.end() >= fork.start() || (fork.starts_after(ours) && !fork.is_child_of(ours));
                is_taken.then(|| Error::ReorgTooDeep {
                    network: invalid.network.clone(),
                    block: fork.start().min(ours.end()),
                    oldest_kept: ours.end().saturating_add(1),
                })
            })
        };
        let spared = self.watermarks.iter().rposition(|watermark| taken_from(watermark).is_none());
        if spared.is_none()
            && self.head.pruned.is_some()
            && let Some(too_deep) = self.watermarks.front().and_then(taken_from)
        {
            return Err(too_deep);
        }
        self.undo(spared.map_or(0, |index| index + 1), Cause::Reorg(invalidation))
    }

    /// Records that the consumer has the events before `committed`, and needs none of those from there to `settled`.
    pub fn commit(&mut self, committed: Id, settled: Id) -> Result<(), Error> {
        let (was_stored, undos) = (self.stored, self.head.undos.len());
        self.stored = self.watermarks.partition_point(|watermark| watermark.id < settled).max(was_stored);
        self.head.undos.retain(|undo| undo.id >= settled);
        if committed <= self.head.committed && self.stored == was_stored && self.head.undos.len() == undos {
            return self.failure.clone().map_or(Ok(()), Err);
        }
        self.head.committed = self.head.committed.max(committed);
        let pruned = self.prune();
        self.save(&pruned[..pruned.len().min(was_stored)], was_stored.saturating_sub(pruned.len())..self.stored)
    }

    /// Returns the ids of the watermarks that it drops.
    fn prune(&mut self) -> Vec<Id> {
        let Some(newest) = self.stored.checked_sub(1).map(|index| &self.watermarks[index]) else { return Vec::new() };
        let is_old = |range: &BlockRange| {
            of_network(&newest.ranges, &range.network)
                .is_some_and(|newest| range.end() < newest.start().saturating_sub(self.retention))
        };
        let old = self.watermarks.range(..self.stored).take_while(|watermark| watermark.ranges.iter().all(is_old));
        let Some((dropped, base)) = old.map(|watermark| watermark.id).enumerate().last() else { return Vec::new() };
        self.head.pruned = Some(base);
        self.head.standing.retain(|ids| ids.end > base + 1);
        self.stored -= dropped;
        self.watermarks.drain(..dropped).map(|watermark| watermark.id).collect()
    }

    /// Undoes all behind the first `kept` watermarks.
    fn undo(&mut self, kept: usize, cause: Cause) -> Result<Undo, Error> {
        let (id, from) = (self.next, self.end_of(kept));
        let standing = &mut self.head.standing;
        standing.push(self.head.standing_from..id);
        let later = standing.iter().map(|ids| ids.start.max(from)..ids.end).filter(|ids| !ids.is_empty());
        let undo = Undo { id, cause, invalidate: later.map(|ids| ids.start..=ids.end - 1).collect() };
        standing.retain_mut(|ids| {
            ids.end = ids.end.min(from);
            !Range::is_empty(ids)
        });
        self.next += 1;
        (self.head.standing_from, self.head.next) = (self.next, self.head.next.max(self.next));
        self.head.undos.push(undo.clone());

        let cut: Vec<_> = self.watermarks.drain(kept..).map(|watermark| watermark.id).collect();
        let was_stored = self.stored.saturating_sub(kept);
        self.stored -= was_stored;
        self.save(&cut[..was_stored], 0..0).map(|()| undo)
    }

    /// The id behind the first `count` watermarks.
    fn end_of(&self, count: usize) -> Id {
        count.checked_sub(1).map_or(0, |last| self.watermarks[last].id + 1)
    }

    /// Whether nothing stands behind the last stored watermark.
    fn is_settled(&self) -> bool {
        let closed = self.head.standing.last().map_or(0, |ids| ids.end);
        (if self.head.standing_from < self.next { self.next } else { closed }) <= self.end_of(self.stored)
    }

    /// `insert` indexes the watermarks.
    fn save(&mut self, remove: &[Id], insert: Range<usize>) -> Result<(), Error> {
        // Giving the reserved ids back lets a stream that stops here start again without an undo.
        if self.is_settled() {
            self.head.next = self.next;
        }
        if self.failure.is_none() {
            let insert: Vec<_> = self.watermarks.range(insert).cloned().collect();
            self.failure = self.turn.write(|| self.store.save(&self.head, remove, &insert)).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}
