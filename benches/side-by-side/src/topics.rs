//! All the topics of one turn, taken together.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::Deserialize;
use wakeline_services::{Kafka, wait_until};

const PATIENCE: Duration = Duration::from_secs(300);
const RECOUNT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Topics<'a> {
    kafka: &'a Kafka,
    /// The first gets the backlog's first row, and the last gets its last.
    names: Vec<String>,
    consumer: BaseConsumer,
    last_count: Cell<(u64, Instant)>,
}

#[derive(Deserialize)]
struct Key {
    id: u64,
}

impl<'a> Topics<'a> {
    pub fn new(kafka: &'a Kafka, names: Vec<String>) -> Self {
        Self { kafka, names, consumer: kafka.consumer(), last_count: Cell::new((0, Instant::now())) }
    }

    /// Counting thousands of topics would take the broker from the contender. So the count may be two seconds old,
    /// except when the first topic has just begun, and once the last has its share of `total`.
    pub fn count(&self, total: u64) -> u64 {
        let [first, .., last] = &self.names[..] else { return self.kafka.record_count(&self.names[0]) };
        let (count, counted) = self.last_count.get();
        let is_due = match count {
            0 => self.kafka.record_count(first) > 0,
            _ => self.kafka.record_count(last) >= total / self.names.len() as u64,
        };
        if is_due || counted.elapsed() > RECOUNT_INTERVAL {
            self.last_count.set((self.count_now().unwrap_or(count), Instant::now()));
        }
        self.last_count.get().0
    }

    pub fn count_afresh(&self) -> u64 {
        wait_until("the topics are counted", PATIENCE, || self.count_now())
    }

    /// Panics unless each of the ids from 1 to `ids` is the key of `each` records. Gives the bytes of all values.
    pub fn check(&self, ids: u64, each: u64) -> u64 {
        let records = self.count_afresh();
        assert_eq!(records, ids * each, "the topics have the wrong number of records");
        self.consumer.assign(&self.partitions(Offset::Beginning)).expect("cannot assign the partitions");
        let (mut arrivals, mut value_bytes) = (vec![0; ids as usize], 0);
        for _ in 0..records {
            let record = wait_until("the next record is read", PATIENCE, || self.consumer.poll(PATIENCE)?.ok());
            let Key { id } = serde_json::from_slice(record.key().unwrap_or_default()).expect("a key holds no id");
            assert!((1..=ids).contains(&id), "row {id} was delivered, and never written");
            arrivals[id as usize - 1] += 1;
            value_bytes += record.payload_len() as u64;
        }
        self.consumer.unassign().expect("cannot release the partitions");
        if let Some((id, count)) = (1..).zip(arrivals).find(|&(_, count)| count != each) {
            panic!("row {id} has {count} records, not {each}");
        }
        value_bytes
    }

    pub fn delete(self) {
        let [first, others @ ..] = &self.names[..] else { return };
        if !others.is_empty() {
            let admin: AdminClient<_> =
                ClientConfig::new().set("bootstrap.servers", self.kafka.brokers()).create().expect("no admin client");
            let others: Vec<&str> = others.iter().map(String::as_str).collect();
            let request = admin.delete_topics(&others, &AdminOptions::new().request_timeout(Some(PATIENCE)));
            let runtime = tokio::runtime::Builder::new_current_thread().build().expect("no runtime");
            runtime.block_on(request).expect("cannot delete the topics");
        }
        // This waits until the broker has come so far.
        self.kafka.delete_topic(first);
    }

    /// `None` while a new topic has no leader.
    fn count_now(&self) -> Option<u64> {
        let partitions = self.partitions(Offset::End);
        if partitions.count() == 0 {
            return Some(0);
        }
        let ends = self.consumer.offsets_for_times(partitions, RECOUNT_INTERVAL).ok()?;
        ends.elements().iter().map(|end| u64::try_from(end.offset().to_raw()?).ok()).sum()
    }

    /// Of the topics that exist.
    fn partitions(&self, offset: Offset) -> TopicPartitionList {
        let (existing, mut partitions) = (self.kafka.topics(), TopicPartitionList::new());
        for name in self.names.iter().filter(|name| existing.binary_search(name).is_ok()) {
            partitions.add_partition(name, 0).set_offset(offset).expect("a valid offset");
        }
        partitions
    }
}
