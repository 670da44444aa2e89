//! The two orderly ends of a generation: a stop, and a halt at a table that `on_incompatible` will not have held.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Chain;
use crate::model::TableName;
use crate::status::HoldKind;
use crate::{Fault, assembler, connector, snapshotter};

/// How long a halt waits for the drain, once even a sink that does not answer has had the time to spool.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Halt {
    pub sink: String,
    pub table: TableName,
    pub kind: HoldKind,
    pub cause: String,
}

impl Halt {
    pub fn fault(&self) -> Fault {
        let is_schema = self.kind == HoldKind::Schema;
        let remedy = if is_schema { ". To go on, accept it with `wakeline schema accept`" } else { "" };
        Fault::definite(format!("{}: {}{remedy}", self.table, self.cause))
    }
}

impl Chain {
    /// Ends the generation with as little left undelivered, or to be repeated, as its sinks allow.
    /// A second caller waits for the first.
    pub async fn drain(&self) -> Result<(), Fault> {
        let drain = async || {
            // A snapshot's last chunks enter only while the log still moves.
            let chunks = self.snapshotter.ask(snapshotter::Message::Drain);
            let _ = timeout(self.spec.tuning().blocked_after / 2, chunks).await;
            self.connector.send(connector::Message::StopReading);
            self.assembler.ask(assembler::Message::Drain).await?;
            self.connector.ask(connector::Message::Finish).await
        };
        self.drained.get_or_init(drain).await.clone()
    }

    /// Drains, and returns the fault to end with. Of several halts, the first counts.
    pub fn halt(self: &Arc<Self>, halt: Halt) -> impl Future<Output = Result<(), Fault>> + use<> {
        let first = self.halting.get_or_init(|| halt);
        *self.lasting.last_halt.lock() = Some(first.clone());
        let (chain, fault) = (self.clone(), first.fault());
        async move {
            if !matches!(timeout(chain.spec.tuning().blocked_after + GRACE, chain.drain()).await, Ok(Ok(()))) {
                tracing::warn!(source = chain.spec.name, "its sinks did not finish, so some changes may be sent again");
            }
            Err(fault)
        }
    }
}
