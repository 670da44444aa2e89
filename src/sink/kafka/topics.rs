//! Finds or creates a topic, and reads the settings that decide what it will accept. All of this blocks.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::runtime::Handle;
use wakeline_actors::Fault;

use super::Settings;
use super::producer::{Context, Producer};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The broker's default.
pub const ASSUMED_LIMIT: usize = 1_048_588;

pub type Admin = AdminClient<Context>;

pub struct TopicFacts {
    pub partitions: u32,
    /// Its `max.message.bytes`.
    pub limit: usize,
    pub is_compacted: bool,
}

pub fn prepare(settings: &Settings, producer: &Producer, admin: &Admin, topic: &str) -> Result<TopicFacts, Fault> {
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
    let failed = |error: KafkaError| Fault::transient(format!("cannot look up the topic {topic}: {error}"));
    let (began, mut created) = (Instant::now(), false);
    // A new topic takes a moment to be known to every broker, and its partitions to have leaders.
    let partitions = loop {
        let metadata = producer.client().fetch_metadata(Some(topic), TIMEOUT).map_err(failed)?;
        let found = metadata.topics().first();
        match found.and_then(|found| found.error()).map(Code::from) {
            None if let Some(found) = found.filter(|found| !found.partitions().is_empty()) => {
                break found.partitions().len() as u32;
            }
            Some(Code::UnknownTopicOrPartition) if !std::mem::replace(&mut created, true) => {
                create(settings, admin, &options, topic)?
            }
            Some(Code::TopicAuthorizationFailed) => {
                return Err(Fault::definite(format!(
                    "Kafka denies access to the topic {topic}. Allow wakeline's user to describe it and write to it"
                )));
            }
            Some(Code::InvalidTopic) => return Err(invalid_name(topic)),
            code if began.elapsed() > TIMEOUT => {
                return Err(failed(KafkaError::MetadataFetch(code.unwrap_or(Code::LeaderNotAvailable))));
            }
            _ => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    let described = Handle::current()
        .block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options))
        .map_err(failed)?;
    // Without the right to read them there are no entries, and then what we would have created it with is the best guess.
    let setting = |name: &str| {
        let read = described.iter().flatten().find_map(|resource| resource.get(name)?.value.as_ref());
        read.or(settings.topic_config.get(name))
    };
    let limit = setting("max.message.bytes").and_then(|limit| limit.parse().ok());
    let is_compacted = setting("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
    Ok(TopicFacts { partitions, limit: settings.max_record_bytes.or(limit).unwrap_or(ASSUMED_LIMIT), is_compacted })
}

fn create(settings: &Settings, admin: &Admin, options: &AdminOptions, topic: &str) -> Result<(), Fault> {
    let replication = TopicReplication::Fixed(settings.replication_factor.unwrap_or(-1));
    let mut new_topic = NewTopic::new(topic, settings.partitions.unwrap_or(-1), replication);
    new_topic.config.extend(settings.topic_config.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let results = Handle::current().block_on(admin.create_topics([&new_topic], options));
    let results = results.map_err(|error| Fault::transient(format!("cannot create the topic {topic}: {error}")))?;
    let Some((_, code)) = results.into_iter().find_map(Result::err) else {
        tracing::info!(topic, "created the topic");
        return Ok(());
    };
    let remedy = match code {
        Code::TopicAlreadyExists => return Ok(()),
        Code::InvalidTopic => return Err(invalid_name(topic)),
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed | Code::PolicyViolation => {
            "Create it beforehand, or allow wakeline's user to"
        }
        Code::InvalidReplicationFactor => "Lower the sink's `replication_factor`",
        Code::InvalidPartitions => "Correct the sink's `partitions`",
        Code::InvalidConfig => "Correct the sink's `topic_config`",
        _ => return Err(Fault::transient(format!("cannot create the topic {topic}: {code}"))),
    };
    Err(Fault::definite(format!("cannot create the topic {topic}: {code}. {remedy}")))
}

pub fn invalid_name(topic: &str) -> Fault {
    Fault::definite(format!(
        "Kafka refuses the name {topic}: it is too long, or differs from another topic's only in . and _. \
         Give the table another in the sink's `topics`"
    ))
}
