//! Hands each change to the Publishers that are to send it, and enters it in their sinks' ledgers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::Message;
use super::markers::Markers;
use crate::chain::Chain;
use crate::credits::Funded;
use crate::ledger::Cursor;
use crate::model::{Event, Operation, Position, TableName};
use crate::publisher::{self, Publisher, Release, Work};
use crate::runtime::{Address, Reply};
use crate::store::Writes;
use crate::witness::{self, Witness};
use crate::{Fault, SinkSpec};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

struct Route {
    /// The sink has everything before this from an earlier generation.
    cursor: Position,
    publishers: Vec<Address<publisher::Message>>,
    /// Indexes into `publishers`. Empty if the sink has one Publisher for all tables.
    by_table: HashMap<TableName, usize>,
}

pub(super) struct Router {
    chain: Arc<Chain>,
    routes: Vec<Route>,
    /// If any sink takes them.
    markers: Option<Markers>,
    active: bool,
}

impl Router {
    pub fn new(chain: Arc<Chain>, cursors: &[Cursor]) -> Self {
        let route =
            |cursor: &Cursor| Route { cursor: cursor.position, publishers: Vec::new(), by_table: HashMap::new() };
        let counts = chain.spec.sinks.iter().any(|sink| sink.extras.counts_changes);
        let markers = chain.spec.sinks.iter().any(takes_markers).then(|| Markers::new(counts));
        let mut router =
            Self { routes: cursors.iter().map(route).collect(), chain: chain.clone(), markers, active: false };
        for (sink, state) in chain.sinks.iter().enumerate() {
            state.connection.keep_witness(Witness::of(&chain, sink));
            chain.assembler.spawn(probe(chain.clone(), sink));
            if !chain.spec.sinks[sink].sink.orders_by_topic() {
                router.routes[sink].publishers.push(Publisher::start(&chain, sink, None));
            }
            for table in state.spool.tables() {
                router.publisher(sink, &table);
            }
        }
        router
    }

    fn publisher(&mut self, sink: usize, table: &TableName) -> usize {
        let route = &mut self.routes[sink];
        if !self.chain.spec.sinks[sink].sink.orders_by_topic() {
            return 0;
        }
        route.by_table.get(table).copied().unwrap_or_else(|| {
            route.by_table.insert(table.clone(), route.publishers.len());
            route.publishers.push(Publisher::start(&self.chain, sink, Some(table.clone())));
            route.publishers.len() - 1
        })
    }

    /// `floor` is a position from which the log would yield the whole batch again.
    pub fn route(&mut self, mut funded: Funded, floor: u64, through: Position, sinks: impl Iterator<Item = usize>) {
        if let Some(markers) = &mut self.markers {
            markers.add(&mut funded.batch, through);
        }
        let funded = Arc::new(funded);
        let batch = &funded.batch;
        self.active |= !batch.is_empty();
        for sink in sinks {
            let (cursor, takes) = (self.routes[sink].cursor, takes(&self.chain.spec.sinks[sink]));
            let is_due = |index: &usize| {
                let event = batch.event(*index);
                takes(event) && (event.transaction().synthetic || event.position() >= cursor)
            };
            let Some(first) = (0..batch.changes.len()).find(is_due) else {
                self.chain.sinks[sink].ledger.then(through, Writes::default());
                continue;
            };
            let parts = self.split(sink, &funded, first);
            let (ledger, began) = (&self.chain.sinks[sink].ledger, batch.event(first).transaction());
            let sequence = ledger.enter(parts.len(), through, (!began.synthetic).then_some(began.commit_time_us));
            let arrived = Instant::now();
            for (publisher, rows) in parts {
                let work =
                    Work { funded: funded.clone(), rows, sequence, floor, ticket: ledger.ticket(sequence), arrived };
                self.routes[sink].publishers[publisher].send(publisher::Message::Work(work));
            }
        }
    }

    /// The changes from `first` on, by Publisher.
    fn split(&mut self, sink: usize, funded: &Funded, first: usize) -> Vec<(usize, Vec<u32>)> {
        let batch = &funded.batch;
        let (mut parts, mut part_of_publisher) = (Vec::<(usize, Vec<u32>)>::new(), HashMap::new());
        let mut part_of_table = vec![None; batch.tables.len()];
        let takes = takes(&self.chain.spec.sinks[sink]);
        for (index, Event { change, .. }) in batch.events().enumerate().skip(first).filter(|(_, event)| takes(*event)) {
            let part = *part_of_table[change.table as usize].get_or_insert_with(|| {
                let publisher = self.publisher(sink, &batch.tables[change.table as usize].name);
                *part_of_publisher.entry(publisher).or_insert_with(|| {
                    parts.push((publisher, Vec::new()));
                    parts.len() - 1
                })
            });
            parts[part].1.push(index as u32);
        }
        parts
    }

    pub fn then(&mut self, sink: usize, through: Position, writes: Writes) {
        self.active = true;
        self.chain.sinks[sink].ledger.then(through, writes);
    }

    /// A sink that has come further keeps the bookmark that it has.
    pub fn bookmark(&self, position: u64, text: &Arc<str>) {
        let behind = self.routes.iter().zip(&self.chain.sinks).filter(|(route, _)| route.cursor.commit <= position);
        behind.for_each(|(_, sink)| sink.ledger.bookmark(text));
    }

    /// Whether a sink had passed this position in an earlier generation.
    pub fn is_replay(&self, position: Position) -> bool {
        self.routes.iter().any(|route| route.cursor.commit > position.commit)
    }

    /// Whether anything was routed since the last call.
    pub fn take_activity(&mut self) -> bool {
        std::mem::take(&mut self.active)
    }

    fn publishers(&self) -> impl Iterator<Item = &Address<publisher::Message>> {
        self.routes.iter().flat_map(|route| &route.publishers)
    }

    pub fn release(&self, release: Release) {
        let release = Arc::new(release);
        self.publishers().for_each(|publisher| publisher.send(publisher::Message::Release(release.clone())));
    }

    pub fn drain(&self, reply: Reply<()>) {
        let drained: Vec<_> = self.publishers().map(|publisher| publisher.ask(publisher::Message::Drain)).collect();
        self.chain.assembler.post(async move {
            futures_util::future::join_all(drained).await;
            Message::PublishersDrained(reply)
        });
    }
}

fn takes_markers(sink: &SinkSpec) -> bool {
    (sink.format.marks_transactions() || sink.extras.counts_changes) && !sink.sink.orders_by_topic()
}

fn takes(sink: &SinkSpec) -> impl Fn(Event) -> bool + use<> {
    let (markers, relations, statements) =
        (takes_markers(sink), sink.format.marks_transactions(), sink.extras.statements);
    move |event| match event.operation() {
        Operation::Begin | Operation::Commit => markers,
        Operation::Relation => markers && relations,
        Operation::SchemaChange => statements,
        _ => true,
    }
}

async fn probe(chain: Arc<Chain>, sink: usize) -> Result<(), Fault> {
    let (state, subject) = (&chain.sinks[sink], format!("sink {}", chain.spec.sinks[sink].name));
    let mut previous = Instant::now();
    loop {
        let fault = witness::probe(&chain, sink).await?;
        state.unreachable.store(fault.is_some(), Relaxed);
        // A probe may vouch for the sink by a delivery since the previous one.
        let since = std::mem::replace(&mut previous, Instant::now());
        if fault.is_none() {
            *state.answered_after.lock() = Some(since);
        }
        chain.live.problem(&subject, fault);
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}
