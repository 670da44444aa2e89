//! The servers that all contenders share.

use std::iter::repeat_with;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use wakeline_services::{
    Certificates, Kafka, KafkaBuilder, PgVersion, Postgres, PostgresBuilder, ProcessUsage, free_port, wait_until,
};

use crate::delayed_link::DelayedLink;
use crate::options::Options;
use crate::shapes::Network;

pub struct Rig<'a> {
    pub options: &'a Options,
    pub postgres: Postgres,
    pub kafka: Kafka,
    /// Where the contenders reach the servers. The benchmark's own clients take the short way.
    pub database_host: String,
    pub brokers: String,
    /// If the contenders are to use TLS.
    pub certificates: Option<Certificates>,
}

impl<'a> Rig<'a> {
    /// A distant server needs the link.
    pub fn start(options: &'a Options, network: Network, link: Option<&DelayedLink>) -> Self {
        eprintln!("Starting PostgreSQL and Kafka");
        let link_if = |distant| link.filter(|_| [distant, Network::BothDistant].contains(&network));
        let (mut postgres, mut kafka) = (postgres(Ipv4Addr::LOCALHOST), kafka());
        let (mut database_host, mut brokers) = (Ipv4Addr::LOCALHOST.to_string(), None);
        if let Some(link) = link_if(Network::DistantDatabase) {
            (postgres, database_host) = (self::postgres(link.near_end()), link.far_end().to_string());
        }
        if let Some(link) = link_if(Network::DistantBroker) {
            let port = free_port();
            let [near, far] = [link.near_end(), link.far_end()].map(|host| SocketAddr::from((host, port)));
            // The default of 100 kB would be the limit for every contender.
            (kafka, brokers) =
                (kafka.routed(near, far).setting("socket.receive.buffer.bytes", -1), Some(far.to_string()));
        }
        let certificates = (network == Network::Tls).then(Certificates::generate);
        if let Some(certificates) = &certificates {
            (postgres, kafka) = (postgres.tls(certificates), kafka.secured(certificates));
            database_host = "localhost".to_owned();
        }
        let (postgres, kafka) = (postgres.start(), kafka.start());
        let nearby = if certificates.is_some() { kafka.secure_brokers() } else { kafka.brokers() }.to_owned();
        let brokers = brokers.unwrap_or(nearby.clone());
        let rig = Self { options, postgres, kafka, database_host, brokers, certificates };
        warm_up(&rig.kafka, &nearby, &rig.librdkafka_properties());
        rig
    }

    /// Lets the broker finish the compiling and cleaning that earlier work has caused.
    pub fn wait_until_broker_rests(&self) {
        wait_until_it_rests(&self.kafka);
    }

    pub fn database_url(&self, database: &str) -> String {
        let tls =
            self.certificates.as_ref().map(|tls| format!("?sslmode=verify-full&sslrootcert={}", tls.ca().display()));
        self.postgres.url(database).replacen("127.0.0.1", &self.database_host, 1) + &tls.unwrap_or_default()
    }

    pub fn librdkafka_properties(&self) -> Vec<(&'static str, String)> {
        let Some(certificates) = &self.certificates else { return Vec::new() };
        vec![
            ("security.protocol", "sasl_ssl".to_owned()),
            ("ssl.ca.location", certificates.ca().display().to_string()),
            ("sasl.mechanism", "PLAIN".to_owned()),
            ("sasl.username", "admin".to_owned()),
            ("sasl.password", Kafka::PASSWORD.to_owned()),
        ]
    }
}

pub fn postgres(address: Ipv4Addr) -> PostgresBuilder {
    Postgres::builder()
        .version(PgVersion::newest())
        .setting("listen_addresses", address)
        .setting("shared_buffers", "1GB")
        // No checkpoint or vacuum may fall into one contender's turn.
        .setting("max_wal_size", "16GB")
        .setting("checkpoint_timeout", "1d")
        .setting("autovacuum", "off")
}

fn kafka() -> KafkaBuilder {
    Kafka::builder().jvm_options("-Xms1g -Xmx1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20")
}

pub fn start_kafka() -> Kafka {
    let kafka = kafka().start();
    warm_up(&kafka, kafka.brokers(), &[]);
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
fn warm_up(kafka: &Kafka, brokers: &str, properties: &[(&str, String)]) {
    const TOPIC: &str = "warm-up";
    const PATIENCE: Duration = Duration::from_secs(120);
    kafka.create_topic(TOPIC, 1, &[]);
    let mut config: ClientConfig = properties.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
    config
        .set("bootstrap.servers", brokers)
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
