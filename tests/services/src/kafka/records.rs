//! Reads and writes records.

use std::collections::HashMap;
use std::fmt;
use std::io::{Seek, Write};
use std::ops::Range;
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::topics::partition_count;
use super::{Kafka, REQUEST_TIMEOUT};
use crate::run;
use crate::wait::PATIENCE;

#[derive(Clone, Eq, PartialEq)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Record {
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_slice())
    }

    fn of(message: &BorrowedMessage) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            offset: message.offset(),
            timestamp_ms: message.timestamp().to_millis(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|header| (header.key.to_owned(), header.value.unwrap_or_default().into())).collect(),
        }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let text = |bytes: &Option<Vec<u8>>| String::from_utf8_lossy(bytes.as_deref().unwrap_or(b"null")).into_owned();
        write!(formatter, "{}@{} {} => {}", self.partition, self.offset, text(&self.key), text(&self.value))?;
        self.headers
            .iter()
            .try_for_each(|(key, value)| write!(formatter, " [{key}: {}]", String::from_utf8_lossy(value)))
    }
}

impl Kafka {
    /// Counted from offsets, so transaction markers and records removed by compaction count. 0 when absent.
    pub fn record_count(&self, topic: &str) -> u64 {
        let ranges = self.with_consumer(|consumer| self.offset_ranges(consumer, topic));
        ranges.iter().map(|range| (range.end - range.start) as u64).sum()
    }

    /// Waits until the topic's transactions have ended. Their records can be read only a moment after their commit.
    pub fn settled(&self, topic: &str) -> &Self {
        let mut config = self.consumer_config();
        let gauge = config.set("isolation.level", "read_uncommitted").create().expect("cannot create a Kafka consumer");
        let written: i64 = self.offset_ranges(&gauge, topic).iter().map(|range| range.end - range.start).sum();
        let has_ended = || (self.record_count(topic) >= written as u64).then_some(());
        self.sandbox.wait_until(&format!("the transactions of {topic} have ended"), PATIENCE, has_ended);
        self
    }

    /// Every committed record up to the current end, by partition and then offset. Empty when the topic is absent.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let mut records = Vec::new();
        self.scan(topic, |record| records.push(record));
        records.sort_by_key(|record| record.partition);
        records
    }

    /// Like [`Self::read`], but keeps nothing, and the partitions interleave.
    pub fn scan(&self, topic: &str, mut visit: impl FnMut(Record)) {
        self.with_consumer(|consumer| {
            let mut assignment = TopicPartitionList::new();
            let mut unfinished = HashMap::new();
            for (partition, range) in (0..).zip(self.offset_ranges(consumer, topic)) {
                if !range.is_empty() {
                    assignment.add_partition_offset(topic, partition, Offset::Offset(range.start)).unwrap();
                    unfinished.insert(partition, range.end);
                }
            }
            consumer.assign(&assignment).expect("cannot assign partitions");
            let mut last_progress = Instant::now();
            while !unfinished.is_empty() {
                match consumer.poll(REQUEST_TIMEOUT) {
                    Some(Ok(message)) => {
                        last_progress = Instant::now();
                        let Some(&end) = unfinished.get(&message.partition()) else { continue };
                        if message.offset() < end {
                            visit(Record::of(&message));
                        }
                        if message.offset() + 1 >= end {
                            unfinished.remove(&message.partition());
                        }
                    }
                    // The last offset may be a transaction marker, which is never delivered.
                    Some(Err(KafkaError::PartitionEOF(partition))) => drop(unfinished.remove(&partition)),
                    outcome if last_progress.elapsed() > PATIENCE => {
                        self.sandbox.fail(&format!("cannot read {topic} to its end: {outcome:?}"))
                    }
                    _ => {}
                }
            }
            consumer.unassign().expect("cannot release partitions");
        });
    }

    /// Sends keys and values through the Java client, and so through its partitioner.
    pub fn produce_with_java(&self, topic: &str, records: &[(impl AsRef<str>, impl AsRef<str>)]) {
        let mut lines = tempfile::tempfile().expect("cannot create a temporary file");
        for (key, value) in records {
            let line = format!("{}\t{}", key.as_ref(), value.as_ref());
            assert!(!line.contains(['\n', '\r']) && !key.as_ref().contains('\t'), "cannot send {line:?} as one line");
            writeln!(lines, "{line}").expect("cannot write a temporary file");
        }
        lines.rewind().expect("cannot rewind a temporary file");
        run(Self::tool("org.apache.kafka.tools.ConsoleProducer")
            .args(["--bootstrap-server", &self.brokers, "--topic", topic, "--reader-property", "parse.key=true"])
            // Without this, a refused record is only logged.
            .args(["--sync", "--command-property", "linger.ms=0"])
            .stdin(lines));
    }

    fn offset_ranges(&self, consumer: &BaseConsumer, topic: &str) -> Vec<Range<i64>> {
        self.retry(&format!("get the offsets of {topic}"), || -> KafkaResult<_> {
            (0..partition_count(consumer, topic)? as i32)
                .map(|partition| consumer.fetch_watermarks(topic, partition, REQUEST_TIMEOUT))
                .map(|watermarks| watermarks.map(|(low, high)| low..high))
                .collect()
        })
    }
}
