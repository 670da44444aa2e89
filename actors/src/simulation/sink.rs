//! A sink that keeps the contract of [`Outlet::send`] and no more: it is slow, answers out of order, and may fail
//! having stored all, some or none of what it was sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use super::chance::{dawdle, millis, one_in};
use super::format::Delivery;
use super::host::Process;
use super::setup::SinkSetup;
use super::trace::reach;
use super::transactions::Coordinator;
use super::world::{Step, World, world};
use crate::Fault;
use crate::format::{Record, Records, Undeliverable};
use crate::sink::{Connection, ExactlyOnce, Outlet, Receipt, Sink, Transactions};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// Every call fails.
    Down,
    /// It answers probes, and lets records wait: those of one table, or all.
    Blocked(Option<usize>),
}

/// The far end of a sink.
#[derive(Default)]
pub struct Broker {
    pub outage: Option<(Outage, Instant)>,
    /// A table of which it refuses some rows.
    pub refuses: Option<usize>,
    pub coordinator: Coordinator,
}

impl Broker {
    pub fn outage(&self) -> Option<(Outage, Instant)> {
        self.outage.filter(|(_, until)| *until > Instant::now())
    }
}

pub struct ScriptedSink {
    pub index: usize,
    pub setup: SinkSetup,
}

impl Sink for ScriptedSink {
    fn orders_by_topic(&self) -> bool {
        self.setup.by_topic
    }

    fn exactly_once(&self) -> Option<ExactlyOnce> {
        let max_bytes = self.setup.transaction_bytes?;
        Some(ExactlyOnce { place: "the simulated sink".into(), max_bytes, max_time: Duration::MAX })
    }

    fn connection(&self) -> Arc<dyn Connection> {
        Arc::new(Wire {
            sink: self.index,
            is_exact: self.exactly_once().is_some(),
            process: Process::current(),
            state: Arc::default(),
        })
    }
}

#[derive(Clone)]
pub struct Wire {
    pub sink: usize,
    is_exact: bool,
    pub process: Process,
    pub state: Arc<WireState>,
}

#[derive(Default)]
pub struct WireState {
    is_closed: AtomicBool,
    /// The coordinator's, as of this connection's recall.
    pub epoch: AtomicU64,
    /// How many receipts are open.
    pub unsettled: AtomicU64,
}

impl Wire {
    pub fn check(&self, world: &World) -> Result<(), Fault> {
        match world.brokers[self.sink].outage() {
            _ if self.state.is_closed.load(Relaxed) || !self.process.is_alive() => {
                Err(Fault::transient("it is closed"))
            }
            Some((Outage::Down, _)) => Err(Fault::transient("the simulated sink is down")),
            _ => Ok(()),
        }
    }

    /// Takes as long as the way to the broker does.
    pub async fn travel(&self, records: &[Delivery]) {
        sleep(millis(0..world(|world| world.setup.sinks[self.sink].latency_ms))).await;
        while let Some((Outage::Blocked(table), until)) = world(|world| world.brokers[self.sink].outage())
            && (table.is_none() || records.iter().any(|record| record.table == table))
        {
            sleep_until(until).await;
        }
    }

    fn deliver(&self, world: &mut World, mut records: &[Delivery]) -> Result<(), Fault> {
        self.check(world)?;
        if self.is_exact {
            self.check_fence(world)?;
        }
        // In two steps now and then, so that a fault can fall within one call.
        while !records.is_empty() {
            let (now, later) =
                records.split_at(if one_in(3) { fastrand::usize(1..=records.len()) } else { records.len() });
            world.step(&self.process, Step::Deliver, |world| match self.is_exact {
                true => world.brokers[self.sink].coordinator.records.extend_from_slice(now),
                false => world.judge.arrived(&world.database, self.sink, now),
            })?;
            records = later;
        }
        Ok(())
    }

    /// Ends at the first failure, which drops the receipts of all that follows.
    async fn carry(self, mut flights: mpsc::UnboundedReceiver<(Vec<Delivery>, Receipt)>) {
        while let Some((records, receipt)) = flights.recv().await {
            self.travel(&records).await;
            if let Err(fault) = world(|world| self.deliver(world, &records)) {
                if !self.state.is_closed.load(Relaxed) {
                    world(|world| world.judge.allow_repeats());
                }
                return receipt.settle(Err(fault));
            }
            spawn_local(async {
                dawdle().await;
                receipt.settle(Ok(()));
            });
        }
    }
}

#[async_trait]
impl Connection for Wire {
    async fn probe(&self) -> Result<(), Fault> {
        world(|world| self.check(world))
    }

    async fn open(&self, _: Option<&str>) -> Result<Box<dyn Outlet>, Fault> {
        dawdle().await;
        world(|world| self.check(world))?;
        let (flights, carried) = mpsc::unbounded_channel();
        spawn_local(self.clone().carry(carried));
        Ok(Box::new(Spout { sink: self.sink, state: self.state.clone(), flights }))
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        self.is_exact.then_some(self)
    }

    fn close(&self) {
        self.state.is_closed.store(true, Relaxed);
        if self.process.is_alive() {
            world(|world| world.judge.generation_ended(self.process.is_blocked()));
        }
    }
}

struct Spout {
    sink: usize,
    state: Arc<WireState>,
    flights: mpsc::UnboundedSender<(Vec<Delivery>, Receipt)>,
}

impl Outlet for Spout {
    fn admit(&self, records: &Records, record: &Record) -> Result<(), Undeliverable> {
        let Some(refused) = world(|world| world.brokers[self.sink].refuses) else { return Ok(()) };
        let Delivery { table, key, .. } = Delivery::read(records, record);
        if table != Some(refused) || key % 2 == 0 {
            return Ok(());
        }
        reach("a refused row");
        Err(Undeliverable("the simulated sink refuses odd keys".into()))
    }

    fn send(&mut self, records: Records, receipt: Receipt) {
        let state = self.state.clone();
        state.unsettled.fetch_add(1, Relaxed);
        let receipt = Receipt::new(move |outcome| {
            state.unsettled.fetch_sub(1, Relaxed);
            receipt.settle(outcome);
        });
        let _ = self.flights.send((Delivery::read_all(&records), receipt));
    }
}
