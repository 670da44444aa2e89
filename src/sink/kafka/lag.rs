//! Measures how far consumer groups are behind. It neither joins a group nor commits for it. All of this blocks.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};
use wakeline_actors::Fault;
use wakeline_actors::model::now_us;
use wakeline_actors::sink::ConsumerLag;

use super::{Context, Settings};

const TIMEOUT: Duration = Duration::from_secs(5);
const METADATA_LASTS: Duration = Duration::from_secs(30);
/// Learning an age costs a fetch, so in one round only a few partitions get one, in turn, and for a moment.
const AGES_PER_ROUND: usize = 16;
const AGE_PATIENCE: Duration = Duration::from_secs(1);

type Partition = (String, i32);
type Offsets = HashMap<Partition, i64>;

#[derive(Default)]
pub(super) struct Watcher {
    groups: HashMap<String, Group>,
    /// The cluster's, and when they were listed.
    partitions: Option<(Instant, Vec<Partition>)>,
}

struct Group {
    consumer: BaseConsumer<Context>,
    /// The offset that the group stands at, and the time of its record.
    times: HashMap<Partition, (i64, i64)>,
    /// When that time was last asked for.
    asked: HashMap<Partition, Instant>,
    /// From the offset that the group stands at, those that hold only transactions' markers and aborted records.
    hollow: HashMap<Partition, Range<i64>>,
}

impl Watcher {
    pub fn forget_topics(&mut self) {
        self.partitions = None;
    }

    pub fn measure(
        &mut self,
        settings: &Settings,
        groups: &[String],
        topics: &[String],
    ) -> Result<Vec<ConsumerLag>, Fault> {
        self.groups.retain(|name, _| groups.contains(name));
        let (topics, mut lags) = (HashSet::<&String>::from_iter(topics), Vec::new());
        for name in groups {
            if !self.groups.contains_key(name) {
                self.groups.insert(name.clone(), Group::new(settings, name)?);
            }
            let group = self.groups.get_mut(name).expect("it was just made");
            // Logs, complaints and requests for a token queue up until they are polled.
            while group.consumer.poll(Duration::from_millis(1)).is_some() {}
            let failed = |error| explain(name, error);
            if self.partitions.as_ref().is_none_or(|(listed, _)| listed.elapsed() > METADATA_LASTS) {
                self.partitions = Some((Instant::now(), group.list_partitions().map_err(failed)?));
            }
            let ours = self.partitions.iter().flat_map(|(_, all)| all).filter(|(topic, _)| topics.contains(topic));
            lags.extend(group.measure(name, &ours.cloned().collect::<Vec<_>>()).map_err(failed)?);
        }
        Ok(lags)
    }
}

fn explain(group: &str, error: KafkaError) -> Fault {
    let is_denied = error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed);
    let remedy = if is_denied { ". Allow wakeline's user to describe that group" } else { "" };
    Fault::transient(format!("cannot measure the lag of the group {group}: {error}{remedy}"))
}

impl Group {
    fn new(settings: &Settings, name: &str) -> Result<Self, Fault> {
        let mut config = settings.consumer_config();
        config.set("group.id", name).set("enable.auto.offset.store", "false").set("auto.offset.reset", "earliest");
        // A broker sends a partition's first batch whatever its size, and that is all that is wanted.
        config.set("max.partition.fetch.bytes", "1").set("queued.min.messages", "1").set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer<_> =
            config.create_with_context(Context::new(settings)).map_err(|error| explain(name, error))?;
        settings.authorize(consumer.client())?;
        Ok(Self { consumer, times: HashMap::new(), asked: HashMap::new(), hollow: HashMap::new() })
    }

    fn list_partitions(&self) -> Result<Vec<Partition>, KafkaError> {
        let metadata = self.consumer.fetch_metadata(None, TIMEOUT)?;
        let topics = metadata.topics().iter();
        Ok(topics
            .flat_map(|topic| topic.partitions().iter().map(|part| (topic.name().to_owned(), part.id())))
            .collect())
    }

    fn measure(&mut self, name: &str, partitions: &[Partition]) -> Result<Vec<ConsumerLag>, KafkaError> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let committed = offsets(
            self.consumer.committed_offsets(list(partitions.iter().map(|at| (at, Offset::Invalid)))?, TIMEOUT)?,
        );
        // A partition without a commit is left out: a consumer that starts at the end would never come to it in a pause.
        let read = || partitions.iter().filter(|at| committed.contains_key(*at));
        if committed.is_empty() {
            return Ok(Vec::new());
        }
        let edge = |edge| self.consumer.offsets_for_times(list(read().map(|at| (at, edge)))?, TIMEOUT).map(offsets);
        let (firsts, ends) = (edge(Offset::Beginning)?, edge(Offset::End)?);
        let place = |at| {
            let next = *committed.get(at).max(firsts.get(at))?;
            let next = self.hollow.get(at).filter(|hollow| hollow.contains(&next)).map_or(next, |hollow| hollow.end);
            Some((at, next, (ends.get(at)? - next).max(0) as u64))
        };
        let mut places: Vec<_> = read().filter_map(place).collect();
        places.sort_by_key(|(at, _, messages)| (self.asked.get(*at).copied(), std::cmp::Reverse(*messages)));

        let is_known =
            |times: &HashMap<_, (i64, i64)>, at, next| times.get(at).is_some_and(|(offset, _)| *offset == next);
        let unknown = places.iter().filter(|(at, next, messages)| *messages > 0 && !is_known(&self.times, *at, *next));
        let unknown: HashMap<_, _> = unknown.take(AGES_PER_ROUND).map(|(at, next, _)| (*at, *next)).collect();
        self.read_times(unknown, &committed, &ends)?;
        let lag = |(at, next, messages): (&Partition, i64, u64)| {
            let time_ms = self.times.get(at).filter(|(offset, _)| *offset == next).map(|(_, time_ms)| time_ms);
            let age = time_ms.map(|time_ms| (now_us() / 1000 - time_ms).max(0) as f64 / 1000.0);
            let seconds = if messages == 0 { Some(0.0) } else { age };
            ConsumerLag { group: name.to_owned(), topic: at.0.clone(), partition: at.1 as u32, messages, seconds }
        };
        Ok(places.into_iter().map(lag).collect())
    }

    fn read_times(
        &mut self,
        mut wanted: HashMap<&Partition, i64>,
        committed: &Offsets,
        ends: &Offsets,
    ) -> Result<(), KafkaError> {
        if wanted.is_empty() {
            return Ok(());
        }
        self.consumer.assign(&list(wanted.iter().map(|(at, next)| (*at, Offset::Offset(*next))))?)?;
        let began = Instant::now();
        self.asked.extend(wanted.keys().map(|&at| (at.clone(), began)));
        while !wanted.is_empty() && began.elapsed() < AGE_PATIENCE {
            // Without the right to read the topic, the age stays unknown.
            let Some(Ok(message)) = self.consumer.poll(Duration::from_millis(50)) else {
                for (at, reached) in offsets(self.consumer.position()?) {
                    if wanted.get(&at).is_some_and(|next| reached > *next) {
                        wanted.retain(|other, _| **other != at || ends.get(&at).is_some_and(|end| reached < *end));
                        self.hollow.insert(at.clone(), committed[&at]..reached);
                    }
                }
                continue;
            };
            let at = (message.topic().to_owned(), message.partition());
            if let Some(next) = wanted.remove(&at) {
                self.consumer.incremental_unassign(&list([(&at, Offset::Invalid)])?)?;
                self.times.extend(message.timestamp().to_millis().map(|time_ms| (at, (next, time_ms))));
            }
        }
        self.consumer.unassign()
    }
}

fn list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in offsets {
        list.add_partition(topic, *partition).set_offset(offset)?;
    }
    Ok(list)
}

fn offsets(list: TopicPartitionList) -> Offsets {
    let offset = |(at, offset)| if let Offset::Offset(offset) = offset { Some((at, offset)) } else { None };
    list.to_topic_map().into_iter().filter_map(offset).collect()
}
