mod builder;
mod cluster;
mod records;
mod topics;

use std::fmt::Display;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

pub use self::builder::KafkaBuilder;
pub use self::cluster::KafkaCluster;
pub use self::records::Record;
use crate::wait::PATIENCE;
use crate::{Sandbox, installed, java, poll_until};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// A throwaway Apache Kafka node with KRaft, alone or in a [`KafkaCluster`]. It creates no topic by itself.
pub struct Kafka {
    brokers: String,
    secure_brokers: Option<String>,
    config_file: PathBuf,
    jvm_options: String,
    /// Connected consumers that no thread is using.
    idle: Mutex<Vec<BaseConsumer>>,
    sandbox: Sandbox,
}

impl Kafka {
    /// Of every user of a secured broker.
    pub const PASSWORD: &str = "kafka-password";

    pub fn builder() -> KafkaBuilder {
        KafkaBuilder::default()
    }

    pub fn version() -> String {
        installed::jar_version("kafka", "kafka-clients")
    }

    /// The plaintext listener, whose clients may do anything.
    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    #[track_caller]
    pub fn secure_brokers(&self) -> &str {
        self.secure_brokers.as_deref().expect("this broker was not built with `secured`")
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.sandbox.running_pid()
    }

    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    /// Shuts down cleanly.
    #[track_caller]
    pub fn stop(&self) {
        self.end(libc::SIGTERM);
    }

    #[track_caller]
    pub fn kill(&self) {
        self.end(libc::SIGKILL);
    }

    /// Starts the stopped broker with the same ports and data.
    #[track_caller]
    pub fn start_again(&self) {
        self.sandbox.spawn(java::command(&["kafka"], &self.jvm_options, "kafka.Kafka").arg(&self.config_file));
        self.sandbox.wait_until("it listens", PATIENCE, || TcpStream::connect(&self.brokers).ok());
        self.with_consumer(|consumer| {
            self.sandbox.wait_until("every partition has a leader", PATIENCE, || {
                let metadata = consumer.fetch_metadata(None, REQUEST_TIMEOUT).ok()?;
                let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                (!metadata.brokers().is_empty() && partitions.all(|partition| partition.leader() >= 0)).then_some(())
            })
        });
    }

    /// The broker keeps its connections but answers nothing, until [`Self::thaw`].
    #[track_caller]
    pub fn freeze(&self) {
        self.sandbox.signal(libc::SIGSTOP);
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.sandbox.signal(libc::SIGCONT);
    }

    pub fn consumer(&self) -> BaseConsumer {
        self.consumer_config().create().expect("cannot create a Kafka consumer")
    }

    /// For a consumer that is assigned partitions. It commits no offsets and reports the end of a partition.
    pub fn consumer_config(&self) -> ClientConfig {
        let mut config = self.client_config();
        config
            .set("group.id", "wakeline-services")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "5")
            .set("fetch.error.backoff.ms", "20");
        config
    }

    fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("reconnect.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "200")
            .set("retry.backoff.ms", "20");
        config
    }

    fn with_consumer<T>(&self, action: impl FnOnce(&BaseConsumer) -> T) -> T {
        let idle = self.idle.lock().unwrap().pop();
        let consumer = idle.unwrap_or_else(|| self.consumer());
        let result = action(&consumer);
        self.idle.lock().unwrap().push(consumer);
        result
    }

    /// Repeats a request that fails while leaders are elected or metadata spreads.
    fn retry<T, E: Display>(&self, what: &str, mut request: impl FnMut() -> Result<T, E>) -> T {
        let mut last_error = String::new();
        poll_until(PATIENCE, || request().map_err(|error| last_error = error.to_string()).ok())
            .unwrap_or_else(|| self.sandbox.fail(&format!("cannot {what}: {last_error}")))
    }

    #[track_caller]
    fn end(&self, signal: i32) {
        self.idle.lock().unwrap().clear();
        self.sandbox.stop(signal, PATIENCE);
    }

    fn tool(main_class: &str) -> Command {
        java::command(&["kafka"], java::QUICK_START, main_class)
    }
}
