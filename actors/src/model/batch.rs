//! A run of changes in four flat vectors, so that nothing is allocated per row or cell.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Cell, Change, Event, Operation, Order, RowId, Table, Transaction};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Slot {
    pub start: u32,
    /// A length below `ABSENT`, or one of the two markers, with `FETCHED` as a flag on top.
    pub length: u32,
}

impl Slot {
    pub const FETCHED: u32 = 1 << 31;
    const NULL: u32 = Self::FETCHED - 1;
    pub const ABSENT: u32 = Self::FETCHED - 2;

    #[inline]
    pub fn range(self) -> Option<Range<usize>> {
        let length = self.length & !Self::FETCHED;
        (length < Self::ABSENT).then(|| self.start as usize..self.start as usize + length as usize)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub tables: Vec<Arc<Table>>,
    pub transactions: Vec<Transaction>,
    pub changes: Vec<Change>,
    /// By change, as far as they have been counted. It is filled last, when no change comes or goes any more.
    pub(crate) orders: Vec<Order>,
    pub(super) slots: Vec<Slot>,
    pub(super) data: Vec<u8>,
    /// Each table's index by its address, so that a run over thousands of tables stays linear.
    pub(super) table_indexes: HashMap<usize, u32>,
}

impl Batch {
    /// The size at which it is full, and a source hands it on.
    pub(crate) const TARGET_BYTES: usize = 256 * 1024;

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= Self::TARGET_BYTES
    }

    pub fn bytes(&self) -> usize {
        self.data.len()
            + size_of_val(&self.slots[..])
            + size_of_val(&self.changes[..])
            + size_of_val(&self.transactions[..])
    }

    /// The memory that it occupies, which is what credits pay for.
    pub(crate) fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.data.capacity()
            + self.orders.capacity() * size_of::<Order>()
            + self.slots.capacity() * size_of::<Slot>()
            + self.changes.capacity() * size_of::<Change>()
            + self.transactions.capacity() * size_of::<Transaction>()
    }

    /// Hands over the contents. After a full batch more is likely coming, so the next one starts at that size.
    pub fn take(&mut self) -> Self {
        let mut next = Self::default();
        if self.is_full() && self.bytes() < 2 * Self::TARGET_BYTES {
            let roomy = |length: usize| length + length / 16;
            next.data.reserve_exact(roomy(self.data.len()));
            next.slots.reserve_exact(roomy(self.slots.len()));
            next.changes.reserve_exact(roomy(self.changes.len()));
            next.transactions.reserve_exact(roomy(self.transactions.len()));
        }
        std::mem::replace(self, next)
    }

    pub fn table_index(&mut self, table: &Arc<Table>) -> u32 {
        let next = self.tables.len() as u32;
        if self.tables.last().is_some_and(|last| Arc::ptr_eq(last, table)) {
            return next - 1;
        }
        let index = *self.table_indexes.entry(Arc::as_ptr(table) as usize).or_insert(next);
        if index == next {
            self.tables.push(table.clone());
        }
        index
    }

    pub fn transaction_index(&mut self, transaction: &Transaction) -> u32 {
        if self.transactions.last() != Some(transaction) {
            self.transactions.push(transaction.clone());
        }
        self.transactions.len() as u32 - 1
    }

    /// The row made of the cells that are pushed next.
    pub fn begin_row(&self) -> RowId {
        RowId(self.slots.len() as u32)
    }

    #[inline]
    pub fn push_cell(&mut self, cell: Cell<'_>) {
        let slot = self.store(cell);
        self.slots.push(slot);
    }

    /// Pushes the value that `write` appends, or a null if it says that there is none. After an error nothing is kept.
    #[inline]
    pub fn write_cell<E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<bool, E>) -> Result<(), E> {
        let start = self.data.len();
        let has_value = write(&mut self.data).inspect_err(|_| self.data.truncate(start))?;
        let length = if has_value { self.data.len() - start } else { Slot::NULL as usize };
        assert!(self.data.len() - start < Slot::ABSENT as usize, "sources limit a value to 1 GiB");
        let start = u32::try_from(start).expect("a batch is handed on long before 4 GiB");
        self.slots.push(Slot { start, length: length as u32 });
        Ok(())
    }

    pub fn push_row<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>) -> RowId {
        let row = self.begin_row();
        cells.into_iter().for_each(|cell| self.push_cell(cell));
        row
    }

    #[inline]
    fn store(&mut self, cell: Cell<'_>) -> Slot {
        let start = u32::try_from(self.data.len()).expect("a batch is handed on long before 4 GiB");
        let length = match cell {
            Cell::Null => Slot::NULL,
            Cell::Absent => Slot::ABSENT,
            Cell::Value(value) => {
                assert!(value.len() < Slot::ABSENT as usize, "sources limit a value to 1 GiB");
                self.data.extend_from_slice(value);
                value.len() as u32
            }
        };
        Slot { start, length }
    }

    /// Fills a cell with a value that was read from the table and may be newer than its event.
    pub fn set_fetched(&mut self, row: RowId, column: usize, cell: Cell<'_>) {
        let slot = self.store(cell);
        self.slots[row.0 as usize + column] = Slot { length: slot.length | Slot::FETCHED, ..slot };
    }

    /// Gives each absent cell of `row` the value that `other` has there, if it has one.
    pub fn fill_absent(&mut self, row: RowId, other: RowId, columns: usize) {
        for column in 0..columns {
            let (to, from) = (row.0 as usize + column, self.slots[other.0 as usize + column]);
            if self.slots[to].length == Slot::ABSENT && from.range().is_some() {
                self.slots[to] = from;
            }
        }
    }

    pub fn event(&self, index: usize) -> Event<'_> {
        Event { batch: self, change: &self.changes[index] }
    }

    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        self.changes.iter().map(|change| Event { batch: self, change })
    }

    /// Appends events that are not from the log. `unique` must never have been used with this `commit`.
    pub(crate) fn push_synthetic(
        &mut self,
        table: &Arc<Table>,
        operation: Operation,
        commit: u64,
        unique: u64,
        rows: impl IntoIterator<Item = Option<RowId>>,
    ) {
        let synthetic = Transaction { commit, commit_time_us: super::now_us(), synthetic: true, ..Default::default() };
        let (table, transaction) = (self.table_index(table), self.transaction_index(&synthetic));
        let change =
            |(index, after)| Change { operation, table, transaction, offset: unique, index, before: None, after };
        self.changes.extend((0..).zip(rows).map(change));
    }

    /// Appends deletes that are not from the log. Each old row has only its key, given as cells in the key's order.
    pub fn push_deletes<'a>(
        &mut self,
        table: &Arc<Table>,
        commit: u64,
        keys: impl IntoIterator<Item = &'a Vec<String>>,
    ) {
        let push_key = |key: &Vec<String>| {
            let value = |column| key.get(table.key.iter().position(|&keyed| keyed == column)?);
            let cell = |column| value(column).map_or(Cell::Absent, |text| Cell::Value(text.as_bytes()));
            Some(self.push_row((0..table.columns.len()).map(cell)))
        };
        let rows: Vec<_> = keys.into_iter().map(push_key).collect();
        let first = self.changes.len();
        self.push_synthetic(table, Operation::Delete, commit, super::unique_id(), rows);
        self.changes[first..].iter_mut().for_each(|change| change.before = change.after.take());
    }

    /// Swaps in another description of the same table.
    pub(crate) fn replace_table(&mut self, index: usize, table: Arc<Table>) {
        self.table_indexes.remove(&(Arc::as_ptr(&self.tables[index]) as usize));
        self.tables[index] = table;
    }

    /// A copy of some of the events.
    pub fn select(&self, indexes: impl IntoIterator<Item = usize>) -> Self {
        let mut copy = Self::default();
        indexes.into_iter().for_each(|index| copy.push_event(self.event(index)));
        copy
    }

    /// Appends a copy of another batch's event.
    pub fn push_event(&mut self, event: Event<'_>) {
        let mut copy_row = |row: Option<RowId>| {
            let row = event.row(row)?;
            let copy = self.begin_row();
            for column in 0..row.slots.len() {
                let slot = self.store(row.cell(column));
                self.slots.push(Slot { length: row.slots[column].length, ..slot });
            }
            Some(copy)
        };
        let (before, after) = (copy_row(event.change.before), copy_row(event.change.after));
        self.push_like(event, event.table(), [before, after]);
    }

    /// Appends an event at another's place in the log, with rows of this batch.
    pub fn push_like(&mut self, event: Event<'_>, table: &Arc<Table>, [before, after]: [Option<RowId>; 2]) {
        if let Some(order) = event.order() {
            self.orders.resize(self.changes.len(), Order::default());
            self.orders.push(order);
        }
        let (table, transaction) = (self.table_index(table), self.transaction_index(event.transaction()));
        self.changes.push(Change { table, transaction, before, after, ..*event.change });
    }

    /// Keeps its buffers, and the last transaction, which the next event is likely to share.
    pub fn clear_events(&mut self) {
        self.transactions.drain(..self.transactions.len().saturating_sub(1));
        self.changes.clear();
        self.orders.clear();
        self.slots.clear();
        self.data.clear();
        self.data.shrink_to(Self::TARGET_BYTES);
    }

    pub fn mark_fetched(&mut self, row: RowId, column: usize) {
        self.slots[row.0 as usize + column].length |= Slot::FETCHED;
    }
}
