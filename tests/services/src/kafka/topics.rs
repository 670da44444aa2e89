//! Creates, changes and describes topics. A change returns once the broker shows it.

use std::fmt::Debug;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigEntry, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::{Kafka, REQUEST_TIMEOUT};
use crate::wait::PATIENCE;

const BROKERS_DEFAULT: i32 = -1;

impl Kafka {
    pub fn create_topic(&self, topic: &str, partitions: usize, config: &[(&str, &str)]) {
        let mut new_topic = NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(BROKERS_DEFAULT));
        new_topic.config.extend(config);
        self.answer(&format!("create {topic}"), self.admin().create_topics([&new_topic], &AdminOptions::new()));
        self.wait_for_partitions(topic, partitions);
    }

    pub fn commit_for_group(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let consumer: BaseConsumer =
            self.client_config().set("group.id", group).create().expect("cannot create a consumer");
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset)).expect("a valid offset");
        self.retry("commit an offset", || consumer.commit(&offsets, CommitMode::Sync));
    }

    #[track_caller]
    pub fn delete_topic(&self, topic: &str) {
        self.answer(&format!("delete {topic}"), self.admin().delete_topics(&[topic], &AdminOptions::new()));
        self.wait_for_partitions(topic, 0);
        // A consumer that has read this topic cannot read a new one of the same name.
        self.idle.lock().unwrap().clear();
    }

    /// Removes a partition's records before this offset, as retention does.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let (mut offsets, admin) = (TopicPartitionList::new(), self.admin());
        offsets.add_partition_offset(topic, partition, Offset::Offset(before)).expect("a valid offset");
        let request = admin.delete_records(&offsets, &AdminOptions::new());
        let outcomes = |list: TopicPartitionList| list.elements().iter().map(|it| it.error()).collect();
        self.answer(&format!("cut {topic}"), async { request.await.map(outcomes) });
    }

    /// Grows the topic to `total` partitions.
    pub fn add_partitions(&self, topic: &str, total: usize) {
        let growth = NewPartitions::new(topic, total);
        self.answer(&format!("grow {topic}"), self.admin().create_partitions([&growth], &AdminOptions::new()));
        self.wait_for_partitions(topic, total);
    }

    /// Changes one setting and keeps the others.
    pub fn set_topic_config(&self, topic: &str, key: &str, value: &str) {
        let current = self.config_entries(topic);
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        // This request replaces all of the topic's own settings.
        let own = current.iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        change.entries.extend(own.filter_map(|entry| Some((entry.name.as_str(), entry.value.as_deref()?))));
        change.entries.insert(key, value);
        self.answer(&format!("configure {topic}"), self.admin().alter_configs([&change], &AdminOptions::new()));
        self.sandbox.wait_until(&format!("{topic} has {key}={value}"), PATIENCE, || {
            (self.topic_config(topic, key) == value).then_some(())
        });
    }

    /// The value in force, be it the topic's own or the broker's default.
    #[track_caller]
    pub fn topic_config(&self, topic: &str, key: &str) -> String {
        let entry = self.config_entries(topic).into_iter().find(|entry| entry.name == key);
        entry.and_then(|entry| entry.value).unwrap_or_else(|| panic!("there is no topic {topic} with a setting {key}"))
    }

    /// Sorted, without Kafka's internal ones.
    pub fn topics(&self) -> Vec<String> {
        let metadata =
            self.with_consumer(|consumer| self.retry("list topics", || consumer.fetch_metadata(None, REQUEST_TIMEOUT)));
        let names = metadata.topics().iter().map(|topic| topic.name().to_owned());
        let mut names: Vec<String> = names.filter(|name| !name.starts_with("__")).collect();
        names.sort();
        names
    }

    /// 0 when the topic is absent.
    pub fn partition_count(&self, topic: &str) -> usize {
        self.with_consumer(|consumer| self.retry(&format!("describe {topic}"), || partition_count(consumer, topic)))
    }

    fn wait_for_partitions(&self, topic: &str, count: usize) {
        self.sandbox.wait_until(&format!("{topic} has {count} partitions"), PATIENCE, || {
            (self.partition_count(topic) == count).then_some(())
        });
    }

    fn config_entries(&self, topic: &str) -> Vec<ConfigEntry> {
        let resource = ResourceSpecifier::Topic(topic);
        self.answer(&format!("describe {topic}"), self.admin().describe_configs([&resource], &AdminOptions::new()))
            .entries
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().expect("cannot create a Kafka admin client")
    }

    /// Waits for the answer to an admin request about one resource.
    fn answer<T, E: Debug>(&self, what: &str, request: impl Future<Output = KafkaResult<Vec<Result<T, E>>>>) -> T {
        let mut request = pin!(request);
        let answers = self.sandbox.wait_until(&format!("it answers the request to {what}"), PATIENCE, || match request
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(answers) => Some(answers),
            Poll::Pending => None,
        });
        let mut answers = answers.unwrap_or_else(|error| self.sandbox.fail(&format!("cannot {what}: {error}")));
        answers.remove(0).unwrap_or_else(|error| self.sandbox.fail(&format!("cannot {what}: {error:?}")))
    }
}

pub(super) fn partition_count(consumer: &BaseConsumer, topic: &str) -> KafkaResult<usize> {
    let metadata = consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    let Some(topic) = metadata.topics().first() else { return Ok(0) };
    match topic.error().map(RDKafkaErrorCode::from) {
        None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(topic.partitions().len()),
        Some(code) => Err(KafkaError::MetadataFetch(code)),
    }
}
