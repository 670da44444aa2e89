//! Follows each stream's ledger while the faults go on, to tell whether it still moves.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::check::key_of;
use crate::rig::{PARTITIONS, Rig};
use crate::tables::Table;

/// A transfer's id for each stream.
pub type Marks = Vec<i64>;

pub struct Progress<'a> {
    rig: &'a Rig,
    /// The highest that a consumer has seen, by stream and partition.
    delivered: Vec<[AtomicI64; PARTITIONS]>,
}

impl<'a> Progress<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        Self { rig, delivered: rig.streams.iter().map(|_| Default::default()).collect() }
    }

    pub fn follow(&self, stop: &AtomicBool) {
        let topics: Vec<String> = self.rig.streams.iter().map(|stream| stream.topic(Table::Transfers)).collect();
        let mut assignment = TopicPartitionList::new();
        for topic in &topics {
            assignment.add_partition_range(topic, 0, PARTITIONS as i32 - 1);
        }
        assignment.set_all_offsets(Offset::Beginning).expect("a valid offset");
        let mut config = self.rig.kafka.nodes[0].consumer_config();
        // Few fetches, and a quick turn away from a frozen broker.
        config.set("fetch.wait.max.ms", "200").set("fetch.min.bytes", "1000000").set("enable.partition.eof", "false");
        config.set("topic.metadata.refresh.interval.ms", "1000").set("socket.timeout.ms", "2000");
        let consumer: BaseConsumer = config.create().expect("cannot create a consumer");
        consumer.assign(&assignment).expect("cannot assign partitions");
        while !stop.load(Relaxed) {
            let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) else { continue };
            let stream = topics.iter().position(|topic| topic == record.topic()).expect("an assigned topic");
            self.delivered[stream][record.partition() as usize].fetch_max(key_of(record.key()).unwrap_or(0), Relaxed);
        }
    }

    /// The ids that the next transfers get.
    pub fn next_ids(&self) -> Marks {
        self.by_stream(self.rig.banks.each_ref().map(|bank| bank.next_id()))
    }

    pub fn by_stream(&self, by_bank: [i64; 2]) -> Marks {
        let bank_of = |source| self.rig.banks.iter().position(|bank| bank.source == source).expect("it has a bank");
        self.rig.streams.iter().map(|stream| by_bank[bank_of(stream.source)]).collect()
    }

    pub fn delivered(&self) -> Marks {
        let highest = |partitions: &[AtomicI64; PARTITIONS]| partitions.iter().map(|id| id.load(Relaxed)).max();
        self.delivered.iter().filter_map(highest).collect()
    }

    /// The names of the streams that have not come so far.
    pub fn behind(&self, marks: &Marks) -> Vec<String> {
        let streams = self.rig.streams.iter().zip(self.delivered().into_iter().zip(marks));
        streams.filter(|(_, (delivered, mark))| delivered < mark).map(|(stream, _)| stream.name()).collect()
    }
}
