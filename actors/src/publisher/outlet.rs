//! Opens a Publisher's outlet, and opens it again after a failure.
//!
//! A sink's faults are retried here rather than by the Supervisor, so that the source and the other sinks go on.

use std::sync::Arc;
use std::time::Duration;

use super::Message;
use crate::Fault;
use crate::chain::Chain;
use crate::runtime::Address;
use crate::sink::Outlet;
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::supervisor::backoff;

pub(crate) struct Opened {
    outlet: Box<dyn Outlet>,
    repartitioned: Option<String>,
}

pub(super) struct Opener {
    chain: Arc<Chain>,
    sink: usize,
    topic: Option<String>,
    address: Address<Message>,
    outlet: Option<Box<dyn Outlet>>,
    opening: bool,
    failures: u32,
    accept_partitions: bool,
}

impl Opener {
    pub fn new(chain: Arc<Chain>, sink: usize, topic: Option<String>, address: Address<Message>) -> Self {
        Self { chain, sink, topic, address, outlet: None, opening: false, failures: 0, accept_partitions: false }
    }

    pub fn topic(&self) -> Option<&str> {
        self.topic.as_deref()
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    /// The outlet if it is open. Otherwise a [`Message::Opened`] will come.
    pub fn outlet(&mut self) -> Option<&mut dyn Outlet> {
        if self.outlet.is_none() && !std::mem::replace(&mut self.opening, true) {
            let (chain, sink, topic, accept) =
                (self.chain.clone(), self.sink, self.topic.clone(), self.accept_partitions);
            // A failed attempt costs a sink little, so the wait stays short.
            let wait = if self.has_failed() { backoff(self.failures.min(3)) } else { Duration::ZERO };
            self.address.post(async move {
                tokio::time::sleep(wait).await;
                Message::Opened(open(&chain, sink, topic, accept).await)
            });
        }
        self.outlet.as_mut().map(|outlet| &mut **outlet as &mut dyn Outlet)
    }

    /// Returns why the topic may not be written to until its new partition count is accepted.
    pub fn opened(&mut self, opened: Result<Opened, Fault>) -> Option<String> {
        self.opening = false;
        let Opened { outlet, repartitioned } = opened.map_err(|fault| self.fail(fault)).ok()?;
        self.outlet = Some(outlet);
        self.accept_partitions &= repartitioned.is_some();
        if repartitioned.is_some() {
            self.succeed();
        }
        repartitioned
    }

    pub fn reopen(&mut self, accept_partitions: bool) {
        self.outlet = None;
        self.accept_partitions = accept_partitions;
    }

    pub fn fail(&mut self, fault: Fault) {
        self.outlet = None;
        self.failures += 1;
        self.chain.sink_problem(self.sink, &self.subject(), fault);
    }

    pub fn succeed(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            self.chain.live.problem(&self.subject(), None);
        }
    }

    fn subject(&self) -> String {
        format!("publishing to {}", self.address.probe.name)
    }
}

async fn open(chain: &Chain, sink: usize, topic: Option<String>, accept: bool) -> Result<Opened, Fault> {
    let outlet = chain.sinks[sink].connection.open(topic.as_deref()).await?;
    let Some((topic, partitions)) = topic.zip(outlet.partitions()) else {
        return Ok(Opened { outlet, repartitioned: None });
    };
    let key = Key::new(&chain.spec.name, Kind::Partitions).text(&chain.spec.sinks[sink].name).text(&topic);
    let compare = move |store: &Store| match store.get::<u32>(&key)? {
        Some(known) if known == partitions => Ok(None),
        Some(known) if !accept => Ok(Some(format!(
            "the topic {topic} has gone from {known} to {partitions} partitions, which would reorder its keys"
        ))),
        _ => {
            let mut writes = Writes::default();
            writes.put(key, &partitions);
            store.write(writes, Durability::Logged).map(|()| None)
        }
    };
    Ok(Opened { outlet, repartitioned: chain.store.run(compare).await? })
}
