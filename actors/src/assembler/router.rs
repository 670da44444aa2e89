//! Hands each change to the Publishers that are to send it, and enters it in their sinks' ledgers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::Message;
use super::markers::Markers;
use crate::SinkSpec;
use crate::chain::{Chain, probe_sink};
use crate::credits::Funded;
use crate::ledger::Cursor;
use crate::mirror::Mark;
use crate::model::{Batch, Event, Operation, Position, TableName};
use crate::publisher::{self, Edge, Origin, Publisher, Queue, Release, Work};
use crate::runtime::{Address, Reply};
use crate::store::Writes;
use crate::witness::Witness;

struct Route {
    /// The sink has everything before this from an earlier generation.
    cursor: Position,
    publishers: Vec<Address<publisher::Message>>,
    /// Indexes into `publishers`. Empty if the sink has one Publisher for all tables.
    by_table: HashMap<TableName, usize>,
    /// For an exactly-once sink, that of the last work that it got.
    edge: Option<Edge>,
}

pub(super) struct Router {
    chain: Arc<Chain>,
    routes: Vec<Route>,
    /// If any sink takes them.
    markers: Option<Markers>,
    active: bool,
    /// The source's latest, if any sink is exactly-once.
    bookmark: Option<Arc<str>>,
    /// Part of a snapshot's chunk has been routed, so there is no seal for now.
    pub has_loose_ends: bool,
}

impl Router {
    pub fn new(chain: Arc<Chain>, cursors: &[Cursor]) -> Self {
        let route = |(cursor, sink): (&Cursor, &SinkSpec)| Route {
            cursor: cursor.position,
            publishers: Vec::new(),
            by_table: HashMap::new(),
            edge: sink.sink.exactly_once().map(|_| Edge::Seal),
        };
        let routes = cursors.iter().zip(&chain.spec.sinks).map(route).collect();
        let counts = chain.spec.sinks.iter().any(|sink| sink.extras.counts_changes);
        let markers = chain.spec.sinks.iter().any(takes_markers).then(|| Markers::new(counts));
        let mut router =
            Self { routes, chain: chain.clone(), markers, active: false, bookmark: None, has_loose_ends: false };
        for (sink, state) in chain.sinks.iter().enumerate() {
            state.connection.keep_witness(Witness::of(&chain, sink));
            chain.assembler.spawn(probe_sink(chain.clone(), sink));
            if !chain.spec.sinks[sink].has_publisher_per_topic() {
                router.routes[sink].publishers.push(Publisher::start(&chain, sink, None));
            }
            if state.spool.totals().contains_key(&Queue::Backlog(None)) {
                // It may not end in a seal.
                router.routes[sink].edge.iter_mut().for_each(|edge| *edge = Edge::Within);
            }
            for table in state.spool.tables() {
                router.publisher(sink, &table);
            }
        }
        router
    }

    fn publisher(&mut self, sink: usize, table: &TableName) -> usize {
        let route = &mut self.routes[sink];
        if !self.chain.spec.sinks[sink].has_publisher_per_topic() {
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
        let (batch, last_begins) = (&funded.batch, through.transaction_start());
        self.active |= !batch.is_empty();
        for sink in sinks {
            let (mut changes, mut floor) = (0..batch.changes.len(), floor);
            // A batch seldom ends with a transaction, so one is cut where its last begins. A source with bookmarks
            // ends its batches at them, and can resume elsewhere only from there.
            let may_cut = self.routes[sink].edge.is_some() && self.bookmark.is_none();
            if may_cut && floor < through.commit && through != last_begins {
                changes.start = batch.events().take_while(|event| event.position() < last_begins).count();
                self.hand_over(sink, &funded, 0..changes.start, floor, last_begins);
                floor = through.commit;
            }
            self.hand_over(sink, &funded, changes, floor, through);
        }
    }

    /// Tells the exactly-once sinks if they may commit now.
    pub fn seal(&mut self, through: Position) {
        for sink in 0..self.routes.len() {
            if self.routes[sink].edge.is_some_and(|edge| edge != Edge::Seal) {
                let nothing = Arc::new(self.chain.replay_credits.fund(Batch::default()));
                self.hand_over(sink, &nothing, 0..0, through.commit, through);
            }
        }
    }

    fn hand_over(&mut self, sink: usize, funded: &Arc<Funded>, changes: Range<usize>, floor: u64, through: Position) {
        let (mut parts, route) = (self.split(sink, &funded.batch, changes), &mut self.routes[sink]);
        let through = through.max(route.cursor);
        let edge = match (through == through.transaction_start(), self.has_loose_ends) {
            (false, _) => Edge::Within,
            (true, true) => Edge::Between,
            (true, false) => Edge::Seal,
        };
        if parts.is_empty() && route.edge.is_some_and(|last| last < edge) {
            parts.push((0, Vec::new()));
        }
        let ledger = &self.chain.sinks[sink].ledger;
        let Some((_, rows)) = parts.first() else { return ledger.then(through, Writes::default()) };
        let began = rows.first().map(|&row| funded.batch.event(row as usize).transaction());
        let commit_time_us = began.filter(|began| !began.synthetic).map(|began| began.commit_time_us);
        route.edge = route.edge.map(|_| edge);
        let origin = Origin {
            sequence: ledger.enter(parts.len(), through, commit_time_us),
            // One below the sink's own cursor could lie behind what is confirmed, and pass for a released spool's.
            floor: floor.max(route.cursor.commit),
            through: Some(through),
            bookmark: self.bookmark.clone(),
            edge: route.edge.unwrap_or_default(),
        };
        let arrived = Instant::now();
        for (publisher, rows) in parts {
            let (funded, origin, ticket) = (funded.clone(), origin.clone(), ledger.ticket(origin.sequence));
            route.publishers[publisher].send(publisher::Message::Work(Work { funded, rows, origin, ticket, arrived }));
        }
    }

    /// Those of the changes that the sink has yet to get, by Publisher.
    fn split(&mut self, sink: usize, batch: &Batch, changes: Range<usize>) -> Vec<(usize, Vec<u32>)> {
        let (mut parts, mut part_of_publisher) = (Vec::<(usize, Vec<u32>)>::new(), HashMap::new());
        let mut part_of_table = vec![None; batch.tables.len()];
        let (takes, cursor) = (takes(&self.chain.spec.sinks[sink]), self.routes[sink].cursor);
        let marks = &self.chain.sinks[sink].marks;
        let due_from: Vec<_> = batch.tables.iter().map(|table| marks.of(&table.name).max(Mark::at(cursor))).collect();
        for index in changes {
            let event = batch.event(index);
            let table = event.change.table as usize;
            if !takes(event) || (!event.transaction().synthetic && Mark::of(event) < due_from[table]) {
                continue;
            }
            let part = *part_of_table[table].get_or_insert_with(|| {
                let publisher = self.publisher(sink, &batch.tables[table].name);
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
    pub fn bookmark(&mut self, position: u64, text: &Arc<str>) {
        self.bookmark = self.chain.has_exactly_once_sink().then(|| text.clone());
        let behind = self.routes.iter().zip(&self.chain.sinks).filter(|(route, _)| route.cursor.commit <= position);
        behind.for_each(|(_, sink)| sink.ledger.bookmark(text));
    }

    /// Whether a sink had passed this position in an earlier generation.
    pub fn is_replay(&self, position: Position) -> bool {
        let mut sinks = self.routes.iter().zip(&self.chain.sinks);
        sinks.any(|(route, sink)| route.cursor.max(sink.marks.through).commit > position.commit)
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
        let assembler = self.chain.assembler.clone();
        self.chain.assembler.spawn(async move {
            for publisher in drained {
                publisher.await?;
            }
            assembler.send(Message::PublishersDrained(reply));
            Ok(())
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
