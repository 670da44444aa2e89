//! One generation of a group of actors, on a thread of its own.
//!
//! A blocked thread cannot be killed, only abandoned, and it may wake up after its successor has started. So closing a
//! scope does not rely on that thread: the closers, run by the caller, take away its sinks and its store.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::host::Thread;
use super::{ActorKind, Probe};
use crate::Fault;

type Closer = Box<dyn FnOnce() + Send>;
type OnFailure = Box<dyn FnOnce(Arc<Probe>, Fault) + Send>;

struct Shared {
    thread: Thread,
    probes: Mutex<Vec<Arc<Probe>>>,
    /// Only the first failure is told: the rest follow from it.
    on_failure: Mutex<Option<OnFailure>>,
    /// `None` once closed.
    closers: Mutex<Option<Vec<Closer>>>,
}

#[derive(Clone)]
pub(crate) struct Scope(Arc<Shared>);

impl Scope {
    pub fn new(thread_name: String, on_failure: impl FnOnce(Arc<Probe>, Fault) + Send + 'static) -> Self {
        Self(Arc::new(Shared {
            thread: Thread::start(thread_name),
            probes: Mutex::default(),
            on_failure: Mutex::new(Some(Box::new(on_failure))),
            closers: Mutex::new(Some(Vec::new())),
        }))
    }

    /// Runs `build` on the scope's thread.
    pub fn enter(&self, build: impl FnOnce() + Send + 'static) {
        self.0.thread.enter(build);
    }

    pub(super) fn probe(&self, kind: ActorKind, name: String) -> Arc<Probe> {
        let probe = Arc::new(Probe::new(kind, name));
        self.0.probes.lock().push(probe.clone());
        probe
    }

    pub fn probes(&self) -> Vec<Arc<Probe>> {
        self.0.probes.lock().clone()
    }

    pub fn watch(&self, probe: Arc<Probe>, task: impl Future<Output = Result<(), Fault>> + 'static) {
        let scope = self.clone();
        self.0.thread.spawn(async move {
            let outcome = AssertUnwindSafe(task).catch_unwind().await.unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                Err(Fault::transient(format!("the {:?} panicked: {}", probe.kind, text.unwrap_or("no message"))))
            });
            if let Err(fault) = outcome {
                scope.fail(&probe, fault);
            }
        });
    }

    pub fn fail(&self, probe: &Arc<Probe>, fault: Fault) {
        let on_failure = self.0.on_failure.lock().take();
        if let Some(on_failure) = on_failure {
            on_failure(probe.clone(), fault);
        }
    }

    /// Fails the scope if a step is overdue.
    pub fn check_for_stall(&self, timeout: Duration) {
        let probes = self.probes();
        let steps = || probes.iter().filter_map(|probe| Some((probe.busy_since()?, probe)));
        // A blocked thread stops every step on it, and the culprit is the one that began last.
        let stuck = steps().filter(|(since, _)| since.elapsed() > timeout / 2).max_by_key(|(since, _)| *since);
        if let Some((_, probe)) = stuck.filter(|_| steps().any(|(since, _)| since.elapsed() > timeout)) {
            self.fail(probe, Fault::transient(format!("the {:?} stalled for {timeout:?}", probe.kind)));
        }
    }

    /// Runs `closer` when the scope closes, or now if it has.
    pub fn on_close(&self, closer: impl FnOnce() + Send + 'static) {
        let mut closers = self.0.closers.lock();
        match &mut *closers {
            Some(closers) => closers.push(Box::new(closer)),
            None => {
                drop(closers);
                closer();
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        self.0.closers.lock().is_none()
    }

    pub fn close(&self) {
        self.0.on_failure.lock().take();
        let closers = self.0.closers.lock().take();
        closers.into_iter().flatten().for_each(|closer| closer());
        self.0.thread.stop();
    }
}
