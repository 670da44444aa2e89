//! A librdkafka producer, fed through its C interface: the safe one looks the topic up and copies the value for each
//! record.
//!
//! The first record that fails ends the producer and fails all that it holds, so nothing can overtake that record.

use std::ffi::{CString, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::bindings::{self as c, rd_kafka_resp_err_t as Code, rd_kafka_vtype_t as Kind};
use rdkafka::client::{Client, ClientContext};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, Message};
use wakeline_actors::Fault;
use wakeline_actors::format::{Record, Records, Span};
use wakeline_actors::sink::Receipt;

/// The records of one `send`, which librdkafka reads in place until it has reported on each.
struct Flight {
    records: Records,
    receipt: Receipt,
    unreported: AtomicUsize,
    failed: AtomicBool,
}

#[derive(Default)]
pub struct Context {
    /// The first failure, and the topic that caused it if one did.
    failure: Mutex<Option<(Fault, Option<String>)>>,
    /// What librdkafka last complained of, which says more than a time-out does.
    pub complaint: Mutex<Option<(RDKafkaErrorCode, String)>>,
    pub has_delivered: AtomicBool,
}

impl ClientContext for Context {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {error}: {reason}");
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::Fatal) => {
                self.fail(Fault::transient(format!("the Kafka producer gave up: {reason}")), None)
            }
            Some(RDKafkaErrorCode::AllBrokersDown) | None => {}
            Some(code) => {
                // What follows is timing, which would make each repeat look like a new fault.
                let reason = reason.split(" (after ").next().unwrap_or(reason);
                *self.complaint.lock() = Some((code, reason.to_owned()));
            }
        }
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    #[inline]
    fn delivery(&self, result: &DeliveryResult<'_>, flight: usize) {
        if let Err((error, message)) = result {
            self.record_failure(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail), message.topic());
        }
        // SAFETY: each record that librdkafka accepted carries one count of its flight, and is reported once.
        unsafe { self.report(flight as *mut Flight, 1, result.is_err()) }
    }
}

impl Context {
    fn fail(&self, fault: Fault, topic: Option<&str>) {
        let mut failure = self.failure.lock();
        if failure.as_ref().is_none_or(|(_, known)| known.is_none() && topic.is_some()) {
            *failure = Some((fault, topic.map(str::to_owned)));
        }
    }

    #[cold]
    fn record_failure(&self, code: RDKafkaErrorCode, topic: &str) {
        use RDKafkaErrorCode::*;
        let refused = |remedy| format!("Kafka refused a record for {topic}: {code}{remedy}");
        match code {
            PurgeQueue | PurgeInflight | Fatal => {
                self.fail(Fault::transient("the Kafka producer is being replaced"), None)
            }
            TopicAuthorizationFailed => {
                self.fail(Fault::definite(refused(". Allow wakeline's user to write to it")), Some(topic))
            }
            MessageSizeTooLarge => {
                let remedy =
                    ". If wakeline may not read the topic's settings, set the sink's `max_record_size` to its limit";
                self.fail(Fault::transient(refused(remedy)), Some(topic))
            }
            _ => self.fail(Fault::transient(refused("")), Some(topic)),
        }
    }

    /// # Safety
    /// The caller must own `count` of the flight's `unreported`, and gives them up.
    #[inline]
    unsafe fn report(&self, flight: *mut Flight, count: usize, failed: bool) {
        // SAFETY: the flight lives until its count reaches zero, and whoever takes it there is its only owner.
        let flight = unsafe {
            if failed {
                (*flight).failed.store(true, Relaxed);
            }
            if (*flight).unreported.fetch_sub(count, AcqRel) != count {
                return;
            }
            Box::from_raw(flight)
        };
        let Flight { records, receipt, failed, .. } = *flight;
        drop(records);
        let failure =
            failed.into_inner().then(|| self.failure.lock().clone().expect("recorded before it is reported").0);
        self.has_delivered.fetch_or(failure.is_none(), Relaxed);
        receipt.settle(failure.map_or(Ok(()), Err));
    }
}

pub struct Producer(ManuallyDrop<ThreadedProducer<Context>>);

impl Producer {
    pub fn new(config: &ClientConfig) -> Result<Arc<Self>, Fault> {
        let producer = config.create_with_context(Context::default());
        let producer = producer.map_err(|error| {
            Fault::definite(format!("cannot set up the Kafka client: {error}. Correct the sink's `properties`"))
        })?;
        Ok(Arc::new(Self(ManuallyDrop::new(producer))))
    }

    pub fn client(&self) -> &Client<Context> {
        self.0.client()
    }

    pub fn has_failed(&self) -> bool {
        self.0.context().failure.lock().is_some()
    }

    /// The topic whose record ended this producer.
    pub fn culprit(&self) -> Option<String> {
        self.0.context().failure.lock().as_ref()?.1.clone()
    }

    pub fn abandon(&self) {
        self.0.context().fail(Fault::transient("the Kafka producer is being replaced"), None);
        self.0.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }

    /// Whether a broker answers. Blocks.
    pub fn ping(&self, timeout: Duration) -> bool {
        let mut metadata = null();
        // SAFETY: the client is alive, and the answer is destroyed only if there is one.
        unsafe {
            let code = c::rd_kafka_metadata(
                self.client().native_ptr(),
                0,
                null_mut(),
                &mut metadata,
                timeout.as_millis() as i32,
            );
            if code == Code::RD_KAFKA_RESP_ERR_NO_ERROR {
                c::rd_kafka_metadata_destroy(metadata);
            }
            code == Code::RD_KAFKA_RESP_ERR_NO_ERROR
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let producer = unsafe { ManuallyDrop::take(&mut self.0) };
        // Closing waits for librdkafka's threads, which an actor's thread must not.
        std::thread::spawn(move || drop(producer));
    }
}

pub struct Topic {
    handle: *mut c::rd_kafka_topic_t,
    name: String,
    producer: Arc<Producer>,
    /// Reused for each run of records without headers.
    messages: Vec<c::rd_kafka_message_t>,
}

// SAFETY: librdkafka's topic handles may be used from any thread, and `messages` is empty between calls.
unsafe impl Send for Topic {}

impl Topic {
    pub fn new(producer: Arc<Producer>, name: &str) -> Result<Self, Fault> {
        let unusable = || {
            Fault::definite(format!(
                "Kafka cannot have a topic named {name}. Give the table another in the sink's `topics`"
            ))
        };
        let c_name = CString::new(name).map_err(|_| unusable())?;
        // SAFETY: both pointers are valid for the call, and the handle keeps the producer alive.
        let handle = unsafe { c::rd_kafka_topic_new(producer.client().native_ptr(), c_name.as_ptr(), null_mut()) };
        if handle.is_null() {
            Err(unusable())
        } else {
            Ok(Self { handle, name: name.to_owned(), producer, messages: Vec::new() })
        }
    }

    /// Sends each record to the partitions that `route` gives for it.
    pub fn send(
        &mut self,
        records: Records,
        receipt: Receipt,
        route: impl Fn(&Records, &Record) -> std::ops::Range<u32>,
    ) {
        let producer = self.producer.clone();
        let context = producer.0.context();
        // More than any flight has. What is not handed to librdkafka is given back at the end.
        let mut unspent = usize::MAX / 2;
        let flight = Box::into_raw(Box::new(Flight {
            records,
            receipt,
            unreported: AtomicUsize::new(unspent),
            failed: AtomicBool::new(false),
        }));
        // SAFETY: `unspent` keeps the flight alive until the end of this function, and its records are never changed.
        let records = unsafe { &(*flight).records };
        let mut produce_all = || {
            if producer.has_failed() {
                return Err(Code::RD_KAFKA_RESP_ERR__FATAL);
            }
            for record in &records.records {
                for partition in route(records, record) {
                    let message = message(records, record, partition, flight);
                    if record.headers.is_empty() {
                        self.messages.push(message);
                    } else {
                        self.flush(&mut unspent)?;
                        self.produce_with_headers(records, record, &message)?;
                        unspent -= 1;
                    }
                }
            }
            self.flush(&mut unspent)
        };
        let outcome = produce_all();
        if let Err(code) = outcome {
            context.record_failure(code.into(), &self.name);
            producer.abandon();
        }
        // SAFETY: these are the counts that no record carries.
        unsafe { context.report(flight, unspent, outcome.is_err()) }
    }

    fn flush(&mut self, unspent: &mut usize) -> Result<(), Code> {
        if self.messages.is_empty() {
            return Ok(());
        }
        // librdkafka looks a partition up whenever it differs from the last. The sort is stable.
        self.messages.sort_by_key(|message| message.partition);
        let (messages, count) = (self.messages.as_mut_ptr(), self.messages.len() as i32);
        // SAFETY: the messages point into a flight that lives until each has been reported.
        *unspent -= unsafe { c::rd_kafka_produce_batch(self.handle, -1, c::RD_KAFKA_MSG_F_PARTITION, messages, count) }
            as usize;
        self.messages.drain(..).try_for_each(|message| succeeded(message.err))
    }

    fn produce_with_headers(
        &self,
        records: &Records,
        record: &Record,
        message: &c::rd_kafka_message_t,
    ) -> Result<(), Code> {
        // SAFETY: each argument has the union member that its kind calls for. librdkafka copies keys and headers, and
        // owns the header list once it has accepted the record.
        unsafe {
            let headers = c::rd_kafka_headers_new(record.headers.len());
            for header in &records.headers[record.headers.clone()] {
                let (name, value) = (header.name, records.slice(&header.value));
                c::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as _,
                    value.as_ptr().cast(),
                    value.len() as _,
                );
            }
            let kinds = [
                Kind::RD_KAFKA_VTYPE_RKT,
                Kind::RD_KAFKA_VTYPE_PARTITION,
                Kind::RD_KAFKA_VTYPE_KEY,
                Kind::RD_KAFKA_VTYPE_VALUE,
                Kind::RD_KAFKA_VTYPE_OPAQUE,
                Kind::RD_KAFKA_VTYPE_HEADERS,
            ];
            let mut arguments = kinds.map(|vtype| c::rd_kafka_vu_t { vtype, u: std::mem::zeroed() });
            arguments[0].u.rkt = self.handle;
            arguments[1].u.i32_ = message.partition;
            (arguments[2].u.mem.ptr, arguments[2].u.mem.size) = (message.key, message.key_len);
            (arguments[3].u.mem.ptr, arguments[3].u.mem.size) = (message.payload, message.len);
            arguments[4].u.ptr = message._private;
            arguments[5].u.headers = headers;
            let error = c::rd_kafka_produceva(self.producer.client().native_ptr(), arguments.as_ptr(), arguments.len());
            if error.is_null() {
                return Ok(());
            }
            let code = c::rd_kafka_error_code(error);
            c::rd_kafka_error_destroy(error);
            c::rd_kafka_headers_destroy(headers);
            Err(code)
        }
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and its producer is still alive.
        unsafe { c::rd_kafka_topic_destroy(self.handle) }
    }
}

fn succeeded(code: Code) -> Result<(), Code> {
    if code == Code::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(code) }
}

#[inline]
fn message(records: &Records, record: &Record, partition: u32, flight: *mut Flight) -> c::rd_kafka_message_t {
    let pointer = |span: &Option<Span>| {
        span.as_ref().map_or((null_mut(), 0), |span| (records.slice(span).as_ptr() as *mut c_void, span.len()))
    };
    let ((key, key_len), (payload, len)) = (pointer(&record.key), pointer(&record.value));
    let (err, partition) = (Code::RD_KAFKA_RESP_ERR_NO_ERROR, partition as i32);
    c::rd_kafka_message_t {
        err,
        rkt: null_mut(),
        partition,
        payload,
        len,
        key,
        key_len,
        offset: 0,
        _private: flight.cast(),
    }
}
