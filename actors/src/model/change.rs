//! The parts of a change, as a batch keeps them.

use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Truncate,
    Snapshot,
    /// The after image is a row of [`Table::messages`](super::Table::messages). A heartbeat is one too, without a row.
    Message,
    /// The after image is a row of [`Table::gaps`](super::Table::gaps).
    Gap,
    /// The after image is a row of [`Table::schema_changes`](super::Table::schema_changes) or
    /// [`Table::statements`](super::Table::statements).
    SchemaChange,
    /// The markers reach only a format that asks for them. This one and `Commit` are of
    /// [`Table::transactions`](super::Table::transactions).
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
    /// [`Position::commit`](super::Position::commit) of its changes.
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
    /// Index into [`Batch::tables`](super::Batch::tables).
    pub table: u32,
    /// Index into [`Batch::transactions`](super::Batch::transactions).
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
