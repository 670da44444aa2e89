//! Holds what the sinks get, and what the source is told, against what the database committed.

use super::account::{Account, Owed};
use super::database::{Database, table_index};
use super::format::Delivery;
use super::setup::{SOURCE, Setup, sink_name};
use super::trace::{note, reach, violation};
use crate::ledger::Cursor;
use crate::model::Operation;
use crate::store::memory::Image;
use crate::store::{Key, Kind};

#[derive(Default)]
pub struct Judge {
    tables: usize,
    /// In commit order.
    owed: Vec<Owed>,
    transactions_seen: usize,
    pub accounts: Vec<Account>,
    /// Counts what may make a sink get an event again, unless it is exactly-once.
    upsets: u64,
    /// The operator is ending the generation, and will say whether that went well.
    pub is_draining: bool,
    /// The source has reported more than `max_retained_log`.
    pub may_release: bool,
    pub has_spooled: bool,
    /// The log before this may be gone though it is needed, through no fault of the engine.
    pub discarded: u64,
    /// The number of the state folder from which the source was last connected.
    folder: Option<u64>,
}

impl Judge {
    pub fn new(setup: &Setup) -> Self {
        let accounts = (0..setup.sinks.len()).map(|sink| Account::new(setup, sink)).collect();
        Self { tables: setup.tables, accounts, ..Self::default() }
    }

    pub fn allow_repeats(&mut self) {
        self.upsets += 1;
    }

    pub fn generation_ended(&mut self, was_blocked: bool) {
        self.upsets += u64::from(was_blocked || !self.is_draining);
    }

    /// One more reading of the table, or of all, for the sink or for all.
    pub fn allow_snapshot(&mut self, table: Option<usize>, sink: Option<usize>) {
        let chosen = |choice: Option<usize>, count| choice.map_or(0..count, |index| index..index + 1);
        let (sinks, tables) = (chosen(sink, self.accounts.len()), chosen(table, self.tables));
        for account in &mut self.accounts[sinks] {
            account.snapshots[tables.clone()].iter_mut().for_each(|allowed| *allowed += 1);
        }
    }

    pub fn allow_hold(&mut self, table: usize) {
        self.accounts.iter_mut().for_each(|account| _ = account.held.insert(table));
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
                // It interrupts a chunk.
                if edit.operation == Operation::Truncate {
                    self.allow_snapshot(table, None);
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
        // An abandoned thread may connect from an old position. Nothing must come of that.
        if start > self.discarded {
            return;
        }
        reach("a gap");
        let count = self.count_before(database, start);
        self.allow_snapshot(None, None);
        self.accounts.iter_mut().for_each(|account| account.at_risk.extend(0..count));
    }

    /// If it is from another folder than the last time, that one's spool is lost.
    pub fn connected_from(&mut self, database: &Database, folder: u64) {
        if self.folder.replace(folder).is_none_or(|former| former == folder) {
            return;
        }
        reach("a lost state folder");
        self.allow_repeats();
        if self.has_spooled || self.may_release {
            self.allow_snapshot(None, None);
        }
        if self.has_spooled && !self.may_release {
            reach("a lost spool that the log can replace");
        }
        if self.may_release {
            let count = self.count_before(database, u64::MAX);
            self.discarded = database.end();
            self.allow_snapshot(None, None);
            (0..self.tables).for_each(|table| self.allow_hold(table));
            for account in &mut self.accounts {
                let unsent: Vec<_> = (0..count).filter(|&event| !account.is_exact || account.lacks(event)).collect();
                account.at_risk.extend(unsent);
            }
        }
    }

    pub fn excuse_skipped(&mut self, database: &Database, sink: usize, record: &Delivery) {
        self.follow(database);
        let event = self.find(record).filter(|_| !record.is_synthetic);
        self.accounts[sink].excused.extend(event);
        self.accounts[sink].excused_keys.extend(record.table.zip(Some(record.key)));
    }

    fn find(&self, record: &Delivery) -> Option<usize> {
        self.owed.iter().rposition(|owed| owed.record.is_same_change(record))
    }

    /// The records are durable in the sink, and its consumers can see them.
    pub fn arrived(&mut self, database: &Database, sink: usize, records: &[Delivery]) {
        note!("sink {sink} has {records:?}");
        self.follow(database);
        for record in records {
            if record.operation == Operation::Gap && self.discarded == 0 {
                violation!("sink {sink} was told of a gap, though nothing was discarded or lost");
            }
            if record.table.is_some() && !record.is_synthetic && !record.operation.is_marker() {
                let Some(event) = self.find(record) else {
                    return violation!("sink {sink} got {record:?}, which was never committed");
                };
                self.check_id(event, record);
                self.accounts[sink].take_from_log(event, &self.owed, self.upsets);
            }
            self.accounts[sink].take(record, &self.owed);
        }
    }

    pub fn committed(&mut self, database: &Database, sink: usize, records: &[Delivery]) {
        if !records.is_empty() {
            self.arrived(database, sink, records);
            self.accounts[sink].check_whole_transactions(&self.owed);
        }
    }

    fn check_id(&mut self, event: usize, record: &Delivery) {
        let (earlier, [own, later @ ..]) = self.owed.split_at_mut(event) else { unreachable!("it was found") };
        if own.record.id.is_empty() {
            own.record.id.clone_from(&record.id);
            // Ids sort in commit order, which also makes them distinct.
            let is_known = |owed: &&Owed| !owed.record.id.is_empty();
            if earlier.iter().rfind(is_known).is_some_and(|before| before.record.id >= record.id)
                || later.iter().find(is_known).is_some_and(|after| after.record.id <= record.id)
            {
                violation!("the id of {record:?}, {}, is out of commit order", record.id);
            }
        } else if own.record.id != record.id {
            violation!("{record:?} came with another id, {}", record.id);
        }
    }

    /// `synced` is what the state folder would keep through a power cut now.
    pub fn confirmed(&mut self, database: &Database, position: u64, synced: &Image) {
        let count = self.count_before(database, position);
        for (sink, account) in self.accounts.iter().enumerate() {
            let key = |kind| Key::new(SOURCE, kind).text(&sink_name(sink));
            let cursor = synced.value(&key(Kind::Cursor)).and_then(|json| serde_json::from_slice::<Cursor>(&json).ok());
            if cursor.is_none_or(|cursor| cursor.position.commit < position) {
                violation!("the source was confirmed up to {position}, past the synced cursor of sink {sink}");
            }
            let lacked = (0..count).filter(|&event| account.lacks(event)).map(|event| &self.owed[event].record);
            let mut lacked = lacked.peekable();
            if lacked.peek().is_none() {
                continue;
            }
            let spool: Vec<_> = synced.batches(&key(Kind::Spool)).collect();
            let spooled: Vec<_> = spool.iter().flat_map(|batch| batch.events().map(Delivery::of)).collect();
            match lacked.find(|owed| !(self.may_release && spooled.iter().any(|event| event.is_same_change(owed)))) {
                Some(owed) => violation!(
                    "the source was confirmed up to {position}, past {owed:?}, which sink {sink} has not acknowledged"
                ),
                None => reach("a released spool"),
            }
        }
    }

    /// What is not yet as it must be once all has come to rest.
    pub fn outstanding(&mut self, database: &Database) -> Option<String> {
        self.follow(database);
        let everything = database.view(Some(u64::MAX));
        let tables: Vec<_> = (0..self.tables).map(|table| database.rows(table, &everything)).collect();
        self.accounts.iter().find_map(|account| account.outstanding(&self.owed, &tables))
    }
}
