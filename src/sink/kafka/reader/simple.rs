//! librdkafka's simple consumer. rdkafka wraps only the one that needs a group, and with it the right to use one.

use std::ffi::{CString, c_void};
use std::ptr::{NonNull, null_mut};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use wakeline_actors::Fault;

use crate::sink::kafka::topics::client_fault;
use crate::sink::kafka::{Context, Settings};

pub const BEGINNING: i64 = c::RD_KAFKA_OFFSET_BEGINNING as i64;

pub type Client = BaseConsumer<Context>;

impl ConsumerContext for Context {}

/// A client that says where each partition ends, with these further properties.
pub fn client(settings: &Settings, properties: &[(&str, &str)]) -> Result<Client, Fault> {
    let mut config = settings.consumer_config();
    config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
    // With a rack it may read from a follower, whose end lags.
    config.remove("client.rack");
    for &(key, value) in properties {
        config.set(key, value);
    }
    let client: Client = config.create_with_context(Context::new(settings)).map_err(client_fault)?;
    settings.authorize(client.client()).map(|()| client)
}

/// Logs, complaints and requests for a token queue up until they are polled.
pub fn serve(client: &Client) {
    while client.poll(Duration::ZERO).is_some() {}
}

/// Why this thread's last call failed.
pub fn last_error() -> Code {
    // SAFETY: it reads a thread-local value.
    unsafe { c::rd_kafka_last_error() }.into()
}

/// A client's handle on one topic.
pub struct Topic {
    pub client: Client,
    handle: NonNull<c::rd_kafka_topic_t>,
}

impl Topic {
    pub fn new(client: Client, name: &str) -> Result<Self, Fault> {
        let name = CString::new(name).map_err(|error| client_fault(error.into()))?;
        // SAFETY: the client is alive, and copies the name.
        let handle = unsafe { c::rd_kafka_topic_new(client.client().native_ptr(), name.as_ptr(), null_mut()) };
        let handle = NonNull::new(handle).ok_or_else(|| client_fault(KafkaError::Global(last_error())))?;
        Ok(Self { client, handle })
    }

    pub fn as_ptr(&self) -> *mut c::rd_kafka_topic_t {
        self.handle.as_ptr()
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and its client is dropped only after this.
        unsafe { c::rd_kafka_topic_destroy(self.as_ptr()) }
    }
}

/// A record, the end of a partition, or an error.
pub struct Message(NonNull<c::rd_kafka_message_t>);

impl Message {
    /// # Safety
    /// `pointer` must be what a call to consume has just returned, and its client must outlive the message.
    #[inline]
    pub unsafe fn take(pointer: *mut c::rd_kafka_message_t) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    #[inline]
    pub fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: it lasts until it is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn time_ms(&self) -> i64 {
        // SAFETY: as above.
        unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), null_mut()) }
    }

    #[inline]
    pub fn key_and_value(&self) -> [Option<&[u8]>; 2] {
        let lend = |bytes: *mut c_void, length| {
            // SAFETY: its bytes last as long as it does.
            (!bytes.is_null()).then(|| unsafe { std::slice::from_raw_parts(bytes.cast(), length) })
        };
        let fields = self.fields();
        [lend(fields.key, fields.key_len), lend(fields.payload, fields.len)]
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
