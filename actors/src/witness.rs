//! For a sink that can lose what it has acknowledged, as a server that keeps its tables in memory does.
//!
//! Before its first acknowledgement such a sink stores a witness: something by which it can ask later whether that
//! delivery still stands. While it does not, the sink's probe fails with a gap and the sink takes nothing. Settling the
//! gap stores the snapshots first and forgets the witness second, so a crash in between only finds the gap again.

use crate::chain::Chain;
use crate::recovery::{SnapshotRequest, report_gap};
use crate::source::Selection;
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, FaultKind, GapPolicy};

/// One sink's. Its calls block.
#[derive(Clone)]
pub struct Witness {
    store: Store,
    key: Key,
}

impl Witness {
    pub(crate) fn of(chain: &Chain, sink: usize) -> Self {
        let key = Key::new(&chain.spec.name, Kind::Witness).text(&chain.spec.sinks[sink].name);
        Self { store: chain.store.clone(), key }
    }

    pub fn get(&self) -> Result<Option<String>, Fault> {
        self.store.get(&self.key)
    }

    /// Durable no later than any cursor that moves after it.
    pub fn set(&self, witness: &str) -> Result<(), Fault> {
        self.store.put(self.key.clone(), &witness, Durability::Logged)
    }
}

/// Asks whether the sink can be reached, and settles its gap if `on_gap` allows that.
pub(crate) async fn probe(chain: &Chain, sink: usize) -> Result<Option<Fault>, Fault> {
    let (fault, action) = (chain.sinks[sink].connection.probe().await.err(), chain.spec.tuning().on_gap);
    match fault {
        Some(Fault { kind: FaultKind::Gap, message }) if action != GapPolicy::Halt => {
            settle(chain, sink, &message, action).await.map(|()| None)
        }
        fault => Ok(fault),
    }
}

/// Settles the gaps that sinks wait at. False if there is none.
pub(crate) async fn recover(chain: &Chain, action: GapPolicy) -> Result<bool, Fault> {
    let mut found = false;
    for (sink, spec) in chain.spec.sinks.iter().enumerate() {
        let subject = format!("sink {}", spec.name);
        let gap = chain.live.lock().problems.get(&subject).filter(|fault| fault.kind == FaultKind::Gap).cloned();
        if let Some(gap) = gap {
            settle(chain, sink, &gap.message, action).await?;
            chain.live.problem(&subject, None);
            found = true;
        }
    }
    Ok(found)
}

async fn settle(chain: &Chain, sink: usize, reason: &str, action: GapPolicy) -> Result<(), Fault> {
    report_gap(&chain.spec.name, Some(&chain.spec.sinks[sink].name), None, reason, action);
    if action == GapPolicy::Resnapshot {
        let selections = chain.live.lock().tables.iter().map(Selection::whole).collect();
        chain.snapshot(SnapshotRequest { selections, sinks: vec![sink], truncate: false }).await?;
    }
    let mut writes = Writes::default();
    writes.delete(Witness::of(chain, sink).key);
    chain.store.apply(writes, Durability::Synced).await
}
