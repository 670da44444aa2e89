//! Turns the stream's events into the engine's batches, a piece at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_schema::SchemaRef;
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use wakeline_actors::Fault;
use wakeline_actors::model::{Batch, Cell, Change, Operation, Position, Table, Transaction, now_us};
use wakeline_actors::source::{Log, LogItem};

use super::link::{AmpLink, Delivery};
use super::{cells, table};
use crate::amp::{CdcEvent, Commit, Error, StoredBatch};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// How long a failure waits for the sinks. What they confirm by then need not be deleted and inserted again.
const LAST_CONFIRMATION: Duration = Duration::from_secs(2);
const CONFIRMATION_POLL: Duration = Duration::from_millis(20);

pub(super) struct AmpLog {
    link: Arc<AmpLink>,
    events: mpsc::Receiver<Delivery>,
    current: Option<Current>,
    described: Option<(SchemaRef, Arc<Table>)>,
    batch: Batch,
    through: Position,
    failure: Option<(Fault, Instant)>,
}

/// The event that is being passed on.
struct Current {
    operation: Operation,
    commit: Commit,
    batches: BoxStream<'static, Result<StoredBatch, Error>>,
    /// A batch, and its first row that has not gone yet.
    rest: Option<(StoredBatch, usize)>,
    rows: usize,
    bytes: u64,
}

impl Current {
    fn new(event: CdcEvent, commit: Commit) -> Self {
        let (operation, batches) = match event {
            CdcEvent::Insert { id, batch, ranges } => {
                (Operation::Insert, stream::iter([Ok(StoredBatch { id, batch, ranges })]).boxed())
            }
            CdcEvent::Delete { batches, .. } => (Operation::Delete, batches.boxed()),
        };
        Self { operation, commit, batches, rest: None, rows: 0, bytes: 0 }
    }
}

#[async_trait]
impl Log for AmpLog {
    /// Silence is how Amp waits for a block, so the answer is never empty.
    async fn read(&mut self) -> Result<Vec<LogItem>, Fault> {
        if self.current.is_none() {
            self.current = self.receive().await?;
        }
        if let Some(current) = self.current.take() {
            self.current = self.advance(current).await?;
        }
        Ok(vec![LogItem::Committed { batch: self.batch.take(), through: self.through }])
    }

    fn needs_disk(&self) -> bool {
        true
    }
}

impl AmpLog {
    pub fn new(link: Arc<AmpLink>, events: mpsc::Receiver<Delivery>, start: u64) -> Self {
        let (batch, through) = (Batch::default(), Position::before_commit(start));
        Self { link, events, current: None, described: None, batch, through, failure: None }
    }

    async fn receive(&mut self) -> Result<Option<Current>, Fault> {
        if let Some((fault, since)) = &self.failure {
            let is_confirmed = self.link.is_confirmed();
            // Also lets the last commit finish.
            tokio::time::sleep(CONFIRMATION_POLL).await;
            return if is_confirmed || since.elapsed() > LAST_CONFIRMATION { Err(fault.clone()) } else { Ok(None) };
        }
        match tokio::time::timeout(HEARTBEAT, self.events.recv()).await {
            Ok(Some(Ok((event, commit)))) => return Ok(Some(Current::new(event, commit))),
            Ok(Some(Err(fault))) => self.failure = Some((fault, Instant::now())),
            Ok(None) => return Err(Fault::transient("the reader of the Amp stream has stopped")),
            Err(_silence) => {}
        }
        Ok(None)
    }

    /// Fills the batch from the event, and returns that unless it has ended.
    async fn advance(&mut self, mut current: Current) -> Result<Option<Current>, Fault> {
        let (id, link) = (current.commit.id(), self.link.clone());
        loop {
            let (stored, from) = match current.rest.take() {
                Some(rest) => rest,
                None => match current.batches.try_next().await.map_err(|error| link.settings.fault(error))? {
                    Some(stored) => (stored, 0),
                    None => break,
                },
            };
            let next = self.push_rows(&current, &stored, from)?;
            current.rows += next - from;
            if next < stored.batch.num_rows() {
                self.through = Position { commit: id, offset: stored.id, index: next as u32 };
                current.bytes += self.batch.bytes() as u64;
                return Ok(Some(Current { rest: Some((stored, next)), ..current }));
            }
        }
        if current.operation == Operation::Delete {
            tracing::info!(
                source = link.settings.name,
                rows = current.rows,
                "rows are taken back, after a fork or a restart"
            );
        }
        self.through = Position::before_commit(id + 1);
        link.passed(current.commit, current.bytes + self.batch.bytes() as u64).await?;
        Ok(None)
    }

    /// Appends rows until the batch is full. Returns the first that is left.
    fn push_rows(&mut self, current: &Current, stored: &StoredBatch, from: usize) -> Result<usize, Fault> {
        let rows = u32::try_from(stored.batch.num_rows()).map_err(|_| Fault::definite("a batch has over 2^32 rows"))?;
        if self.batch.is_full() {
            return Ok(from);
        }
        let (table, batch) = (self.table(stored.batch.schema_ref())?, &mut self.batch);
        let block_time = stored.ranges.iter().filter_map(|range| range.timestamp).max();
        let block_time_us = block_time.and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(1_000_000));
        let (id, commit_time_us) = (current.commit.id(), block_time_us.unwrap_or_else(now_us));
        let transaction =
            batch.transaction_index(&Transaction { commit: id, id, commit_time_us, ..Default::default() });
        let (operation, table) = (current.operation, batch.table_index(&table));

        let mut columns: Vec<_> = stored.batch.columns().iter().map(|column| cells::Reader::new(column)).collect();
        let mut text = Vec::new();
        for index in from as u32..rows {
            if batch.is_full() {
                return Ok(index as usize);
            }
            let row = Some(batch.begin_row());
            for column in &mut columns {
                text.clear();
                let has_value = column.write(&mut text, index as usize);
                batch.push_cell(if has_value { Cell::Value(&text) } else { Cell::Null });
            }
            let (before, after) = if operation == Operation::Delete { (row, None) } else { (None, row) };
            batch.changes.push(Change { operation, table, transaction, offset: stored.id, index, before, after });
        }
        Ok(rows as usize)
    }

    /// Goes by the batch's own schema, which the server may have encoded otherwise than it planned.
    fn table(&mut self, schema: &SchemaRef) -> Result<Arc<Table>, Fault> {
        if let Some((_, table)) = self.described.as_ref().filter(|(described, _)| described == schema) {
            return Ok(table.clone());
        }
        let table = Arc::new(table::describe(&self.link.settings, schema)?);
        self.described = Some((schema.clone(), table.clone()));
        Ok(table)
    }
}
