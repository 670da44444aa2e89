//! A run of changes in four flat vectors, so that nothing is allocated per row or cell.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Position, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Truncate,
    Snapshot,
    /// The after image is a row of [`Table::messages`]. A heartbeat is one too, without a row.
    Message,
    /// The after image is a row of [`Table::gaps`].
    Gap,
    /// The after image is a row of [`Table::schema_changes`] or [`Table::statements`].
    SchemaChange,
    /// The markers reach only a format that asks for them. These two are of [`Table::transactions`].
    Begin,
    Commit,
    /// Precedes the first change of a table's version.
    Relation,
}

impl Operation {
    pub const ALL: [Self; 11] = [
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::Truncate,
        Self::Snapshot,
        Self::Message,
        Self::Gap,
        Self::SchemaChange,
        Self::Begin,
        Self::Commit,
        Self::Relation,
    ];

    pub const fn name(self) -> &'static str {
        [
            "insert",
            "update",
            "delete",
            "truncate",
            "snapshot",
            "message",
            "gap",
            "schema_change",
            "begin",
            "commit",
            "relation",
        ][self as usize]
    }

    /// A format that writes none must pass over them: its sink may have spooled some under another format.
    pub const fn is_marker(self) -> bool {
        matches!(self, Self::Begin | Self::Commit | Self::Relation)
    }
}

/// Where a transaction was first committed, when it reached the source by replication.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub name: String,
    pub commit: u64,
}

/// Where a transaction lies in a log of files, whose positions hold on one server only.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Stands for the commit in event ids: it rises in commit order, and is the same on a replica.
    pub serial: u64,
    /// The name that every server knows the transaction by.
    pub global_id: Option<String>,
    pub file: Arc<str>,
    pub offset: u64,
    /// The server that first committed it, and the session there.
    pub server: u32,
    pub session: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transaction {
    /// [`Position::commit`] of its changes.
    pub commit: u64,
    /// The source's id for it, or 0 where there is none.
    pub id: u64,
    pub commit_time_us: i64,
    /// Where the transaction before it ended, or 0 if it is the first since connecting.
    pub previous_end: u64,
    pub origin: Option<Arc<Origin>>,
    /// Not read from the log: a snapshot's rows, the truncate ahead of them, or a gap's announcement.
    /// Its positions only make ids unique, and are never compared with a cursor.
    pub synthetic: bool,
    pub place: Option<Arc<Place>>,
}

/// Names a row's first cell; the table says how many follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub operation: Operation,
    /// Index into [`Batch::tables`].
    pub table: u32,
    /// Index into [`Batch::transactions`].
    pub transaction: u32,
    pub offset: u64,
    pub index: u32,
    /// An insert or delete that has both rows is one half of an update that changed the key.
    pub before: Option<RowId>,
    pub after: Option<RowId>,
}

/// A change's place in its transaction, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Order {
    pub in_all: u64,
    pub in_table: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// The log did not carry this value.
    Absent,
    Value(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Slot {
    pub start: u32,
    /// A length below `ABSENT`, or one of the two markers, with `FETCHED` as a flag on top.
    pub length: u32,
}

impl Slot {
    const FETCHED: u32 = 1 << 31;
    const NULL: u32 = Self::FETCHED - 1;
    const ABSENT: u32 = Self::FETCHED - 2;

    pub(super) fn range(self) -> Option<Range<usize>> {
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
    /// The size at which a source should hand a batch on.
    pub const TARGET_BYTES: usize = 256 * 1024;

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
    pub fn footprint(&self) -> usize {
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

/// One change, seen with its table, transaction and rows.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    batch: &'a Batch,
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
        let (Some(before), Some(after)) = (self.before(), self.after()) else { return false };
        let differs =
            |&column: &usize| before.cell(column) != Cell::Absent && before.cell(column) != after.cell(column);
        self.table().key.iter().any(differs)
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
        String::from_utf8_lossy(&id).into_owned()
    }

    #[inline]
    fn row(self, row: Option<RowId>) -> Option<Row<'a>> {
        let first = row?.0 as usize;
        Some(Row { slots: &self.batch.slots[first..first + self.table().columns.len()], data: &self.batch.data })
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    slots: &'a [Slot],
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
