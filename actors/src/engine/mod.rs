//! The engine as the program sees it: start it, ask it, stop it.

mod handle;
mod report;
mod schemas;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

pub use handle::{Refusal, SourceHandle};

use crate::chain::{self, Shared, Slot};
use crate::recovery::RecoveryCoordinator;
use crate::registry::SchemaRegistry;
use crate::runtime::{ActorKind, Mailbox, Scope};
use crate::status::ActorReport;
use crate::store::Store;
use crate::supervisor::{Generation, Supervision};
use crate::{Fault, SourceSpec, SupervisionSpec};

const ROOT: &str = "root";

pub struct Engine {
    sources: Arc<[SourceHandle]>,
    root: Arc<Supervision>,
    root_scope: Scope,
    root_failure: watch::Receiver<Option<Fault>>,
    stall_timeout: Duration,
    store: Store,
}

impl Engine {
    /// Must be called within an actix system.
    pub fn start(store: Store, sources: Vec<SourceSpec>, spec: SupervisionSpec) -> Self {
        let handle = |source: SourceSpec| SourceHandle {
            supervision: Supervision::new(&source.name, spec),
            slot: Arc::new(Slot {
                spec: Arc::new(source),
                store: store.for_owner(),
                decision: Mutex::default(),
                shared: Mutex::default(),
                chain: Mutex::default(),
            }),
        };
        let sources: Arc<[_]> = sources.into_iter().map(handle).collect();
        let (failed, root_failure) = watch::channel(None);
        let root_scope = Scope::new(ROOT.into(), move |_, fault| drop(failed.send(Some(fault))));
        let root = Supervision::new(ROOT, spec);

        let (supervision, scope, supervised) = (root.clone(), root_scope.clone(), sources.clone());
        let shared_store = store.clone();
        let launch = Arc::new(move |generation| launch_shared(&shared_store, &supervised, generation));
        root_scope.enter(move || supervision.start(&scope, launch));
        Self { sources, root, root_scope, root_failure, stall_timeout: spec.stall_timeout, store }
    }

    pub fn sources(&self) -> &[SourceHandle] {
        &self.sources
    }

    pub fn actors(&self) -> Vec<ActorReport> {
        let chains = self.sources.iter().flat_map(|source| source.supervision.report());
        self.root.report().into_iter().chain(chains).collect()
    }

    /// Resolves if the root Supervisor fails. Nothing is left to restart it, so the process should exit.
    pub async fn failure(&self) -> Fault {
        loop {
            self.root_scope.check_for_stall(self.stall_timeout);
            if let Some(fault) = self.root_failure.borrow().clone() {
                return fault;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Drains and checkpoints every source. Returns the sources that did not manage to within `timeout`.
    pub async fn stop(&self, timeout: Duration) -> Vec<(String, Fault)> {
        self.root.retire();
        let stopped = futures_util::future::join_all(self.sources.iter().map(|source| source.stop(timeout))).await;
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
        self.sources.iter().zip(stopped).filter_map(failure).collect()
    }
}

/// Starts the process-wide actors, and under them each source's Supervisor.
fn launch_shared(store: &Store, sources: &Arc<[SourceHandle]>, generation: Generation) {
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
        for source in sources.iter() {
            let (slot, shared) = (source.slot.clone(), shared.clone());
            source
                .supervision
                .start(&scope, Arc::new(move |generation| chain::launch(slot.clone(), shared.clone(), generation)));
        }
        generation.up();
        Ok(())
    });
}
