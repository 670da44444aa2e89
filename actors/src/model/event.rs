//! A change and its rows, read where they lie in their batch.

use std::sync::Arc;

use super::batch::Slot;
use super::{Batch, Cell, Change, Operation, Order, Position, RowId, Table, Transaction};

/// One change, seen with its table, transaction and rows.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(super) batch: &'a Batch,
    pub change: &'a Change,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn operation(self) -> Operation {
        self.change.operation
    }

    #[inline]
    pub fn table(self) -> &'a Arc<Table> {
        &self.batch.tables[self.change.table as usize]
    }

    #[inline]
    pub fn transaction(self) -> &'a Transaction {
        &self.batch.transactions[self.change.transaction as usize]
    }

    #[inline]
    pub fn position(self) -> Position {
        Position { commit: self.transaction().commit, offset: self.change.offset, index: self.change.index }
    }

    #[inline]
    pub fn before(self) -> Option<Row<'a>> {
        self.row(self.change.before.filter(|_| self.operation() != Operation::Insert))
    }

    #[inline]
    pub fn after(self) -> Option<Row<'a>> {
        self.row(self.change.after.filter(|_| self.operation() != Operation::Delete))
    }

    /// Also for the halves of a changed key.
    #[inline]
    pub fn both_rows(self) -> [Option<Row<'a>>; 2] {
        [self.row(self.change.before), self.row(self.change.after)]
    }

    /// Whether it is an update that gives its row another key.
    #[inline]
    pub fn changes_key(self) -> bool {
        self.changes_any(&self.table().key)
    }

    /// Whether it is an update that is known to change one of these columns.
    #[inline]
    pub(crate) fn changes_any(self, columns: &[usize]) -> bool {
        let (Some(before), Some(after)) = (self.before(), self.after()) else { return false };
        let differs =
            |&column: &usize| before.cell(column) != Cell::Absent && before.cell(column) != after.cell(column);
        columns.iter().any(differs)
    }

    /// `None` unless a sink counts changes, and for what is not a table's change in the log.
    #[inline]
    pub fn order(self) -> Option<Order> {
        let index = (!self.batch.orders.is_empty()).then(|| self.batch.changes.element_offset(self.change))??;
        self.batch.orders.get(index).copied().filter(|order| order.in_all > 0)
    }

    /// The row that holds this event's key. A truncate has none.
    #[inline]
    pub fn keyed_row(self) -> Option<Row<'a>> {
        self.after().or_else(|| self.before())
    }

    /// For the halves of a changed key: the delete's new row, or the insert's old one.
    #[inline]
    pub fn counterpart(self) -> Option<Row<'a>> {
        match self.operation() {
            Operation::Insert => self.row(self.change.before),
            Operation::Delete => self.row(self.change.after),
            _ => None,
        }
    }

    /// Appends the event's id: ASCII that needs no escaping, the same on every replay, and sorting in commit order.
    pub fn write_id(self, out: &mut Vec<u8>) {
        fn hex(digits: &mut [u8], value: u64) {
            for (place, digit) in digits.iter_mut().rev().enumerate() {
                *digit = b"0123456789abcdef"[(value >> (4 * place)) as usize & 15];
            }
        }
        let position = self.position();
        let mut id = [b'-'; 42];
        let place = self.transaction().place.as_ref().filter(|_| !self.transaction().synthetic);
        hex(&mut id[..16], place.map_or(position.commit, |place| place.serial));
        hex(&mut id[17..33], position.offset);
        hex(&mut id[34..], position.index.into());
        out.extend_from_slice(&id);
        if self.transaction().synthetic {
            out.extend_from_slice(b"-s");
        } else if self.operation() == Operation::Insert && self.change.before.is_some() {
            out.extend_from_slice(b"-1");
        }
    }

    pub fn id(self) -> String {
        let mut id = Vec::new();
        self.write_id(&mut id);
        String::from_utf8_lossy_owned(id)
    }

    #[inline]
    pub(super) fn row(self, row: Option<RowId>) -> Option<Row<'a>> {
        let first = row?.0 as usize;
        Some(Row { slots: &self.batch.slots[first..first + self.table().columns.len()], data: &self.batch.data })
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) slots: &'a [Slot],
    data: &'a [u8],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn cell(self, column: usize) -> Cell<'a> {
        let slot = self.slots[column];
        match slot.range() {
            Some(range) => Cell::Value(&self.data[range]),
            None if slot.length == Slot::ABSENT => Cell::Absent,
            None => Cell::Null,
        }
    }

    /// The columns that were read from the table by key, and may be newer than the event.
    pub fn fetched_columns(self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(move |&column| self.slots[column].length & Slot::FETCHED != 0)
    }

    pub fn absent_columns(self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(move |&column| self.slots[column].length == Slot::ABSENT)
    }
}
