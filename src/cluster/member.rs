//! This node's membership of the group. All of this blocks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::mpsc;
use wakeline_actors::Fault;

use super::{Group, Reassigned};
use crate::sink::kafka::{Context, ContextWith, topics};

const POLL: Duration = Duration::from_millis(200);
/// How long a source that moves may take to finish what it has begun. What it does not is sent by the next node.
const HANDOVER: Duration = Duration::from_secs(3);

pub(super) struct Listener {
    group: Group,
    owned: Arc<Mutex<BTreeSet<String>>>,
    changes: mpsc::UnboundedSender<Reassigned>,
}

impl Listener {
    fn sources(&self, partitions: &TopicPartitionList) -> Vec<String> {
        // Were a topic given more partitions, they would go to other nodes.
        let first = partitions.elements().into_iter().filter(|element| element.partition() == 0);
        first.filter_map(|element| self.group.source_of(element.topic()).map(str::to_owned)).collect()
    }

    fn tell(&self, patience: Duration) {
        let (done, is_done) = std::sync::mpsc::channel();
        let _ = self.changes.send(Reassigned { patience, _done: done });
        let _ = is_done.recv_timeout(patience);
    }
}

impl ConsumerContext for ContextWith<Listener> {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let sources = match rebalance {
            Rebalance::Assign(_) => return,
            Rebalance::Revoke(partitions) => self.own.sources(partitions),
            Rebalance::Error(_) => self.own.owned.lock().iter().cloned().collect(),
        };
        self.own.owned.lock().retain(|source| !sources.contains(source));
        // One that is lost may run elsewhere already.
        self.own.tell(if consumer.assignment_lost() { Duration::ZERO } else { HANDOVER });
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            // There is nothing to fetch.
            let _ = consumer.pause(partitions);
            self.own.owned.lock().extend(self.own.sources(partitions));
            self.own.tell(Duration::ZERO);
        }
    }
}

pub(super) struct Member(BaseConsumer<ContextWith<Listener>>);

impl Member {
    pub fn new(
        group: &Group,
        owned: Arc<Mutex<BTreeSet<String>>>,
        changes: mpsc::UnboundedSender<Reassigned>,
    ) -> Result<Self, Fault> {
        let (mut config, session_ms) = (group.kafka.consumer_config(), group.session_timeout.as_millis());
        config.set("group.id", &group.name).set("client.id", &group.node);
        // It spreads the partitions of many topics evenly, and moves no more of them than it must.
        config.set("group.protocol", "classic").set("partition.assignment.strategy", "cooperative-sticky");
        config.set("session.timeout.ms", session_ms.to_string());
        config.set("heartbeat.interval.ms", (session_ms / 12).max(1).to_string());
        config.set("max.poll.interval.ms", (session_ms + 60_000).to_string());
        let listener =
            ContextWith { common: Context::new(&group.kafka), own: Listener { group: group.clone(), owned, changes } };
        Ok(Self(config.create_with_context(listener).map_err(topics::client_fault)?))
    }

    pub fn group(&self) -> &Group {
        &self.0.context().own.group
    }

    pub fn client(&self) -> &Client<ContextWith<Listener>> {
        self.0.client()
    }

    pub fn subscribe(&self, sources: &BTreeSet<String>) -> Result<(), Fault> {
        let topics: Vec<_> = sources.iter().map(|source| self.group().topic(source)).collect();
        self.0.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>()).map_err(|error| self.fault(&error))
    }

    pub fn poll(&self) -> Result<(), Fault> {
        self.0.poll(POLL).transpose().map(drop).map_err(|error| self.fault(&error))
    }

    /// A node that was frozen believes in an assignment that is long gone. The coordinator takes an offset only from a
    /// member of the current generation, and a member gives up what it has lost before it joins the next.
    pub fn confirm(&self, source: &str) -> Result<(), Fault> {
        let (mut offsets, began) = (TopicPartitionList::new(), Instant::now());
        offsets.add_partition_offset(&self.group().topic(source), 0, Offset::Offset(0)).expect("it is an offset");
        loop {
            let outcome = self.0.commit(&offsets, CommitMode::Sync);
            match outcome {
                _ if !self.0.context().own.owned.lock().contains(source) => {
                    return Err(Fault::transient("the cluster has taken the source from this node"));
                }
                Ok(()) => return Ok(()),
                Err(error) if began.elapsed() > self.group().session_timeout => return Err(self.fault(&error)),
                // Most likely the group is rebalancing.
                Err(_) => std::thread::sleep(POLL),
            }
        }
    }

    pub fn fault(&self, error: &KafkaError) -> Fault {
        let Group { name, kafka, .. } = self.group();
        let remedy = match error.rdkafka_error_code() {
            Some(Code::GroupAuthorizationFailed) => "Allow wakeline's user to read and describe the group",
            Some(Code::TopicAuthorizationFailed) => "Allow wakeline's user to read the topics _wakeline-owner.*",
            Some(Code::InvalidSessionTimeout) => "Set `session_timeout` within the brokers' limits for a group",
            _ => "Check that Kafka is running",
        };
        Fault::transient(format!("the group {name} at {} fails: {error}. {remedy}", kafka.brokers))
    }
}
