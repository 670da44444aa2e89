//! The servers that all contenders share.

use std::iter::repeat_with;
use std::net::Ipv4Addr;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use wakeline_services::{Kafka, PgVersion, Postgres, ProcessUsage, wait_until};

use crate::delayed_link::DelayedLink;
use crate::options::Options;

pub struct Rig<'a> {
    pub options: &'a Options,
    pub postgres: Postgres,
    pub kafka: Kafka,
    database_host: Ipv4Addr,
}

impl<'a> Rig<'a> {
    /// With a link, wakeline reaches the database through it.
    pub fn start(options: &'a Options, link: Option<&DelayedLink>) -> Self {
        eprintln!("Starting PostgreSQL and Kafka");
        let postgres = start_postgres(link.map_or(Ipv4Addr::LOCALHOST, DelayedLink::near_end));
        let kafka = start_kafka();
        Self { options, postgres, kafka, database_host: link.map_or(Ipv4Addr::LOCALHOST, DelayedLink::far_end) }
    }

    /// Lets the broker finish the compiling and cleaning that earlier work has caused.
    pub fn wait_until_broker_rests(&self) {
        wait_until_it_rests(&self.kafka);
    }

    pub fn database_url(&self, database: &str) -> String {
        self.postgres.url(database).replacen("127.0.0.1", &self.database_host.to_string(), 1)
    }
}

pub fn start_postgres(address: Ipv4Addr) -> Postgres {
    Postgres::builder()
        .version(PgVersion::newest())
        .setting("listen_addresses", address)
        .setting("shared_buffers", "1GB")
        // No checkpoint or vacuum may fall into one contender's turn.
        .setting("max_wal_size", "16GB")
        .setting("checkpoint_timeout", "1d")
        .setting("autovacuum", "off")
        .start()
}

pub fn start_kafka() -> Kafka {
    let kafka = Kafka::builder().jvm_options("-Xms1g -Xmx1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20").start();
    warm_up(&kafka);
    kafka
}

pub fn wait_until_it_rests(kafka: &Kafka) {
    let cpu_seconds = || ProcessUsage::of(kafka.pid()).cpu_seconds;
    wait_until("the broker rests", Duration::from_secs(120), || {
        let before = cpu_seconds();
        std::thread::sleep(Duration::from_millis(500));
        (cpu_seconds() - before < 0.1).then_some(())
    });
}

/// Otherwise the first contender would pay for the broker's just-in-time compilation, and the first to commit for its
/// transaction coordinator's.
fn warm_up(kafka: &Kafka) {
    const TOPIC: &str = "warm-up";
    const PATIENCE: Duration = Duration::from_secs(120);
    kafka.create_topic(TOPIC, 1, &[]);
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", kafka.brokers())
        .set("enable.idempotence", "true")
        .set("compression.type", "lz4")
        .set("batch.num.messages", "20")
        .set("queue.buffering.max.messages", "0");
    let send = |producer: &BaseProducer, records: u32| {
        for index in 0..records {
            if index % 100 == 0 {
                kafka.record_count(TOPIC);
            }
            let value = repeat_with(fastrand::alphanumeric).take(60).collect::<String>().repeat(10);
            producer.send(BaseRecord::to(TOPIC).key(&value[..12]).payload(&value)).expect("cannot queue a record");
            producer.poll(Duration::ZERO);
        }
        // A flush would wait a tenth of a second.
        wait_until("the broker has taken its warm-up", PATIENCE, || {
            (0..producer.in_flight_count()).for_each(|_| producer.poll(Duration::ZERO));
            (producer.in_flight_count() == 0).then_some(())
        });
    };
    send(&config.create().expect("cannot create a Kafka producer"), 150_000);

    let producer: BaseProducer =
        config.set("transactional.id", TOPIC).create().expect("cannot create a Kafka producer");
    producer.init_transactions(PATIENCE).expect("the broker has no transactions");
    for _ in 0..250 {
        producer.begin_transaction().expect("cannot begin a transaction");
        send(&producer, 200);
        producer.commit_transaction(PATIENCE).expect("cannot commit a transaction");
    }
    kafka.scan(TOPIC, drop);
    kafka.delete_topic(TOPIC);
}
