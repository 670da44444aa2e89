//! An actor's state as others see it. It is shared rather than asked for, so that a stuck actor still shows.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, utoipa::ToSchema)]
pub enum ActorKind {
    Supervisor,
    Connector,
    TransactionAssembler,
    Publisher,
    Snapshotter,
    SchemaRegistry,
    RecoveryCoordinator,
}

#[derive(Clone, Copy)]
pub(crate) struct Vitals {
    pub state: &'static str,
    pub last_progress: Option<Instant>,
}

pub(crate) struct Probe {
    pub kind: ActorKind,
    pub name: String,
    queue: AtomicUsize,
    vitals: Mutex<Vitals>,
    /// When each step in progress began: one for the mailbox, and one for each task that takes steps.
    steps: Mutex<Vec<Instant>>,
}

impl Probe {
    pub(super) fn new(kind: ActorKind, name: String) -> Self {
        let vitals = Mutex::new(Vitals { state: "running", last_progress: None });
        Self { kind, name, queue: AtomicUsize::new(0), vitals, steps: Mutex::default() }
    }

    pub(super) fn enqueue(&self) {
        self.queue.fetch_add(1, Relaxed);
    }

    pub(super) fn dequeue(&self) {
        self.queue.fetch_sub(1, Relaxed);
    }

    pub fn queue(&self) -> usize {
        self.queue.load(Relaxed)
    }

    pub fn vitals(&self) -> Vitals {
        *self.vitals.lock()
    }

    pub fn set_state(&self, state: &'static str) {
        self.vitals.lock().state = state;
    }

    /// Runs work that counts as a stall if it outlasts the timeout. It must not be cancelled half-way.
    pub async fn step<T>(&self, work: impl Future<Output = T>) -> T {
        let began = Instant::now();
        self.steps.lock().push(began);
        super::failpoint::pass(self.kind, &self.name).await;
        let outcome = work.await;
        let mut steps = self.steps.lock();
        if let Some(index) = steps.iter().position(|&step| step == began) {
            steps.remove(index);
        }
        self.vitals.lock().last_progress = Some(began);
        outcome
    }

    pub(super) fn busy_since(&self) -> Option<Instant> {
        self.steps.lock().first().copied()
    }
}
