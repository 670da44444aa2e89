//! Adds the events that frame changes, for the formats that write them: `Begin`, `Commit` and `Relation`.
//!
//! Each has a position, so it is replayed, passed over and spooled like any change. A `Begin` stands before every
//! change of its transaction and a `Commit` behind them all. The `Commit` comes once the log has moved past the
//! transaction, which may be a batch after its last change. Counts are right after a restart too, since a source
//! replays whole transactions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::model::{Batch, Cell, Change, Operation, Order, Position, RowId, Table, TableKind, TableName, Transaction};

pub(super) struct Markers {
    stream: Arc<Table>,
    open: Option<Transaction>,
    /// Of the open transaction, if changes are counted.
    counts: Option<Counts>,
    /// The version that was described last, in the log and in snapshots: those may go to other sinks.
    described: [HashMap<TableName, u32>; 2],
}

#[derive(Default)]
struct Counts {
    all: u64,
    by_table: BTreeMap<TableName, u64>,
}

impl Counts {
    fn count(&mut self, table: &TableName) -> Order {
        if !self.by_table.contains_key(table) {
            self.by_table.insert(table.clone(), 0);
        }
        let in_table = self.by_table.get_mut(table).expect("it was just added");
        (self.all, *in_table) = (self.all + 1, *in_table + 1);
        Order { in_all: self.all, in_table: *in_table }
    }
}

impl Markers {
    pub fn new(counts: bool) -> Self {
        Self {
            stream: Arc::new(Table::transactions()),
            open: None,
            counts: counts.then(Counts::default),
            described: Default::default(),
        }
    }

    pub fn add(&mut self, batch: &mut Batch, through: Position) {
        let mut previous_table = None;
        for change in std::mem::take(&mut batch.changes) {
            let transaction = &batch.transactions[change.transaction as usize];
            let is_synthetic = transaction.synthetic;
            if !is_synthetic && self.open.as_ref().is_none_or(|open| open.commit != transaction.commit) {
                let is_outside = change.operation == Operation::SchemaChange
                    || change.operation == Operation::Message && transaction.id == 0;
                let next = (!is_outside).then(|| transaction.clone());
                self.commit(batch);
                if next.is_some() {
                    self.push(batch, Operation::Begin, change.transaction, 0, None);
                }
                self.open = next;
            }
            if previous_table.replace(change.table) != Some(change.table) {
                self.describe(batch, change, is_synthetic);
            }
            let table = &batch.tables[change.table as usize];
            if let Some(counts) = self.counts.as_mut().filter(|_| !is_synthetic && table.kind == TableKind::Rows) {
                batch.orders.resize(batch.changes.len(), Order::default());
                batch.orders.push(counts.count(&table.name));
            }
            batch.changes.push(change);
        }
        if self.open.as_ref().is_some_and(|open| open.commit < through.commit) {
            self.commit(batch);
        }
    }

    fn describe(&mut self, batch: &mut Batch, first: Change, is_synthetic: bool) {
        let (table, described) = (&batch.tables[first.table as usize], &mut self.described[usize::from(is_synthetic)]);
        if table.kind == TableKind::Rows && described.get(&table.name) != Some(&table.version) {
            described.insert(table.name.clone(), table.version);
            batch.changes.push(Change { operation: Operation::Relation, before: None, after: None, ..first });
        }
    }

    fn commit(&mut self, batch: &mut Batch) {
        let Some(open) = self.open.take() else { return };
        let of_last = batch.changes.last().map(|last| last.transaction);
        let transaction = of_last.filter(|&index| batch.transactions[index as usize] == open);
        let transaction = transaction.unwrap_or_else(|| batch.transaction_index(&open));
        let row = self.counts.as_mut().map(|counts| {
            let counts = std::mem::take(counts).by_table.into_iter().map(|(table, count)| (table.to_string(), count));
            batch.push_row([Cell::Value(&serde_json::to_vec(&counts.collect::<Vec<_>>()).expect("plain data"))])
        });
        self.push(batch, Operation::Commit, transaction, u64::MAX, row);
    }

    fn push(&self, batch: &mut Batch, operation: Operation, transaction: u32, offset: u64, after: Option<RowId>) {
        let table = batch.table_index(&self.stream);
        batch.changes.push(Change { operation, table, transaction, offset, index: 0, before: None, after });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_is_framed_once_however_its_batches_are_cut() {
        let table = Arc::new(Table { kind: TableKind::Rows, ..Table::gaps() });
        let mut markers = Markers::new(false);
        let mut framed = |commits: &[u64], through| {
            let mut batch = Batch::default();
            for &commit in commits {
                let (table, transaction) =
                    (batch.table_index(&table), batch.transaction_index(&Transaction { commit, ..Default::default() }));
                let operation = Operation::Truncate;
                batch.changes.push(Change {
                    operation,
                    table,
                    transaction,
                    offset: 1,
                    index: 0,
                    before: None,
                    after: None,
                });
            }
            markers.add(&mut batch, through);
            assert!(batch.events().map(|event| event.position()).is_sorted());
            let show = |event: crate::model::Event| format!("{} {}", event.operation().name(), event.position().commit);
            batch.events().map(show).collect::<Vec<_>>().join(", ")
        };
        let within = |commit| Position { commit, offset: 1, index: 1 };
        assert_eq!(
            framed(&[10, 20], within(20)),
            "begin 10, relation 10, truncate 10, commit 10, begin 20, truncate 20"
        );
        assert_eq!(framed(&[20], within(20)), "truncate 20");
        assert_eq!(framed(&[30], within(30)), "commit 20, begin 30, truncate 30");
        assert_eq!(framed(&[], Position::before_commit(31)), "commit 30");
        assert_eq!(framed(&[], Position::before_commit(40)), "");
    }
}
