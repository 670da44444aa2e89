//! Byte credits: the only bound on what waits between actors, since mailboxes have none.
//!
//! A size is known only after reading or encoding, so a pool may be overdrawn once: whoever sees room makes one batch
//! and then pays for it. That is also how a row larger than the budget passes, alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

use crate::model::Batch;

pub(crate) struct Credits {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
}

impl Credits {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), freed: Notify::new() })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub fn has_room(&self) -> bool {
        self.used() < self.limit
    }

    /// Leaves out a batch that cannot be released until more has been taken.
    pub fn has_room_beside(self: &Arc<Self>, held: &Funded) -> bool {
        let own = if Arc::ptr_eq(self, &held.credit.pool) { held.credit.bytes } else { 0 };
        self.used() - own < self.limit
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
        self.used.fetch_add(bytes, SeqCst);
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
        if before >= self.pool.limit && before - self.bytes < self.pool.limit {
            self.pool.freed.notify_waiters();
        }
    }
}

/// A batch with the credit that pays for it.
pub(crate) struct Funded {
    pub batch: Batch,
    credit: Credit,
}
