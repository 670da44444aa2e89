//! One generation of a source's actors: what they share, and how they are started.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::assembler::{self, Assembler};
use crate::connector::{self, Connector};
use crate::credits::Credits;
use crate::ledger::{Cursor, Ledger};
use crate::mirror::{self, Marks, Mirror, Recalled};
use crate::model::TableName;
use crate::publisher::Spool;
use crate::recovery::{self, Begin, Decision, Owner};
use crate::runtime::{ActorKind, Address, Mailbox, Scope};
use crate::sink::{Connection, ConsumerLag, Transactions};
use crate::snapshotter::{self, Snapshotter};
use crate::source::{Resume, Tables};
use crate::status::{Live, SinkReport};
use crate::store::{Key, Store};
use crate::supervisor::Generation;
use crate::watch::{self, Meter, Recent, Stopwatch};
use crate::{Fault, FaultKind, GapPolicy, SinkSpec, SourceSpec, Tunable, checkpoint, registry, roster, shaping};

const DISK_PROBLEM: &str = "state folder";

/// The process-wide actors.
#[derive(Clone)]
pub(crate) struct Shared {
    pub registry: Address<registry::Message>,
    pub coordinator: Address<recovery::Message>,
}

/// What a source keeps from one generation to the next.
pub(crate) struct Slot {
    pub name: String,
    pub spec: Tunable<SourceSpec>,
    pub store: Store,
    pub lasting: Arc<Lasting>,
    /// Taken to end a generation, so that one request does not cut short another's draining.
    pub turn: tokio::sync::Mutex<()>,
    /// Generations before this one are being ended.
    pub oldest_wanted: AtomicU64,
    /// The operator's answer to a gap, until it has been carried out.
    pub decision: Mutex<Option<Decision>>,
    pub shared: Mutex<Option<Shared>>,
    pub chain: Mutex<Option<Arc<Chain>>>,
}

impl Slot {
    pub fn new(spec: SourceSpec, store: Store) -> Self {
        // A store that cannot be read halts the source as it starts.
        let paused = AtomicBool::new(store.get(&Key::paused(&spec.name)).ok().flatten().unwrap_or(false));
        Self {
            name: spec.name.clone(),
            spec: Tunable::new(spec),
            store,
            lasting: Arc::new(Lasting { paused, ..Lasting::default() }),
            turn: Default::default(),
            oldest_wanted: AtomicU64::new(0),
            decision: Mutex::default(),
            shared: Mutex::default(),
            chain: Mutex::default(),
        }
    }
}

/// The part of a slot that its actors use.
#[derive(Default)]
pub(crate) struct Lasting {
    pub paused: AtomicBool,
    /// By sink, whether it is held back for its consumers.
    pub consumers_lag: Mutex<HashMap<String, bool>>,
    /// The exactly-once sinks whose last transaction was abandoned.
    pub spools_first: Mutex<HashSet<String>>,
    pub meter: Mutex<Meter>,
    pub recent: Recent,
    pub cleared: shaping::Cleared,
    /// As they stood when the last generation ended. Their spools are still there.
    pub last_sinks: Mutex<Vec<SinkReport>>,
}

pub(crate) struct Chain {
    pub spec: Arc<SourceSpec>,
    pub lasting: Arc<Lasting>,
    pub owner: Owner,
    pub scope: Scope,
    pub store: Store,
    pub shared: Shared,
    pub live: Live,
    pub tables: Arc<dyn Tables>,
    pub sinks: Vec<SinkState>,
    pub checkpoint: tokio::sync::Mutex<checkpoint::Stored>,
    /// The log's end when this generation connected.
    pub log_end_at_start: u64,
    pub log_credits: Arc<Credits>,
    pub replay_credits: Arc<Credits>,
    pub snapshot_credits: Arc<Credits>,
    pub connector: Address<connector::Message>,
    pub assembler: Address<assembler::Message>,
    pub snapshotter: Address<snapshotter::Message>,
}

/// What a sink's Publishers share.
pub(crate) struct SinkState {
    pub connection: Arc<dyn Connection>,
    pub ledger: Ledger,
    pub spool: Spool,
    pub marks: Marks,
    /// Until its Publisher takes it.
    pub mirror: Mutex<Option<Mirror>>,
    /// Its last commit needs the log from here on.
    pub ceiling: AtomicU64,
    /// For encoded records that the sink has not acknowledged.
    pub window: Arc<Credits>,
    /// For batches read back from the spool.
    pub spool_credits: Arc<Credits>,
    /// What the probes know to be the latest time at which it answered. `None` before the first.
    pub answered_after: Mutex<Option<Instant>>,
    pub unreachable: AtomicBool,
    pub blocked_publishers: AtomicUsize,
    /// Its Publishers that have rows to send and must wait for it, and the time during which there was one.
    pub waiting_publishers: AtomicUsize,
    pub waiting: Stopwatch,
    pub delivered_events: AtomicU64,
    pub delivered_bytes: AtomicU64,
    pub consumers: Mutex<Vec<ConsumerLag>>,
    /// It is held back for them.
    pub consumers_lag: AtomicBool,
    /// The table that each topic belongs to.
    pub topic_owners: Mutex<HashMap<String, TableName>>,
}

impl SinkState {
    async fn open(
        slot: &Slot,
        store: &Store,
        sink: &SinkSpec,
        connection: Arc<dyn Connection>,
        cursor: Cursor,
    ) -> Result<Self, Fault> {
        let marks = Marks::key(&slot.name, &sink.name);
        Ok(Self {
            marks: store.run(move |store| store.get(&marks)).await?.unwrap_or_default(),
            mirror: Mutex::default(),
            ceiling: AtomicU64::new(if connection.transactions().is_some() { 0 } else { u64::MAX }),
            connection,
            ledger: Ledger::new(cursor),
            spool: Spool::open(store, &slot.name, sink, cursor).await?,
            window: Arc::default(),
            spool_credits: Arc::default(),
            answered_after: Mutex::default(),
            unreachable: AtomicBool::new(false),
            blocked_publishers: AtomicUsize::new(0),
            waiting_publishers: AtomicUsize::new(0),
            waiting: Stopwatch::default(),
            delivered_events: AtomicU64::new(0),
            delivered_bytes: AtomicU64::new(0),
            consumers: Mutex::default(),
            consumers_lag: AtomicBool::new(slot.lasting.consumers_lag.lock().get(&sink.name) == Some(&true)),
            topic_owners: Mutex::default(),
        })
    }

    pub fn transactions(&self) -> &dyn Transactions {
        self.connection.transactions().expect("the sink is exactly-once")
    }
}

impl Chain {
    /// Each stage has its own pool, so that none can starve a stage that it waits for. Together they come to about half
    /// the budget. The rest is for their overdrafts, the allocator's slack and the store's write buffers.
    pub fn size_pools(&self) {
        let memory = self.spec.tuning().memory;
        self.log_credits.set_limit(memory / 24);
        self.replay_credits.set_limit(memory / 16);
        self.snapshot_credits.set_limit(if self.lasting.paused.load(SeqCst) { 0 } else { memory / 16 });
        for sink in &self.sinks {
            sink.window.set_limit(memory / self.sinks.len() / 4);
            sink.spool_credits.set_limit(memory / self.sinks.len() / 16);
        }
    }

    /// Whether the sink is to be sent nothing for now.
    pub fn holds_back(&self, sink: usize) -> bool {
        self.lasting.paused.load(Relaxed) || self.sinks[sink].consumers_lag.load(Relaxed)
    }

    pub fn max_retained_log(&self) -> u64 {
        let servers_limit = self.live.lock().gauge.retention_limit;
        self.spec.tuning().max_retained_log.min(servers_limit.map_or(u64::MAX, |limit| limit / 2))
    }

    pub fn retains_too_much(&self) -> bool {
        let retained = self.live.lock().gauge.retained_bytes;
        retained > self.max_retained_log()
    }

    pub fn has_exactly_once_sink(&self) -> bool {
        self.sinks.iter().any(|sink| sink.connection.transactions().is_some())
    }

    pub fn spool_floors(&self) -> Vec<u64> {
        self.sinks.iter().flat_map(|sink| sink.spool.floors()).collect()
    }

    /// Why the table may not go to this topic, if it belongs to another.
    pub fn claim_topic(&self, sink: usize, topic: &str, table: &TableName) -> Option<String> {
        let (spec, mut owners) = (&self.spec.sinks[sink].sink, self.sinks[sink].topic_owners.lock());
        match owners.get(topic) {
            Some(owner) if owner == table => None,
            Some(owner) if spec.orders_by_topic() => {
                Some(format!("its topic {topic} belongs to the table {owner}. Give it another in `topics`"))
            }
            Some(owner) => spec.refuses_sharing(owner, table),
            None if spec.orders_by_topic() => owners.insert(topic.to_owned(), table.clone()).and(None),
            None => None,
        }
    }

    /// Ends the generation. Whatever the cause, the next one may fare better, or spools.
    pub fn broken_transaction(&self, sink: usize, cause: &Fault) -> Fault {
        Fault::transient(format!("a transaction of sink {} failed: {cause}", self.spec.sinks[sink].name))
    }

    /// Raises a problem with part of a sink, unless the whole sink is unreachable, which says it all.
    pub fn sink_problem(&self, sink: usize, subject: &str, fault: Fault) {
        if !self.sinks[sink].unreachable.load(Relaxed) {
            self.live.problem(subject, Some(fault));
        }
    }

    /// Whether a batch may be stored. If not, health says why.
    pub fn has_disk_room(&self) -> bool {
        let fault = self.store.lacks_room();
        let has_room = fault.is_none();
        self.live.problem(DISK_PROBLEM, fault);
        has_room
    }

    /// Clears that problem once there is room, though nothing may need the disk any more.
    pub fn recheck_disk(&self) {
        if self.store.lacks_room().is_none() {
            self.live.problem(DISK_PROBLEM, None);
        }
    }

    /// Ends the generation with as little left undelivered, or to be repeated, as its sinks allow.
    pub async fn drain(&self) -> Result<(), Fault> {
        // A snapshot's last chunks enter only while the log still moves.
        let chunks = self.snapshotter.ask(snapshotter::Message::Drain);
        let _ = tokio::time::timeout(self.spec.tuning().blocked_after / 2, chunks).await;
        self.connector.send(connector::Message::StopReading);
        self.assembler.ask(assembler::Message::Drain).await?;
        self.connector.ask(connector::Message::Finish).await
    }
}

/// Connects, and then starts the other actors. Runs on the generation's thread.
pub(crate) fn launch(slot: Arc<Slot>, shared: Shared, generation: Generation) {
    *slot.shared.lock() = Some(shared.clone());
    let connector = Mailbox::<Connector>::new(&generation.scope, ActorKind::Connector, &slot.name);
    connector.address().probe.set_state("connecting");
    connector.address().spawn(start(slot, shared, generation, connector));
}

async fn start(
    slot: Arc<Slot>,
    shared: Shared,
    generation: Generation,
    connector: Mailbox<Connector>,
) -> Result<(), Fault> {
    let (spec, scope) = (&slot.spec.get(), &generation.scope);
    let store = slot.store.lease();
    let (leased, closing_slot) = (store.clone(), slot.clone());
    scope.on_close(move || {
        leased.revoke();
        let chain = closing_slot.chain.lock().take();
        chain.inspect(|chain| *chain.lasting.last_sinks.lock() = crate::engine::parting_report(chain));
    });
    store.wait_for_revoked().await?;
    let connections: Vec<_> = spec.sinks.iter().map(|sink| sink.sink.connection()).collect();
    connections.iter().cloned().for_each(|connection| scope.on_close(move || connection.close()));
    let Recalled { mirrors, last_id, silence } = mirror::recall(&store, spec, &connections).await?;
    let (enrolled, paused) = (spec.clone(), Key::paused(&spec.name));
    if spec.sinks.iter().any(SinkSpec::is_exactly_once) {
        slot.lasting.paused.store(store.run(move |store| store.get(&paused)).await? == Some(true), SeqCst);
    }
    let orphans =
        store.run(move |store| roster::update(store, &enrolled).and(roster::orphans(store, &enrolled))).await?;

    let owner = Owner { spec: spec.clone(), generation: generation.number };
    let stored = shared.coordinator.ask(|reply| recovery::Message::Resume(owner.clone(), reply)).await??;
    let decision = slot.decision.lock().or(Decision::by_policy(spec.tuning().on_gap));
    // What looks like a gap may be a store that is behind the sink which has not answered.
    let decision = decision.filter(|_| silence.is_none());
    let may_snapshot =
        spec.initial_snapshot || decision.is_some_and(|decision| decision.action == GapPolicy::Resnapshot);
    // It would stay open for as long as the pause lasts.
    let wants_seam = may_snapshot && !slot.lasting.paused.load(SeqCst);
    let notebook = Some(crate::source::Notebook::new(&store, &spec.name));
    let (past_gap, evicts) = (decision.map(|decision| decision.from), spec.lease.is_some());
    let connected = spec.source.connect(Resume { past_gap, wants_seam, evicts, notebook, ..stored }).await;
    let mut session = connected.map_err(|fault| silence.filter(|_| fault.kind == FaultKind::Gap).unwrap_or(fault))?;

    shaping::begin(&store, spec, &session).await?;

    let gap = session.gap.take().zip(decision.map(|decision| decision.action));
    let begin = Begin { start: session.start, confirmed: session.confirmed, gap, survey: session.survey.clone() };
    let (cursors, duties) =
        shared.coordinator.ask(|reply| recovery::Message::Begin(owner.clone(), begin, reply)).await??;
    *slot.decision.lock() = None;

    let mut sinks = Vec::new();
    for (((sink, &cursor), connection), mirror) in spec.sinks.iter().zip(&cursors).zip(connections).zip(mirrors) {
        sinks.push(SinkState {
            mirror: mirror.into(),
            ..SinkState::open(&slot, &store, sink, connection, cursor).await?
        });
    }
    let assembler = Mailbox::new(scope, ActorKind::TransactionAssembler, &spec.name);
    let snapshotter = Mailbox::new(scope, ActorKind::Snapshotter, &spec.name);
    let chain = Arc::new(Chain {
        spec: spec.clone(),
        lasting: slot.lasting.clone(),
        owner,
        scope: scope.clone(),
        store,
        shared,
        live: Live::new(&spec.name),
        tables: session.tables,
        sinks,
        checkpoint: checkpoint::Stored::new(session.confirmed, last_id).into(),
        log_end_at_start: session.log_end,
        log_credits: Arc::default(),
        replay_credits: Arc::default(),
        snapshot_credits: Arc::default(),
        connector: connector.address(),
        assembler: assembler.address(),
        snapshotter: snapshotter.address(),
    });
    {
        let mut figures = chain.live.lock();
        (figures.read, figures.confirmed, figures.gauge.end) = (session.start, session.confirmed, session.log_end);
    }
    orphans.into_iter().for_each(|note| chain.live.note(note));
    connector::publish_survey(&chain, &session.survey, duties.table_gaps);
    assembler.start(Assembler::new(chain.clone(), session.start, &cursors).await?);
    chain.assembler.send(assembler::Message::Announce(duties.announcements));
    // Before the first read, so that the log is held back wherever a first snapshot must come first.
    snapshotter.start(Snapshotter::new(chain.clone(), duties.snapshots, session.seam));
    connector.start(Connector::new(chain.clone(), session.log, session.link, session.survey));
    watch::start(&chain);

    // No actor has had a turn yet.
    let mut current = slot.chain.lock();
    if generation.number < slot.oldest_wanted.load(SeqCst) {
        drop(current);
        scope.close();
    } else if !scope.is_closed() {
        // Under the lock, so that a reload either comes before this or finds the chain.
        chain.size_pools();
        let position = spec.source.show_position(session.start);
        tracing::info!(source = spec.name, tables = chain.live.lock().tables.len(), position, "streaming");
        *current = Some(chain);
        drop(current);
        generation.up();
    }
    Ok(())
}
