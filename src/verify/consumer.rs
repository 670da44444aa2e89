//! Reads what is committed in all of a topic's partitions. It has no group, so it needs no right to one, and only
//! librdkafka's simple consumer says at which offset a partition has ended. All of this blocks.

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::time::{Duration, Instant};

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use wakeline_actors::Fault;

use super::spill::Place;
use crate::sink::kafka::{Context, Settings};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Consumer {
    name: String,
    client: BaseConsumer<Context>,
    /// Sees the ends of open transactions too. One that has just committed may still look open.
    gauge: BaseConsumer<Context>,
    topic: NonNull<c::rd_kafka_topic_t>,
    queue: NonNull<c::rd_kafka_queue_t>,
    /// By partition, for those that have been started.
    next: Vec<i64>,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for Consumer {}

impl Consumer {
    pub fn new(settings: &Settings, name: &str) -> Result<Self, Fault> {
        let unusable = |why: &dyn ToString| Fault::definite(format!("cannot set up a consumer: {}", why.to_string()));
        let connect = |isolation| {
            let mut config = settings.consumer_config();
            config.set("isolation.level", isolation).set("auto.offset.reset", "error").remove("client.rack");
            config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "50");
            let client: BaseConsumer<_> =
                config.create_with_context(Context::new(settings)).map_err(|it| unusable(&it))?;
            settings.authorize(client.client()).map(|()| client)
        };
        let (client, gauge) = (connect("read_committed")?, connect("read_uncommitted")?);
        let (native, c_name) = (client.client().native_ptr(), CString::new(name).map_err(|it| unusable(&it))?);
        // SAFETY: the client is alive, and copies the name.
        let topic = NonNull::new(unsafe { c::rd_kafka_topic_new(native, c_name.as_ptr(), null_mut()) });
        let topic = topic.ok_or_else(|| unusable(&"the topic's name is refused"))?;
        // SAFETY: the client is alive.
        let queue = NonNull::new(unsafe { c::rd_kafka_queue_new(native) }).expect("a queue can be made");
        Ok(Self { name: name.to_owned(), client, gauge, topic, queue, next: Vec::new() })
    }

    /// By partition. A topic that does not exist has none.
    pub fn offsets(&mut self) -> Result<Vec<Range<i64>>, Fault> {
        self.serve();
        let failed = |error: KafkaError| self.fault(error.rdkafka_error_code().unwrap_or(Code::Unknown));
        let metadata = self.client.fetch_metadata(Some(&self.name), TIMEOUT).map_err(failed)?;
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
            let (topic, beginning) = (self.topic.as_ptr(), c::RD_KAFKA_OFFSET_BEGINNING.into());
            // SAFETY: both handles are alive, and `drop` stops each partition in `next`.
            if unsafe { c::rd_kafka_consume_start_queue(topic, partition as i32, beginning, self.queue.as_ptr()) } != 0
            {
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
            // SAFETY: the queue is alive.
            let message = NonNull::new(unsafe { c::rd_kafka_consume_queue(self.queue.as_ptr(), 100) }).map(Message);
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
            let (code, place, [key, value]) = message.parts();
            let next = match code {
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

    /// Logs, complaints and requests for a token queue up until they are polled.
    fn serve(&self) {
        [&self.client, &self.gauge].into_iter().for_each(|client| while client.poll(Duration::ZERO).is_some() {});
    }

    fn fault(&self, code: Code) -> Fault {
        self.serve();
        let complaint = self.client.context().complaint.lock().clone().map(|(_, reason)| format!(" ({reason})"));
        let message = format!("cannot read the topic {}: {code}{}", self.name, complaint.unwrap_or_default());
        match code {
            Code::TopicAuthorizationFailed => Fault::definite(format!("{message}. Allow the sink's user to read it")),
            _ => Fault::transient(message),
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        // SAFETY: the handles are not used again, and their client is dropped only after this.
        unsafe {
            for partition in 0..self.next.len() {
                c::rd_kafka_consume_stop(self.topic.as_ptr(), partition as i32);
            }
            c::rd_kafka_queue_destroy(self.queue.as_ptr());
            c::rd_kafka_topic_destroy(self.topic.as_ptr());
        }
    }
}

struct Message(NonNull<c::rd_kafka_message_t>);

impl Message {
    #[inline]
    fn parts(&self) -> (Code, Place, [Option<&[u8]>; 2]) {
        // SAFETY: the message and its bytes last until it is dropped.
        unsafe {
            let (it, time_ms) = (self.0.as_ref(), c::rd_kafka_message_timestamp(self.0.as_ptr(), null_mut()));
            let slice = |bytes: *mut c_void, length| {
                (!bytes.is_null()).then(|| std::slice::from_raw_parts(bytes.cast(), length))
            };
            let place = Place { partition: it.partition as u32, offset: it.offset, time_ms };
            (it.err.into(), place, [slice(it.key, it.key_len), slice(it.payload, it.len)])
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
