//! What a piece holds, counted and logged once it is delivered.

use std::sync::{Arc, OnceLock};

use metrics::{Counter, Histogram};

use super::task::Task;
use crate::SourceSpec;
use crate::model::{Operation, TableName, now_us};
use crate::status::DELIVERIES;

const OPERATIONS: usize = Operation::ALL.len();

pub(super) struct TableCounters {
    /// The table's is the last.
    labels: [(&'static str, String); 3],
    /// Of events, and of their bytes.
    by_operation: [OnceLock<[Counter; 2]>; OPERATIONS],
}

/// Consecutive events of one table.
pub(super) struct Run {
    table: Arc<TableCounters>,
    events: [u32; OPERATIONS],
    bytes: [u64; OPERATIONS],
}

impl Run {
    pub fn new(table: Arc<TableCounters>) -> Self {
        Self { table, events: [0; OPERATIONS], bytes: [0; OPERATIONS] }
    }

    #[inline]
    pub fn add(&mut self, operation: Operation, is_encoded: bool, bytes: usize) {
        self.events[operation as usize] += u32::from(is_encoded);
        self.bytes[operation as usize] += bytes as u64;
    }
}

pub(super) struct Tally {
    pub rows: usize,
    pub bytes: usize,
    runs: Vec<Run>,
    /// The id and commit time of the first event's transaction, if it is from the log.
    transaction: Option<(u64, i64)>,
    /// When the Publisher got the rows.
    arrived_us: i64,
    sent_us: i64,
}

impl Tally {
    pub fn new(task: &Task, sent_us: i64) -> Self {
        let first = task.unsent().next().map(|event| event.transaction()).filter(|first| !first.synthetic);
        let arrived_us = sent_us - task.arrived().map_or(0, |arrived| arrived.elapsed().as_micros() as i64);
        let transaction = first.map(|first| (first.id, first.commit_time_us));
        Self { rows: 0, bytes: 0, runs: Vec::new(), transaction, arrived_us, sent_us }
    }

    pub fn push(&mut self, run: Run) {
        self.rows += run.events.iter().sum::<u32>() as usize;
        self.runs.push(run);
    }
}

pub(super) struct Counters {
    labels: [(&'static str, String); 2],
    bytes: Counter,
    latency: Histogram,
}

impl Counters {
    pub fn new(spec: &SourceSpec, sink: usize) -> Self {
        let labels = [("source", spec.name.clone()), ("sink", spec.sinks[sink].name.clone())];
        let bytes = metrics::counter!("wakeline_delivered_bytes_total", &labels);
        Self { bytes, latency: metrics::histogram!("wakeline_commit_to_delivery_seconds", &labels), labels }
    }

    pub fn for_table(&self, table: &TableName) -> Arc<TableCounters> {
        let [source, sink] = self.labels.clone();
        Arc::new(TableCounters {
            labels: [source, sink, ("table", table.to_string())],
            by_operation: Default::default(),
        })
    }

    pub fn delivered(&self, tally: &Tally) {
        let (delivered_us, (transaction, committed_us)) = (now_us(), tally.transaction.unzip());
        self.bytes.increment(tally.bytes as u64);
        committed_us.inspect(|committed_us| self.latency.record((delivered_us - committed_us).max(0) as f64 / 1e6));
        for run in &tally.runs {
            for (index, operation) in Operation::ALL.iter().enumerate().filter(|(index, _)| run.events[*index] > 0) {
                let [events, bytes] = run.table.by_operation[index].get_or_init(|| {
                    let labels = [&run.table.labels[..], &[("operation", operation.name().to_owned())]].concat();
                    ["wakeline_events_total", "wakeline_event_bytes_total"].map(|name| metrics::counter!(name, &labels))
                });
                events.increment(run.events[index].into());
                bytes.increment(run.bytes[index]);
            }
        }
        tracing::debug!(
            target: DELIVERIES,
            source = self.labels[0].1,
            sink = self.labels[1].1,
            table = tally.runs.first().map(|run| &run.table.labels[2].1),
            transaction,
            events = tally.rows,
            bytes = tally.bytes,
            committed_us,
            arrived_us = tally.arrived_us,
            sent_us = tally.sent_us,
            delivered_us,
            "delivered a batch"
        );
    }
}
