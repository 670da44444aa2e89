//! One send, on its way to the thread that delivers a sink's records in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use wakeline_actors::Fault;
use wakeline_actors::format::Records;
use wakeline_actors::sink::Receipt;

/// Whether the jobs of one outlet may still leave.
#[derive(Clone, Default)]
pub struct Permit {
    /// Its whole connection is.
    closed: Arc<AtomicBool>,
    /// One of its jobs has, so the later ones must not overtake it.
    failed: Arc<AtomicBool>,
}

impl Permit {
    pub fn for_new_outlet(&self) -> Self {
        Self { closed: self.closed.clone(), failed: Arc::default() }
    }

    pub fn close(&self) {
        self.closed.store(true, SeqCst);
    }

    pub fn is_live(&self) -> bool {
        !self.closed.load(SeqCst) && !self.failed.load(SeqCst)
    }

    pub fn job(&self, records: Records, receipt: Receipt) -> Job {
        Job { records, receipt, permit: self.clone() }
    }
}

/// Dropping it reports a failure.
pub struct Job {
    pub records: Records,
    receipt: Receipt,
    permit: Permit,
}

impl Job {
    pub fn is_live(&self) -> bool {
        self.permit.is_live()
    }

    pub fn settle(self, outcome: Result<(), Fault>) {
        self.permit.failed.fetch_or(outcome.is_err(), SeqCst);
        self.receipt.settle(outcome);
    }
}
