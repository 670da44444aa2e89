//! The time from a row's insert, as the database stamped it just before the commit, to its arrival at a consumer.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use wakeline_services::{ProcessUsage, Sandbox};

use crate::contender::Turn;
use crate::delivery::{Decoder, SECONDS_PER_DAY, check_every_row_arrived};
use crate::report::{Figures, Metric};

const TRANSACTIONS_PER_SECOND: u64 = 5_000;
const STALL_TIMEOUT: Duration = Duration::from_secs(90);

/// Both times are seconds since midnight UTC.
struct Arrival {
    written: f64,
    received: f64,
}

pub fn measure(turn: &Turn, rows: u64) -> Figures {
    // Long enough, at full size, for a JVM to finish compiling.
    let warm_up_rows = rows * 3;
    let total_rows = 1 + warm_up_rows + rows;
    let consumer = turn.rig.kafka.consumer();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(&turn.topic(), 0, Offset::Offset(0)).unwrap();
    consumer.assign(&assignment).expect("cannot assign the partition");

    let running = turn.start();
    let process = running.sandbox();
    // The load begins only when a first row has come through, so that start-up leaves no backlog.
    turn.workloads[0].steady_writer(1..=1, TRANSACTIONS_PER_SECOND)();
    let decoder = Decoder::of(turn);
    receive(&consumer, &decoder, process, 1);
    let writer = thread::spawn(turn.workloads[0].steady_writer(2..=total_rows, TRANSACTIONS_PER_SECOND));
    receive(&consumer, &decoder, process, warm_up_rows);
    let before = ProcessUsage::of(process.running_pid());
    let arrivals = receive(&consumer, &decoder, process, rows);
    let after = ProcessUsage::of(process.running_pid());
    writer.join().expect("the writer failed");
    running.stop();

    let mut delays: Vec<f64> = arrivals.iter().map(|row| seconds_between(row.written, row.received) * 1e3).collect();
    delays.sort_by(f64::total_cmp);
    let percentile = |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1];
    Figures::from([
        (Metric::Rate, rows as f64 / seconds_between(arrivals[0].written, arrivals[arrivals.len() - 1].written)),
        (Metric::Cpu, (after.cpu_seconds - before.cpu_seconds) / rows as f64 * 1e6),
        (Metric::PeakRss, after.peak_rss_bytes as f64 / 1e6),
        (Metric::ValueSize, check_every_row_arrived(turn, &decoder, total_rows)),
        (Metric::P50, percentile(50)),
        (Metric::P99, percentile(99)),
    ])
}

fn receive(consumer: &BaseConsumer, decoder: &Decoder, process: &Sandbox, rows: u64) -> Vec<Arrival> {
    let next = || {
        let deadline = Instant::now() + STALL_TIMEOUT;
        loop {
            if let Some(Ok(message)) = consumer.poll(Duration::from_secs(1)) {
                let received = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() % SECONDS_PER_DAY;
                return Arrival { written: decoder.order(message.payload()).created_at, received };
            }
            if Instant::now() > deadline {
                process.fail(&format!("has delivered nothing for {STALL_TIMEOUT:?}"));
            }
        }
    };
    std::iter::repeat_with(next).take(rows as usize).collect()
}

fn seconds_between(earlier: f64, later: f64) -> f64 {
    (later - earlier).rem_euclid(SECONDS_PER_DAY)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::time_of_day;

    #[test]
    fn a_delay_across_midnight_is_short() {
        let delay = seconds_between(time_of_day("2026-01-01T23:59:59.75Z"), time_of_day("2026-01-02T00:00:01+00:00"));
        assert_eq!(delay, 1.25);
    }
}
