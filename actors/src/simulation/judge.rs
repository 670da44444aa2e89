//! Holds what the sinks get, and what the source is told, against what the database committed.

use std::collections::{BTreeMap, BTreeSet};

use super::database::{Database, Rows, table_index};
use super::format::Delivery;
use super::setup::{SOURCE, Setup, sink_name};
use super::trace::{note, reach, violation};
use crate::ledger::Cursor;
use crate::model::Operation;
use crate::store::memory::Image;
use crate::store::{Key, Kind};

/// An event that every sink is owed.
struct Owed {
    /// Its id is empty until it first arrives somewhere.
    record: Delivery,
    commit: u64,
}

/// One sink's.
#[derive(Default)]
struct Account {
    /// Whether the tables are in order among each other too.
    has_one_order: bool,
    /// By table, or under `None` for all, the event after the one that arrived last.
    next: BTreeMap<Option<usize>, usize>,
    /// The events that have arrived, each with the `upsets` of its last arrival.
    arrived: BTreeMap<usize, u64>,
    /// Events that it may go without, and the keys that it may therefore have wrong.
    excused: BTreeSet<usize>,
    excused_keys: BTreeSet<(usize, u64)>,
    is_owed_a_gap: bool,
    /// By table, what its records add up to.
    rows: Vec<Rows>,
}

pub struct Judge {
    /// In commit order.
    owed: Vec<Owed>,
    transactions_seen: usize,
    accounts: Vec<Account>,
    /// Counts what may make a sink get an event again.
    upsets: u64,
    /// The operator is ending the generation, and will say whether that went well.
    pub is_draining: bool,
    /// The source has reported more than `max_retained_log`.
    pub may_release: bool,
    /// The script has made the source discard its log before this.
    pub discarded: u64,
}

impl Judge {
    pub fn new(setup: &Setup) -> Self {
        let account = |by_topic: bool| Account {
            has_one_order: !by_topic && !setup.holds,
            rows: vec![Rows::new(); setup.tables],
            ..Account::default()
        };
        Self {
            owed: Vec::new(),
            transactions_seen: 0,
            accounts: setup.sinks.iter().map(|sink| account(sink.by_topic)).collect(),
            upsets: 0,
            is_draining: false,
            may_release: false,
            discarded: 0,
        }
    }

    pub fn allow_repeats(&mut self) {
        self.upsets += 1;
    }

    pub fn generation_ended(&mut self) {
        self.upsets += u64::from(!self.is_draining);
    }

    fn follow(&mut self, database: &Database) {
        for done in &database.committed[std::mem::replace(&mut self.transactions_seen, database.committed.len())..] {
            for edit in &done.edits {
                let (table, stamp) = (table_index(&edit.table), edit.stamp);
                let mut owe = |operation, key| {
                    let record = Delivery { id: String::new(), operation, table, key, stamp, is_synthetic: false };
                    self.owed.push(Owed { record, commit: done.position });
                };
                if edit.old_key == edit.key {
                    owe(edit.operation, edit.key);
                } else {
                    owe(Operation::Delete, edit.old_key);
                    owe(Operation::Insert, edit.key);
                }
            }
        }
    }

    fn count_before(&mut self, database: &Database, position: u64) -> usize {
        self.follow(database);
        self.owed.partition_point(|owed| owed.commit < position)
    }

    /// The log does not reach back further, so a snapshot must stand in for it.
    pub fn excuse_before(&mut self, database: &Database, position: u64) {
        let count = self.count_before(database, position);
        self.accounts.iter_mut().for_each(|account| account.excused.extend(0..count));
    }

    pub fn gap_found(&mut self, database: &Database, start: u64) {
        reach("a gap");
        if start > self.discarded {
            violation!("the source was confirmed up to {start}, which is past where the engine resumes");
        }
        self.excuse_before(database, start);
        self.accounts.iter_mut().for_each(|account| account.is_owed_a_gap = true);
    }

    pub fn excuse_skipped(&mut self, database: &Database, sink: usize, record: &Delivery) {
        self.follow(database);
        let index = self.find(record).filter(|_| !record.is_synthetic);
        self.accounts[sink].excused.extend(index);
        self.accounts[sink].excused_keys.extend(record.table.zip(Some(record.key)));
    }

    fn find(&self, record: &Delivery) -> Option<usize> {
        let facts = |record: &Delivery| (record.stamp, record.operation, record.table, record.key);
        self.owed.iter().rposition(|owed| owed.record.stamp == record.stamp && facts(&owed.record) == facts(record))
    }

    pub fn arrived(&mut self, database: &Database, sink: usize, records: &[Delivery]) {
        note!("sink {sink} has {records:?}");
        self.follow(database);
        for record in records {
            let account = &mut self.accounts[sink];
            account.is_owed_a_gap &= record.operation != Operation::Gap;
            let Some(table) = record.table.filter(|_| !record.operation.is_marker()) else { continue };
            match record.operation {
                Operation::Truncate => account.rows[table].clear(),
                Operation::Delete => drop(account.rows[table].remove(&record.key)),
                _ => drop(account.rows[table].insert(record.key, record.stamp)),
            }
            match self.find(record) {
                _ if record.is_synthetic => {}
                Some(index) => self.arrived_from_log(sink, index, record),
                None => violation!("sink {sink} got {record:?}, which was never committed"),
            }
        }
    }

    fn arrived_from_log(&mut self, sink: usize, index: usize, record: &Delivery) {
        if self.owed[index].record.id.is_empty() {
            // Ids sort in commit order, which also makes them distinct.
            let ids = |owed: &[Owed]| {
                owed.iter().map(|owed| owed.record.id.clone()).filter(|id| !id.is_empty()).collect::<Vec<_>>()
            };
            if ids(&self.owed[..index]).last() >= Some(&record.id)
                || ids(&self.owed[index..]).first().is_some_and(|next| *next <= record.id)
            {
                violation!("the id of {record:?}, {}, is out of commit order", record.id);
            }
            self.owed[index].record.id.clone_from(&record.id);
        } else if self.owed[index].record.id != record.id {
            violation!("{record:?} came with another id, {}", record.id);
        }
        // A replay may go back, but from there it must leave out nothing, or it would end on an old value.
        let account = &mut self.accounts[sink];
        let lane = record.table.filter(|_| !account.has_one_order);
        let expected = account.next.insert(lane, index + 1).unwrap_or(0);
        let is_due = |other: &usize| {
            !account.excused.contains(other) && (lane.is_none() || self.owed[*other].record.table == lane)
        };
        if let Some(passed) = (expected..index).find(is_due) {
            violation!("sink {sink} got {record:?} ahead of {:?}", self.owed[passed].record);
        }
        match account.arrived.insert(index, self.upsets) {
            Some(upsets) if upsets == self.upsets => {
                violation!("sink {sink} got {record:?} again, with no fault between")
            }
            Some(_) => reach("a repeat"),
            None => {}
        }
    }

    fn missing(&self, sink: usize, count: usize) -> impl Iterator<Item = &Delivery> {
        let account = &self.accounts[sink];
        let is_missing = move |index: &usize| !account.arrived.contains_key(index) && !account.excused.contains(index);
        (0..count).filter(is_missing).map(|index| &self.owed[index].record)
    }

    /// `synced` is what the state folder would keep through a power cut now.
    pub fn confirmed(&mut self, database: &Database, position: u64, synced: &Image) {
        let count = self.count_before(database, position);
        for sink in 0..self.accounts.len() {
            let key = |kind| Key::new(SOURCE, kind).text(&sink_name(sink));
            let cursor = synced.value(&key(Kind::Cursor)).and_then(|json| serde_json::from_slice::<Cursor>(&json).ok());
            if cursor.is_none_or(|cursor| cursor.position.commit < position) {
                violation!("the source was confirmed up to {position}, past the synced cursor of sink {sink}");
            }
            let mut missing = self.missing(sink, count).peekable();
            if missing.peek().is_none() {
                continue;
            }
            let spool: Vec<_> = synced.batches(&key(Kind::Spool)).collect();
            let spooled: Vec<_> = spool.iter().flat_map(|batch| batch.events().map(Delivery::of)).collect();
            let is_spooled = |owed: &Delivery| {
                spooled.iter().any(|event| (event.stamp, event.operation) == (owed.stamp, owed.operation))
            };
            match missing.find(|owed| !(self.may_release && is_spooled(owed))) {
                Some(owed) => violation!(
                    "the source was confirmed up to {position}, past {owed:?}, which sink {sink} has not acknowledged"
                ),
                None => reach("a released spool"),
            }
        }
    }

    /// What is not yet as it must be once all has come to rest.
    pub fn outstanding(&mut self, database: &Database) -> Option<String> {
        let (count, everything) = (self.count_before(database, u64::MAX), database.view(Some(u64::MAX)));
        self.accounts.iter().enumerate().find_map(|(sink, account)| {
            if let Some(owed) = self.missing(sink, count).next() {
                return Some(format!("sink {sink} lacks {owed:?}"));
            }
            let differs = |(table, rows): (usize, &Rows)| {
                let right = database.rows(table, &everything);
                let is_wrong =
                    |key: &u64| rows.get(key) != right.get(key) && !account.excused_keys.contains(&(table, *key));
                let is_wrong = rows.keys().chain(right.keys()).any(is_wrong);
                is_wrong.then(|| format!("sink {sink} has t{table} as {rows:?}, and the database as {right:?}"))
            };
            let untold = || account.is_owed_a_gap.then(|| format!("sink {sink} was not told of a gap"));
            account.rows.iter().enumerate().find_map(differs).or_else(untold)
        })
    }
}
