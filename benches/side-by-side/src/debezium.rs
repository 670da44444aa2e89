//! Debezium's tuning. `--debezium` and `--jvm` try other values.

use wakeline_services::{Debezium, DebeziumBuilder};

use crate::contender::{SNAPSHOT_THREADS, Turn};
use crate::options::{Case, Options};
use crate::workload::{PUBLICATION, SLOT, TABLE};

type Settings = &'static [(&'static str, &'static str)];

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

pub fn start(turn: &Turn) -> Debezium {
    let builder = Debezium::builder(&turn.rig.postgres, &turn.workload.database, &turn.rig.kafka)
        .connector("topic.prefix", &turn.topic_prefix)
        .connector("table.include.list", TABLE)
        .connector("slot.name", SLOT)
        .connector("publication.name", PUBLICATION)
        .connector("snapshot.mode", if turn.case == Case::Snapshot { "initial" } else { "no_data" });
    tuned(builder, turn.rig.options, turn.case).start()
}

pub fn tuned(builder: DebeziumBuilder, options: &Options, case: Case) -> DebeziumBuilder {
    let tuning = if case == Case::Latency { LATENCY } else { THROUGHPUT };
    let builder = builder
        .jvm_options(options.debezium_jvm.as_deref().unwrap_or(JVM))
        // Debezium splits a table among its threads.
        .connector("snapshot.max.threads", SNAPSHOT_THREADS);
    let overrides = options.debezium_overrides.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let settings = LIKE_FOR_LIKE.iter().chain(tuning).copied().chain(overrides);
    settings.fold(builder, |builder, (key, value)| builder.connector(key, value))
}
