//! What makes the scripted sink exactly-once: transactions that are fenced as Kafka's are.

use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use tokio::task::spawn_local;

use super::Plant;
use super::chance::one_in;
use super::format::Delivery;
use super::sink::{Outage, Wire};
use super::trace::{note, reach, violation};
use super::world::{Step, World, world};
use crate::Fault;
use crate::sink::{KeptChanges, KeptState, Transactions};

/// A broker's side of the transactions.
#[derive(Default)]
pub struct Coordinator {
    /// Counts the recalls. Only the connection that made the last may write.
    epoch: u64,
    pub state: KeptState,
    pub records: Vec<Delivery>,
    changes: KeptChanges,
}

impl Coordinator {
    fn discard(&mut self) {
        self.records.clear();
        self.changes.clear();
    }
}

impl Wire {
    pub fn check_fence(&self, world: &World) -> Result<(), Fault> {
        match self.state.epoch.load(Relaxed) {
            0 => violation!("sink {} was written to before its state was recalled, or after an abort", self.sink),
            epoch if epoch == world.brokers[self.sink].coordinator.epoch => return Ok(()),
            _ => reach("a fenced writer"),
        }
        Err(Fault::transient("the simulated sink has a newer writer"))
    }

    async fn call(&self, step: Step, work: impl FnOnce(&mut World) + Send) -> Result<(), Fault> {
        if self.state.unsettled.load(Relaxed) > 0 {
            violation!("sink {} was asked to {step:?} while records were under way", self.sink);
        }
        world(|world| self.check(world))?;
        self.travel(&[]).await;
        world(|world| {
            self.check(world).and_then(|()| self.check_fence(world))?;
            world.step(&self.process, step, work)
        })
    }

    fn take_effect(&self, world: &mut World) {
        let Coordinator { state, records, changes, .. } = &mut world.brokers[self.sink].coordinator;
        if world.schedule.plant == Some(Plant::StateNotCommitted) && !records.is_empty() {
            changes.clear();
        }
        for (name, text) in changes.drain(..) {
            if name == "head" {
                let rewinds = text.as_deref().and_then(|head| head.split_once("\"rewinds\":")).unwrap_or_default().1;
                note!("sink {} commits, with the rewinds {rewinds}", self.sink);
                // Its held rows count as spooled, though its sender may be gone before it stores them.
                world.judge.has_spooled |= rewinds.contains(r#""debts":[{"#);
            }
            match text {
                Some(text) => state.insert(name, text),
                None => state.remove(&name),
            };
        }
        world.judge.committed(&world.database, self.sink, &std::mem::take(records));
    }
}

#[async_trait]
impl Transactions for Wire {
    async fn recall(&self) -> Result<KeptState, Fault> {
        if let Some((Outage::Blocked(None), _)) = world(|world| world.brokers[self.sink].outage()) {
            return Err(Fault::transient("the simulated sink does not answer"));
        }
        self.travel(&[]).await;
        world(|world| {
            self.check(world)?;
            world.step(&self.process, Step::Fence, |world| {
                note!("node {} fences sink {}", self.process.node(), self.sink);
                let coordinator = &mut world.brokers[self.sink].coordinator;
                coordinator.epoch += 1;
                coordinator.discard();
                self.state.epoch.store(coordinator.epoch, Relaxed);
                coordinator.state.clone()
            })
        })
    }

    async fn stage(&self, changes: KeptChanges) -> Result<(), Fault> {
        self.call(Step::Stage, |world| world.brokers[self.sink].coordinator.changes.extend(changes)).await
    }

    async fn commit(&self) -> Result<(), Fault> {
        /// A request that has left may be carried out though its sender has gone, until the next recall.
        struct Request(Option<Wire>);
        impl Drop for Request {
            fn drop(&mut self) {
                let Some(wire) = self.0.take().filter(|_| super::world::is_running() && one_in(2)) else { return };
                spawn_local(async move {
                    wire.travel(&[]).await;
                    world(|world| {
                        if wire.check_fence(world).is_ok() {
                            reach("a commit that outlived its sender");
                            wire.take_effect(world);
                        }
                    });
                });
            }
        }
        let mut request = Request(world(|world| self.check(world).is_ok()).then(|| self.clone()));
        let outcome = self.call(Step::Commit, |world| self.take_effect(world)).await;
        request.0 = None;
        outcome
    }

    async fn abort(&self) -> Result<(), Fault> {
        reach("an aborted transaction");
        self.call(Step::Abort, |world| world.brokers[self.sink].coordinator.discard()).await?;
        self.state.epoch.store(0, Relaxed);
        Ok(())
    }
}
