//! Encodes a task's next rows into one piece for the sink.

use std::collections::HashMap;
use std::sync::Arc;

use super::fan::{Outlets, Refusal};
use super::tally::{Counters, Run, TableCounters, Tally};
use super::task::Task;
use crate::SourceSpec;
use crate::format::{Encoder, Records, Undeliverable};
use crate::model::{Cell, Event, Table, TableName, now_us};

struct Compiled {
    /// As batches have it.
    table: Arc<Table>,
    is_relaxed: bool,
    encoder: Box<dyn Encoder>,
    topic: Arc<str>,
    metrics: Arc<TableCounters>,
}

/// Why a piece ends before its task does.
pub(super) enum Stop {
    /// The next row needs an encoder: one that takes a null anywhere, if `relaxed`.
    Unprepared {
        table: Arc<Table>,
        relaxed: bool,
    },
    Unopened(Arc<str>),
    Obstacle(Obstacle),
}

/// The row after a piece, which cannot be delivered.
pub(super) struct Obstacle {
    pub cause: Undeliverable,
    pub record_bytes: Option<usize>,
}

pub(super) struct Encoders {
    spec: Arc<SourceSpec>,
    sink: usize,
    tables: HashMap<TableName, Compiled>,
    /// Of the last piece, to size the next one's buffer.
    bytes_per_row: usize,
    pub counters: Counters,
}

impl Encoders {
    pub fn new(spec: Arc<SourceSpec>, sink: usize) -> Self {
        Self { counters: Counters::new(&spec, sink), spec, sink, tables: HashMap::new(), bytes_per_row: 0 }
    }

    pub fn encode(&mut self, task: &Task, outlets: &Outlets) -> (Records, Tally, Option<Stop>) {
        let mut records = Records { now_us: now_us(), ..Records::default() };
        let mut tally = Tally::new(task, records.now_us);
        let (mut events, piece_bytes) = (task.unsent().peekable(), self.spec.tuning().sinks[self.sink].batch_bytes);
        records.batch_bytes = piece_bytes;
        let expected_rows = events.size_hint().0.min(piece_bytes / self.bytes_per_row.max(64) + 2);
        records.bytes.reserve((expected_rows * (self.bytes_per_row + self.bytes_per_row / 16)).min(2 * piece_bytes));
        records.records.reserve(expected_rows);

        let mut stop = None;
        while let Some(&first) = events.peek().filter(|_| stop.is_none() && records.bytes.len() < piece_bytes) {
            let table = first.table();
            let is_current = |compiled: &&mut Compiled| Arc::ptr_eq(&compiled.table, table) || compiled.table == *table;
            let Some(compiled) = self.tables.get_mut(&table.name).filter(is_current) else {
                stop = Some(Stop::Unprepared { table: table.clone(), relaxed: false });
                break;
            };
            records.topics.push((records.records.len(), compiled.topic.clone()));
            let mut run = Run::new(compiled.metrics.clone());
            while stop.is_none()
                && records.bytes.len() < piece_bytes
                && let Some(event) = events.next_if(|event| event.change.table == first.change.table)
            {
                let start = records.bytes.len();
                stop = encode_one(&mut *compiled.encoder, event, outlets, &mut records).err().map(|stop| match stop {
                    // The catalogue said NOT NULL, and the row knows better.
                    Stop::Obstacle(_) if !compiled.is_relaxed && has_unexpected_null(event) => {
                        Stop::Unprepared { table: table.clone(), relaxed: true }
                    }
                    stop => stop,
                });
                run.add(event.operation(), stop.is_none(), records.bytes.len() - start);
            }
            tally.push(run);
        }
        tally.bytes = records.bytes.len();
        self.bytes_per_row = tally.bytes.checked_div(tally.rows).unwrap_or(self.bytes_per_row);
        (records, tally, stop)
    }

    /// From now on the rows of `table` are encoded as `admitted`.
    pub fn compile(&mut self, table: Arc<Table>, admitted: &Arc<Table>, ids: &[u32], is_relaxed: bool) {
        let sink = &self.spec.sinks[self.sink];
        let metrics = self.counters.for_table(&table.name);
        let (encoder, topic) = (sink.format.encoder(admitted, ids), (sink.topic)(&table.name).into());
        self.tables.insert(table.name.clone(), Compiled { table, is_relaxed, encoder, topic, metrics });
    }
}

/// Appends all of the event's records, or none.
#[inline]
fn encode_one(encoder: &mut dyn Encoder, event: Event<'_>, outlets: &Outlets, out: &mut Records) -> Result<(), Stop> {
    let (bytes, headers, records) = (out.bytes.len(), out.headers.len(), out.records.len());
    let obstacle = |cause, record_bytes| Stop::Obstacle(Obstacle { cause, record_bytes });
    let outcome = encoder.encode(event, out).map_err(|cause| obstacle(cause, None)).and_then(|()| {
        let admitted = out.records[records..].iter().try_for_each(|record| outlets.admit(out, record));
        admitted.map_err(|refusal| match refusal {
            Refusal::Undeliverable(cause) => obstacle(cause, Some(out.bytes.len() - bytes)),
            Refusal::Unopened(topic) => Stop::Unopened(topic),
        })
    });
    if outcome.is_err() {
        out.bytes.truncate(bytes);
        out.headers.truncate(headers);
        out.records.truncate(records);
    }
    outcome
}

fn has_unexpected_null(event: Event<'_>) -> bool {
    let required = || event.table().columns.iter().enumerate().filter(|(_, column)| !column.nullable);
    [event.before(), event.after()]
        .into_iter()
        .flatten()
        .any(|row| required().any(|(index, _)| !matches!(row.cell(index), Cell::Value(_))))
}
