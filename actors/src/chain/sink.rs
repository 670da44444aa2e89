//! What a sink's Publishers share, and the probe that tells them whether it can be reached.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Chain, Slot};
use crate::credits::Credits;
use crate::ledger::{Cursor, Ledger};
use crate::mirror::{Marks, Mirror};
use crate::model::TableName;
use crate::publisher::Spool;
use crate::sink::{Connection, ConsumerLag, Transactions};
use crate::store::Store;
use crate::watch::Stopwatch;
use crate::{Fault, SinkSpec, witness};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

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
    pub(super) async fn open(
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

pub(crate) async fn probe_sink(chain: Arc<Chain>, sink: usize) -> Result<(), Fault> {
    let (state, subject) = (&chain.sinks[sink], format!("sink {}", chain.spec.sinks[sink].name));
    let mut previous = Instant::now();
    loop {
        let fault = witness::probe(&chain, sink).await?;
        state.unreachable.store(fault.is_some(), Relaxed);
        // A probe may vouch for the sink by a delivery since the previous one.
        let since = std::mem::replace(&mut previous, Instant::now());
        if fault.is_none() {
            *state.answered_after.lock() = Some(since);
        }
        chain.live.problem(&subject, fault);
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}
