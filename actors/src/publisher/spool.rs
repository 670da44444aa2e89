//! The spool: one sink's durable queues.
//!
//! An entry is filed under the ledger number of the batch that it came from, and keeps that number when it moves to
//! another queue. Entries that the stored cursor has not passed are deleted at start, because the log or the snapshot
//! yields them again. So a crash neither loses a spooled change nor spools it twice.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ledger::Cursor;
use crate::model::{Batch, TableName};
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, SinkSpec};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Queue {
    /// What a blocked Publisher could not keep in memory: the one for a table, or the sink's only one.
    Backlog(Option<TableName>),
    /// A held table's changes. They are all older than that table's changes in the backlog.
    Held(TableName),
}

/// Describes a stored batch, and is stored apart from it so that listing a queue reads no batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub queue: Queue,
    pub sequence: u64,
    /// A position from which the log would yield it again.
    pub floor: u64,
    events: u64,
    bytes: u64,
    /// Of its first change, if that is from the log.
    #[serde(default)]
    commit_time_us: Option<i64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub events: u64,
    pub bytes: u64,
    /// At or before the first entry's.
    pub floor: u64,
    /// Likewise.
    pub commit_time_us: Option<i64>,
}

/// Changes to the spool, to be made as one.
#[derive(Default)]
pub(super) struct Edit {
    pub writes: Writes,
    removed: Vec<Entry>,
    added: Vec<Entry>,
}

pub(crate) struct Spool {
    store: Store,
    prefix: Key,
    /// Only the queues that are not empty.
    totals: Mutex<BTreeMap<Queue, Totals>>,
}

impl Spool {
    pub async fn open(store: &Store, source: &str, sink: &SinkSpec, cursor: Cursor) -> Result<Self, Fault> {
        let prefix = Key::new(source, Kind::Spool).text(&sink.name);
        let spool = Self { store: store.clone(), prefix, totals: Mutex::default() };
        let spool = store.run(move |_| spool.count_and_trim(cursor)).await?;
        let by_topic = sink.sink.orders_by_topic();
        if spool.totals().keys().any(|queue| matches!(queue, Queue::Backlog(table) if table.is_some() != by_topic)) {
            return Err(Fault::definite(format!(
                "sink {} has changes in its spool that were ordered for another `type`, or other routing. Put that back until they are delivered",
                sink.name
            )));
        }
        Ok(spool)
    }

    fn count_and_trim(self, cursor: Cursor) -> Result<Self, Fault> {
        let mut edit = Edit::default();
        for entry in self.store.scan_from::<Entry>(&self.prefix, &self.prefix) {
            let entry = entry?;
            if entry.sequence < cursor.sequence { self.count(&entry) } else { self.remove(&mut edit, entry) }
        }
        self.store.write(edit.writes, Durability::Logged)?;
        Ok(self)
    }

    pub fn totals(&self) -> BTreeMap<Queue, Totals> {
        self.totals.lock().clone()
    }

    pub fn floors(&self) -> Vec<u64> {
        self.totals.lock().values().map(|totals| totals.floor).collect()
    }

    /// The tables that have a queue of their own.
    pub fn tables(&self) -> Vec<TableName> {
        let table = |queue| match queue {
            Queue::Backlog(table) => table,
            Queue::Held(table) => Some(table),
        };
        self.totals().into_keys().filter_map(table).collect()
    }

    pub(super) fn add(&self, edit: &mut Edit, queue: Queue, sequence: u64, floor: u64, batch: &Batch) -> Entry {
        let first = batch.events().next().map(|first| first.transaction()).filter(|first| !first.synthetic);
        let (events, bytes) = (batch.changes.len() as u64, batch.bytes() as u64);
        let entry =
            Entry { queue, sequence, floor, events, bytes, commit_time_us: first.map(|first| first.commit_time_us) };
        let key = self.key(&entry.queue).number(sequence);
        edit.writes.put(key.clone(), &entry);
        edit.writes.put_batch(key, batch);
        edit.added.push(entry.clone());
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
        self.store.apply(edit.writes, Durability::Logged).await?;
        edit.added.iter().for_each(|entry| self.count(entry));
        let mut queues = self.totals.lock();
        for entry in edit.removed {
            let totals = queues.get_mut(&entry.queue).expect("an entry is counted before it is removed");
            *totals = Totals {
                events: totals.events - entry.events,
                bytes: totals.bytes - entry.bytes,
                floor: entry.floor,
                commit_time_us: entry.commit_time_us.or(totals.commit_time_us),
            };
            if totals.events == 0 {
                queues.remove(&entry.queue);
                self.store.reclaim();
            }
        }
        Ok(())
    }

    /// About one full batch's worth of entries from `sequence` on, and where the next starts if there are more.
    pub(super) async fn load(&self, queue: &Queue, sequence: u64) -> Result<(Vec<(Entry, Batch)>, Option<u64>), Fault> {
        let prefix = self.key(queue);
        let load = move |store: &Store| {
            let (mut loaded, mut bytes) = (Vec::new(), 0);
            for entry in store.scan_from::<Entry>(&prefix, &prefix.clone().number(sequence)) {
                let entry = entry?;
                if bytes >= Batch::TARGET_BYTES {
                    return Ok((loaded, Some(entry.sequence)));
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

    fn count(&self, entry: &Entry) {
        let mut queues = self.totals.lock();
        let totals = queues.entry(entry.queue.clone()).or_insert(Totals { floor: entry.floor, ..Totals::default() });
        totals.commit_time_us = totals.commit_time_us.or(entry.commit_time_us);
        totals.events += entry.events;
        totals.bytes += entry.bytes;
    }

    fn key(&self, queue: &Queue) -> Key {
        match queue {
            Queue::Backlog(None) => self.prefix.clone().text("all"),
            Queue::Backlog(Some(table)) => self.prefix.clone().text("backlog").table(table),
            Queue::Held(table) => self.prefix.clone().text("held").table(table),
        }
    }
}
