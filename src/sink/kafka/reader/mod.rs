//! Reads the first partition of one of wakeline's own topics.

pub mod simple;

use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use wakeline_actors::Fault;

use self::simple::{BEGINNING, Message, Topic, last_error};
use super::Settings;

/// How long Kafka may make no progress.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Record<'a> {
    pub offset: i64,
    pub key: &'a [u8],
    /// Empty for a tombstone.
    pub value: &'a [u8],
}

pub struct Reader(Topic);

impl Reader {
    pub fn new(settings: &Settings, name: &str) -> Result<Self, Fault> {
        // It fetches only while it is asked to, and then wants to hear of the end at once.
        let client = simple::client(settings, &[("fetch.wait.max.ms", "0"), ("fetch.error.backoff.ms", "50")])?;
        let topic = Topic::new(client, name)?;
        // Or it would learn of the leader only at its next look round, up to a second later.
        let _ = topic.client.fetch_metadata(Some(name), TIMEOUT);
        Ok(Self(topic))
    }

    /// Every record from that offset, or from the first, to the end as the leader gives it after this call began.
    pub fn read(&mut self, from: Option<i64>, mut each: impl FnMut(Record)) -> Result<(), Code> {
        simple::serve(&self.0.client);
        // SAFETY: the handle is alive, and each start is followed by a stop.
        if unsafe { c::rd_kafka_consume_start(self.0.as_ptr(), 0, from.unwrap_or(BEGINNING)) } != 0 {
            return Err(last_error());
        }
        let outcome = std::iter::from_fn(|| self.next(&mut each).transpose()).collect();
        // SAFETY: as above.
        unsafe { c::rd_kafka_consume_stop(self.0.as_ptr(), 0) };
        outcome
    }

    fn next(&self, each: impl FnOnce(Record)) -> Result<Option<()>, Code> {
        // SAFETY: the partition was started, and the message is dropped here.
        let message = unsafe { Message::take(c::rd_kafka_consume(self.0.as_ptr(), 0, TIMEOUT.as_millis() as i32)) };
        let message = message.ok_or_else(last_error)?;
        match Code::from(message.fields().err) {
            Code::NoError => {
                let [key, value] = message.key_and_value().map(Option::unwrap_or_default);
                each(Record { offset: message.fields().offset, key, value });
                Ok(Some(()))
            }
            Code::PartitionEOF => Ok(None),
            code => Err(code),
        }
    }
}
