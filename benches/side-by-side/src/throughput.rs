//! Rate, CPU and memory from the first record to the last, so start-up counts for nobody.

use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use wakeline_services::{ProcessUsage, Sandbox, poll_until};

use crate::contender::{Contender, Turn};
use crate::delivery::{Decoder, check_every_row_arrived};
use crate::report::{Figures, Metric};

/// Long enough for the server to decode the largest transaction.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
/// Well above the time between two commits of an exactly-once sink.
const LAST_COMMIT_WAIT: Duration = Duration::from_secs(3);

struct Sample {
    rows: u64,
    time: Instant,
    usage: ProcessUsage,
}

impl Sample {
    fn of(process: &Sandbox, rows: u64, time: Instant) -> Self {
        Self { rows, time, usage: ProcessUsage::of(process.running_pid()) }
    }
}

pub fn measure(turn: &Turn, rows: u64) -> Figures {
    let uses_kafka = turn.contender != Contender::Recvlogical;
    let topic = turn.topic();
    // /dev/null cannot be asked, so there the server's position stands in. It is ahead by the socket's buffers.
    let delivered = || match uses_kafka {
        true => turn.rig.kafka.record_count(&topic),
        false => (turn.workloads[0].fraction_sent() * rows as f64) as u64,
    };

    let running = turn.start();
    let mut figures = match turn.contender {
        Contender::ExactlyOnce => time_commits(turn, running.sandbox(), rows),
        _ => time(running.sandbox(), rows, delivered),
    };
    let decoder = Decoder::of(turn);
    running.stop();
    if uses_kafka {
        figures.insert(Metric::ValueSize, check_every_row_arrived(turn, &decoder, rows));
    }
    figures
}

pub fn time(process: &Sandbox, rows: u64, delivered: impl Fn() -> u64) -> Figures {
    between(&sample_when(process, 1, &delivered), &sample_when(process, rows, &delivered), rows)
}

/// A shape's rows may have several records each, and go to several topics.
pub fn measure_shape(turn: &Turn, ids: u64) -> Figures {
    let shape = turn.case.shape();
    let (rows, records) = (ids * shape.changes_per_id, ids * shape.records_per_id);
    let delivered = || turn.topics.count(records) * shape.changes_per_id / shape.records_per_id;
    let running = turn.start();
    let process = running.sandbox();
    let first = if shape.is_timed_from_connection {
        let connected = sample_when(process, shape.sources, || turn.workloads[0].slots_being_read());
        Sample { rows: turn.topics.count_afresh(), ..connected }
    } else {
        sample_when(process, 1, delivered)
    };
    let mut figures = between(&first, &sample_when(process, rows, delivered), rows);
    running.stop();
    figures.insert(Metric::ValueSize, turn.topics.check(ids, shape.records_per_id) as f64 / rows as f64);
    figures
}

/// From the first record's arrival, committed or not, to the commit that shows the last to a `read_committed` consumer.
fn time_commits(turn: &Turn, process: &Sandbox, rows: u64) -> Figures {
    let (kafka, topic) = (&turn.rig.kafka, turn.topic());
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka.brokers()).set("isolation.level", "read_uncommitted");
    let consumer: BaseConsumer = config.create().expect("cannot create a Kafka consumer");
    let appended = || consumer.fetch_watermarks(&topic, 0, STALL_TIMEOUT).map_or(0, |(_, end)| end as u64);
    let committed = || kafka.record_count(&topic);

    let first = sample_when(process, 1, appended);
    let mut last = sample_when(process, rows, committed);
    // Markers have offsets too, so a few rows may be still to come. Only a commit that has rows moves the offset.
    while let Some(later) = poll_until(LAST_COMMIT_WAIT, || Some(committed()).filter(|&end| end > last.rows)) {
        last = Sample::of(process, later, Instant::now());
    }
    between(&first, &last, rows)
}

fn between(first: &Sample, last: &Sample, rows: u64) -> Figures {
    assert!(first.rows < rows, "it was too quick to be timed: give it more rows");
    figures(rows - first.rows, last.time - first.time, last.usage.cpu_seconds - first.usage.cpu_seconds, &last.usage)
}

pub fn figures(rows: u64, time: Duration, cpu_seconds: f64, at_end: &ProcessUsage) -> Figures {
    Figures::from([
        (Metric::Rate, rows as f64 / time.as_secs_f64()),
        (Metric::Cpu, cpu_seconds / rows as f64 * 1e6),
        (Metric::PeakRss, at_end.peak_rss_bytes as f64 / 1e6),
    ])
}

fn sample_when(process: &Sandbox, goal: u64, delivered: impl Fn() -> u64) -> Sample {
    let mut rows = 0;
    let mut last_progress = Instant::now();
    process.wait_until(&format!("{goal} rows are delivered"), Duration::from_secs(3600), || {
        let now_delivered = delivered();
        if now_delivered > rows {
            (rows, last_progress) = (now_delivered, Instant::now());
        } else if last_progress.elapsed() > STALL_TIMEOUT {
            process.fail(&format!("has been stuck at {rows} rows for {STALL_TIMEOUT:?}"));
        }
        (rows >= goal).then_some(())
    });
    Sample::of(process, rows, last_progress)
}
