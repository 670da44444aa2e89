//! Reports the sinks' progress to the RecoveryCoordinator, and passes its answer on to the source.

use std::sync::atomic::Ordering::Relaxed;

use crate::chain::Chain;
use crate::ledger::Cursor;
use crate::recovery::{self, Checkpoint};
use crate::store::Writes;
use crate::{Fault, connector};

/// What the last checkpoint said. It is kept behind a lock, so that checkpoints are stored in order.
#[derive(Default)]
pub(crate) struct Stored {
    pub cursors: Vec<Cursor>,
    /// The spools' floors, whether the source retained too much, and the ceiling.
    limits: (Vec<u64>, bool, u64),
    pub confirmed: u64,
    /// The id of an exactly-once sink's latest commit.
    pub last_commit: u64,
}

impl Stored {
    pub fn new(confirmed: u64, last_commit: u64) -> Self {
        Self { confirmed, last_commit, ..Self::default() }
    }
}

/// Syncs `writes`, and after them all that the ledgers have passed. Does nothing if nothing is new.
pub(crate) async fn store(chain: &Chain, stored: &mut Stored, mut writes: Writes) -> Result<(), Fault> {
    let (mut cursors, mut ceiling, retains_too_much) = (Vec::new(), u64::MAX, chain.retains_too_much());
    for (index, (sink, spec)) in chain.sinks.iter().zip(&chain.spec.sinks).enumerate() {
        let progress = sink.ledger.checkpoint();
        cursors.push(progress.cursor);
        if stored.cursors.get(index) != Some(&progress.cursor) || !progress.is_bare() || !writes.is_empty() {
            progress.record(&chain.spec.name, &spec.name, &mut writes);
        }
        // A sink that cannot commit must not make the source keep its log for ever.
        let is_stuck = sink.unreachable.load(Relaxed) || sink.blocked_publishers.load(Relaxed) > 0;
        if !(is_stuck && retains_too_much) {
            ceiling = ceiling.min(sink.ceiling.load(Relaxed));
        }
    }
    let limits = (chain.spool_floors(), retains_too_much, ceiling);
    if writes.is_empty() && limits == stored.limits {
        return Ok(());
    }
    let checkpoint =
        Checkpoint { cursors: cursors.clone(), writes, spool_floors: limits.0.clone(), retains_too_much, ceiling };
    (stored.cursors, stored.limits) = (cursors, limits);
    let message = |owner, reply| recovery::Message::Checkpoint(owner, checkpoint, reply);
    if let Some(position) = chain.ask_coordinator(message).await? {
        stored.confirmed = position;
        chain.connector.send(connector::Message::Confirm(position));
    }
    Ok(())
}
