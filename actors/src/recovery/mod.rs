//! The RecoveryCoordinator: stores the cursors as they move, and says how far a source may be confirmed.
//!
//! It answers with a position only after the cursors behind it are synced. A crash before the sync leaves the source
//! unconfirmed and the log is read again; a crash after it leaves the source behind our cursors, which is harmless.

mod duties;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use duties::{Addressed, Announcement, Duties, report_gap};

use self::duties::Planner;
use crate::ledger::Cursor;
use crate::mirror::{Marks, lost_tables};
use crate::model::{Position, TableName};
use crate::runtime::{Answer, Role};
use crate::source::{PastGap, Resume, Selection, Survey};
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, GapPolicy, SourceSpec};

/// Says which generation of which source is asking.
#[derive(Clone)]
pub(crate) struct Owner {
    pub spec: Arc<SourceSpec>,
    pub generation: u64,
}

/// How to get past a gap in the whole log.
#[derive(Clone, Copy)]
pub(crate) struct Decision {
    pub action: GapPolicy,
    pub from: PastGap,
}

impl Decision {
    pub fn by_policy(action: GapPolicy) -> Option<Self> {
        (action != GapPolicy::Halt).then_some(Self { action, from: PastGap::Earliest })
    }
}

pub(crate) struct Begin {
    pub start: u64,
    pub confirmed: u64,
    pub gap: Option<(String, GapPolicy)>,
    pub survey: Survey,
}

pub(crate) struct SnapshotRequest {
    pub selections: Vec<Selection>,
    pub sinks: Vec<usize>,
    /// Voids the rows that the sinks have.
    pub truncate: bool,
}

pub(crate) struct Checkpoint {
    /// In the order of the sinks.
    pub cursors: Vec<Cursor>,
    /// The cursors that have moved, and whatever had to wait for that.
    pub writes: Writes,
    /// For each queue of the spool, a position at or before its first change.
    pub spool_floors: Vec<u64>,
    pub retains_too_much: bool,
    /// What the exactly-once sinks' commits need of the log starts here.
    pub ceiling: u64,
}

pub(crate) enum Message {
    /// Starts a generation. From here on, older ones get no answer.
    Resume(Owner, Answer<Resume>),
    /// Answers with the cursors and with all that is left to do.
    Begin(Owner, Begin, Answer<(Vec<Cursor>, Duties)>),
    /// With the tables whose every row the log will yield.
    Survey(Owner, Survey, Vec<TableName>, Answer<Duties>),
    Snapshot(Owner, SnapshotRequest, Answer<Duties>),
    SettleGaps(Owner, Vec<TableName>, GapPolicy, Answer<Duties>),
    /// Answers with the position to confirm, if it has moved.
    Checkpoint(Owner, Checkpoint, Answer<Option<u64>>),
}

#[derive(Default)]
struct SourceState {
    generation: u64,
    confirmed: u64,
}

pub(crate) struct RecoveryCoordinator {
    store: Store,
    sources: HashMap<String, SourceState>,
}

impl Role for RecoveryCoordinator {
    type Message = Message;

    async fn handle(&mut self, message: Message) -> Result<(), Fault> {
        match message {
            Message::Resume(owner, reply) => {
                let state = self.state(&owner);
                state.generation = state.generation.max(owner.generation);
                self.answer(&owner, reply, resume).await
            }
            Message::Begin(owner, start, reply) => {
                if self.is_current(&owner) {
                    self.state(&owner).confirmed = start.confirmed;
                }
                self.answer(&owner, reply, |store, spec| begin(store, spec, start)).await
            }
            Message::Survey(owner, survey, born, reply) => {
                self.plan(&owner, reply, move |plan| plan.survey(&survey, None, &born)).await
            }
            Message::Snapshot(owner, SnapshotRequest { selections, sinks, truncate }, reply) => {
                self.plan(&owner, reply, move |plan| {
                    selections.into_iter().for_each(|selection| plan.snapshot(selection, truncate, sinks.clone()));
                    Ok(())
                })
                .await
            }
            Message::SettleGaps(owner, tables, action, reply) => {
                self.plan(&owner, reply, move |plan| {
                    tables.iter().for_each(|table| plan.settle_table_gap(table, action));
                    Ok(())
                })
                .await
            }
            Message::Checkpoint(owner, checkpoint, reply) if self.is_current(&owner) => {
                let _ = reply.send(self.checkpoint(&owner, checkpoint).await);
            }
            Message::Checkpoint(..) => {}
        }
        Ok(())
    }
}

impl RecoveryCoordinator {
    pub fn new(store: Store) -> Self {
        Self { store, sources: HashMap::new() }
    }

    fn state(&mut self, owner: &Owner) -> &mut SourceState {
        self.sources.entry(owner.spec.name.clone()).or_default()
    }

    fn is_current(&mut self, owner: &Owner) -> bool {
        self.state(owner).generation == owner.generation
    }

    async fn answer<T: Send + 'static>(
        &mut self,
        owner: &Owner,
        reply: Answer<T>,
        work: impl FnOnce(&Store, &SourceSpec) -> Result<T, Fault> + Send + 'static,
    ) {
        if self.is_current(owner) {
            let spec = owner.spec.clone();
            let _ = reply.send(self.store.run(move |store| work(store, &spec)).await);
        }
    }

    async fn plan(
        &mut self,
        owner: &Owner,
        reply: Answer<Duties>,
        work: impl FnOnce(&mut Planner) -> Result<(), Fault> + Send + 'static,
    ) {
        let planned = |store: &Store, spec: &SourceSpec| {
            let mut planner = Planner::new(store, spec)?;
            work(&mut planner)?;
            planner.commit()
        };
        self.answer(owner, reply, planned).await
    }

    async fn checkpoint(&mut self, owner: &Owner, mut checkpoint: Checkpoint) -> Result<Option<u64>, Fault> {
        self.store.apply(std::mem::take(&mut checkpoint.writes), Durability::Synced).await?;
        let confirmed = &mut self.state(owner).confirmed;
        let position = confirmable(&checkpoint, *confirmed);
        Ok((position > *confirmed).then(|| {
            *confirmed = position;
            position
        }))
    }
}

/// The source keeps what is only spooled, for as long as that does it no harm and it has not let go of it already.
fn confirmable(checkpoint: &Checkpoint, confirmed: u64) -> u64 {
    let cursors = checkpoint.cursors.iter().map(|cursor| cursor.position.commit);
    let kept = checkpoint.spool_floors.iter().filter(|&&floor| floor >= confirmed && !checkpoint.retains_too_much);
    cursors.chain(kept.copied()).min().unwrap_or(confirmed).min(checkpoint.ceiling)
}

fn stored_cursors(store: &Store, spec: &SourceSpec) -> Result<Vec<Option<Cursor>>, Fault> {
    spec.sinks.iter().map(|sink| store.get(&Cursor::key(&spec.name, &sink.name))).collect()
}

fn resume(store: &Store, spec: &SourceSpec) -> Result<Resume, Fault> {
    let commits: Vec<_> = stored_cursors(store, spec)?.iter().flatten().map(|cursor| cursor.position.commit).collect();
    // With only new sinks, the cursors of those that they replace still tell whether the log has a gap.
    let former: Vec<Cursor> = store.scan(&Key::new(&spec.name, Kind::Cursor))?;
    let position = commits.iter().copied().min().or(former.iter().map(|cursor| cursor.position.commit).max());
    let mut furthest = commits.into_iter().chain(position).max().unwrap_or(0);
    for sink in &spec.sinks {
        let marks: Marks = store.get(&Marks::key(&spec.name, &sink.name))?.unwrap_or_default();
        furthest = furthest.max(marks.through.commit);
    }
    let bookmarks = store.scan(&Key::new(&spec.name, Kind::Bookmark))?;
    Ok(Resume { position, furthest, memo: store.memo(&spec.name)?, bookmarks, ..Resume::default() })
}

fn begin(store: &Store, spec: &SourceSpec, mut begin: Begin) -> Result<(Vec<Cursor>, Duties), Fault> {
    let mut planner = Planner::new(store, spec)?;
    planner.load_unfinished()?;
    let start = Position::before_commit(begin.start);
    let mut cursors = Vec::new();
    for (sink, stored) in spec.sinks.iter().zip(stored_cursors(store, spec)?) {
        let mut cursor = stored.unwrap_or(Cursor { position: start, sequence: 0 });
        // On a promoted replica the log goes on at higher positions, with no gap.
        if begin.gap.is_some() || cursor.position < start {
            cursor.position = start;
        }
        planner.writes.put(Cursor::key(&spec.name, &sink.name), &cursor);
        if begin.gap.is_some() {
            planner.writes.put(Marks::key(&spec.name, &sink.name), &Marks::after_gap(cursor));
        }
        cursors.push(cursor);
    }
    if let Some((reason, action)) = &begin.gap {
        planner.announce(None, reason, *action);
        crate::registry::rebase(store, spec, start, &mut planner.writes)?;
    }
    let tables = begin.survey.tables.iter().map(|table| &table.name);
    begin.survey.gaps.extend(lost_tables(store, &spec.name, tables, &mut planner.writes)?);
    planner.survey(&begin.survey, begin.gap.map(|(_, action)| action), &[])?;
    Ok((cursors, planner.commit()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_keeps_spooled_changes_until_it_retains_too_much() {
        let position = |spool_floors: &[u64], retains_too_much| {
            let cursors = [90, 80].map(|commit| Cursor { position: Position::before_commit(commit), sequence: 0 });
            let (cursors, spool_floors) = (cursors.to_vec(), spool_floors.to_vec());
            let (writes, ceiling) = (Writes::default(), u64::MAX);
            confirmable(&Checkpoint { cursors, writes, spool_floors, retains_too_much, ceiling }, 40)
        };
        assert_eq!(position(&[], false), 80);
        assert_eq!(position(&[60, 40], false), 40);
        assert_eq!(position(&[60, 40], true), 80);
        assert_eq!(position(&[60, 10], false), 60, "a queue that was released holds nothing back");
    }
}
