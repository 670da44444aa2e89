//! What one sink has had, and whether it may have the next record.

use std::collections::{BTreeMap, BTreeSet};

use super::database::Rows;
use super::format::Delivery;
use super::setup::{Setup, SinkSetup};
use super::trace::{reach, violation};
use crate::model::Operation;

/// An event that every sink is owed. Its place among them, in commit order, names it.
pub struct Owed {
    /// Its id is empty until it first arrives somewhere.
    pub record: Delivery,
    pub commit: u64,
}

#[derive(Default)]
pub struct Account {
    sink: usize,
    pub is_exact: bool,
    /// Whether the tables are in order among each other too.
    has_one_order: bool,
    /// Whether it may commit in the middle of a transaction or a chunk, as its limit is small.
    may_split: bool,
    /// By table, or under `None` for all, the event after the one that arrived last.
    next: BTreeMap<Option<usize>, usize>,
    /// The events that have arrived, each with the count of upsets at its last arrival.
    arrived: BTreeMap<usize, u64>,
    /// Events that it may go without, and the keys that it may therefore have wrong.
    pub excused: BTreeSet<usize>,
    pub excused_keys: BTreeSet<(usize, u64)>,
    /// Events that may have gone with a spool or the log. It may do without those for which it is told of a gap.
    pub at_risk: BTreeSet<usize>,
    /// The tables that may have been held.
    pub held: BTreeSet<usize>,
    /// By table, how often its rows may be read, and by key how often they have come.
    pub snapshots: Vec<u32>,
    snapshot_rows: BTreeMap<(usize, u64), u32>,
    ids: BTreeSet<String>,
    /// By table, what its records add up to.
    rows: Vec<Rows>,
    keyless: Option<usize>,
}

impl Account {
    pub fn new(setup: &Setup, sink: usize) -> Self {
        let SinkSetup { by_topic, transaction_bytes, .. } = setup.sinks[sink];
        Self {
            sink,
            is_exact: transaction_bytes.is_some(),
            has_one_order: !by_topic && !setup.holds && !setup.loses_state,
            may_split: transaction_bytes.is_some_and(|bytes| bytes < usize::MAX),
            snapshots: vec![1; setup.tables],
            rows: vec![Rows::new(); setup.tables],
            keyless: setup.keyless,
            ..Self::default()
        }
    }

    pub fn has_had(&self, event: usize) -> bool {
        self.arrived.contains_key(&event)
    }

    pub fn lacks(&self, event: usize) -> bool {
        !self.has_had(event) && !self.may_lack(event)
    }

    fn may_lack(&self, event: usize) -> bool {
        self.excused.contains(&event) || self.at_risk.contains(&event)
    }

    /// Any record, of the log or not.
    pub fn take(&mut self, record: &Delivery, owed: &[Owed]) {
        let sink = self.sink;
        // A table is described anew after each start.
        if self.is_exact
            && record.operation != Operation::Relation
            && !self.ids.insert(format!("{record:?}{}", record.id))
        {
            violation!("sink {sink} committed {record:?} twice");
        }
        if record.operation == Operation::Gap {
            let is_covered =
                |event: &usize| record.gapped().is_none_or(|table| owed[*event].record.table == Some(table));
            if record.gapped().is_some() {
                reach("a gap for a lost spool");
            }
            self.excused.extend(self.at_risk.extract_if(.., is_covered));
        }
        let Some(table) = record.table.filter(|_| !record.operation.is_marker()) else { return };
        let former = match record.operation {
            Operation::Truncate => return self.rows[table].clear(),
            Operation::Delete => self.rows[table].remove(&record.key),
            _ => self.rows[table].insert(record.key, record.stamp),
        };
        if self.is_exact && self.keyless == Some(table) && former.is_some() {
            violation!("sink {sink} committed {record:?} twice, in a table without a key");
        }
        if self.is_exact && record.operation == Operation::Snapshot && self.keyless != Some(table) && !self.may_split {
            let times = self.snapshot_rows.entry((table, record.key)).or_default();
            *times += 1;
            if *times > self.snapshots[table] {
                violation!("sink {sink} committed {record:?} in {times} snapshots, with cause for fewer");
            }
        }
    }

    pub fn take_from_log(&mut self, event: usize, owed: &[Owed], upsets: u64) {
        let (sink, record) = (self.sink, &owed[event].record);
        // A replay may go back, but from there it must leave out nothing, or it would end on an old value.
        let lane = record.table.filter(|_| !self.has_one_order);
        let expected = self.next.insert(lane, event + 1).unwrap_or(0);
        let is_due = |other: &usize| !self.may_lack(*other) && (lane.is_none() || owed[*other].record.table == lane);
        if let Some(passed) = (expected..event).find(is_due) {
            violation!("sink {sink} got {record:?} ahead of {:?}", owed[passed].record);
        }
        if self.is_exact && event < expected {
            violation!("sink {sink} committed {record:?} behind {:?}", owed[expected - 1].record);
        }
        match self.arrived.insert(event, upsets) {
            Some(then) if then == upsets => violation!("sink {sink} got {record:?} again, with no fault between"),
            Some(_) => reach("a repeat"),
            None => {}
        }
    }

    /// Asked after each of an exactly-once sink's commits.
    pub fn check_whole_transactions(&self, owed: &[Owed]) {
        let mut first = 0;
        for transaction in owed.chunk_by(|one, other| one.commit == other.commit) {
            let events = first..first + transaction.len();
            first = events.end;
            let is_held =
                transaction.iter().any(|owed| owed.record.table.is_some_and(|table| self.held.contains(&table)));
            let left_out = events.clone().find(|&event| self.lacks(event));
            match left_out.filter(|_| !is_held && events.clone().any(|event| self.has_had(event))) {
                Some(_) if self.may_split => reach("a transaction past the limit"),
                Some(event) => {
                    violation!("sink {} committed part of a transaction, without {:?}", self.sink, owed[event].record)
                }
                None => {}
            }
        }
    }

    /// What is not yet as it must be once all has come to rest. `tables` are the database's.
    pub fn outstanding(&self, owed: &[Owed], tables: &[Rows]) -> Option<String> {
        let sink = self.sink;
        if let Some(event) = (0..owed.len()).find(|event| !self.has_had(*event) && !self.excused.contains(event)) {
            return Some(format!("sink {sink} lacks {:?}, and was told of no gap there", owed[event].record));
        }
        let differs = |(table, (rows, right)): (usize, (&Rows, &Rows))| {
            let is_wrong = |key: &u64| rows.get(key) != right.get(key) && !self.excused_keys.contains(&(table, *key));
            let is_wrong = rows.keys().chain(right.keys()).any(is_wrong);
            is_wrong.then(|| format!("sink {sink} has t{table} as {rows:?}, and the database as {right:?}"))
        };
        self.rows.iter().zip(tables).enumerate().find_map(differs)
    }
}
