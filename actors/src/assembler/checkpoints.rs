//! Reports the sinks' progress to the RecoveryCoordinator, many deliveries at a time, and passes its answer on.

use std::sync::Arc;
use std::time::Duration;

use super::Message;
use crate::chain::Chain;
use crate::connector;
use crate::ledger::Cursor;
use crate::recovery::{self, Checkpoint};
use crate::runtime::Reply;
use crate::store::{Key, Kind, Writes};

const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Checkpoints {
    chain: Arc<Chain>,
    /// Only one at a time, so that they are stored in order.
    under_way: bool,
    reported: (Vec<Cursor>, Vec<u64>, bool),
    /// Who waits for the final one.
    waiting: Option<Reply<()>>,
}

impl Checkpoints {
    pub fn new(chain: Arc<Chain>) -> Self {
        chain.assembler.send_after(BUSY_INTERVAL, Message::Tick);
        Self { chain, under_way: false, reported: Default::default(), waiting: None }
    }

    pub fn tick(&mut self, active: bool) {
        let busy = active || self.chain.sinks.iter().any(|sink| !sink.ledger.is_drained());
        self.chain.assembler.send_after(if busy { BUSY_INTERVAL } else { IDLE_INTERVAL }, Message::Tick);
        self.start();
    }

    pub fn last(&mut self, reply: Reply<()>) {
        self.waiting = Some(reply);
        self.start();
    }

    pub fn finished(&mut self) {
        self.under_way = false;
        if self.waiting.is_some() {
            self.start();
        }
    }

    fn start(&mut self) {
        if self.under_way {
            return;
        }
        let (chain, mut writes, mut cursors) = (self.chain.clone(), Writes::default(), Vec::new());
        for (sink, spec) in chain.sinks.iter().zip(&chain.spec.sinks) {
            let (cursor, due, bookmark) = sink.ledger.checkpoint();
            if let Some(bookmark) = bookmark {
                writes.put(Key::new(&chain.spec.name, Kind::Bookmark).text(&spec.name), &bookmark);
            }
            cursors.push(cursor);
            writes.append(due);
        }
        let spool_floors = chain.sinks.iter().flat_map(|sink| sink.spool.floors()).collect();
        let state = (cursors, spool_floors, chain.retains_too_much());
        let last = self.waiting.take();
        if state == self.reported && writes.is_empty() && last.is_none() {
            return;
        }
        self.under_way = true;
        self.reported = state.clone();
        let checkpoint = Checkpoint { cursors: state.0, writes, spool_floors: state.1, retains_too_much: state.2 };
        let owner = chain.owner.clone();
        let stored = chain.shared.coordinator.ask(move |reply| recovery::Message::Checkpoint(owner, checkpoint, reply));
        self.chain.assembler.spawn(async move {
            if let Some(position) = stored.await?? {
                chain.connector.ask(|reply| connector::Message::Confirm(position, reply)).await?;
            }
            chain.assembler.send(Message::Checkpointed);
            last.map(|reply| reply.send(()));
            Ok(())
        });
    }
}
