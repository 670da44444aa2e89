//! Byte credits: the only bound on what waits between actors, since mailboxes have none.
//!
//! A size is known only after reading or encoding, so a pool may be overdrawn once: whoever sees room makes one batch
//! and then pays for it. That is also how a row larger than the budget passes, alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

use crate::model::Batch;
use crate::watch::Stopwatch;

/// Has no room until its limit is set.
#[derive(Default)]
pub(crate) struct Credits {
    limit: AtomicUsize,
    used: AtomicUsize,
    freed: Notify,
    /// Runs while there is no room.
    pub exhausted: Stopwatch,
}

impl Credits {
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, SeqCst);
        self.on_crossing();
    }

    fn on_crossing(&self) {
        self.exhausted.update(|| !self.has_room());
        self.freed.notify_waiters();
    }

    pub fn limit(&self) -> usize {
        self.limit.load(SeqCst)
    }

    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub fn has_room(&self) -> bool {
        self.used() < self.limit()
    }

    /// Leaves out a batch that cannot be released until more has been taken.
    pub fn has_room_beside(self: &Arc<Self>, held: &Funded) -> bool {
        let own = if Arc::ptr_eq(self, &held.credit.pool) { held.credit.bytes } else { 0 };
        self.used() - own < self.limit()
    }

    pub async fn room(&self) {
        loop {
            let freed = self.freed.notified();
            if self.has_room() {
                return;
            }
            freed.await;
        }
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Credit {
        let before = self.used.fetch_add(bytes, SeqCst);
        if (before + 1..=before + bytes).contains(&self.limit()) {
            self.on_crossing();
        }
        Credit { pool: self.clone(), bytes }
    }

    pub fn fund(self: &Arc<Self>, batch: Batch) -> Funded {
        Funded { credit: self.take(batch.footprint() + BOOKKEEPING_BYTES), batch }
    }
}

/// The messages, ledger entries and row lists that travel with even the smallest batch.
const BOOKKEEPING_BYTES: usize = 512;

pub(crate) struct Credit {
    pool: Arc<Credits>,
    bytes: usize,
}

impl Drop for Credit {
    fn drop(&mut self) {
        let before = self.pool.used.fetch_sub(self.bytes, SeqCst);
        if (before - self.bytes + 1..=before).contains(&self.pool.limit()) {
            self.pool.on_crossing();
        }
    }
}

/// A batch with the credit that pays for it.
pub(crate) struct Funded {
    pub batch: Batch,
    credit: Credit,
}
