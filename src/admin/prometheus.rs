//! `/metrics`. The actors count as they go. The gauges are read off the reports at each scrape, into a recorder of their
//! own, so that none outlives its source, sink or partition.

use std::collections::HashMap;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::Data;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use wakeline_actors::FaultKind;
use wakeline_actors::status::{BreakerState, Condition, Health, SinkReport, SourceReport};

use super::views::Status;
use crate::service::Service;

const LATENCY_BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0];

/// Each metric's name after `wakeline_`, its labels, and its meaning.
const CATALOGUE: &[(&str, &str, &str)] = &[
    ("events_total", "source sink table operation", "Events that the sink has acknowledged"),
    ("event_bytes_total", "source sink table operation", "Their encoded bytes, before compression"),
    ("delivered_bytes_total", "source sink", "The same, over all tables"),
    (
        "commit_to_delivery_seconds",
        "source sink",
        "A histogram, of each batch's oldest change. It compares the source's clock with ours",
    ),
    (
        "blocked_microseconds_total",
        "source stage",
        "Time that `log`, `replay` or `snapshot` waited for credit, or changes for `sink/NAME`",
    ),
    ("lag_seconds", "source", "The age of the oldest change that has been read and not delivered"),
    ("lag_bytes", "source", "The log from that change to the end"),
    ("retained_log_bytes", "source", "Log that the source keeps for wakeline"),
    ("log_limit_bytes", "source", "How much it will keep, if it has a limit"),
    (
        "log_limit_seconds_left",
        "source",
        "Until it reaches that, at the last minute's growth. Infinite unless it grows",
    ),
    ("disk_room_bytes", "source", "What the state folder may still take, above `min_free_disk`"),
    ("disk_seconds_left", "source", "Until the spool and open transactions fill that. Infinite unless they grow"),
    ("healthy", "source", "1 if its health is `HEALTHY`"),
    ("source_state", "source state", "1 for the state that `status` shows, and 0 for the others"),
    ("breaker_open", "source", "1 unless its circuit breaker is closed"),
    ("restarts_total", "source", "Restarts for any cause, reloads included"),
    ("failures_total", "source actor", "Restarts and halts that a fault caused"),
    ("errors_total", "source kind", "Faults of the source and its sinks: `transient`, `definite` or `gap`"),
    ("gaps_total", "source", "Gaps that were announced"),
    ("schema_changes_total", "source sink compatible", "Schema changes that were announced"),
    ("buffered_bytes", "source", "Changes in memory"),
    ("queued_messages", "actor", "Messages in the mailboxes of all actors of one kind"),
    ("open_transactions", "source", "Uncommitted transactions in the state folder"),
    ("spilled_bytes", "source", "Their size"),
    ("held_tables", "source", "Held tables, counted for each sink"),
    ("pending_snapshots", "source", "Snapshots that are queued or running"),
    ("sink_commits_total", "source sink", "Transactions that an exactly-once sink has committed"),
    ("spooled_events", "source sink", "Events in the spool"),
    ("spooled_bytes", "source sink", "Their size"),
    ("spool_is_only_copy", "source sink", "1 if the source no longer has all of them"),
    ("skipped_events_total", "source sink table", "Events that `wakeline skip` passed over"),
    ("skipped_operations_total", "source operation", "Events that `skip_operations` left out"),
    (
        "consumer_lag_messages",
        "source sink group topic partition",
        "How far a group of `backpressure.groups` is behind",
    ),
    (
        "consumer_lag_seconds",
        "source sink group topic partition",
        "The age of the first message that it has not consumed",
    ),
    ("paused_for_consumers", "source sink", "1 while that lag pauses delivery"),
    ("zero_dates_total", "source", "Zero dates from MySQL, which are sent as null"),
    ("amp_block", "source network", "The last block that an Amp source has read"),
    ("left_behind_slots", "", "Slots that were used, and that the config no longer names"),
    ("reloads_total", "outcome", "Reloads that were `applied` or `refused`"),
    ("last_reload_refused", "", "1 if the file on disk was refused, so that the next start would fail too"),
];

pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Must come before the engine starts, or its counters go nowhere.
    pub fn install() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS).expect("there are buckets");
        let handle = builder.install_recorder().expect("installed once");
        describe();
        let upkeep = handle.clone();
        actix::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                upkeep.run_upkeep();
            }
        });
        Self(handle)
    }
}

fn describe() {
    for (name, _, meaning) in CATALOGUE {
        let (name, meaning) = (format!("wakeline_{name}"), *meaning);
        match name.as_str() {
            "wakeline_commit_to_delivery_seconds" => describe_histogram!(name, meaning),
            _ if name.ends_with("_total") => describe_counter!(name, meaning),
            _ => describe_gauge!(name, meaning),
        }
    }
}

pub(super) async fn scrape(service: Data<Service>, metrics: Data<Metrics>) -> HttpResponse {
    let (status, gauges) = (Status::of(&service), PrometheusBuilder::new().build_recorder());
    start_counters(&status);
    metrics::with_local_recorder(&gauges, || {
        describe();
        status.sources.iter().for_each(record_source);
        set("left_behind_slots", &[], status.left_behind.len() as f64);
        set("last_reload_refused", &[], status.refused_reload.is_some());
        let mut queues = HashMap::<_, usize>::new();
        service.engine.actors().iter().for_each(|actor| *queues.entry(actor.kind).or_default() += actor.queue);
        queues
            .into_iter()
            .for_each(|(kind, queue)| set("queued_messages", &[("actor", format!("{kind:?}"))], queue as f64));
    });
    let text = metrics.0.render() + &gauges.handle().render();
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}

type Label = (&'static str, String);

fn set(name: &str, labels: &[Label], value: impl Into<f64>) {
    gauge!(format!("wakeline_{name}"), &labels.to_vec()).set(value.into());
}

fn with(labels: &[Label], name: &'static str, value: impl ToString) -> Vec<Label> {
    [labels, &[(name, value.to_string())]].concat()
}

/// An alert on a counter's increase misses its first event unless it has been seen at zero.
fn start_counters(status: &Status) {
    let start = |name: &'static str, labels: Vec<Label>| counter!(name, &labels).increment(0);
    ["applied", "refused"].iter().for_each(|outcome| start("wakeline_reloads_total", with(&[], "outcome", outcome)));
    for report in &status.sources {
        let labels = with(&[], "source", &report.name);
        FaultKind::ALL.iter().for_each(|kind| start("wakeline_errors_total", with(&labels, "kind", kind.name())));
        for (sink, compatible) in report.flow.sinks.iter().flat_map(|sink| [(sink, true), (sink, false)]) {
            start("wakeline_schema_changes_total", with(&with(&labels, "sink", &sink.name), "compatible", compatible));
        }
        start("wakeline_gaps_total", labels);
    }
}

fn record_source(report: &SourceReport) {
    let (labels, flow) = (with(&[], "source", &report.name), &report.flow);
    let or_never = |seconds: Option<u64>| seconds.map_or(f64::INFINITY, |seconds| seconds as f64);
    counter!("wakeline_restarts_total", &labels).absolute(report.restarts);
    for (name, value) in [
        ("healthy", f64::from(report.health == Health::Healthy)),
        ("breaker_open", f64::from(report.breaker != BreakerState::Closed)),
        ("retained_log_bytes", flow.retained_log_bytes as f64),
        ("log_limit_seconds_left", or_never(flow.log_limit_seconds_left)),
        ("disk_seconds_left", or_never(flow.disk_seconds_left)),
    ] {
        set(name, &labels, value);
    }
    let while_connected = [
        ("lag_seconds", flow.lag_seconds),
        ("lag_bytes", flow.lag_bytes as f64),
        ("buffered_bytes", flow.buffered_bytes as f64),
        ("open_transactions", flow.open_transactions as f64),
        ("spilled_bytes", flow.spilled_bytes as f64),
        ("held_tables", flow.held.len() as f64),
        ("pending_snapshots", flow.snapshots.len() as f64),
    ];
    // Otherwise they are not known, and a zero would pass for good news.
    for (name, value) in while_connected.into_iter().filter(|_| flow.read_position.is_some()) {
        set(name, &labels, value);
    }
    flow.log_limit_bytes.inspect(|&bytes| set("log_limit_bytes", &labels, bytes as f64));
    flow.disk_room_bytes.inspect(|&bytes| set("disk_room_bytes", &labels, bytes as f64));
    use Condition::*;
    for state in [Normal, Degraded, Recovering, Halted, Paused] {
        set("source_state", &with(&labels, "state", format!("{state:?}").to_lowercase()), state == report.condition);
    }
    flow.sinks.iter().for_each(|sink| record_sink(&with(&labels, "sink", &sink.name), sink));
}

fn record_sink(labels: &[Label], sink: &SinkReport) {
    set("spooled_events", labels, sink.spooled_events as f64);
    set("spooled_bytes", labels, sink.spooled_bytes as f64);
    set("spool_is_only_copy", labels, sink.spool_is_only_copy);
    set("paused_for_consumers", labels, sink.paused_for_consumers);
    for lag in &sink.consumers {
        let labels = with(&with(&with(labels, "group", &lag.group), "topic", &lag.topic), "partition", lag.partition);
        set("consumer_lag_messages", &labels, lag.messages as f64);
        lag.seconds.inspect(|&seconds| set("consumer_lag_seconds", &labels, seconds));
    }
}

#[test]
fn the_manual_lists_the_metrics_as_they_are() {
    let row = |(name, labels, meaning): &(&str, &str, &str)| {
        format!("| `{name}` | {} | {meaning}. |\n", labels.replace(' ', ", "))
    };
    let rows: String = CATALOGUE.iter().map(row).collect();
    crate::generated::assert_current(
        "monitoring.md",
        "metrics",
        &format!("| Metric | Labels | Meaning |\n|---|---|---|\n{rows}"),
    );
}
