//! The third layer: inserts, and deletes that carry the original rows.
//!
//! Nothing can record whether the consumer had an Insert that it did not commit. To delete its rows would be wrong if
//! it had not, and to leave them would be wrong if it had. So a new stream first hands out every uncommitted event
//! again, under its old id, and only then undoes. A consumer that drops repeated ids thus sees each event exactly once.
//!
//! The two stores need no common transaction. An id is stored before its batch, and the batch before its Insert is
//! handed out; an id that has no batch was never seen. Batches are pruned after the commit that allows it, and a prune
//! that a crash prevents is made up for by the next. Those of a committed Delete go at once, because a microbatch that
//! fails again and again brings no watermark to prune by.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::ledger::Ledger;
use super::store::Turn;
use super::transactional::{Books, handle_and_commit};
use super::{
    BatchStore, BlockRange, Commit, Error, Id, Progress, Query, StateStore, StoredBatch, TransactionEvent,
    TransactionalStream, blocking, stream_of,
};

/// An event that was not committed comes again after a restart, with the same id and the same rows.
pub enum CdcEvent {
    /// At least one row, from the microbatch that covers `ranges`.
    Insert { id: Id, batch: RecordBatch, ranges: Vec<BlockRange> },
    /// Takes back earlier Inserts, ahead of the rows that replace them. No Insert is taken back by two Deletes.
    Delete { id: Id, batches: DeletedBatches },
}

impl CdcEvent {
    pub fn id(&self) -> Id {
        let (Self::Insert { id, .. } | Self::Delete { id, .. }) = self;
        *id
    }
}

/// The Inserts that a Delete takes back, oldest first, each loaded only when it is asked for.
/// They are not pruned while this exists.
pub struct DeletedBatches {
    events: BoxStream<'static, Result<StoredBatch, Error>>,
    _ids: Arc<[Id]>,
}

stream_of!(DeletedBatches, StoredBatch);

/// Inserts and Deletes with their commit handles. Inserts minus Deletes are the query's rows on the canonical chain.
///
/// Watermarks stay inside. Each is committed as soon as the consumer has committed all that came before it.
pub struct CdcStream {
    schema: SchemaRef,
    progress: Progress,
    events: BoxStream<'static, Result<(CdcEvent, Commit), Error>>,
}

stream_of!(CdcStream, (CdcEvent, Commit));

impl CdcStream {
    /// The query's columns, as the server planned them.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Commits each event once `handler` has succeeded with it. Stops at the first error.
    pub async fn for_each<E: From<Error>>(self, handler: impl AsyncFnMut(CdcEvent) -> Result<(), E>) -> Result<(), E> {
        handle_and_commit(self.events, handler).await
    }
}

impl Query {
    /// Like [`transactional`](Self::transactional), but keeps each batch in `batches` for as long as it may be undone.
    pub async fn cdc(&self, store: impl StateStore, batches: impl BatchStore) -> Result<CdcStream, Error> {
        let (store, turn, state, batches, uncommitted) = blocking(move || {
            let (turn, state) = (store.turns().take(), store.load()?);
            let (committed, next) = state.as_ref().map_or((0, 0), |state| (state.head.committed, state.head.next));
            let uncommitted = batches.seek(committed..=Id::MAX)?;
            if uncommitted.last().is_some_and(|&id| id >= next) {
                return Err(Error::UnusableStore("the batch store holds batches that the state does not know".into()));
            }
            Ok((store, turn, state, Box::new(batches), uncommitted))
        })
        .await?;
        let inner = self.resume(Box::new(store), turn.clone(), state).await?;
        let (schema, progress) = (inner.schema().clone(), inner.progress());
        let keeper = Arc::new(Keeper { ledger: inner.ledger.clone(), batches, turn, tally: Mutex::default() });
        let reader = Reader { inner, keeper, uncommitted: uncommitted.into(), waiting: None };
        let events = stream::try_unfold(reader, async |mut reader| {
            let Some(event) = reader.next().await? else { return Ok(None) };
            let commit = Commit { id: event.id(), books: reader.keeper.clone() };
            Ok(Some(((event, commit), reader)))
        });
        Ok(CdcStream { schema, progress, events: events.fuse().boxed() })
    }
}

struct Reader {
    inner: TransactionalStream,
    keeper: Arc<Keeper>,
    /// The Inserts that come again. An undo follows each of them.
    uncommitted: VecDeque<Id>,
    /// That undo, while they go first.
    waiting: Option<TransactionEvent>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<CdcEvent>, Error> {
        loop {
            if self.waiting.is_none() {
                self.waiting = self.inner.try_next().await?.map(|(event, _)| event);
            }
            let (Some(event), keeper) = (self.waiting.take(), self.keeper.clone()) else { return Ok(None) };
            let visible = match self.uncommitted.pop_front_if(|id| *id < event.id()) {
                Some(id) => {
                    self.waiting = Some(event);
                    blocking(move || keeper.repeat(id)).await?
                }
                None => blocking(move || keeper.take(event)).await?,
            };
            if visible.is_some() {
                return Ok(visible);
            }
        }
    }
}

/// What the stream shares with its commit handles.
struct Keeper {
    ledger: Arc<Mutex<Ledger>>,
    batches: Box<dyn BatchStore>,
    turn: Turn,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    /// The events that were handed out and are not committed.
    awaited: VecDeque<Id>,
    /// Every event before this was handed out, or needs no consumer.
    seen: Id,
    /// Each Delete that is not committed or may still be read, and its batches, which its reader shares.
    deletes: Vec<(Id, Arc<[Id]>)>,
    pruned: Option<Id>,
}

impl Keeper {
    fn repeat(&self, id: Id) -> Result<Option<CdcEvent>, Error> {
        let insert = |StoredBatch { id, batch, ranges }| CdcEvent::Insert { id, batch, ranges };
        self.count(id, self.batches.load(id)?.map(insert))
    }

    fn take(self: &Arc<Self>, event: TransactionEvent) -> Result<Option<CdcEvent>, Error> {
        let id = event.id();
        let visible = match event {
            TransactionEvent::Data { batch, ranges, .. } => {
                let stored = StoredBatch { id, batch, ranges };
                self.turn.write(|| self.batches.append(&stored))?;
                Some(CdcEvent::Insert { id, batch: stored.batch, ranges: stored.ranges })
            }
            TransactionEvent::Undo(undo) => {
                let found = undo.invalidate.into_iter().map(|ids| self.batches.seek(ids));
                let ids = found.collect::<Result<Vec<_>, _>>()?.concat();
                (!ids.is_empty()).then(|| CdcEvent::Delete { id, batches: self.lazily(id, ids) })
            }
            TransactionEvent::Watermark { .. } => None,
        };
        self.count(id, visible)
    }

    fn lazily(self: &Arc<Self>, delete: Id, ids: Vec<Id>) -> DeletedBatches {
        let (shared, keeper) = (Arc::<[Id]>::from(&ids[..]), self.clone());
        self.tally.lock().deletes.push((delete, shared.clone()));
        let loaded = stream::iter(ids).then(move |id| {
            let keeper = keeper.clone();
            blocking(move || keeper.batches.load(id))
        });
        DeletedBatches { events: loaded.try_filter_map(|stored| std::future::ready(Ok(stored))).boxed(), _ids: shared }
    }

    fn count(&self, id: Id, visible: Option<CdcEvent>) -> Result<Option<CdcEvent>, Error> {
        let mut tally = self.tally.lock();
        tally.seen = id + 1;
        match visible {
            Some(_) => tally.awaited.push_back(id),
            None => self.settle(&mut tally, 0)?,
        }
        Ok(visible)
    }

    /// Commits the events before `committed`, and the hidden ones that follow them.
    fn settle(&self, tally: &mut Tally, committed: Id) -> Result<(), Error> {
        while tally.awaited.pop_front_if(|id| *id < committed).is_some() {}
        let (allowed, committed) = {
            let mut ledger = self.ledger.lock();
            ledger.commit(committed, tally.awaited.front().copied().unwrap_or(tally.seen))?;
            (ledger.head().pruned, ledger.head().committed)
        };
        for (_, ids) in tally.deletes.extract_if(.., |(id, ids)| *id < committed && Arc::strong_count(ids) == 1) {
            if let Err(error) = self.turn.write(|| self.batches.discard(&ids)) {
                tracing::warn!("deleted batches are kept until they are old, because {error}");
            }
        }
        let firsts = tally.deletes.iter().map(|(_, ids)| ids[0]);
        let cutoff = firsts.fold(allowed, |cutoff, first| cutoff.min(first.checked_sub(1)));
        if let Some(through) = cutoff.filter(|_| cutoff > tally.pruned) {
            match self.turn.write(|| self.batches.prune(through)) {
                Ok(()) => tally.pruned = cutoff,
                Err(error) => tracing::warn!("old batches are kept until the next commit, because {error}"),
            }
        }
        Ok(())
    }
}

impl Books for Keeper {
    fn commit(&self, id: Id) -> Result<(), Error> {
        self.settle(&mut self.tally.lock(), id + 1)
    }
}
