//! Rate, CPU and memory from the first record to the last, so start-up counts for nobody.

use std::time::{Duration, Instant};

use wakeline_services::{ProcessUsage, Sandbox};

use crate::contender::{Contender, Turn};
use crate::delivery::{Decoder, check_every_row_arrived};
use crate::report::{Figures, Metric};

const STALL_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Sample {
    pub rows: u64,
    pub time: Instant,
    pub usage: ProcessUsage,
}

pub fn measure(turn: &Turn, rows: u64) -> Figures {
    let uses_kafka = turn.contender != Contender::Recvlogical;
    let topic = turn.topic();
    // /dev/null cannot be asked, so there the server's position stands in. It is ahead by the socket's buffers.
    let delivered = || match uses_kafka {
        true => turn.rig.kafka.record_count(&topic),
        false => (turn.workload.fraction_sent() * rows as f64) as u64,
    };

    let running = turn.start();
    let mut figures = time(running.sandbox(), turn.contender, rows, delivered);
    let decoder = Decoder::of(turn);
    running.stop();
    if uses_kafka {
        figures.insert(Metric::ValueSize, check_every_row_arrived(turn, &decoder, rows));
    }
    figures
}

pub fn time(process: &Sandbox, contender: Contender, rows: u64, delivered: impl Fn() -> u64) -> Figures {
    let first = sample_when(process, 1, &delivered);
    assert!(first.rows < rows, "{contender} was too quick to be timed: give it more rows");
    let last = sample_when(process, rows, &delivered);
    let timed_rows = (rows - first.rows) as f64;
    Figures::from([
        (Metric::Rate, timed_rows / (last.time - first.time).as_secs_f64()),
        (Metric::Cpu, (last.usage.cpu_seconds - first.usage.cpu_seconds) / timed_rows * 1e6),
        (Metric::PeakRss, last.usage.peak_rss_bytes as f64 / 1e6),
    ])
}

pub fn sample_when(process: &Sandbox, goal: u64, delivered: impl Fn() -> u64) -> Sample {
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
    Sample { rows, time: last_progress, usage: ProcessUsage::of(process.running_pid()) }
}
