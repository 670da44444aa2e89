//! Exactly-once delivery: one transactional producer writes the sink's topics, and its state topic with them.
//!
//! The transactional id is the state topic's name, so whoever recalls the state has fenced every earlier writer of it.
//! It then commits a record of its own and reads up to that one, which proves that it has read all that they committed.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::bindings as c;
use tokio::runtime::Handle;
use wakeline_actors::Fault;
use wakeline_actors::format::{Placement, Record, Records};
use wakeline_actors::sink::{KeptChanges, KeptState, Outlet, Receipt, Transactions};

use super::producer::{Context, Producer};
use super::topics::{self, IfAbsent};
use super::{Clients, Cluster, KafkaOutlet, Reader, Settings, blocking};

const RECALL_TIMEOUT: Duration = Duration::from_secs(5);
const FENCE: &str = "fence";
/// Small segments are compacted soon, which keeps a start short. A record must fit in one.
const STATE_TOPIC_CONFIG: [(&str, &str); 5] = [
    ("cleanup.policy", "compact"),
    ("max.message.bytes", "16777216"),
    ("segment.bytes", "16777216"),
    ("segment.ms", "600000"),
    ("min.cleanable.dirty.ratio", "0.1"),
];

#[derive(Clone, PartialEq)]
pub struct Transactional {
    pub state_topic: String,
    pub max_bytes: usize,
    /// After this the broker aborts a transaction.
    pub timeout: Duration,
}

impl Transactional {
    pub const USUAL_TIMEOUT: Duration = Duration::from_secs(300);

    /// Refuses a topic that would lose the state. Blocks.
    pub fn inspect(&self, settings: &Settings, if_absent: IfAbsent) -> Result<(), Fault> {
        let name = &self.state_topic;
        match topics::describe_own(settings, name, &STATE_TOPIC_CONFIG, if_absent)? {
            Some(description) if description.deletes_records() => Err(Fault::definite(format!(
                "the topic {name} deletes old records, and with them the sink's state. Set its cleanup.policy to compact"
            ))),
            _ => Ok(()),
        }
    }
}

impl Clients {
    fn transactional(&self) -> &Transactional {
        self.settings.exactly_once.as_ref().expect("only an exactly-once sink has transactions")
    }

    /// Blocks.
    fn recall(&self) -> Result<KeptState, Fault> {
        let (settings, Transactional { state_topic: name, timeout, .. }) = (&self.settings, self.transactional());
        self.transactional()
            .inspect(settings, IfAbsent::Create)
            .map_err(|fault| self.probe().err().unwrap_or(fault))?;
        let mut config = settings.client_config();
        config.set("batch.size", settings.batch_bytes(topics::ASSUMED_LIMIT).to_string()).set("transactional.id", name);
        config.set("transaction.timeout.ms", timeout.as_millis().to_string());
        let producer = Producer::new(&config, Context::new(settings))?;
        self.adopt(producer.clone())?;
        // SAFETY: the client is alive.
        producer
            .transact(Some(RECALL_TIMEOUT), |client, wait| unsafe { c::rd_kafka_init_transactions(client, wait) })?;
        begin(&producer)?;

        let (mut outlet, token) = (self.open(name)?, format!("{:032x}", fastrand::u128(..)));
        let sent = tokio::time::timeout(RECALL_TIMEOUT, send(&mut outlet, vec![(FENCE.into(), Some(token.clone()))]));
        Handle::current()
            .block_on(sent)
            .map_err(|_| Fault::transient(format!("the topic {name} does not answer")))??;
        commit(&producer, Some(RECALL_TIMEOUT))?;
        let state = read_through(settings, name, &token)?;
        *self.state_outlet.lock() = Some(outlet);
        Ok(state)
    }
}

fn read_through(settings: &Settings, topic: &str, token: &str) -> Result<KeptState, Fault> {
    let (mut reader, mut state, mut next) = (Reader::new(settings, topic)?, KeptState::new(), None);
    let mut progressed = Instant::now();
    while state.remove(FENCE).as_deref() != Some(token) {
        if progressed.elapsed() > RECALL_TIMEOUT {
            return Err(Fault::transient(format!("the topic {topic} does not show its last record")));
        }
        let outcome = reader.read(next, |record| {
            (next, progressed) = (Some(record.offset + 1), Instant::now());
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            match record.value {
                [] => state.remove(&text(record.key)),
                value => state.insert(text(record.key), text(value)),
            };
        });
        outcome.map_err(|code| topics::access_fault("read", topic, code))?;
    }
    Ok(state)
}

fn send(outlet: &mut KafkaOutlet, changes: KeptChanges) -> impl Future<Output = Result<(), Fault>> + use<> {
    let mut records = Records::default();
    for (key, value) in changes {
        let mut push = |text: String| {
            records.bytes.extend_from_slice(text.as_bytes());
            records.bytes.len() - text.len()..records.bytes.len()
        };
        let (key, value) = (Some(push(key)), value.map(push));
        records.records.push(Record { key, value, headers: 0..0, placement: Placement::First });
    }
    let (receipt, outcome) = Receipt::awaited();
    outlet.send(records, receipt);
    outcome
}

fn begin(producer: &Producer) -> Result<(), Fault> {
    // SAFETY: the client is alive.
    producer.transact(None, |client, _| unsafe { c::rd_kafka_begin_transaction(client) })
}

/// Not through rdkafka, whose commit waits a tenth of a second if it finds anything under way.
fn commit(producer: &Producer, patience: Option<Duration>) -> Result<(), Fault> {
    // SAFETY: the client is alive.
    producer.transact(patience, |client, wait| unsafe { c::rd_kafka_commit_transaction(client, wait) })?;
    begin(producer)
}

#[async_trait]
impl Transactions for Cluster {
    async fn recall(&self) -> Result<KeptState, Fault> {
        let clients = self.0.clone();
        blocking(move || clients.recall().inspect_err(|_| clients.disown())).await
    }

    async fn stage(&self, changes: KeptChanges) -> Result<(), Fault> {
        let sent = send(self.0.state_outlet.lock().as_mut().expect("the state was recalled"), changes);
        sent.await
    }

    async fn commit(&self) -> Result<(), Fault> {
        let producer = self.0.main_producer()?;
        blocking(move || commit(&producer, None)).await
    }

    async fn abort(&self) -> Result<(), Fault> {
        // SAFETY: the client is alive.
        let abort = |client, wait| unsafe { c::rd_kafka_abort_transaction(client, wait) };
        let producer = self.0.main_producer()?;
        blocking(move || producer.transact(None, abort)).await
    }
}
