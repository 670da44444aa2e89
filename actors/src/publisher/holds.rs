//! Which of a Publisher's tables are held, and what the operator has asked to have done about it.

use std::collections::HashMap;
use std::sync::Arc;

use super::encoding::Obstacle;
use super::outlet::Opener;
use super::task::Task;
use crate::chain::Chain;
use crate::model::{Cell, Event, TableName, now_us};
use crate::status::{Hold, HoldKind};
use crate::store::{Key, Kind};

const MAX_KEY_CHARS: usize = 200;

/// Asks that held tables be tried again.
#[derive(Clone, Debug, Default)]
pub struct Release {
    /// Each as a sink's name and a table.
    pub tables: Vec<(String, TableName)>,
    /// How many of the events that are held for the present cause to pass over.
    pub skip: u64,
    pub accept_partitions: bool,
}

struct Skip {
    cause: String,
    remaining: u64,
}

pub(super) struct Holds {
    chain: Arc<Chain>,
    sink: usize,
    held: HashMap<TableName, String>,
    skips: HashMap<TableName, Skip>,
}

impl Holds {
    pub fn new(chain: Arc<Chain>, sink: usize) -> Self {
        Self { chain, sink, held: HashMap::new(), skips: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn contains(&self, table: &TableName) -> bool {
        self.held.contains_key(table)
    }

    /// Holds those tables of the task that may not be sent at all, whatever their rows hold.
    pub fn hold_barred(&mut self, task: &Task, opener: &Opener) {
        let own_topic = opener.topic();
        if own_topic.is_none() && self.chain.live.lock().table_gaps.is_empty() {
            return;
        }
        // A topic's Publisher has one table.
        for event in task.unsent().take(if own_topic.is_some() { 1 } else { usize::MAX }) {
            let table = &event.table().name;
            if let Some((kind, cause)) = self.bar(table, opener).filter(|_| !self.contains(table)) {
                self.hold(event, kind, cause, None);
            }
        }
    }

    fn bar(&self, table: &TableName, opener: &Opener) -> Option<(HoldKind, String)> {
        if let Some(reason) = self.chain.live.lock().table_gaps.get(table) {
            return Some((HoldKind::Gap, reason.clone()));
        }
        let topic = opener.topic()?;
        if let Some(cause) = self.chain.claim_topic(self.sink, topic, table) {
            return Some((HoldKind::Topic, cause));
        }
        Some((HoldKind::Partitions, opener.repartitioned(topic)?.clone()))
    }

    /// Skips the task's next event if that was asked for, and otherwise holds its table.
    pub fn meet(&mut self, task: &mut Task, Obstacle { cause, record_bytes }: Obstacle) {
        let event = task.unsent().next().expect("an obstacle is an unsent row");
        let table = event.table().name.clone();
        let skip =
            self.skips.get_mut(&table).filter(|skip| task.was_held() && skip.remaining > 0 && skip.cause == cause.0);
        let Some(skip) = skip else { return self.hold(event, HoldKind::Undeliverable, cause.0, record_bytes) };
        skip.remaining -= 1;

        let (source, sink) = (&self.chain.spec.name, &self.chain.spec.sinks[self.sink].name);
        let (event_id, key) = (event.id(), show_key(&self.chain, event));
        tracing::warn!(source, sink, %table, transaction = event.transaction().id, event_id, key, "skipped an event: {}", cause.0);
        let labels = [("source", source.clone()), ("sink", sink.clone()), ("table", table.to_string())];
        metrics::counter!("wakeline_skipped_events_total", &labels).increment(1);
        let record = serde_json::json!({
            "sink": sink, "table": table.to_string(), "event_id": event_id, "key": key, "cause": cause.0,
            "skipped_at_ms": now_us() / 1000,
        });
        task.skipped.put(Key::new(source, Kind::Skipped).text(sink).text(&event_id), &record);
        task.drop_next();
    }

    pub fn hold(&mut self, event: Event<'_>, kind: HoldKind, cause: String, record_bytes: Option<usize>) {
        let (table, spec) = (&event.table().name, &self.chain.spec);
        let hold = Hold { kind, cause, event_id: event.id(), key: show_key(&self.chain, event), record_bytes };
        let (sink, transaction) = (&spec.sinks[self.sink].name, event.transaction().id);
        tracing::warn!(source = spec.name, sink, %table, transaction, key = hold.key, record_bytes, "held: {}", hold.cause);
        self.held.insert(table.clone(), hold.cause.clone());
        self.chain.live.lock().holds.insert((self.sink, table.clone()), hold);
    }

    /// The tables of `release` that this Publisher holds.
    pub fn concerned<'a>(&'a self, release: &'a Release) -> impl Iterator<Item = &'a TableName> {
        let sink = &self.chain.spec.sinks[self.sink].name;
        release.tables.iter().filter(move |(name, table)| name == sink && self.contains(table)).map(|(_, table)| table)
    }

    pub fn release(&mut self, table: &TableName, skip: u64) {
        if let Some(cause) = self.held.remove(table) {
            self.skips.insert(table.clone(), Skip { cause, remaining: skip });
            self.chain.live.lock().holds.remove(&(self.sink, table.clone()));
        }
    }
}

fn show_key(chain: &Chain, event: Event<'_>) -> Option<String> {
    let (spec, table, row) = (&chain.spec, event.table(), event.keyed_row()?);
    let show = |&column: &usize| {
        let value = match row.cell(column) {
            _ if spec.hides(&table.name, &table.columns[column].name) => "(hidden)".into(),
            Cell::Value(value) => String::from_utf8_lossy(value),
            _ => "null".into(),
        };
        format!("{}={}", table.columns[column].name, value.chars().take(MAX_KEY_CHARS).collect::<String>())
    };
    (!table.key.is_empty() && chain.lasting.cleared.covers(spec, &table.name, table.version))
        .then(|| table.key.iter().map(show).collect::<Vec<_>>().join(", "))
}
