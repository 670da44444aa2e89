//! One generation of a source's actors, and what they share.

mod end;
mod live;
mod sink;
mod slot;
mod start;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

pub(crate) use end::Halt;
pub(crate) use sink::{SinkState, probe_sink};
pub(crate) use slot::{Lasting, Slot};
pub(crate) use start::launch;

use self::live::Live;
use crate::credits::Credits;
use crate::model::TableName;
use crate::publisher::Release;
use crate::recovery::{self, Addressed, Owner, SnapshotRequest};
use crate::runtime::{Address, Answer, Scope};
use crate::snapshotter::{self, Job};
use crate::source::Tables;
use crate::store::Store;
use crate::{Fault, SourceSpec, assembler, checkpoint, connector, registry};

const DISK_PROBLEM: &str = "state folder";

/// The process-wide actors.
#[derive(Clone)]
pub(crate) struct Shared {
    pub registry: Address<registry::Message>,
    pub coordinator: Address<recovery::Message>,
}

impl Shared {
    pub async fn ask_registry<T>(
        &self,
        spec: &Arc<SourceSpec>,
        request: impl FnOnce(Answer<T>) -> registry::Request,
    ) -> Result<T, Fault> {
        self.registry.ask(|reply| registry::Message(spec.clone(), request(reply))).await?
    }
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
    /// Why it is draining of its own accord.
    pub halting: OnceLock<Halt>,
    drained: tokio::sync::OnceCell<Result<(), Fault>>,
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

    pub async fn ask_coordinator<T>(
        &self,
        message: impl FnOnce(Owner, Answer<T>) -> recovery::Message,
    ) -> Result<T, Fault> {
        self.shared.coordinator.ask(|reply| message(self.owner.clone(), reply)).await?
    }

    /// Stores the snapshots as duties, and starts them.
    pub async fn snapshot(&self, request: SnapshotRequest) -> Result<(), Fault> {
        let duties = self.ask_coordinator(|owner, reply| recovery::Message::Snapshot(owner, request, reply)).await?;
        self.start_snapshots(duties.snapshots).await
    }

    pub async fn start_snapshots(&self, jobs: Vec<Addressed<Job>>) -> Result<(), Fault> {
        self.snapshotter.ask(|reply| snapshotter::Message::Start(jobs, reply)).await
    }

    /// Has every sink try these tables again, if it holds them.
    pub fn release_everywhere(&self, tables: &[TableName]) {
        let pairs =
            self.spec.sinks.iter().flat_map(|sink| tables.iter().map(|table| (sink.name.clone(), table.clone())));
        self.assembler.send(assembler::Message::Release(Release { tables: pairs.collect(), ..Release::default() }));
    }
}
