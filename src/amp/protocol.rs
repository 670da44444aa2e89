//! The first layer: Flight messages, checked and told apart.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_flight::decode::{DecodedFlightData, DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_schema::{Schema, SchemaRef};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use serde::Deserialize;

use super::{BlockRange, Client, Error, Invalidation, Query, Violation, range, stream_of};

/// Ranges are compared in pairs, so their number is bounded.
const MAX_NETWORKS: usize = 256;

#[derive(Clone, Debug)]
pub enum ProtocolEvent {
    /// At least one row of the microbatch that covers `ranges`.
    Data { batch: RecordBatch, ranges: Vec<BlockRange> },
    /// The server is still working on this microbatch.
    KeepAlive { ranges: Vec<BlockRange> },
    /// Comes ahead of the event that revealed it.
    Reorg { previous: Vec<BlockRange>, incoming: Vec<BlockRange>, invalidation: Vec<Invalidation> },
    /// The microbatch is complete, and a stream can be resumed from `ranges`.
    Watermark { ranges: Vec<BlockRange> },
    /// The queried tables hold no block yet. The server ends the stream after this.
    NoBlocks,
}

/// One connection's events. It keeps no state, and does not reconnect.
pub struct ProtocolStream {
    schema: SchemaRef,
    pub(super) schema_ipc: Bytes,
    events: BoxStream<'static, Result<ProtocolEvent, Error>>,
}

stream_of!(ProtocolStream, ProtocolEvent);

impl ProtocolStream {
    /// The query's columns, as the server planned them.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl Query {
    /// Streams from behind the watermark `resume`, or from the first block if that is empty.
    /// A reorganisation since that watermark is the first event.
    pub async fn protocol(&self, resume: &[BlockRange]) -> Result<ProtocolStream, Error> {
        let (schema_ipc, messages) = self.client.open(&self.sql, resume).await?;
        let schema = read_schema(&schema_ipc).ok_or(Violation::Malformed("the plan has no schema".into()))?;
        let reader = Reader {
            client: self.client.clone(),
            messages,
            previous: resume.to_vec(),
            is_complete: true,
            merge_bytes: self.merge_bytes,
            ready: VecDeque::new(),
            ending: None,
        };
        let events =
            stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|event| (event, reader))));
        Ok(ProtocolStream { schema: Arc::new(schema), schema_ipc, events: events.fuse().boxed() })
    }
}

pub(super) fn read_schema(ipc: &[u8]) -> Option<Schema> {
    arrow_ipc::convert::try_schema_from_ipc_buffer(ipc).ok()
}

#[derive(Default, Deserialize)]
struct Metadata {
    ranges: Vec<BlockRange>,
    #[serde(default)]
    ranges_complete: bool,
}

struct Reader {
    client: Client,
    messages: FlightDataDecoder,
    previous: Vec<BlockRange>,
    /// Whether the watermark of `previous` has come.
    is_complete: bool,
    merge_bytes: usize,
    ready: VecDeque<ProtocolEvent>,
    /// What comes behind the events that are ready.
    ending: Option<Result<(), Error>>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<ProtocolEvent>, Error> {
        while self.ready.is_empty() && self.ending.is_none() {
            let message = self.messages.next().await;
            let mut bytes = self.accept(message);
            while bytes < self.merge_bytes
                && self.ending.is_none()
                && let Some(message) = self.messages.next().now_or_never()
            {
                bytes += self.accept(message);
            }
        }
        self.merge();
        match self.ready.pop_front() {
            None => self.ending.clone().transpose().map(|_| None),
            event => Ok(event),
        }
    }

    /// Returns the message's size.
    fn accept(&mut self, message: Option<Result<DecodedFlightData, FlightError>>) -> usize {
        match message {
            Some(Ok(DecodedFlightData { inner, payload })) => {
                if let DecodedPayload::RecordBatch(batch) = payload {
                    let taken = read_metadata(&inner.app_metadata).and_then(|metadata| self.take(batch, metadata));
                    self.ending = taken.err().map(|violation| Err(violation.into()));
                }
                return inner.data_header.len() + inner.data_body.len();
            }
            Some(Err(FlightError::Tonic(status))) => self.ending = Some(Err(self.client.failure(&status))),
            Some(Err(other)) => self.ending = Some(Err(Violation::Malformed(other.to_string()).into())),
            None => self.ending = Some(Ok(())),
        }
        0
    }

    /// Joins the batches at the front that belong to one microbatch.
    fn merge(&mut self) {
        let Some(ProtocolEvent::Data { batch: first, ranges }) = self.ready.front() else { return };
        let batches = self.ready.iter().map_while(|event| match event {
            ProtocolEvent::Data { batch, ranges: own } if own == ranges && batch.schema_ref() == first.schema_ref() => {
                Some(batch)
            }
            _ => None,
        });
        let (batches, ranges): (Vec<_>, _) = (batches.collect(), ranges.clone());
        // They stay apart if their dictionaries together have more values than the keys can count.
        if batches.len() > 1
            && let Ok(batch) = concat_batches(first.schema_ref(), batches.iter().copied())
        {
            self.ready.drain(..batches.len());
            self.ready.push_front(ProtocolEvent::Data { batch, ranges });
        }
    }

    fn take(&mut self, batch: RecordBatch, Metadata { ranges, ranges_complete }: Metadata) -> Result<(), Violation> {
        let has_rows = batch.num_rows() > 0;
        if ranges.is_empty() {
            self.ready.extend((ranges_complete && !has_rows).then_some(ProtocolEvent::NoBlocks));
            return if has_rows { Err(Violation::MissingRanges) } else { Ok(()) };
        }
        let mut invalidation = range::compare(&self.previous, &ranges)?;
        if self.is_complete && range::are_same(&self.previous, &ranges) {
            if !has_rows {
                return Ok(());
            }
            // A finished microbatch is being sent again, and its rows would otherwise count twice.
            invalidation = ranges.iter().map(|range| range.invalidation(range.end())).collect();
        }
        let previous = std::mem::replace(&mut self.previous, ranges.clone());
        self.is_complete = ranges_complete;
        if !invalidation.is_empty() {
            self.ready.push_back(ProtocolEvent::Reorg { previous, incoming: ranges.clone(), invalidation });
        }
        if has_rows {
            self.ready.push_back(ProtocolEvent::Data { batch, ranges: ranges.clone() });
        }
        if ranges_complete {
            self.ready.push_back(ProtocolEvent::Watermark { ranges });
        } else if !has_rows {
            self.ready.push_back(ProtocolEvent::KeepAlive { ranges });
        }
        Ok(())
    }
}

fn read_metadata(json: &[u8]) -> Result<Metadata, Violation> {
    let metadata = if json.is_empty() { Some(Metadata::default()) } else { serde_json::from_slice(json).ok() };
    metadata.filter(|metadata| metadata.ranges.len() <= MAX_NETWORKS).ok_or_else(|| {
        Violation::Malformed(format!("its metadata does not hold the block ranges of up to {MAX_NETWORKS} networks"))
    })
}
