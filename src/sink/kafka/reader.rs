//! Reads the first partition of one of wakeline's own topics. rdkafka wraps only the consumer that needs a group, and with it the right to use one,
//! so this calls librdkafka's simple consumer.

use std::ffi::{CString, c_void};
use std::ptr::{NonNull, null_mut};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use wakeline_actors::Fault;

use super::topics::client_fault;
use super::{Context, Settings};

/// How long Kafka may make no progress.
const TIMEOUT: Duration = Duration::from_secs(5);
const BEGINNING: i64 = c::RD_KAFKA_OFFSET_BEGINNING as i64;

impl ConsumerContext for Context {}

pub struct Record<'a> {
    pub offset: i64,
    pub key: &'a [u8],
    /// Empty for a tombstone.
    pub value: &'a [u8],
}

pub struct Reader {
    consumer: BaseConsumer<Context>,
    topic: NonNull<c::rd_kafka_topic_t>,
}

impl Reader {
    pub fn new(settings: &Settings, topic: &str) -> Result<Self, Fault> {
        let mut config = settings.consumer_config();
        config.set("auto.offset.reset", "error");
        // With a rack it may read from a follower, whose end lags.
        config.remove("client.rack");
        // It fetches only while it is asked to, and then wants to hear of the end at once.
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "0").set("fetch.error.backoff.ms", "50");
        let consumer: BaseConsumer<_> = config.create_with_context(Context::new(settings)).map_err(client_fault)?;
        settings.authorize(consumer.client())?;
        let name = CString::new(topic).map_err(|error| client_fault(error.into()))?;
        // SAFETY: the client is alive, and copies the name.
        let handle = unsafe { c::rd_kafka_topic_new(consumer.client().native_ptr(), name.as_ptr(), null_mut()) };
        let handle = NonNull::new(handle).ok_or_else(|| client_fault(KafkaError::Global(last_error())))?;
        // Or it would learn of the leader only at its next look round, up to a second later.
        let _ = consumer.fetch_metadata(Some(topic), TIMEOUT);
        Ok(Self { consumer, topic: handle })
    }

    /// Every record from that offset, or from the first, to the end as the leader gives it after this call began.
    pub fn read(&mut self, from: Option<i64>, mut each: impl FnMut(Record)) -> Result<(), Code> {
        // Logs and complaints queue up until they are polled.
        while self.consumer.poll(Duration::ZERO).is_some() {}
        // SAFETY: the handle is alive, and each start is followed by a stop.
        if unsafe { c::rd_kafka_consume_start(self.topic.as_ptr(), 0, from.unwrap_or(BEGINNING)) } != 0 {
            return Err(last_error());
        }
        let outcome = std::iter::from_fn(|| self.next(&mut each).transpose()).collect();
        // SAFETY: as above.
        unsafe { c::rd_kafka_consume_stop(self.topic.as_ptr(), 0) };
        outcome
    }

    fn next(&self, each: impl FnOnce(Record)) -> Result<Option<()>, Code> {
        // SAFETY: the partition was started, and the message's bytes are lent only until it is destroyed.
        unsafe {
            let pointer = c::rd_kafka_consume(self.topic.as_ptr(), 0, TIMEOUT.as_millis() as i32);
            let message = pointer.as_ref().ok_or_else(last_error)?;
            let lend = |bytes: *mut c_void, length| {
                if bytes.is_null() { &[][..] } else { std::slice::from_raw_parts(bytes.cast(), length) }
            };
            let outcome = match Code::from(message.err) {
                Code::NoError => {
                    let (key, value) = (lend(message.key, message.key_len), lend(message.payload, message.len));
                    each(Record { offset: message.offset, key, value });
                    Ok(Some(()))
                }
                Code::PartitionEOF => Ok(None),
                code => Err(code),
            };
            c::rd_kafka_message_destroy(pointer);
            outcome
        }
    }
}

fn last_error() -> Code {
    // SAFETY: it reads a thread-local value.
    unsafe { c::rd_kafka_last_error() }.into()
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and its client is dropped only after this.
        unsafe { c::rd_kafka_topic_destroy(self.topic.as_ptr()) }
    }
}
