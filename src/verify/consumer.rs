//! Reads what is committed in all of a topic's partitions. It has no group, so it needs no right to one, and only
//! librdkafka's simple consumer says at which offset a partition has ended. All of this blocks.

use std::ops::Range;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use wakeline_actors::Fault;

use super::spill::Place;
use crate::sink::kafka::Settings;
use crate::sink::kafka::simple::{self, BEGINNING, Client, Message, Topic};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Consumer {
    name: String,
    topic: Topic,
    /// Sees the ends of open transactions too. One that has just committed may still look open.
    gauge: Client,
    queue: NonNull<c::rd_kafka_queue_t>,
    /// By partition, for those that have been started.
    next: Vec<i64>,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for Consumer {}

impl Consumer {
    pub fn new(settings: &Settings, name: &str) -> Result<Self, Fault> {
        let connect = |level| simple::client(settings, &[("isolation.level", level), ("fetch.wait.max.ms", "50")]);
        let (topic, gauge) = (Topic::new(connect("read_committed")?, name)?, connect("read_uncommitted")?);
        // SAFETY: the client is alive.
        let queue = NonNull::new(unsafe { c::rd_kafka_queue_new(topic.client.client().native_ptr()) });
        Ok(Self { name: name.to_owned(), topic, gauge, queue: queue.expect("a queue can be made"), next: Vec::new() })
    }

    /// By partition. A topic that does not exist has none.
    pub fn offsets(&mut self) -> Result<Vec<Range<i64>>, Fault> {
        self.serve();
        let failed = |error: KafkaError| self.fault(error.rdkafka_error_code().unwrap_or(Code::Unknown));
        let metadata = self.topic.client.fetch_metadata(Some(&self.name), TIMEOUT).map_err(failed)?;
        let count = match metadata.topics().first().map(|topic| (topic.error().map(Code::from), topic.partitions())) {
            None | Some((Some(Code::UnknownTopicOrPartition), _)) => 0,
            Some((Some(code), _)) => return Err(self.fault(code)),
            Some((None, partitions)) => partitions.len(),
        };
        let range =
            |partition| self.gauge.fetch_watermarks(&self.name, partition, TIMEOUT).map(|(low, high)| low..high);
        let offsets: Vec<_> = (0..count as i32).map(range).collect::<Result<_, _>>().map_err(failed)?;
        if count < self.next.len() || self.next.iter().zip(&offsets).any(|(&next, offsets)| next > offsets.end) {
            return Err(Fault::transient(format!("the topic {} has been deleted or replaced", self.name)));
        }
        for partition in self.next.len()..count {
            let (topic, queue) = (self.topic.as_ptr(), self.queue.as_ptr());
            // SAFETY: both handles are alive, and `drop` stops each partition in `next`.
            if unsafe { c::rd_kafka_consume_start_queue(topic, partition as i32, BEGINNING, queue) } != 0 {
                return Err(self.fault(Code::UnknownPartition));
            }
            self.next.push(0);
        }
        Ok(offsets)
    }

    /// Shows `visit` each key and value up to the ends of these offsets, and perhaps some beyond.
    pub fn read(
        &mut self,
        offsets: &[Range<i64>],
        patience: Duration,
        mut visit: impl FnMut(Place, Option<&[u8]>, Option<&[u8]>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut behind = self.next.iter().zip(offsets).filter(|(next, offsets)| **next < offsets.end).count();
        let (mut idle_since, mut count) = (None, 0u32);
        while behind > 0 {
            // SAFETY: the queue is alive, and the message is dropped here.
            let message = unsafe { Message::take(c::rd_kafka_consume_queue(self.queue.as_ptr(), 100)) };
            count = count.wrapping_add(1);
            if message.is_none() || count.is_multiple_of(1 << 16) {
                self.serve();
            }
            let Some(message) = message else {
                if idle_since.get_or_insert_with(Instant::now).elapsed() < patience.max(TIMEOUT) {
                    continue;
                }
                return Err(Fault::definite(format!(
                    "the topic {} gives no more records. Is a broker down, or has a producer left a transaction open?",
                    self.name
                )));
            };
            let (fields, [key, value]) = (message.fields(), message.key_and_value());
            let place = Place { partition: fields.partition as u32, offset: fields.offset, time_ms: message.time_ms() };
            let next = match Code::from(fields.err) {
                Code::NoError => visit(place, key, value).map(|()| place.offset + 1)?,
                Code::PartitionEOF => place.offset,
                code => return Err(self.fault(code)),
            };
            let (was, end) = (&mut self.next[place.partition as usize], offsets[place.partition as usize].end);
            behind -= usize::from(*was < end && next >= end);
            (*was, idle_since) = (next.max(*was), None);
        }
        Ok(())
    }

    fn serve(&self) {
        [&self.topic.client, &self.gauge].into_iter().for_each(simple::serve);
    }

    fn fault(&self, code: Code) -> Fault {
        self.serve();
        let complaint = self.topic.client.context().complaint.lock().clone().map(|(_, reason)| format!(" ({reason})"));
        let message = format!("cannot read the topic {}: {code}{}", self.name, complaint.unwrap_or_default());
        match code {
            Code::TopicAuthorizationFailed => Fault::definite(format!("{message}. Allow the sink's user to read it")),
            _ => Fault::transient(message),
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        // SAFETY: the queue is not used again, and the topic is dropped only after this.
        unsafe {
            for partition in 0..self.next.len() {
                c::rd_kafka_consume_stop(self.topic.as_ptr(), partition as i32);
            }
            c::rd_kafka_queue_destroy(self.queue.as_ptr());
        }
    }
}
