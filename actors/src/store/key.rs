//! The store's key space. These layouts, and the JSON of the values, are the state format.

use crate::model::TableName;

/// Parts that each end in a zero byte, which no name contains, so that one key is a prefix of another only on purpose.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(pub(super) Vec<u8>);

/// What is kept for a source. The comments give the rest of each key.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// sink
    Cursor,
    Memo,
    Paused,
    /// Nothing: its value names the sinks that the source last had
    Roster,
    /// table, version
    Schema,
    /// table
    Approval,
    /// "name" and table, or "id" and its id
    Baseline,
    /// table
    StaleRows,
    /// sink, table
    Standing,
    /// registry, subject, schema
    WireId,
    /// sink, table
    KnownTable,
    /// sink, id
    Snapshot,
    /// sink, id
    Announcement,
    /// table
    TableGap,
    /// sink, topic
    Partitions,
    /// sink
    Witness,
    /// sink, event id
    Skipped,
    /// sink, queue, table, sequence: a description, and a batch under the same key
    Spool,
    /// transaction, number: batches only
    Spill,
    /// sink, and "rewound" for a cursor that has gone back: stored together with its cursor
    Bookmark,
    /// Whatever the source chooses: values and batches
    Note,
    /// sink: the ids of which one is that of its last commit
    Commit,
    /// sink: the writes of a commit whose outcome is not known, among the batches
    Pending,
    /// sink, table: its standing before an announcement that is not committed
    Provisional,
    /// sink
    Marks,
    /// sink
    Lost,
}

impl Key {
    pub(super) fn format_version() -> Self {
        Self(Vec::new()).text("").text("format")
    }

    pub fn source(source: &str) -> Self {
        Self(Vec::new()).text(source)
    }

    pub fn new(source: &str, kind: Kind) -> Self {
        Self::source(source).text(match kind {
            Kind::Cursor => "cursor",
            Kind::Memo => "memo",
            Kind::Paused => "paused",
            Kind::Roster => "roster",
            Kind::Schema => "schema",
            Kind::Approval => "approval",
            Kind::Baseline => "baseline",
            Kind::StaleRows => "stale",
            Kind::Standing => "standing",
            Kind::WireId => "wire-id",
            Kind::KnownTable => "table",
            Kind::Snapshot => "snapshot",
            Kind::Announcement => "announcement",
            Kind::TableGap => "gap",
            Kind::Partitions => "partitions",
            Kind::Witness => "witness",
            Kind::Skipped => "skipped",
            Kind::Spool => "spool",
            Kind::Spill => "spill",
            Kind::Bookmark => "bookmark",
            Kind::Note => "note",
            Kind::Commit => "commit",
            Kind::Pending => "pending",
            Kind::Provisional => "provisional",
            Kind::Marks => "marks",
            Kind::Lost => "lost",
        })
    }

    pub fn is_under(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    pub fn from_text(text: &str) -> Self {
        Self(text.into())
    }

    pub fn last_part(&self) -> String {
        String::from_utf8_lossy(self.0.rsplit(|&byte| byte == 0).nth(1).unwrap_or_default()).into_owned()
    }

    /// What the program around the engine keeps.
    pub(super) fn note(name: &str) -> Self {
        Self::source("").text("note").text(name)
    }

    pub fn text(mut self, part: &str) -> Self {
        self.0.extend_from_slice(part.as_bytes());
        self.0.push(0);
        self
    }

    pub fn table(self, table: &TableName) -> Self {
        self.text(&table.schema).text(&table.name)
    }

    pub fn number(self, number: u64) -> Self {
        self.text(&format!("{number:016x}"))
    }

    /// The first key after all that start with this one.
    pub(super) fn end(&self) -> Vec<u8> {
        let mut end = self.0.clone();
        *end.last_mut().expect("a key has a part") = 1;
        end
    }
}
