//! The second layer: events with ids, commits, and undos that survive a crash.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::protocol::read_schema;
use super::range::of_network;
use super::store::Turn;
use super::{
    BlockRange, Error, Head, Id, Invalidation, ProtocolEvent, ProtocolStream, Query, State, StateStore, blocking,
    stream_of,
};

/// How often a server whose tables are empty is asked again.
const FIRST_BLOCK_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub enum TransactionEvent {
    /// Rows, which stand until an undo names their id.
    Data { id: Id, batch: RecordBatch, ranges: Vec<BlockRange> },
    /// It comes again after a restart, with the same id, until it is committed.
    Undo(Undo),
    /// Once this is committed, a restart resumes behind it. No undo will ever name an id up to and including `prune`.
    Watermark { id: Id, ranges: Vec<BlockRange>, prune: Option<Id> },
}

impl TransactionEvent {
    pub fn id(&self) -> Id {
        let (Self::Data { id, .. } | Self::Undo(Undo { id, .. }) | Self::Watermark { id, .. }) = self;
        *id
    }
}

/// Takes earlier events back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    pub id: Id,
    pub cause: Cause,
    /// In rising order. No other undo names any of these ids. Some may never have been handed out.
    pub invalidate: Vec<RangeInclusive<Id>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// The last run ended with events behind its last committed watermark. Their rows come again under new ids.
    Rewind,
    Reorg(Vec<Invalidation>),
}

pub(super) trait Books: Send + Sync {
    fn commit(&self, id: Id) -> Result<(), Error>;
}

/// Records that an event, and every event before it, has been dealt with. It may be kept while the stream reads on.
#[derive(Clone)]
pub struct Commit {
    pub(super) id: Id,
    pub(super) books: Arc<dyn Books>,
}

impl Commit {
    pub fn id(&self) -> Id {
        self.id
    }

    /// Returns once the commit is durable. To commit again, or after a later event, changes nothing.
    pub async fn commit(self) -> Result<(), Error> {
        blocking(move || self.books.commit(self.id)).await
    }
}

impl Books for Mutex<Ledger> {
    fn commit(&self, id: Id) -> Result<(), Error> {
        self.lock().commit(id + 1, id + 1)
    }
}

/// How far a stream has read, to be watched from elsewhere.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Activity>>);

#[derive(Default)]
struct Activity {
    watermark: Vec<BlockRange>,
    idle_since: Option<Instant>,
}

impl Progress {
    /// The ranges of the newest complete microbatch, committed or not. Empty before the first.
    pub fn watermark(&self) -> Vec<BlockRange> {
        self.0.lock().watermark.clone()
    }

    /// For how long the stream has been waiting for the server to begin another microbatch.
    pub fn idle_for(&self) -> Duration {
        self.0.lock().idle_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// Events with their commit handles.
///
/// After a reorganisation it falls back to the newest watermark that the fork spared, reconnecting if it must. While
/// the queried tables are empty, it waits.
pub struct TransactionalStream {
    schema: SchemaRef,
    progress: Progress,
    pub(super) ledger: Arc<Mutex<Ledger>>,
    events: BoxStream<'static, Result<(TransactionEvent, Commit), Error>>,
}

stream_of!(TransactionalStream, (TransactionEvent, Commit));

impl TransactionalStream {
    /// The query's columns, as the server planned them.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Commits each event once `handler` has succeeded with it. Stops at the first error.
    pub async fn for_each<E: From<Error>>(
        self,
        handler: impl AsyncFnMut(TransactionEvent) -> Result<(), E>,
    ) -> Result<(), E> {
        handle_and_commit(self.events, handler).await
    }
}

pub(super) async fn handle_and_commit<T, E: From<Error>>(
    mut events: BoxStream<'static, Result<(T, Commit), Error>>,
    mut handler: impl AsyncFnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    while let Some((event, commit)) = events.try_next().await? {
        handler(event).await?;
        commit.commit().await?;
    }
    Ok(())
}

impl Query {
    /// Resumes from the last committed watermark in `store`, having first undone all that came after it.
    /// State that other SQL or other columns made is refused. An earlier stream on that store can no longer commit.
    pub async fn transactional(&self, store: impl StateStore) -> Result<TransactionalStream, Error> {
        let (turn, state, store) = blocking(move || Ok((store.turns().take(), store.load()?, store))).await?;
        self.resume(Box::new(store), turn, state).await
    }

    pub(super) async fn resume(
        &self,
        store: Box<dyn StateStore>,
        turn: Turn,
        state: Option<State>,
    ) -> Result<TransactionalStream, Error> {
        let mut state = state.unwrap_or_else(|| {
            let head =
                Head { next: self.first_id, committed: self.first_id, standing_from: self.first_id, ..Head::default() };
            State { head, watermarks: Vec::new() }
        });
        state.head.check_query(&self.sql)?;
        let connection = self.protocol(state.watermarks.last().map_or(&[], |watermark| &watermark.ranges)).await?;
        state.head.check_columns(connection.schema())?;
        (state.head.query, state.head.schema) = (self.sql.clone(), STANDARD.encode(&connection.schema_ipc));
        state.head.label.clone_from(&self.label);

        let retention = self.retention;
        let ledger = blocking(move || Ledger::open(store, turn, state, retention)).await?;
        let (schema, progress) = (connection.schema().clone(), Progress::default());
        progress.0.lock().watermark = ledger.position().to_vec();
        let reader = Reader {
            query: self.clone(),
            schema: schema.clone(),
            connection: Some(connection),
            owed: ledger.head().undos.iter().cloned().collect(),
            ledger: Arc::new(Mutex::new(ledger)),
            progress: progress.clone(),
            in_microbatch: false,
        };
        let ledger = reader.ledger.clone();
        let events = stream::try_unfold(reader, async |mut reader| {
            let Some(event) = reader.next().await? else { return Ok(None) };
            let commit = Commit { id: event.id(), books: reader.ledger.clone() };
            Ok(Some(((event, commit), reader)))
        });
        Ok(TransactionalStream { schema, progress, ledger, events: events.fuse().boxed() })
    }
}

impl Head {
    /// Fails if the state was made with other SQL.
    pub fn check_query(&self, sql: &str) -> Result<(), Error> {
        if self.is_blank() || self.query == sql.trim() { Ok(()) } else { Err(Error::QueryChanged) }
    }

    /// Fails if the state was made with other columns.
    pub fn check_columns(&self, schema: &Schema) -> Result<(), Error> {
        if self.is_blank() {
            return Ok(());
        }
        let stored = STANDARD.decode(&self.schema).ok().and_then(|ipc| read_schema(&ipc));
        check_columns(&stored.ok_or(Error::UnusableStore("the stored schema is damaged".into()))?, schema)
    }
}

fn check_columns(expected: &Schema, found: &Schema) -> Result<(), Error> {
    let (expected, found) = (expected.fields(), found.fields());
    let are_same = expected.len() == found.len()
        && expected.iter().zip(found).all(|(a, b)| a.name() == b.name() && a.data_type() == b.data_type());
    if are_same { Ok(()) } else { Err(Error::SchemaChanged) }
}

struct Reader {
    query: Query,
    schema: SchemaRef,
    /// `None` when it must be made anew, from the newest watermark.
    connection: Option<ProtocolStream>,
    /// The undos that were not committed when the stream was opened.
    owed: VecDeque<Undo>,
    ledger: Arc<Mutex<Ledger>>,
    progress: Progress,
    in_microbatch: bool,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<TransactionEvent>, Error> {
        if let Some(undo) = self.owed.pop_front() {
            return Ok(Some(TransactionEvent::Undo(undo)));
        }
        while let Some(event) = self.receive().await? {
            self.in_microbatch = !matches!(event, ProtocolEvent::Watermark { .. } | ProtocolEvent::NoBlocks);
            if !matches!(event, ProtocolEvent::NoBlocks) {
                self.progress.0.lock().idle_since = None;
            }
            match event {
                ProtocolEvent::Data { batch, ranges } => {
                    return Ok(Some(TransactionEvent::Data { id: self.book(Ledger::take_id).await?, batch, ranges }));
                }
                ProtocolEvent::Watermark { ranges } => {
                    let booked = ranges.clone();
                    let (id, prune) = self.book(|ledger| Ok((ledger.watermark(booked)?, ledger.head().pruned))).await?;
                    self.progress.0.lock().watermark.clone_from(&ranges);
                    return Ok(Some(TransactionEvent::Watermark { id, ranges, prune }));
                }
                ProtocolEvent::Reorg { incoming, invalidation, .. } => {
                    return Ok(Some(TransactionEvent::Undo(self.fall_back(incoming, invalidation).await?)));
                }
                ProtocolEvent::KeepAlive { .. } => {}
                ProtocolEvent::NoBlocks => {
                    self.connection = None;
                    tokio::time::sleep(FIRST_BLOCK_POLL).await;
                }
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Result<Option<ProtocolEvent>, Error> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let connection = self.query.protocol(&self.progress.watermark()).await?;
                check_columns(&self.schema, connection.schema())?;
                none.insert(connection)
            }
        };
        if !self.in_microbatch {
            self.progress.0.lock().idle_since.get_or_insert_with(Instant::now);
        }
        connection.try_next().await
    }

    async fn fall_back(&mut self, incoming: Vec<BlockRange>, invalidation: Vec<Invalidation>) -> Result<Undo, Error> {
        let fork = incoming.clone();
        let (undo, base) =
            self.book(move |ledger| Ok((ledger.reorg(&fork, invalidation)?, ledger.position().to_vec()))).await?;
        let follows = |range: &BlockRange| match of_network(&base, &range.network) {
            Some(base) => range.is_child_of(base),
            None => range.start() == 0,
        };
        // The undo has also taken blocks from before the fork, and only a new query brings those again.
        if !incoming.iter().all(follows) {
            (self.connection, self.in_microbatch) = (None, false);
        }
        self.progress.0.lock().watermark = base;
        Ok(undo)
    }

    fn book<T: Send + 'static, F: FnOnce(&mut Ledger) -> Result<T, Error> + Send + 'static>(
        &self,
        entry: F,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F> {
        let ledger = self.ledger.clone();
        blocking(move || entry(&mut ledger.lock()))
    }
}
