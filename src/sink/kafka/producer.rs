//! A librdkafka producer. The first record that fails ends it and fails all that it holds, so none can overtake that one.

use std::ffi::{CStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::IntoRawFd;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings::{self as c, rd_kafka_resp_err_t as Code};
use rdkafka::client::{Client, ClientContext, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, Message, TopicPartitionList};
use socket2::Socket;
use wakeline_actors::Fault;

use super::{Settings, Tokens};

#[derive(Default)]
pub struct Context {
    tokens: Option<Arc<Tokens>>,
    /// The first failure, and the topic that caused it if one did.
    failure: Mutex<Option<(Fault, Option<String>)>>,
    /// What librdkafka last complained of, which says more than a time-out does.
    pub complaint: Mutex<Option<(RDKafkaErrorCode, String)>>,
    pub has_delivered: AtomicBool,
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(self.tokens.as_ref().ok_or("the sink has no `oauth_token_command`")?.get()?)
    }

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

/// For a client that has callbacks of its own.
pub struct ContextWith<T> {
    pub common: Context,
    pub own: T,
}

impl<T: Send + Sync> ClientContext for ContextWith<T> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.common.generate_oauth_token(config)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.common.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.common.error(error, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    #[inline]
    fn delivery(&self, result: &DeliveryResult<'_>, opaque: usize) {
        let (Ok(message) | Err((_, message))) = result;
        if let Err((error, _)) = result {
            self.record_failure(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail), message.topic());
        }
        // SAFETY: only `rounds` produces, and librdkafka reports each record once.
        unsafe { super::rounds::reported(opaque, message.partition() as usize, result.is_err()) }
    }
}

impl Context {
    pub fn new(settings: &Settings) -> Self {
        Self { tokens: settings.tokens.clone(), ..Self::default() }
    }

    fn fail(&self, fault: Fault, topic: Option<&str>) {
        let mut failure = self.failure.lock();
        if failure.as_ref().is_none_or(|(_, known)| known.is_none() && topic.is_some()) {
            *failure = Some((fault, topic.map(str::to_owned)));
        }
    }

    #[cold]
    pub fn record_failure(&self, code: RDKafkaErrorCode, topic: &str) {
        use RDKafkaErrorCode::*;
        let refused = |remedy| format!("Kafka refused a record for {topic}: {code}{remedy}");
        match code {
            PurgeQueue | PurgeInflight | Fatal => self.fail(replaced(), None),
            Fenced | ProducerFenced | InvalidProducerEpoch => self.fail(transaction_fault(code, ""), None),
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

    /// What to tell the sender of some records, once all have been reported.
    pub fn outcome(&self, any_failed: bool) -> Result<(), Fault> {
        if any_failed {
            return Err(self.failure.lock().as_ref().map_or_else(replaced, |(fault, _)| fault.clone()));
        }
        self.has_delivered.store(true, Relaxed);
        Ok(())
    }
}

fn replaced() -> Fault {
    Fault::transient("the Kafka producer is being replaced")
}

fn transaction_fault(code: RDKafkaErrorCode, text: &str) -> Fault {
    use RDKafkaErrorCode::*;
    match code {
        Fenced | ProducerFenced | InvalidProducerEpoch => Fault::transient(
            "Kafka has fenced it: another wakeline has taken the sink over, or the transaction timed out",
        ),
        TransactionalIdAuthorizationFailed => Fault::definite(format!(
            "{text}. Allow wakeline's user to write and describe the transactional id that is named like the state topic"
        )),
        InvalidTransactionTimeout => Fault::definite(format!(
            "{text}. Set transaction.timeout.ms in `properties` to the brokers' transaction.max.timeout.ms, or less"
        )),
        OperationTimedOut => Fault::transient(
            "Kafka's transaction coordinator does not answer. With fewer than three brokers, lower their \
             transaction.state.log.replication.factor and transaction.state.log.min.isr",
        ),
        _ => Fault::transient(text),
    }
}

/// A broker serves a connection's requests one by one, also after it was closed, so one that was queued could land behind
/// the records of the producer or process that follows. A reset makes the broker drop them. The kernel sends it even
/// when the process is killed.
extern "C" fn resetting_socket(domain: c_int, kind: c_int, protocol: c_int, _opaque: *mut c_void) -> c_int {
    let socket = Socket::new(domain.into(), kind.into(), Some(protocol.into()));
    socket.and_then(|socket| socket.set_linger(Some(Duration::ZERO)).map(|()| socket.into_raw_fd())).unwrap_or(-1)
}

pub struct Producer(ManuallyDrop<ThreadedProducer<Context>>);

impl Producer {
    pub fn new(config: &ClientConfig, context: Context) -> Result<Arc<Self>, Fault> {
        let producer: ThreadedProducer<_> = config.create_with_context(context).map_err(super::topics::client_fault)?;
        // SAFETY: it stores one pointer in the live client's settings, which rdkafka gives no way to reach earlier. Records
        // go only to brokers that the client has yet to hear of.
        unsafe {
            c::rd_kafka_conf_set_socket_cb(
                c::rd_kafka_conf(producer.client().native_ptr()).cast_mut(),
                Some(resetting_socket),
            )
        };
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
        self.0.context().fail(replaced(), None);
        self.0.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }

    /// Makes one of librdkafka's transaction calls, which is given the client and how long it may wait. Without
    /// `patience`, it is tried until this producer ends. Blocks.
    pub fn transact(
        &self,
        patience: Option<Duration>,
        call: impl Fn(*mut c::rd_kafka_t, i32) -> *mut c::rd_kafka_error_t,
    ) -> Result<(), Fault> {
        let began = Instant::now();
        loop {
            let error = call(self.client().native_ptr(), 1000);
            if error.is_null() {
                return Ok(());
            }
            // SAFETY: the error is ours, and its text is copied before it is destroyed.
            let (code, text, is_retriable) = unsafe {
                let text = CStr::from_ptr(c::rd_kafka_error_string(error)).to_string_lossy().into_owned();
                let facts = (c::rd_kafka_error_code(error).into(), text, c::rd_kafka_error_is_retriable(error) != 0);
                c::rd_kafka_error_destroy(error);
                facts
            };
            if !is_retriable || self.has_failed() || patience.is_some_and(|patience| began.elapsed() > patience) {
                return Err(transaction_fault(code, &text));
            }
        }
    }

    /// Sends nothing to the partition until `produce` has returned.
    pub fn holding_back<T>(&self, topic: &str, partition: i32, produce: impl FnOnce() -> T) -> T {
        let (client, mut partitions) = (self.client().native_ptr(), TopicPartitionList::new());
        partitions.add_partition(topic, partition);
        // SAFETY: the client and the list are alive.
        unsafe { c::rd_kafka_pause_partitions(client, partitions.ptr()) };
        let produced = produce();
        // SAFETY: as above. Resuming does not wake the broker's thread, and a flush with no time to wait does only that.
        unsafe {
            c::rd_kafka_resume_partitions(client, partitions.ptr());
            c::rd_kafka_flush(client, 0);
        }
        produced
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
