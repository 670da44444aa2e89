//! How events become records.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use crate::Fault;
use crate::model::{Event, Table};

/// A wire format, set up for one sink.
pub trait Format: Send + Sync {
    /// Compiles the encoder for one version of a table. `ids` are those of its [`Format::wire_schemas`], in order.
    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder>;

    /// The schemas that must be registered before the table's first record goes to `topic`.
    fn wire_schemas(&self, _table: &Table, _topic: &str) -> Vec<WireSchema> {
        Vec::new()
    }

    /// Equal for two tables exactly if equal key values give equal key bytes. It is stored, so it must not change
    /// from one release to the next unless those bytes do.
    fn key_signature(&self, table: &Table) -> String;

    /// Whether it writes `Begin`, `Commit` and `Relation`. It gets them only in a sink with one total order.
    fn marks_transactions(&self) -> bool {
        false
    }

    /// Why a consumer that was built for `reader` could not decode what is written for `writer`, column by column.
    fn unreadable(&self, _reader: &Table, _writer: &Table) -> Vec<(String, String)> {
        Vec::new()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WireSchema {
    pub subject: String,
    pub text: String,
}

/// Gives schemas the ids that records carry.
#[async_trait]
pub trait Registrar: Send + Sync {
    /// Names the registry, if its ids may be remembered and used while it cannot be reached.
    fn cache_name(&self) -> Option<String>;

    /// Returns once consumers can look the id up. A fault is retried; a refusal holds the table.
    async fn register(&self, schema: &WireSchema) -> Result<Result<u32, Undeliverable>, Fault>;
}

pub trait Encoder {
    /// Appends the event's records. After an error the caller discards whatever was appended.
    /// A null in a column that is not nullable may be refused: the caller then compiles an encoder for which all but
    /// the key's are.
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable>;
}

/// A format or sink cannot carry this event, so its table is held.
///
/// The text names the cause and the remedy. It never holds a row's values, and it is the same for every event with the
/// same cause, because `skip --all` compares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undeliverable(pub String);

/// A range of [`Records::bytes`].
pub type Span = Range<usize>;

#[derive(Clone, Debug)]
pub struct Header {
    pub name: &'static str,
    pub value: Span,
    /// Whether the value is a JSON document rather than plain text.
    pub is_json: bool,
}

#[derive(Clone, Debug)]
pub struct Record {
    /// `None` in a keyless table.
    pub key: Option<Span>,
    /// `None` is a tombstone.
    pub value: Option<Span>,
    /// A range of [`Records::headers`].
    pub headers: Range<usize>,
    pub placement: Placement,
}

/// Where a record goes, in a topic that has partitions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    ByKey,
    /// It concerns every key, as a truncate does.
    Everywhere,
    /// It must stay in order with all of its kind.
    First,
}

/// Encoded records, in order, over one buffer. Spans may overlap: a tombstone shares its delete's key.
#[derive(Debug, Default)]
pub struct Records {
    pub bytes: Vec<u8>,
    pub headers: Vec<Header>,
    pub records: Vec<Record>,
    /// Each topic with the index of the first record of its run.
    pub topics: Vec<(usize, Arc<str>)>,
    /// When these were encoded: the clock is read once for them all.
    pub now_us: i64,
    /// The sink's batch size at that time, for one that joins several of these.
    pub batch_bytes: usize,
}

impl Records {
    /// Runs `write` on the buffer and returns the span that it filled.
    #[inline]
    pub fn write<E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<Span, E> {
        let start = self.bytes.len();
        write(&mut self.bytes)?;
        Ok(start..self.bytes.len())
    }

    #[inline]
    pub fn slice(&self, span: &Span) -> &[u8] {
        &self.bytes[span.clone()]
    }

    /// The records in runs of one topic.
    pub fn runs(&self) -> impl Iterator<Item = (&str, &[Record])> {
        let ends = self.topics.iter().skip(1).map(|(first, _)| *first).chain([self.records.len()]);
        self.topics.iter().zip(ends).map(|((first, topic), end)| (&**topic, &self.records[*first..end]))
    }
}
