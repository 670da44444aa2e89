//! The engine as the program sees it: start it, ask it, change it, stop it.

mod advice;
mod handle;
mod lifecycle;
mod mending;
mod report;
mod schemas;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

pub use handle::{Refusal, SourceHandle};
pub(crate) use report::parting_report;

use crate::chain::{self, Shared, Slot};
use crate::recovery::RecoveryCoordinator;
use crate::registry::SchemaRegistry;
use crate::runtime::{ActorKind, Mailbox, Scope};
use crate::status::ActorReport;
use crate::store::Store;
use crate::supervisor::{Generation, Supervision};
use crate::{Fault, SourceSpec, SupervisionSpec, Tunable};

const ROOT: &str = "root";

/// Under one lock, so that a source which is added while the root restarts is started exactly once.
#[derive(Default)]
struct Sources {
    handles: Vec<SourceHandle>,
    /// The root's latest generation, under which the sources' Supervisors run.
    host: Option<(Scope, Shared)>,
    /// Kept for removed sources too: one that returns must wait for its predecessor's last write.
    stores: HashMap<String, Store>,
}

pub struct Engine {
    sources: Arc<Mutex<Sources>>,
    root: Arc<Supervision>,
    root_scope: Scope,
    root_failure: watch::Receiver<Option<Fault>>,
    supervision: Arc<Tunable<SupervisionSpec>>,
    store: Store,
}

impl Engine {
    /// Must be called within an actix system.
    pub fn start(store: Store, specs: Vec<SourceSpec>, supervision: SupervisionSpec) -> Self {
        let (failed, root_failure) = watch::channel(None);
        let root_scope = Scope::new(ROOT.into(), move |_, fault| drop(failed.send(Some(fault))));
        let supervision = Arc::new(Tunable::new(supervision));
        let root = Supervision::new(ROOT, supervision.clone());
        let engine = Self { sources: Arc::default(), root, root_scope, root_failure, supervision, store };
        specs.into_iter().for_each(|spec| drop(engine.add(spec)));

        let (root, scope) = (engine.root.clone(), engine.root_scope.clone());
        let (store, sources) = (engine.store.clone(), engine.sources.clone());
        let launch = Arc::new(move |generation| launch_shared(&store, &sources, generation));
        engine.root_scope.enter(move || root.start(&scope, launch));
        engine
    }

    /// By name.
    pub fn sources(&self) -> Vec<SourceHandle> {
        self.sources.lock().handles.clone()
    }

    pub fn source(&self, name: &str) -> Option<SourceHandle> {
        self.sources.lock().handles.iter().find(|source| source.name() == name).cloned()
    }

    /// Starts a source whose name no other has.
    pub fn add(&self, spec: SourceSpec) -> SourceHandle {
        let sources = &mut *self.sources.lock();
        let store = sources.stores.entry(spec.name.clone()).or_insert_with(|| self.store.for_owner()).clone();
        let supervision = Supervision::new(&spec.name, self.supervision.clone());
        let source = SourceHandle { supervision, slot: Arc::new(Slot::new(spec, store)) };
        let place = sources.handles.partition_point(|other| other.name() < source.name());
        sources.handles.insert(place, source.clone());
        if let Some((scope, shared)) = &sources.host {
            supervise(&source, scope, shared);
        }
        source
    }

    /// Drains and stops a source. Its state stays.
    pub async fn remove(&self, source: &SourceHandle, timeout: Duration) -> Result<(), Fault> {
        let stopped = source.stop(timeout).await;
        self.sources.lock().handles.retain(|other| other.name() != source.name());
        stopped
    }

    pub fn retune(&self, supervision: SupervisionSpec) {
        self.supervision.set(supervision);
    }

    pub fn actors(&self) -> Vec<ActorReport> {
        let chains = self.sources().into_iter().flat_map(|source| source.supervision.report());
        self.root.report().into_iter().chain(chains).collect()
    }

    /// Resolves if the root Supervisor fails. Nothing is left to restart it, so the process should exit.
    pub async fn failure(&self) -> Fault {
        loop {
            self.root_scope.check_for_stall(self.supervision.get().stall_timeout);
            if let Some(fault) = self.root_failure.borrow().clone() {
                return fault;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Drains and checkpoints every source. Returns the sources that did not manage to within `timeout`.
    pub async fn stop(&self, timeout: Duration) -> Vec<(String, Fault)> {
        self.root.retire();
        let sources = self.sources();
        let stopped = futures_util::future::join_all(sources.iter().map(|source| source.stop(timeout))).await;
        self.root.stop();
        self.root_scope.close();
        // Or a short run would never give back the space of what it has delivered.
        let _ = self
            .store
            .run(|store| {
                store.compact_batches();
                Ok(())
            })
            .await;
        let failure =
            |(source, outcome): (&SourceHandle, Result<(), Fault>)| Some((source.name().to_owned(), outcome.err()?));
        sources.iter().zip(stopped).filter_map(failure).collect()
    }
}

/// Starts the process-wide actors, and under them each source's Supervisor.
fn launch_shared(store: &Store, sources: &Arc<Mutex<Sources>>, generation: Generation) {
    let (store, sources, scope) = (store.lease(), sources.clone(), generation.scope.clone());
    let leased = store.clone();
    scope.on_close(move || leased.revoke());
    let coordinator = Mailbox::new(&scope, ActorKind::RecoveryCoordinator, ROOT);
    coordinator.address().spawn(async move {
        store.wait_for_revoked().await?;
        let shared = Shared {
            registry: Mailbox::new(&scope, ActorKind::SchemaRegistry, ROOT)
                .start(SchemaRegistry { store: store.clone() }),
            coordinator: coordinator.start(RecoveryCoordinator::new(store)),
        };
        let mut sources = sources.lock();
        sources.handles.iter().for_each(|source| supervise(source, &scope, &shared));
        sources.host = Some((scope, shared));
        generation.up();
        Ok(())
    });
}

fn supervise(source: &SourceHandle, scope: &Scope, shared: &Shared) {
    let (SourceHandle { supervision, slot }, shared, host) = (source.clone(), shared.clone(), scope.clone());
    let launch = Arc::new(move |generation| chain::launch(slot.clone(), shared.clone(), generation));
    scope.enter(move || supervision.start(&host, launch));
}
