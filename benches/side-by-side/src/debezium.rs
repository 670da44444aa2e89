//! Debezium's tuning. `--debezium` and `--jvm` try other values.

use std::collections::BTreeMap;
use std::time::Duration;

use wakeline_services::{Debezium, DebeziumBuilder, Kafka};

use crate::case::Case;
use crate::contender::{SNAPSHOT_THREADS, Turn};
use crate::options::Options;
use crate::workload::{PUBLICATION, TABLE, Workload};

pub type Settings = &'static [(&'static str, &'static str)];

/// The guarantees that wakeline gives by default, and no work that wakeline does not do.
const LIKE_FOR_LIKE: Settings = &[
    ("producer.override.acks", "all"),
    ("producer.override.enable.idempotence", "true"),
    ("producer.override.max.in.flight.requests.per.connection", "5"),
    ("producer.override.compression.type", "lz4"),
    ("extended.headers.enabled", "false"),
    ("statistics.metrics.enabled", "false"),
    ("publication.autocreate.mode", "disabled"),
];

/// A 2 GB heap with eight times the batch and queue below is no faster, and doubles the memory held against it.
const JVM: &str = "-Xms1g -Xmx1g -XX:+UseParallelGC";

const THROUGHPUT: Settings = &[
    ("max.batch.size", "2048"),
    ("max.queue.size", "8192"),
    ("poll.interval.ms", "10"),
    ("poll.dispatch.interval.ms", "10"),
    ("producer.override.batch.size", "524288"),
    ("producer.override.linger.ms", "20"),
    ("producer.override.buffer.memory", "67108864"),
];

const LATENCY: Settings = &[
    ("poll.interval.ms", "1"),
    ("producer.override.linger.ms", "0"),
    // Adds no wait, and lets it catch up sooner after a pause.
    ("producer.override.batch.size", "131072"),
];

/// One worker, with a connector for each source.
pub fn start(turn: &Turn) -> Debezium {
    let worker = builder(turn, &turn.workloads[0]).start();
    let (url, agent) = (worker.url(), ureq::Agent::config_builder().proxy(None).build().new_agent());
    let connectors = url.rsplit_once('/').expect("it ends in the connector's name").0;
    for workload in &turn.workloads[1..] {
        let [file, _] = builder(turn, workload).connector("name", &workload.database).files();
        let config: BTreeMap<_, _> = file.lines().filter_map(|line| line.split_once('=')).collect();
        let config = serde_json::to_string(&config).expect("it is all text");
        worker.sandbox().wait_until("it takes another connector", Duration::from_secs(300), || {
            let request = agent.put(format!("{connectors}/{}/config", workload.database));
            request.content_type("application/json").send(&config).ok()
        });
    }
    worker
}

fn builder(turn: &Turn, workload: &Workload) -> DebeziumBuilder {
    let rig = turn.rig;
    let builder = Debezium::builder(&rig.postgres, &workload.database, &rig.kafka)
        .worker("bootstrap.servers", &rig.brokers)
        .connector("database.hostname", &rig.database_host)
        .connector("topic.prefix", &workload.database)
        .connector(
            "table.include.list",
            if turn.case.shape().tables > 1 { format!("{TABLE}_.*") } else { TABLE.into() },
        )
        .connector("slot.name", &workload.slot)
        .connector("publication.name", PUBLICATION)
        .connector("snapshot.mode", if turn.case == Case::Snapshot { "initial" } else { "no_data" });
    let builder = tuned(builder, rig.options, turn.case);
    let Some(certificates) = &rig.certificates else { return builder };

    let (ca, password) = (certificates.ca().display().to_string(), Kafka::PASSWORD);
    let login = format!(
        r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="{password}";"#
    );
    let security = [
        ("security.protocol", "SASL_SSL"),
        ("ssl.truststore.type", "PEM"),
        ("ssl.truststore.location", &ca),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.jaas.config", &login),
    ];
    let builder = builder.connector("database.sslmode", "verify-full").connector("database.sslrootcert", &ca);
    let of_each_client =
        ["", "producer.", "admin."].into_iter().flat_map(|client| security.map(|setting| (client, setting)));
    of_each_client.fold(builder, |builder, (client, (key, value))| builder.worker(&format!("{client}{key}"), value))
}

pub fn tuned(builder: DebeziumBuilder, options: &Options, case: Case) -> DebeziumBuilder {
    let tuning = if case == Case::Latency { LATENCY } else { THROUGHPUT };
    let builder = builder
        .jvm_options(options.debezium_jvm.as_deref().unwrap_or(JVM))
        // Debezium splits a table among its threads.
        .connector("snapshot.max.threads", SNAPSHOT_THREADS);
    let overrides = options.debezium_overrides.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let settings = LIKE_FOR_LIKE.iter().chain(tuning).chain(case.shape().debezium).copied().chain(overrides);
    settings.fold(builder, |builder, (key, value)| builder.connector(key, value))
}
