//! Adds the events that frame changes, for the formats that write them: `Begin`, `Commit` and `Relation`.
//!
//! Each has a position, so it is replayed, passed over and spooled like any change. A `Begin` stands before every
//! change of its transaction and a `Commit` behind them all. The `Commit` comes once the log has moved past the
//! transaction, which may be a batch after its last change.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{Batch, Change, Operation, Position, Table, TableKind, TableName, Transaction};

pub(super) struct Markers {
    stream: Arc<Table>,
    open: Option<Transaction>,
    /// The version that was described last, in the log and in snapshots: those may go to other sinks.
    described: [HashMap<TableName, u32>; 2],
}

impl Markers {
    pub fn new() -> Self {
        Self { stream: Arc::new(Table::transactions()), open: None, described: Default::default() }
    }

    pub fn add(&mut self, batch: &mut Batch, through: Position) {
        let mut previous_table = None;
        for change in std::mem::take(&mut batch.changes) {
            let transaction = &batch.transactions[change.transaction as usize];
            let is_synthetic = transaction.synthetic;
            if !is_synthetic && self.open.as_ref().is_none_or(|open| open.commit != transaction.commit) {
                let is_outside = change.operation == Operation::Message && transaction.id == 0;
                let next = (!is_outside).then(|| transaction.clone());
                self.commit(batch);
                if next.is_some() {
                    self.push(batch, Operation::Begin, change.transaction, 0);
                }
                self.open = next;
            }
            if previous_table.replace(change.table) != Some(change.table) {
                self.describe(batch, change, is_synthetic);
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
        self.push(batch, Operation::Commit, transaction, u64::MAX);
    }

    fn push(&self, batch: &mut Batch, operation: Operation, transaction: u32, offset: u64) {
        let table = batch.table_index(&self.stream);
        batch.changes.push(Change { operation, table, transaction, offset, index: 0, before: None, after: None });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_is_framed_once_however_its_batches_are_cut() {
        let table = Arc::new(Table { kind: TableKind::Rows, ..Table::gaps() });
        let mut markers = Markers::new();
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
