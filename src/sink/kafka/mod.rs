//! The Kafka sink: idempotent, `acks=all`, one topic per table.

mod downstream;
mod lag;
mod murmur;
mod packing;
mod producer;
mod reader;
mod rounds;
mod settings;
mod tokens;
pub mod topics;
mod transactions;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::Semaphore;
use wakeline_actors::Fault;
use wakeline_actors::format::{Placement, Record, Records, Undeliverable};
use wakeline_actors::sink::{Connection, ConsumerLag, ExactlyOnce, Outlet, Receipt, Sink, Transactions};

pub use producer::{Context, ContextWith};
pub use reader::{Reader, simple};
pub use settings::{Settings, refuse_property};
pub use tokens::Tokens;
pub use transactions::Transactional;

use self::producer::Producer;
use self::rounds::Topic;
use self::topics::{Admin, TopicFacts};
use super::blocking;

const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// Each takes a thread.
const OPENS_AT_ONCE: usize = 32;
/// How long the admin client waits for more topics to open.
const ADMIN_LINGER: Duration = Duration::from_secs(1);
/// From this round trip on, it is the waiting that limits a partition's rate.
const DISTANT: Duration = Duration::from_millis(4);
/// A batch's header, and a compressor's frame.
const BATCH_FRAMING_BYTES: usize = 96;

pub struct Kafka(pub Settings);

impl Kafka {
    /// Changes nothing, and fences nobody.
    pub async fn check(self) -> Result<(), Fault> {
        self.connection().probe().await?;
        let Some(transactional) = self.0.exactly_once.clone() else { return Ok(()) };
        blocking(move || transactional.inspect(&self.0, topics::IfAbsent::Rehearse)).await
    }
}

impl Sink for Kafka {
    fn orders_by_topic(&self) -> bool {
        !self.0.is_one_stream
    }

    fn has_topics(&self) -> bool {
        true
    }

    fn exactly_once(&self) -> Option<ExactlyOnce> {
        let Transactional { state_topic, max_bytes, timeout } = self.0.exactly_once.as_ref()?;
        Some(ExactlyOnce { place: format!("the topic {state_topic}"), max_bytes: *max_bytes, max_time: *timeout / 2 })
    }

    fn connection(&self) -> Arc<dyn Connection> {
        let (settings, opens) = (self.0.clone(), Semaphore::new(OPENS_AT_ONCE));
        let (producers, admin, lag, has_new_topic, state_outlet, is_distant) = Default::default();
        Arc::new(Cluster(Arc::new(Clients {
            settings,
            producers,
            admin,
            opens,
            lag,
            has_new_topic,
            state_outlet,
            is_distant,
        })))
    }
}

#[derive(Default)]
struct Producers {
    /// By batch size, packing factor, and topic for a topic that has one to itself. Normally there is just one.
    by_use: HashMap<(usize, usize, Option<String>), Arc<Producer>>,
    /// Topics that have ended a producer. Each now gets its own, so that it cannot keep interrupting the others.
    isolated: HashSet<String>,
    /// Stands in for all others, and is not replaced when it fails.
    transactional: Option<Arc<Producer>>,
    closed: bool,
}

struct Clients {
    settings: Settings,
    producers: Mutex<Producers>,
    /// Kept only while topics are being opened.
    admin: Mutex<Weak<Admin>>,
    opens: Semaphore,
    lag: Mutex<lag::Watcher>,
    has_new_topic: AtomicBool,
    state_outlet: Mutex<Option<KafkaOutlet>>,
    is_distant: OnceLock<bool>,
}

impl Drop for Clients {
    fn drop(&mut self) {
        // Closing a consumer waits for its broker, which an actor's thread must not.
        let watcher = std::mem::take(self.lag.get_mut());
        std::thread::spawn(move || drop(watcher));
    }
}

struct Cluster(Arc<Clients>);

fn is_closed() -> Fault {
    Fault::transient("the sink is closed")
}

impl Clients {
    fn producer(&self, batch_bytes: usize, factor: usize, topic: Option<&str>) -> Result<Arc<Producer>, Fault> {
        let Producers { by_use, isolated, transactional, closed } = &mut *self.producers.lock();
        if *closed {
            return Err(is_closed());
        } else if let Some(producer) = transactional {
            return Ok(producer.clone());
        }
        for (_, failed) in by_use.extract_if(|_, producer| producer.has_failed()) {
            failed.abandon();
            isolated.extend(failed.culprit());
        }
        let purpose = (batch_bytes, factor, topic.filter(|topic| isolated.contains(*topic)).map(str::to_owned));
        if !by_use.contains_key(&purpose) {
            let mut config = self.settings.client_config();
            config.set("batch.size", (factor * batch_bytes).to_string());
            config.set("batch.num.messages", (factor * rounds::ROUND_RECORDS).to_string());
            by_use.insert(purpose.clone(), Producer::new(&config, Context::new(&self.settings))?);
        }
        Ok(by_use[&purpose].clone())
    }

    fn adopt(&self, transactional: Arc<Producer>) -> Result<(), Fault> {
        let mut producers = self.producers.lock();
        if producers.closed {
            return Err(is_closed());
        }
        producers.by_use.clear();
        producers.transactional = Some(transactional);
        Ok(())
    }

    fn disown(&self) {
        self.producers.lock().transactional.take().inspect(|producer| producer.abandon());
    }

    fn main_producer(&self) -> Result<Arc<Producer>, Fault> {
        self.producer(self.settings.batch_bytes(topics::ASSUMED_LIMIT), 1, None)
    }

    fn admin(&self) -> Result<Arc<Admin>, Fault> {
        let mut shared = self.admin.lock();
        if let Some(admin) = shared.upgrade() {
            return Ok(admin);
        }
        let admin = Arc::new(topics::admin(&self.settings)?);
        *shared = Arc::downgrade(&admin);
        // Closing it takes a tenth of a second, which no record should wait for.
        let kept = admin.clone();
        std::thread::spawn(move || {
            std::thread::sleep(ADMIN_LINGER);
            while Arc::strong_count(&kept) > 1 {
                std::thread::sleep(ADMIN_LINGER);
            }
        });
        Ok(admin)
    }

    fn packs(&self, topic: &str, facts: &TopicFacts) -> Result<bool, Fault> {
        // This also learns which topics have ended a producer.
        let producer = self.main_producer()?;
        let is_slow = |_| {
            let began = Instant::now();
            producer.ping(PING_TIMEOUT) && began.elapsed() > DISTANT
        };
        let may_pack = self.settings.allows_packing()
            && facts.keeps_compression
            && !self.producers.lock().isolated.contains(topic);
        Ok(may_pack && *self.is_distant.get_or_init(|| (0..5).all(is_slow)))
    }

    fn probe(&self) -> Result<(), Fault> {
        let producer = self.main_producer()?;
        let context = producer.client().context();
        if context.has_delivered.swap(false, Relaxed) || producer.ping(PING_TIMEOUT) {
            context.complaint.lock().take();
            return Ok(());
        }
        let brokers = &self.settings.brokers;
        Err(match context.complaint.lock().clone() {
            Some((RDKafkaErrorCode::Authentication, reason)) if self.settings.tokens.is_some() => Fault::transient(
                format!("cannot log in to Kafka at {brokers}: {reason}. Check what `oauth_token_command` prints"),
            ),
            Some((RDKafkaErrorCode::Authentication, reason)) => Fault::definite(format!(
                "Kafka at {brokers} refused the login: {reason}. Correct the sasl.* entries of the sink's `properties`"
            )),
            Some((RDKafkaErrorCode::SSL, reason)) => Fault::definite(format!(
                "TLS with Kafka at {brokers} failed: {reason}. Correct the ssl.* entries of the sink's `properties`"
            )),
            complaint => Fault::transient(format!(
                "cannot reach Kafka at {brokers}: {}. Check that it is running, and the sink's `brokers` and security.protocol",
                complaint.map_or("no answer".into(), |(_, reason)| reason)
            )),
        })
    }

    fn open(&self, name: &str) -> Result<KafkaOutlet, Fault> {
        let admin = self.admin()?;
        let facts = topics::prepare(&self.settings, self.main_producer()?.client(), &admin, name)?;
        self.has_new_topic.store(true, Relaxed);
        let batch_bytes = self.settings.batch_bytes(facts.limit);
        let factor = if self.packs(name, &facts)? { packing::FACTOR } else { 1 };
        let producer = self.producer(batch_bytes, factor, Some(name))?;
        let record_bytes = batch_bytes.saturating_sub(BATCH_FRAMING_BYTES);
        let topic = Topic::new(producer.clone(), name, facts.partitions, record_bytes, factor)?;
        // Or the producer would learn of the topic's leaders only at its next look round, up to a second later.
        let _ = producer.client().fetch_metadata(Some(name), PING_TIMEOUT);
        Ok(KafkaOutlet { topic, name: name.to_owned(), facts, round_bytes: factor * batch_bytes })
    }
}

#[async_trait]
impl Connection for Cluster {
    async fn probe(&self) -> Result<(), Fault> {
        let clients = self.0.clone();
        blocking(move || clients.probe()).await
    }

    async fn open(&self, topic: Option<&str>) -> Result<Box<dyn Outlet>, Fault> {
        let (clients, topic) = (self.0.clone(), topic.expect("it has topics").to_owned());
        let _turn = self.0.opens.acquire().await;
        Ok(Box::new(blocking(move || clients.open(&topic)).await?))
    }

    async fn consumer_lag(&self, groups: Vec<String>, topics: Vec<String>) -> Result<Vec<ConsumerLag>, Fault> {
        let clients = self.0.clone();
        blocking(move || {
            let mut watcher = clients.lag.lock();
            if clients.has_new_topic.swap(false, Relaxed) {
                watcher.forget_topics();
            }
            watcher.measure(&clients.settings, &groups, &topics)
        })
        .await
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        self.0.settings.exactly_once.as_ref().map(|_| self as _)
    }

    fn close(&self) {
        let Producers { by_use, transactional, closed, .. } = &mut *self.0.producers.lock();
        *closed = true;
        by_use
            .drain()
            .map(|(_, producer)| producer)
            .chain(transactional.take())
            .for_each(|producer| producer.abandon());
    }
}

struct KafkaOutlet {
    topic: Topic,
    name: String,
    facts: TopicFacts,
    round_bytes: usize,
}

impl Outlet for KafkaOutlet {
    #[inline]
    fn admit(&self, records: &Records, record: &Record) -> Result<(), Undeliverable> {
        let (name, bytes, limit) = (&self.name, rounds::wire_bytes(records, record), self.facts.limit);
        // Measured before compression, which can add a little to bytes that do not compress.
        if bytes + bytes / 1024 + BATCH_FRAMING_BYTES > limit {
            return Err(Undeliverable(format!(
                "its record is over the {limit} bytes that the topic {name} accepts. Raise the topic's max.message.bytes"
            )));
        }
        if record.key.is_none() && self.facts.is_compacted {
            return Err(Undeliverable(format!(
                "it has no key, and the topic {name} is compacted. Set the topic's cleanup.policy to delete"
            )));
        }
        Ok(())
    }

    fn partitions(&self) -> Option<u32> {
        Some(self.facts.partitions)
    }

    /// One round in flight and one ready, for each partition.
    fn appetite(&self) -> usize {
        2 * self.round_bytes * self.facts.partitions as usize
    }

    fn send(&mut self, records: Records, receipt: Receipt) {
        let partitions = self.facts.partitions;
        self.topic.send(records, receipt, |records, record| {
            let partition = match (record.placement, &record.key) {
                (Placement::Everywhere, _) => return 0..partitions,
                (Placement::ByKey, Some(key)) if partitions > 1 => murmur::partition(records.slice(key), partitions),
                // Rows without a key stay in order only within one partition.
                _ => 0,
            };
            partition..partition + 1
        });
    }
}
