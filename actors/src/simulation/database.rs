//! A small database with a log like PostgreSQL's: transactions interleave in it, and a slot keeps it.
//!
//! A row is a key and a stamp, the place in the log of the edit that wrote it. So every value names its change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::chance::{millis, one_in};
use super::setup::{MAX_PADDING_BYTES, Setup};
use super::trace::note;
use crate::model::{Batch, Cell, Column, Operation, RowId, Table, TableKind, TableName, ValueType, now_us};

static PADDING: [u8; MAX_PADDING_BYTES] = [b' '; _];
const KEYS: u64 = 8;
pub const NO_KEY: u64 = u64::MAX;
/// How much log one entry takes.
pub const ENTRY_BYTES: u64 = 10;

/// Each key's stamp.
pub type Rows = BTreeMap<u64, u64>;

#[derive(Clone)]
pub struct Edit {
    pub table: Arc<Table>,
    pub operation: Operation,
    /// It differs from `key` only in an update that moves its row.
    pub old_key: u64,
    pub key: u64,
    pub stamp: u64,
}

impl Edit {
    fn apply(&self, rows: &mut Rows) {
        rows.remove(&self.old_key);
        match self.operation {
            Operation::Truncate => rows.clear(),
            Operation::Delete => {}
            _ => drop(rows.insert(self.key, self.stamp)),
        }
    }
}

pub struct Committed {
    pub id: u64,
    pub position: u64,
    pub time_us: i64,
    pub edits: Vec<Edit>,
    /// A commit is in the log before readers see it, as under synchronous replication.
    pub visible_at: Instant,
}

pub enum Entry {
    /// `part` is the transaction itself, or a sub-transaction that will be undone.
    Edits {
        transaction: u64,
        part: u64,
        edits: Vec<Edit>,
    },
    Abort {
        transaction: u64,
        part: u64,
    },
    Commit(Arc<Committed>),
    /// Nothing that is captured.
    Other,
}

struct Open {
    id: u64,
    will_abort: bool,
    edits: Vec<Edit>,
}

struct Relation {
    /// Each with the position from which it holds.
    shapes: Vec<(u64, Arc<Table>)>,
    /// With the edits of open transactions that will commit.
    rows: Rows,
    /// The transaction that wrote each key last.
    locks: BTreeMap<u64, u64>,
}

pub struct Database {
    relations: Vec<Relation>,
    open: Vec<Open>,
    last_id: u64,
    pub committed: Vec<Arc<Committed>>,
    pub log: Vec<Entry>,
    /// Wakes readers when the log grows or their connection is cut.
    pub news: Arc<Notify>,
    pub slot: Option<Slot>,
    /// Counts the connections to the slot. Only the last is open.
    pub connection: u64,
}

pub struct Slot {
    pub confirmed: u64,
    /// What is left of that after the server restarts.
    pub saved: u64,
}

pub fn table_name(table: usize) -> TableName {
    TableName::new("s", format!("t{table}"))
}

/// `None` for a side stream.
pub fn table_index(table: &Table) -> Option<usize> {
    (table.kind == TableKind::Rows).then_some(table.id as usize)
}

pub fn push_row(batch: &mut Batch, table: &Table, key: u64, stamp: u64) -> RowId {
    let row = batch.begin_row();
    [key, stamp].iter().for_each(|number| batch.push_cell(Cell::Value(number.to_string().as_bytes())));
    // The padding's length is the number of its type.
    table.columns[2..].iter().for_each(|column| batch.push_cell(Cell::Value(&PADDING[..column.type_id as usize])));
    row
}

impl Database {
    pub fn new(setup: &Setup) -> Self {
        let relation = |index: usize| {
            let table = Table {
                name: table_name(index),
                kind: TableKind::Rows,
                id: index as u64,
                columns: [("key", 0), ("stamp", 0), ("padding", setup.padding_bytes as u64)]
                    .map(|(name, type_id)| Column { type_id, ..Column::new(name, "text", ValueType::Text) })
                    .into(),
                key: if setup.keyless == Some(index) { Vec::new() } else { vec![0] },
                ..Table::gaps()
            };
            Relation { shapes: vec![(0, Arc::new(table))], rows: Rows::new(), locks: BTreeMap::new() }
        };
        Self {
            relations: (0..setup.tables).map(relation).collect(),
            open: Vec::new(),
            last_id: 0,
            committed: Vec::new(),
            log: vec![Entry::Other],
            news: Arc::default(),
            slot: None,
            connection: 0,
        }
    }

    pub fn end(&self) -> u64 {
        self.log.len() as u64 * ENTRY_BYTES
    }

    pub fn shape(&self, table: usize, position: u64) -> Arc<Table> {
        let shapes = &self.relations[table].shapes;
        shapes[shapes.partition_point(|(since, _)| *since <= position) - 1].1.clone()
    }

    /// The transactions that a read sees now, or at a seam.
    pub fn view(&self, seam: Option<u64>) -> BTreeSet<u64> {
        let now = Instant::now();
        let is_seen = |done: &&Arc<Committed>| seam.map_or(done.visible_at <= now, |seam| done.position < seam);
        self.committed.iter().filter(is_seen).map(|done| done.id).collect()
    }

    pub fn rows(&self, table: usize, view: &BTreeSet<u64>) -> Rows {
        let (mut rows, seen) = (Rows::new(), self.committed.iter().filter(|done| view.contains(&done.id)));
        let edits = seen.flat_map(|done| &done.edits).filter(|edit| table_index(&edit.table) == Some(table));
        edits.for_each(|edit| edit.apply(&mut rows));
        rows
    }

    pub fn disconnect(&mut self) {
        self.connection += 1;
        self.news.notify_waiters();
    }

    /// Does one thing that an application might.
    pub fn work(&mut self) {
        let (open, table) = (self.open.len(), fastrand::usize(..self.relations.len()));
        match fastrand::u8(..24) {
            0 => self.append(Entry::Other),
            1 if self.is_quiet() => self.truncate(table),
            2..6 if open < 2 => {
                self.begin(one_in(3));
                self.write(open);
            }
            6..11 if open > 0 => self.write(fastrand::usize(..open)),
            11..15 if open > 0 => self.finish(fastrand::usize(..open)),
            _ => {
                self.begin(false);
                self.write(open);
                self.finish(open);
            }
        }
    }

    pub fn finish_all(&mut self) {
        (0..self.open.len()).for_each(|_| self.finish(0));
    }

    /// Adds a column, or drops or renames one, which is not compatible.
    pub fn alter(&mut self, table: usize) {
        if !self.is_quiet() {
            return;
        }
        let mut shape = Table::clone(&self.shape(table, self.end()));
        if shape.columns.len() > 3 {
            shape.columns.pop();
        } else if one_in(2) {
            shape.columns[1].name.push('x');
        } else {
            shape.columns.push(Column::new("extra", "text", ValueType::Text));
        }
        self.append(Entry::Other);
        let since = self.end();
        self.relations[table].shapes.push((since, Arc::new(shape)));
    }

    /// Whether a statement could lock a whole table.
    fn is_quiet(&self) -> bool {
        self.open.is_empty() && self.view(None).len() == self.committed.len()
    }

    fn append(&mut self, entry: Entry) {
        self.log.push(entry);
        self.news.notify_waiters();
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn begin(&mut self, will_abort: bool) {
        let id = self.new_id();
        self.open.push(Open { id, will_abort, edits: Vec::new() });
    }

    fn truncate(&mut self, table: usize) {
        self.begin(false);
        self.relations[table].rows.clear();
        let (table, stamp, transaction) = (self.shape(table, self.end()), self.end(), self.last_id);
        let edits = vec![Edit { table, operation: Operation::Truncate, old_key: NO_KEY, key: NO_KEY, stamp }];
        self.open[0].edits.clone_from(&edits);
        self.append(Entry::Edits { transaction, part: transaction, edits });
        self.commit(0, Instant::now());
    }

    /// Logs a few edits at one offset.
    fn write(&mut self, open: usize) {
        let (transaction, is_undone, view) = (self.open[open].id, one_in(6), self.view(None));
        let lasts = !is_undone && !self.open[open].will_abort;
        let mut edits = Vec::new();
        for stamp in (self.end()..).take(fastrand::usize(1..4)) {
            let index = fastrand::usize(..self.relations.len());
            let (table, Relation { rows, locks, .. }) = (self.shape(index, stamp), &mut self.relations[index]);
            let [old_key, other] = [(); 2].map(|()| if table.key.is_empty() { stamp } else { fastrand::u64(..KEYS) });
            let (operation, key) = match rows.contains_key(&old_key) {
                false => (Operation::Insert, old_key),
                true if one_in(3) => (Operation::Delete, old_key),
                true => (Operation::Update, if one_in(3) && !rows.contains_key(&other) { other } else { old_key }),
            };
            let is_free = |key| locks.get(&key).is_none_or(|holder| *holder == transaction || view.contains(holder));
            if is_free(old_key) && is_free(key) {
                let edit = Edit { table, operation, old_key, key, stamp };
                if lasts {
                    edit.apply(rows);
                    locks.extend([(old_key, transaction), (key, transaction)]);
                    self.open[open].edits.push(edit.clone());
                }
                edits.push(edit);
            }
        }
        let part = if is_undone { self.new_id() } else { transaction };
        self.append(Entry::Edits { transaction, part, edits });
        if is_undone {
            self.append(Entry::Abort { transaction, part });
        }
    }

    fn finish(&mut self, open: usize) {
        if self.open[open].will_abort {
            let transaction = self.open.remove(open).id;
            return self.append(Entry::Abort { transaction, part: transaction });
        }
        self.commit(open, Instant::now() + if one_in(4) { millis(1..300) } else { millis(0..1) });
    }

    fn commit(&mut self, open: usize, visible_at: Instant) {
        let Open { id, edits, .. } = self.open.remove(open);
        let stamps: Vec<_> = edits.iter().map(|edit| edit.stamp).collect();
        note!("the database commits {stamps:?} at {}", self.end());
        let committed = Arc::new(Committed { id, position: self.end(), time_us: now_us(), edits, visible_at });
        self.committed.push(committed.clone());
        self.append(Entry::Commit(committed));
    }
}
