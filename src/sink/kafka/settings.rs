//! A Kafka sink's settings, and the librdkafka properties that follow from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::KafkaError;
use wakeline_actors::Fault;

use super::rounds::ROUND_RECORDS;
use super::topics::ASSUMED_LIMIT;
use super::{Tokens, Transactional};

/// Set by us, because a promise rests on each. A config may only repeat the value.
const FIXED: [(&[&str], &[&str], &str); 10] = [
    (&["acks", "request.required.acks"], &["all", "-1"], "a change could be lost after it was acknowledged"),
    (&["enable.idempotence"], &["true"], "a retry could reorder changes"),
    (&["enable.gapless.guarantee"], &["true"], "a change could overtake one that failed"),
    (&["message.timeout.ms", "delivery.timeout.ms"], &["0"], "changes wait for the broker for as long as it takes"),
    (&["partitioner"], &["murmur2_random", "murmur2"], "keys must land where Java's client puts them"),
    (&["delivery.report.only.error"], &["false"], "the source is confirmed by delivery reports"),
    (&["allow.auto.create.topics"], &["false"], "topics are created with the sink's own settings"),
    (&["queue.buffering.max.messages"], &["0"], "`memory_budget` bounds the queue"),
    (&["queue.buffering.max.kbytes"], &["2147483647"], "`memory_budget` bounds the queue"),
    (&["message.max.bytes"], &["1000000000"], "each topic's own limit applies; see `max_record_size`"),
];

const REPLACED: [(&[&str], &str); 5] = [
    (&["bootstrap.servers", "metadata.broker.list"], "use `brokers`"),
    (&["compression.type", "compression.codec"], "use `compression`"),
    (&["batch.num.messages"], "use batch.size"),
    (&["transactional.id"], "use `delivery` and `state_topic`"),
    (
        &["retries", "message.send.max.retries", "queuing.strategy"],
        "changes are retried, in order, for as long as it takes",
    ),
];

#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub brokers: String,
    /// All tables go through one Publisher, because they share topics or their order across topics counts.
    pub is_one_stream: bool,
    pub exactly_once: Option<Transactional>,
    pub compression: &'static str,
    /// For new topics. `None` leaves it to the broker.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i32>,
    pub topic_config: BTreeMap<String, String>,
    /// Stands in for a topic's limit where we may not read its settings.
    pub max_record_bytes: Option<usize>,
    pub properties: BTreeMap<String, String>,
    pub tokens: Option<Arc<Tokens>>,
}

/// Why a property may not be set so. It never quotes the value, which may be a secret.
pub fn refuse_property(key: &str, value: &str) -> Option<String> {
    // librdkafka takes a topic's properties with this prefix too.
    let is_named =
        |names: &[&str]| names.contains(&key) || key.strip_prefix("topic.").is_some_and(|bare| names.contains(&bare));
    if let Some((_, allowed, reason)) = FIXED.iter().find(|(names, ..)| is_named(names)) {
        let differs = !allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value));
        return differs.then(|| format!("`{key}` stays at {}: {reason}", allowed[0]));
    }
    if let Some((_, remedy)) = REPLACED.iter().find(|(names, _)| is_named(names)) {
        return Some(format!("`{key}` cannot be set here: {remedy}"));
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Err(KafkaError::ClientConfig(_, reason, ..)) if reason.starts_with("No such") => {
            Some(format!("librdkafka has no property `{key}`. Its names differ from the Java client's in places"))
        }
        Err(KafkaError::ClientConfig(_, reason, ..)) if value.len() < 4 || !reason.contains(value) => Some(reason),
        Err(_) => Some(format!("librdkafka does not accept that value for `{key}`")),
        Ok(_) => None,
    }
}

impl Settings {
    /// The broker's limit is on a batch, so no batch may be larger than its topic's limit.
    pub(super) fn batch_bytes(&self, topic_limit: usize) -> usize {
        let wanted = self.properties.get("batch.size").and_then(|size| size.parse().ok());
        wanted.unwrap_or(usize::MAX).min(topic_limit.min(ASSUMED_LIMIT) * 9 / 10).max(1)
    }

    /// A batch size that the config asks for is kept to. The transactional producer is made before any topic is known.
    pub(super) fn allows_packing(&self) -> bool {
        self.compression != "none" && self.exactly_once.is_none() && !self.properties.contains_key("batch.size")
    }

    /// Gives a client that has no thread polling it its first token, if it needs one. Blocks.
    pub fn authorize<C: ClientContext>(&self, client: &Client<C>) -> Result<(), Fault> {
        self.tokens.as_ref().map_or(Ok(()), |tokens| tokens.give_to(client))
    }

    /// For a consumer that looks at a few records, and commits nothing.
    pub fn consumer_config(&self) -> ClientConfig {
        let mut config = self.client_config();
        config.remove("group.id").set("enable.auto.commit", "false").set("isolation.level", "read_committed");
        config.set("message.max.bytes", "1000000").set("queued.max.messages.kbytes", "4096");
        config.set("fetch.queue.backoff.ms", "5");
        config
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("compression.type", self.compression);
        // Just long enough for a round to be handed over whole, and then sent whole.
        config.set("linger.ms", "1").set("batch.num.messages", ROUND_RECORDS.to_string());
        config.set("client.id", "wakeline").set("reconnect.backoff.max.ms", "2000");
        config.set("socket.keepalive.enable", "true").set("enable.metrics.push", "false");
        let is_fixed = |key: &str| FIXED.iter().any(|(names, ..)| names.contains(&key));
        for (key, value) in self.properties.iter().filter(|(key, _)| !is_fixed(key)) {
            config.set(if key == "queue.buffering.max.ms" { "linger.ms" } else { key }, value);
        }
        for (names, values, _) in FIXED {
            config.set(names[0], values[0]);
        }
        config
    }
}
