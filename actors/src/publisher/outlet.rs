//! Opens a Publisher's outlets, and opens them again after a failure.
//!
//! A sink's faults are retried here rather than by the Supervisor, so that the source and the other sinks go on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::Message;
use super::fan::Outlets;
use crate::Fault;
use crate::chain::Chain;
use crate::runtime::Address;
use crate::sink::Outlet;
use crate::store::{Durability, Key, Kind, Store};
use crate::supervisor::backoff;

pub(crate) struct Opened {
    topic: Option<Arc<str>>,
    outlet: Box<dyn Outlet>,
    repartitioned: Option<String>,
}

pub(super) struct Opener {
    chain: Arc<Chain>,
    sink: usize,
    topic: Option<Arc<str>>,
    address: Address<Message>,
    outlets: Option<Outlets>,
    opening: usize,
    failures: u32,
    /// Topics that may not be written to until their new partition count is accepted, and why.
    repartitioned: HashMap<Arc<str>, String>,
    accepted: HashSet<Arc<str>>,
}

impl Opener {
    pub fn new(chain: Arc<Chain>, sink: usize, topic: Option<String>, address: Address<Message>) -> Self {
        let (topic, repartitioned, accepted) = (topic.map(Into::into), HashMap::new(), HashSet::new());
        Self { chain, sink, topic, address, outlets: None, opening: 0, failures: 0, repartitioned, accepted }
    }

    /// The Publisher's own, if it has just one.
    pub fn topic(&self) -> Option<&str> {
        self.topic.as_deref()
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn repartitioned(&self, topic: &str) -> Option<&String> {
        self.repartitioned.get(topic)
    }

    /// `None` while it waits for a [`Message::Opened`].
    pub fn outlets(&mut self) -> Option<&mut Outlets> {
        if self.outlets.is_none() && self.opening == 0 {
            if self.topic.is_none() && self.chain.spec.sinks[self.sink].sink.has_topics() {
                self.outlets = Some(Outlets::Fan(HashMap::new()));
            } else {
                self.open(self.topic.clone());
            }
        }
        self.outlets.as_mut().filter(|_| self.opening == 0)
    }

    /// Opens those of the topics that have no outlet, all at once.
    pub fn open_topics(&mut self, topics: BTreeSet<Arc<str>>) {
        for topic in topics {
            if matches!(&self.outlets, Some(Outlets::Fan(open)) if !open.contains_key(&topic)) {
                self.open(Some(topic));
            }
        }
    }

    fn open(&mut self, topic: Option<Arc<str>>) {
        self.opening += 1;
        let (chain, sink) = (self.chain.clone(), self.sink);
        let accept = topic.as_ref().is_some_and(|topic| self.accepted.contains(topic));
        // A failed attempt costs a sink little, so the wait stays short.
        let wait = if self.has_failed() { backoff(self.failures.min(3)) } else { Duration::ZERO };
        self.address.post(async move {
            tokio::time::sleep(wait).await;
            Message::Opened(open(&chain, sink, topic, accept).await)
        });
    }

    pub fn opened(&mut self, opened: Result<Opened, Fault>) {
        self.opening -= 1;
        let Opened { topic, outlet, repartitioned } = match opened {
            Ok(opened) => opened,
            // Other topics' outlets stay: they may have records under way.
            Err(fault) => return self.note_failure(fault),
        };
        let is_barred = repartitioned.is_some();
        match (topic.clone(), repartitioned) {
            (Some(topic), Some(cause)) => {
                self.repartitioned.insert(topic, cause);
                self.succeed();
            }
            (Some(topic), None) => drop((self.repartitioned.remove(&topic), self.accepted.remove(&topic))),
            (None, _) => {}
        }
        match (topic.filter(|_| self.topic.is_none()), &mut self.outlets) {
            (None, outlets) => *outlets = Some(Outlets::One(outlet)),
            (Some(topic), Some(Outlets::Fan(outlets))) if !is_barred => drop(outlets.insert(topic, outlet)),
            (Some(_), _) => {}
        }
    }

    pub fn reopen(&mut self, accept_partitions: bool) {
        self.outlets = None;
        self.accepted.extend(self.repartitioned.drain().map(|(topic, _)| topic).filter(|_| accept_partitions));
    }

    pub fn fail(&mut self, fault: Fault) {
        self.outlets = None;
        self.note_failure(fault);
    }

    fn note_failure(&mut self, fault: Fault) {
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

async fn open(chain: &Chain, sink: usize, topic: Option<Arc<str>>, accept: bool) -> Result<Opened, Fault> {
    let outlet = chain.sinks[sink].connection.open(topic.as_deref()).await?;
    let Some((name, partitions)) = topic.clone().zip(outlet.partitions()) else {
        return Ok(Opened { topic, outlet, repartitioned: None });
    };
    let key = Key::new(&chain.spec.name, Kind::Partitions).text(&chain.spec.sinks[sink].name).text(&name);
    let compare = move |store: &Store| match store.get::<u32>(&key)? {
        Some(known) if known == partitions => Ok(None),
        Some(known) if !accept => Ok(Some(format!(
            "the topic {name} has gone from {known} to {partitions} partitions, which would reorder its keys"
        ))),
        _ => store.put(key, &partitions, Durability::Logged).map(|()| None),
    };
    Ok(Opened { topic, outlet, repartitioned: chain.store.run(compare).await? })
}
