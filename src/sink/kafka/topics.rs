//! Finds or creates a topic, and reads the settings that decide what it will accept. All of this blocks.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::runtime::Handle;
use wakeline_actors::Fault;

use super::{Context, Settings};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The broker's default.
pub const ASSUMED_LIMIT: usize = 1_048_588;

/// It serves one set of [`Settings`].
pub struct Admin {
    client: AdminClient<Context>,
    /// A broker takes one request of a connection at a time, and a create takes it long. So the topics that are wanted
    /// during one request share the next.
    wanted: Mutex<BTreeSet<String>>,
    /// Held during a request. It has the outcomes that have yet to be collected.
    created: Mutex<HashMap<String, Result<(), Fault>>>,
}

#[derive(Clone)]
pub struct TopicFacts {
    pub partitions: u32,
    /// Its `max.message.bytes`.
    pub limit: usize,
    pub is_compacted: bool,
    /// It is known to store a batch as its producer compressed it.
    pub keeps_compression: bool,
}

pub struct Description {
    pub partitions: u32,
    /// Empty without the right to read it.
    pub config: HashMap<String, String>,
}

impl Description {
    pub fn deletes_records(&self) -> bool {
        let setting = |name| self.config.get(name).map(String::as_str);
        let is_limited = ["retention.ms", "retention.bytes"].into_iter().any(|limit| setting(limit) != Some("-1"));
        is_limited && setting("cleanup.policy").is_some_and(|policy| policy.contains("delete"))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfAbsent {
    Create,
    /// Only asks whether it could be created.
    Rehearse,
}

pub fn admin(settings: &Settings) -> Result<Admin, Fault> {
    let mut config = settings.client_config();
    config.set("enable.idempotence", "false").set("enable.gapless.guarantee", "false");
    let client = config.create_with_context(Context::new(settings));
    let client: AdminClient<_> =
        client.map_err(|error| Fault::transient(format!("cannot set up the Kafka client: {error}")))?;
    settings.authorize(client.inner())?;
    Ok(Admin { client, wanted: Mutex::default(), created: Mutex::default() })
}

pub fn prepare(settings: &Settings, client: &Client<Context>, admin: &Admin, topic: &str) -> Result<TopicFacts, Fault> {
    let Description { partitions, config } =
        describe(settings, client, admin, topic, IfAbsent::Create)?.expect("it was created");
    // Where we may not read a setting, what we would have created the topic with is the best guess.
    let setting = |name: &str| config.get(name).or(settings.topic_config.get(name));
    let limit = setting("max.message.bytes").and_then(|limit| limit.parse().ok());
    let is_compacted = setting("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
    let keeps_compression = config.get("compression.type").is_some_and(|codec| codec == "producer");
    Ok(TopicFacts {
        partitions,
        limit: settings.max_record_bytes.or(limit).unwrap_or(ASSUMED_LIMIT),
        is_compacted,
        keeps_compression,
    })
}

/// For a topic that only wakeline reads. A new one gets one partition and this config.
pub fn describe_own(
    settings: &Settings,
    topic: &str,
    config: &[(&str, &str)],
    if_absent: IfAbsent,
) -> Result<Option<Description>, Fault> {
    let topic_config = config.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let settings = Settings { partitions: Some(1), topic_config, ..settings.clone() };
    let admin = admin(&settings)?;
    let description = describe(&settings, admin.client.inner(), &admin, topic, if_absent);
    // Closing it takes a tenth of a second, which the first record should not wait for.
    std::thread::spawn(move || drop(admin));
    description
}

/// `None` only after a rehearsal.
pub fn describe(
    settings: &Settings,
    client: &Client<Context>,
    admin: &Admin,
    topic: &str,
    if_absent: IfAbsent,
) -> Result<Option<Description>, Fault> {
    let failed = |error: KafkaError| Fault::transient(format!("cannot look up the topic {topic}: {error}"));
    let (mut began, mut created) = (Instant::now(), false);
    // A new topic takes a moment to be known to every broker, and its partitions to have leaders.
    let partitions = loop {
        let metadata = client.fetch_metadata(Some(topic), TIMEOUT).map_err(failed)?;
        let found = metadata.topics().first();
        match found.and_then(|found| found.error()).map(Code::from) {
            None if let Some(found) = found.filter(|found| !found.partitions().is_empty()) => {
                break found.partitions().len() as u32;
            }
            Some(Code::UnknownTopicOrPartition) if !std::mem::replace(&mut created, true) => {
                create(settings, admin, topic, if_absent)?;
                if if_absent == IfAbsent::Rehearse {
                    return Ok(None);
                }
                began = Instant::now();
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
        .block_on(admin.client.describe_configs([&ResourceSpecifier::Topic(topic)], &options()))
        .map_err(failed)?;
    let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
    Ok(Some(Description { partitions, config: entries.filter_map(|entry| Some((entry.name, entry.value?))).collect() }))
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

fn create(settings: &Settings, admin: &Admin, topic: &str, if_absent: IfAbsent) -> Result<(), Fault> {
    admin.wanted.lock().insert(topic.to_owned());
    let mut created = admin.created.lock();
    if !created.contains_key(topic) {
        let mut topics = std::mem::take(&mut *admin.wanted.lock());
        // Whoever else wanted this one may have collected its outcome.
        topics.insert(topic.to_owned());
        created.extend(create_together(settings, &admin.client, &topics, if_absent));
    }
    created.remove(topic).expect("each has an outcome")
}

fn create_together(
    settings: &Settings,
    client: &AdminClient<Context>,
    topics: &BTreeSet<String>,
    if_absent: IfAbsent,
) -> Vec<(String, Result<(), Fault>)> {
    let new_topic = |topic| {
        let replication = TopicReplication::Fixed(settings.replication_factor.unwrap_or(-1));
        let mut new_topic = NewTopic::new(topic, settings.partitions.unwrap_or(-1), replication);
        new_topic.config.extend(settings.topic_config.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        new_topic
    };
    let new_topics: Vec<_> = topics.iter().map(String::as_str).map(new_topic).collect();
    let options = options().validate_only(if_absent == IfAbsent::Rehearse);
    let results = Handle::current().block_on(client.create_topics(&new_topics, &options));
    let outcome = |topic: &String| {
        let results =
            results.as_ref().map_err(|error| Fault::transient(format!("cannot create the topic {topic}: {error}")))?;
        if let Some((_, code)) =
            results.iter().filter_map(|result| result.as_ref().err()).find(|(name, _)| name == topic)
        {
            return not_created(topic, *code);
        } else if if_absent == IfAbsent::Create {
            tracing::info!(topic, "created the topic");
        }
        Ok(())
    };
    topics.iter().map(|topic| (topic.clone(), outcome(topic))).collect()
}

fn not_created(topic: &str, code: Code) -> Result<(), Fault> {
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

pub fn client_fault(error: KafkaError) -> Fault {
    Fault::definite(format!("cannot set up the Kafka client: {error}. Correct the sink's `properties`"))
}

pub fn access_fault(action: &str, topic: &str, code: Code) -> Fault {
    let message = format!("cannot {action} the topic {topic}: {code}");
    match code {
        Code::TopicAuthorizationFailed => Fault::definite(format!("{message}. Allow wakeline's user to {action} it")),
        _ => Fault::transient(message),
    }
}

pub fn invalid_name(topic: &str) -> Fault {
    Fault::definite(format!(
        "Kafka refuses the name {topic}: it is too long, or differs from another topic's only in . and _. \
         Give the table another in the sink's `topics`"
    ))
}
