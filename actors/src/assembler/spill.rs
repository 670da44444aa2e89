//! Open transactions, kept in the store until their outcome is known.
//!
//! The source sends an unfinished transaction again after a reconnect, so nothing here needs to be durable.
//! A rolled-back sub-transaction is only noted and is filtered out at the commit, which keeps the cost linear.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::Fault;
use crate::chain::Chain;
use crate::model::{Batch, Position, Table, Transaction};
use crate::store::{Durability, Key, Kind, Writes};

#[derive(Default)]
struct Open {
    batches: u64,
    bytes: u64,
    undone: HashSet<u64>,
}

pub(crate) struct Outcome {
    pub transaction: Transaction,
    pub through: Position,
    pub redescribed: Vec<(Arc<Table>, Arc<Table>)>,
}

/// A committed transaction on its way out of the store.
pub(crate) struct Replay {
    open: Open,
    next: u64,
    pub(super) outcome: Outcome,
}

pub(super) struct Spill {
    chain: Arc<Chain>,
    open: HashMap<u64, Open>,
}

impl Spill {
    pub async fn open(chain: Arc<Chain>) -> Result<Self, Fault> {
        let spill = Self { chain, open: HashMap::new() };
        spill.delete(Key::new(&spill.chain.spec.name, Kind::Spill)).await?;
        Ok(spill)
    }

    /// False if the disk has no room for it.
    pub async fn append(&mut self, transaction: u64, batch: &Batch) -> Result<bool, Fault> {
        if !self.chain.has_disk_room() {
            return Ok(false);
        }
        let key = self.key(transaction);
        let open = self.open.entry(transaction).or_default();
        let mut writes = Writes::default();
        writes.put_batch(key.number(open.batches), batch);
        {
            let mut figures = self.chain.live.lock();
            figures.open_transactions += u64::from(open.batches == 0);
            figures.spilled_bytes += batch.bytes() as u64;
        }
        open.batches += 1;
        open.bytes += batch.bytes() as u64;
        self.chain.store.apply(writes, Durability::Scratch).await?;
        Ok(true)
    }

    pub async fn abort(&mut self, transaction: u64, part: u64) -> Result<(), Fault> {
        if part != transaction {
            self.open.get_mut(&transaction).map(|open| open.undone.insert(part));
        } else if let Some(open) = self.open.remove(&transaction) {
            self.discard(transaction, &open).await?;
        }
        Ok(())
    }

    pub fn commit(&mut self, outcome: Outcome) -> Replay {
        Replay { open: self.open.remove(&outcome.transaction.id).unwrap_or_default(), next: 0, outcome }
    }

    pub async fn next(&self, replay: &mut Replay) -> Result<Option<Batch>, Fault> {
        if replay.next == replay.open.batches {
            self.discard(replay.outcome.transaction.id, &replay.open).await?;
            return Ok(None);
        }
        let key = self.key(replay.outcome.transaction.id).number(replay.next);
        replay.next += 1;
        let mut batch = self.chain.store.run(move |store| store.batch(&key)).await?;
        for table in &mut batch.tables {
            if let Some((_, described)) = replay.outcome.redescribed.iter().find(|(guessed, _)| guessed == table) {
                *table = described.clone();
            }
        }
        let parts = std::mem::replace(&mut batch.transactions, vec![replay.outcome.transaction.clone()]);
        batch.changes.retain_mut(|change| {
            let part = &parts[std::mem::take(&mut change.transaction) as usize];
            !replay.open.undone.contains(&part.id)
        });
        Ok(Some(batch))
    }

    async fn discard(&self, transaction: u64, open: &Open) -> Result<(), Fault> {
        if open.batches == 0 {
            return Ok(());
        }
        self.delete(self.key(transaction)).await?;
        let mut figures = self.chain.live.lock();
        figures.open_transactions -= 1;
        figures.spilled_bytes -= open.bytes;
        Ok(())
    }

    async fn delete(&self, prefix: Key) -> Result<(), Fault> {
        let mut writes = Writes::default();
        writes.delete_batches(prefix);
        self.chain.store.apply(writes, Durability::Scratch).await?;
        self.chain.store.reclaim();
        Ok(())
    }

    fn key(&self, transaction: u64) -> Key {
        Key::new(&self.chain.spec.name, Kind::Spill).number(transaction)
    }
}
