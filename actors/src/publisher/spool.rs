//! The spool: one sink's durable queues.
//!
//! An entry is filed under the ledger number of the batch that it came from, and keeps that number when it moves to
//! another queue. Entries that the stored cursor has not passed are deleted at start, because the log or the snapshot
//! yields them again. So a crash neither loses a spooled change nor spools it twice.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::task::{Edge, Origin};
use crate::ledger::Cursor;
use crate::model::{Batch, Operation, Position, TableKind, TableName};
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, SinkSpec};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Queue {
    /// What a blocked Publisher could not keep in memory: the one for a table, or the sink's only one.
    Backlog(Option<TableName>),
    /// A held table's changes. They are all older than that table's changes in the backlog.
    Held(TableName),
}

impl Queue {
    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::Backlog(table) => table.as_ref(),
            Self::Held(table) => Some(table),
        }
    }
}

/// What an entry holds that the log would not yield again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Debt {
    Rows(TableName),
    Truncate(TableName),
    Gap,
}

impl Debt {
    fn of(batch: &Batch) -> Option<Self> {
        batch.events().take_while(|event| event.transaction().synthetic).find_map(|event| match event.operation() {
            Operation::Gap => Some(Self::Gap),
            Operation::Truncate => Some(Self::Truncate(event.table().name.clone())),
            _ => (event.table().kind == TableKind::Rows).then(|| Self::Rows(event.table().name.clone())),
        })
    }
}

/// Describes a stored batch, and is stored apart from it so that listing a queue reads no batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub queue: Queue,
    pub sequence: u64,
    /// A position from which the log would yield it again, and what it takes to read on from there.
    pub floor: u64,
    #[serde(default)]
    pub bookmark: Option<Arc<str>>,
    /// No change of the log in it, or behind it in its queue, lies before this.
    #[serde(default)]
    pub from: Option<Position>,
    events: u64,
    bytes: u64,
    /// Of its first change, if that is from the log.
    #[serde(default)]
    commit_time_us: Option<i64>,
    #[serde(default)]
    debt: Option<Debt>,
    #[serde(default)]
    edge: Edge,
    /// If so, a delete at `from` was the other half of a changed key, and has gone.
    #[serde(default)]
    pub begins_with_insert: bool,
}

impl Entry {
    pub(super) fn origin(&self) -> Origin {
        let Self { sequence, floor, from, edge, .. } = *self;
        Origin { sequence, floor, bookmark: self.bookmark.clone(), through: from, edge }
    }
}

#[derive(Clone)]
pub(crate) struct Totals {
    pub first: Entry,
    pub events: u64,
    pub bytes: u64,
    /// At or before that of its first change from the log.
    pub commit_time_us: Option<i64>,
    /// With how many entries have each.
    pub debts: BTreeMap<Debt, u64>,
}

/// Only those that are not empty.
pub(crate) type Queues = BTreeMap<Queue, Totals>;

fn count(queues: &mut Queues, entry: &Entry) {
    let empty = || Totals { first: entry.clone(), events: 0, bytes: 0, commit_time_us: None, debts: BTreeMap::new() };
    let totals = queues.entry(entry.queue.clone()).or_insert_with(empty);
    totals.commit_time_us = totals.commit_time_us.or(entry.commit_time_us);
    totals.events += entry.events;
    totals.bytes += entry.bytes;
    entry.debt.iter().for_each(|debt| *totals.debts.entry(debt.clone()).or_default() += 1);
}

/// Changes to the spool, to be made as one.
#[derive(Default)]
pub(super) struct Edit {
    pub writes: Writes,
    removed: Vec<Entry>,
    added: Vec<Entry>,
    added_bytes: usize,
}

impl Edit {
    pub fn add_records(&mut self, records: Writes) {
        self.added_bytes += records.values().flat_map(|(_, value)| value).map(<[u8]>::len).sum::<usize>();
        self.writes.append(records);
    }

    pub fn added_bytes(&self) -> usize {
        self.added_bytes
    }
}

/// The queues that an edit touches, as it leaves them.
pub(super) type Outcome = BTreeMap<Queue, Option<Totals>>;

fn overlay(queues: &mut Queues, outcome: Outcome) {
    for (queue, totals) in outcome {
        match totals {
            Some(totals) => queues.insert(queue, totals),
            None => queues.remove(&queue),
        };
    }
}

pub(crate) struct Spool {
    store: Store,
    prefix: Key,
    totals: Mutex<Queues>,
}

impl Spool {
    pub async fn open(store: &Store, source: &str, sink: &SinkSpec, cursor: Cursor) -> Result<Self, Fault> {
        let prefix = Key::new(source, Kind::Spool).text(&sink.name);
        let spool = Self { store: store.clone(), prefix, totals: Mutex::default() };
        let spool = store.run(move |_| spool.count_and_trim(cursor)).await?;
        let by_topic = sink.has_publisher_per_topic();
        if spool.totals().keys().any(|queue| matches!(queue, Queue::Backlog(table) if table.is_some() != by_topic)) {
            return Err(Fault::definite(format!(
                "sink {} has changes in its spool that were ordered for another `type`, `delivery` or routing. Put that back until they are delivered",
                sink.name
            )));
        }
        Ok(spool)
    }

    fn count_and_trim(self, cursor: Cursor) -> Result<Self, Fault> {
        let mut edit = Edit::default();
        for entry in self.store.scan_from::<Entry>(&self.prefix, &self.prefix) {
            let entry = entry?;
            if entry.sequence < cursor.sequence {
                count(&mut self.totals.lock(), &entry)
            } else {
                self.remove(&mut edit, entry)
            }
        }
        self.store.write(edit.writes, Durability::Logged)?;
        Ok(self)
    }

    pub fn totals(&self) -> Queues {
        self.totals.lock().clone()
    }

    /// Those that are wanted and not empty, in order.
    pub fn queues(&self, is_wanted: impl Fn(&Queue) -> bool) -> Vec<Queue> {
        self.totals.lock().keys().filter(|queue| is_wanted(queue)).cloned().collect()
    }

    pub fn bytes(&self) -> u64 {
        self.totals.lock().values().map(|totals| totals.bytes).sum()
    }

    pub fn floors(&self) -> Vec<u64> {
        self.totals.lock().values().map(|totals| totals.first.floor).collect()
    }

    /// The tables that have a queue of their own.
    pub fn tables(&self) -> Vec<TableName> {
        self.totals.lock().keys().filter_map(Queue::table).cloned().collect()
    }

    pub(super) fn add(&self, edit: &mut Edit, queue: Queue, origin: &Origin, batch: &Batch) -> Entry {
        let first = batch.events().next().filter(|first| !first.transaction().synthetic);
        let entry = Entry {
            queue,
            sequence: origin.sequence,
            floor: origin.floor,
            bookmark: origin.bookmark.clone(),
            from: first.map(|first| first.position()).or(origin.through),
            events: batch.changes.len() as u64,
            bytes: batch.bytes() as u64,
            commit_time_us: first.map(|first| first.transaction().commit_time_us),
            debt: Debt::of(batch),
            edge: origin.edge,
            begins_with_insert: first.is_some_and(|first| first.operation() == Operation::Insert),
        };
        let key = self.key(&entry.queue).number(entry.sequence);
        edit.writes.put(key.clone(), &entry);
        edit.writes.put_batch(key, batch);
        edit.added.push(entry.clone());
        edit.added_bytes += batch.bytes();
        entry
    }

    pub(super) fn remove(&self, edit: &mut Edit, entry: Entry) {
        let key = self.key(&entry.queue).number(entry.sequence);
        edit.writes.delete(key.clone());
        edit.writes.delete_batch(key);
        edit.removed.push(entry);
    }

    pub(super) async fn apply(&self, edit: Edit) -> Result<(), Fault> {
        if edit.writes.is_empty() {
            return Ok(());
        }
        let outcome = self.preview(&edit).await?;
        self.store.apply(edit.writes, Durability::Logged).await?;
        self.install(outcome);
        Ok(())
    }

    /// Only one Publisher edits a queue, so this holds until that one makes another edit.
    pub(super) async fn preview(&self, edit: &Edit) -> Result<Outcome, Fault> {
        let touched: BTreeSet<_> = edit.added.iter().chain(&edit.removed).map(|entry| &entry.queue).collect();
        let known = |queue: &&Queue| Some(((*queue).clone(), self.totals.lock().get(queue)?.clone()));
        let (mut queues, mut outcome): (Queues, _) = (touched.iter().filter_map(known).collect(), Outcome::new());
        edit.added.iter().for_each(|entry| count(&mut queues, entry));
        for (queue, mut totals) in queues {
            let mut removed = HashSet::new();
            for entry in edit.removed.iter().filter(|entry| entry.queue == queue) {
                removed.insert(entry.sequence);
                (totals.events, totals.bytes) = (totals.events - entry.events, totals.bytes - entry.bytes);
                totals.commit_time_us = entry.commit_time_us.or(totals.commit_time_us);
                entry.debt.iter().for_each(|debt| *totals.debts.get_mut(debt).expect("it was counted") -= 1);
            }
            totals.debts.retain(|_, entries| *entries > 0);
            let stays = if removed.contains(&totals.first.sequence) {
                let (prefix, from) = (self.key(&queue), self.key(&queue).number(totals.first.sequence));
                let is_kept =
                    move |entry: &Result<Entry, _>| !matches!(entry, Ok(it) if removed.contains(&it.sequence));
                self.store.run(move |store| store.scan_from(&prefix, &from).find(is_kept).transpose()).await?
            } else {
                Some(totals.first.clone())
            };
            // A table that is held again puts entries back under their old numbers.
            let added = edit.added.iter().filter(|entry| entry.queue == queue);
            let first = added.chain(&stays).min_by_key(|entry| entry.sequence).cloned();
            let commit_time_us = first.as_ref().and_then(|first| first.commit_time_us).or(totals.commit_time_us);
            outcome.insert(queue, first.map(|first| Totals { first, commit_time_us, ..totals }));
        }
        Ok(outcome)
    }

    pub(super) fn install(&self, outcome: Outcome) {
        if outcome.values().any(Option::is_none) {
            self.store.reclaim();
        }
        overlay(&mut self.totals.lock(), outcome);
    }

    pub(super) fn totals_with(&self, outcome: Outcome) -> Queues {
        let mut queues = self.totals();
        overlay(&mut queues, outcome);
        queues
    }

    /// About one full batch's worth of entries from `sequence` on, and where the next starts if there are more.
    pub(super) async fn load(&self, queue: &Queue, sequence: u64) -> Result<(Vec<(Entry, Batch)>, Option<u64>), Fault> {
        let prefix = self.key(queue);
        let load = move |store: &Store| {
            let (mut loaded, mut bytes) = (Vec::<(Entry, Batch)>::new(), 0);
            for entry in store.scan_from::<Entry>(&prefix, &prefix.clone().number(sequence)) {
                let entry = entry?;
                if bytes >= Batch::TARGET_BYTES {
                    // Or an exactly-once sink might never find itself at a seal.
                    let end = loaded
                        .iter()
                        .rposition(|(entry, _)| entry.edge == Edge::Seal)
                        .map_or(loaded.len(), |seal| seal + 1);
                    let next = loaded.drain(end..).next().map_or(entry.sequence, |(next, _)| next.sequence);
                    return Ok((loaded, Some(next)));
                }
                let batch = store.batch(&prefix.clone().number(entry.sequence))?;
                // Each has its own copy of its tables.
                bytes +=
                    batch.footprint() + batch.tables.iter().map(|table| size_of_val(&table.columns[..])).sum::<usize>();
                loaded.push((entry, batch));
            }
            Ok((loaded, None))
        };
        self.store.run(load).await
    }

    fn key(&self, queue: &Queue) -> Key {
        match queue {
            Queue::Backlog(None) => self.prefix.clone().text("all"),
            Queue::Backlog(Some(table)) => self.prefix.clone().text("backlog").table(table),
            Queue::Held(table) => self.prefix.clone().text("held").table(table),
        }
    }
}
