//! Says when a sink that asks for heartbeats is due its next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use crate::chain::Chain;
use crate::model::{Batch, Operation, Table, now_us};

pub(super) struct Heartbeats {
    stream: Arc<Table>,
    /// By sink.
    next: Vec<Instant>,
}

impl Heartbeats {
    pub fn new(chain: &Chain) -> Self {
        Self { stream: Arc::new(Table::heartbeats()), next: vec![Instant::now(); chain.sinks.len()] }
    }

    /// A heartbeat, and the sinks to send it to. One that takes nothing now gets none, so that they do not pile up.
    pub fn due(&mut self, chain: &Chain) -> Option<(Batch, Vec<usize>)> {
        let (now, mut sinks) = (Instant::now(), Vec::new());
        for (sink, next) in self.next.iter_mut().enumerate() {
            let is_taking = || !chain.holds_back(sink) && chain.sinks[sink].blocked_publishers.load(Relaxed) == 0;
            if let Some(interval) = chain.spec.sinks[sink].extras.heartbeat.filter(|_| *next <= now && is_taking()) {
                *next = (*next + interval).max(now + interval / 2);
                sinks.push(sink);
            }
        }
        (!sinks.is_empty()).then(|| {
            let mut batch = Batch::default();
            batch.push_synthetic(&self.stream, Operation::Message, 0, now_us().cast_unsigned(), [None]);
            (batch, sinks)
        })
    }
}
