//! Says when to take a checkpoint, so that each covers many deliveries.

use std::sync::Arc;
use std::time::Duration;

use super::Message;
use crate::chain::Chain;
use crate::checkpoint;
use crate::runtime::Reply;
use crate::store::Writes;

const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Checkpoints {
    chain: Arc<Chain>,
}

impl Checkpoints {
    pub fn new(chain: Arc<Chain>) -> Self {
        chain.assembler.send_after(BUSY_INTERVAL, Message::Tick);
        Self { chain }
    }

    pub fn tick(&self, active: bool) {
        let busy = active || self.chain.sinks.iter().any(|sink| !sink.ledger.is_drained());
        self.chain.assembler.send_after(if busy { BUSY_INTERVAL } else { IDLE_INTERVAL }, Message::Tick);
        if self.chain.checkpoint.try_lock().is_ok() {
            self.start(None);
        }
    }

    /// Answers once it is stored, and its confirmation is with the Connector.
    pub fn start(&self, reply: Option<Reply<()>>) {
        let chain = self.chain.clone();
        self.chain.assembler.spawn(async move {
            checkpoint::store(&chain, &mut *chain.checkpoint.lock().await, Writes::default()).await?;
            reply.map(|reply| reply.send(()));
            Ok(())
        });
    }
}
