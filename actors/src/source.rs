//! Where changes come from.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;

use crate::Fault;
use crate::model::{Batch, Column, Event, Place, Position, Table, TableName, Transaction};
pub use crate::notebook::{Edits, Notebook};

#[async_trait]
pub trait Source: Send + Sync {
    /// Checks that the log continues where `resume` says, and starts reading it.
    /// Fails with a gap if it does not and `resume.past_gap` is `None`.
    async fn connect(&self, resume: Resume) -> Result<Session, Fault>;

    /// Whether the type of `to` holds every value of the type of `from`, unchanged.
    fn widens(&self, from: &Column, to: &Column) -> bool;

    /// A [`Position::commit`] as the database's own tools write it.
    fn show_position(&self, position: u64) -> String;

    fn parse_position(&self, text: &str) -> Result<u64, Fault>;

    /// How many bytes of log lie between two positions.
    fn distance(&self, from: u64, to: u64) -> u64 {
        to.saturating_sub(from)
    }

    /// Whether a column can change places and still be the same column.
    fn moves_columns(&self) -> bool {
        false
    }

    /// The statement that gave a table the shape in which the log has just yielded it.
    fn statement_behind(&self, _table: &Table) -> Option<String> {
        None
    }

    /// Overrides [`Session::log_end`], for a source that learns it only by reading. `None` until then.
    fn backlog_end(&self, log_end: u64) -> Option<u64> {
        Some(log_end)
    }

    /// Why it cannot take snapshots, if it cannot.
    fn refuses_snapshots(&self) -> Option<&'static str> {
        None
    }
}

#[derive(Clone, Debug, Default)]
pub struct Resume {
    /// The lowest cursor, or `None` with empty state.
    pub position: Option<u64>,
    /// The highest cursor. A log that branched off before it lacks changes that a sink has had.
    pub furthest: u64,
    /// The last [`Survey::memo`] that was stored.
    pub memo: Option<String>,
    pub past_gap: Option<PastGap>,
    /// Whether a [`Session::seam`] would be used.
    pub wants_seam: bool,
    /// The last [`LogItem::Bookmark`] that each sink has passed, also of sinks that have left the config.
    pub bookmarks: Vec<String>,
    /// Whoever else reads the log under this source's name has been fenced, and is to be ended.
    pub evicts: bool,
    /// Always there when the engine connects.
    pub notebook: Option<Notebook>,
}

/// Where to go on after a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PastGap {
    Earliest,
    At(u64),
}

pub struct Session {
    /// Where reading starts.
    pub start: u64,
    /// The source still has its log from here on.
    pub confirmed: u64,
    /// Why `start` does not follow on from the stored position.
    pub gap: Option<String>,
    /// Every transaction committed before connecting lies before this.
    pub log_end: u64,
    pub survey: Survey,
    /// The tables as they stood at `start`, where the source can show that.
    pub seam: Option<Arc<Seam>>,
    pub log: Box<dyn Log>,
    pub link: Arc<dyn Link>,
    pub tables: Arc<dyn Tables>,
}

#[async_trait]
pub trait Log: Send {
    /// What has arrived, about one batch of it. Returns within a few seconds, and empty only if the source is silent.
    /// It is not called while there is no credit, which may last for hours.
    async fn read(&mut self) -> Result<Vec<LogItem>, Fault>;

    /// Whether reading writes rows to the state folder, and so must stop when its disk is nearly full.
    fn needs_disk(&self) -> bool {
        false
    }
}

pub enum LogItem {
    /// Changes that are known to have committed, and the cursor behind them. The batch may be empty.
    Committed { batch: Batch, through: Position },
    /// Part of an open transaction. Each change's [`Transaction::id`] names its sub-transaction.
    Uncommitted { transaction: u64, batch: Batch },
    /// `redescribed` pairs a table as its batches have it with what could be learned of it only after the commit.
    Commit { transaction: Transaction, through: Position, redescribed: Vec<(Arc<Table>, Arc<Table>)> },
    /// Undoes one sub-transaction, or the whole if `part` is `transaction`.
    Abort { transaction: u64, part: u64 },
    /// What it takes to read on from the commit `position`, which the items before have reached, where that number
    /// alone is not enough. It is stored in one write with the cursor that passes it.
    Bookmark { position: u64, text: Arc<str> },
    /// For a source that learns of its tables from the log: its consequences are on record before the log goes on.
    /// The log will yield every row of the tables in `born`, so they need no snapshot.
    Survey { survey: Survey, born: Vec<TableName> },
}

/// The side of the connection that works while reading is paused.
#[async_trait]
pub trait Link: Send + Sync {
    /// Keeps the server answered for as long as it is polled. Ends only when the connection is lost.
    async fn keep_alive(&self) -> Fault;

    /// Lets the source discard its log before `position`.
    async fn confirm(&self, position: u64) -> Result<(), Fault>;

    /// Waits a moment for the source to take in the last confirmation, before the connection is dropped.
    async fn finish(&self);

    /// Asked every second. It must fail once the server is stopping, which closes the stream and lets it stop.
    async fn gauge(&self) -> Result<LogGauge, Fault>;

    /// Looks for tables that came, went or changed, and starts or stops capturing them.
    async fn survey(&self) -> Result<Survey, Fault>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LogGauge {
    pub end: u64,
    /// How much log the source keeps on our account.
    pub retained_bytes: u64,
    /// How much it will keep before it discards what we need.
    pub retention_limit: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    /// Oldest first.
    pub tables: Vec<CapturedTable>,
    /// Tables that are wanted but cannot be captured, with the cause and the remedy.
    pub refused: Vec<(TableName, String)>,
    /// Tables whose changes were not logged for a while. Each is reported once.
    pub gaps: Vec<(TableName, String)>,
    /// No earlier reading of this part of the log has found them.
    pub gaps_are_new: bool,
    /// Parts of tables that gained rows without events, as [`Selection::part`] names them. Each is reported once.
    pub refills: Vec<(TableName, String)>,
    /// Whatever the source must remember to notice a gap. Stored together with the consequences of this survey.
    pub memo: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CapturedTable {
    pub name: TableName,
    /// Changes whenever capture of this name begins afresh.
    pub identity: String,
    /// It was written to before capture began, while the config already asked for it.
    pub missed_changes: bool,
}

/// A view of the database that holds exactly the transactions committed before `position`.
pub struct Seam {
    pub position: u64,
    /// How the source's readers join the view.
    pub token: String,
    /// Keeps the view open until it is dropped.
    pub holder: Box<dyn Any + Send + Sync>,
}

/// Which transactions a read saw.
pub trait Visibility: Send + Sync {
    /// May say no when unsure, but never yes.
    fn saw(&self, transaction: u64) -> bool;
}

/// Reads of the tables themselves.
#[async_trait]
pub trait Tables: Send + Sync {
    /// Reads by key what these updates, all of one table, left absent, in a state no older than they are.
    /// Stops early once it has about `max_bytes`, but never before the first. Returns within a few seconds.
    async fn fetch(&self, events: &[Event<'_>], max_bytes: usize) -> Result<Fetched, Fault>;

    /// A position that lies behind every transaction committed so far, and that the log will soon reach.
    async fn log_end(&self) -> Result<u64, Fault>;

    /// Those of these captured tables whose columns are known before they have a change.
    async fn describe(&self, _tables: &[&TableName]) -> Result<Vec<Arc<Table>>, Fault> {
        Ok(Vec::new())
    }

    async fn seam(&self) -> Result<Arc<Seam>, Fault>;

    /// A seam that has to hold only for this table.
    async fn seam_for(&self, _table: &TableName) -> Result<Arc<Seam>, Fault> {
        self.seam().await
    }

    /// Whether the table can be read at [`Session::seam`].
    fn is_in_first_seam(&self, _table: &TableName) -> bool {
        true
    }

    /// Waits until any later read is sure to see every change to `table` that the log has yielded so far,
    /// or that it never will. Tells `waiting` whom it waits for.
    async fn settle(
        &self,
        table: &TableName,
        waiting: &(dyn Fn(String) + Send + Sync),
    ) -> Result<Arc<dyn Visibility>, Fault>;

    /// The table as it is, and as these statements would leave it. The table itself is not touched.
    async fn preview(&self, table: &TableName, statements: &str) -> Result<(Arc<Table>, Arc<Table>), Fault>;

    /// A [`Selection::filter`] that finds at least the rows with these keys, each given as its cells.
    /// `None` if it could miss one.
    fn condition(&self, _table: &Table, _keys: &[Vec<String>]) -> Option<String> {
        None
    }

    /// Lays out a snapshot, as of the seam if there is one. `None` if the table is no longer captured.
    async fn plan(&self, selection: &Selection, seam: Option<Arc<Seam>>) -> Result<Option<Arc<dyn Plan>>, Fault>;
}

pub enum Fetched {
    /// For each event, a value or null by column; a column that is left out stays absent.
    Rows(Vec<Vec<(usize, Option<Vec<u8>>)>>),
    /// Ask again shortly; the text says what it waits for.
    NotYet(String),
    /// The table may not be read, so the values stay absent. The text gives the remedy.
    Denied(String),
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Selection {
    pub table: TableName,
    /// A condition in the source's own language.
    pub filter: Option<String>,
    pub part: Option<String>,
}

impl Selection {
    pub fn whole(table: &TableName) -> Self {
        Self { table: table.clone(), filter: None, part: None }
    }
}

#[async_trait]
pub trait Plan: Send + Sync {
    fn table(&self) -> &Arc<Table>;

    /// The table's parts, each with its length in the source's own units. A part keeps its name for as long as its
    /// rows stay in their units, or leave them only with an event.
    fn parts(&self) -> Vec<(String, u64)>;

    /// What a later plan must know to give the same units to the same rows, of those that are `unread`.
    /// A plan that keeps notes may add a part while it is read.
    fn notes(&self, _unread: &[(&String, &std::ops::Range<u64>)]) -> Option<String> {
        None
    }

    /// Takes up an earlier plan's notes, before anything else is asked of it.
    fn resume(&self, _notes: &str) {}

    /// Where a [`Chunk::after`] lies, in the source's own terms.
    fn place(&self, _position: u64) -> Option<Arc<Place>> {
        None
    }

    /// Starts reading some units of one part. `None` if the table has changed, so that this plan is void.
    async fn open(&self, part: &str, units: std::ops::Range<u64>) -> Result<Option<Chunk>, Fault>;
}

pub struct Chunk {
    /// Every transaction that the chunk saw lies before this.
    pub after: u64,
    pub visibility: Arc<dyn Visibility>,
    pub rows: Box<dyn Rows>,
    /// Resolves when the chunk stands in the application's way. Dropping the chunk then releases what it holds.
    pub obstructs: futures_util::future::BoxFuture<'static, ()>,
}

#[async_trait]
pub trait Rows: Send {
    /// Appends rows to `batch` until it is full, and their ids to `rows`. False once the chunk has ended.
    async fn next(&mut self, batch: &mut Batch, rows: &mut Vec<crate::model::RowId>) -> Result<bool, Fault>;
}
