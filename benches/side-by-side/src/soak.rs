//! The case `soak`: a steady mixed load into two Kafka sinks, while what wakeline holds on to is sampled.

use std::fs::read_dir;
use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use wakeline_services::{Kafka, ProcessUsage, WakelineProcess};

use crate::case::Case;
use crate::options::Options;
use crate::report::Report;
use crate::rig;
use crate::workload::{TABLE, Workload};

const TICKS_PER_SECOND: u64 = 10;
const TICKS_PER_SAMPLE: u64 = 5 * TICKS_PER_SECOND;
const TICKS_PER_BURST: u64 = 60 * TICKS_PER_SECOND;
/// A burst has the rows of this many ticks.
const BURST_TICKS: u64 = 300;
const SINKS: [(&str, &str); 2] = [("plain", "format = 'debezium'"), ("exact", "delivery = 'exactly-once'")];

/// Gives the most that a gauge may reach in the last third of the run, from its peak in the middle third. The first third
/// is for buffers to fill.
type Limit = fn(f64) -> f64;

const GAUGES: [(&str, Limit); 5] = [
    ("private memory (MB)", |earlier| earlier * 1.1),
    ("open files", |earlier| earlier + 5.0),
    ("threads", |earlier| earlier + 5.0),
    // Files come and go with compaction.
    ("state folder without its log (MB)", |earlier| earlier * 1.25 + 1.0),
    // It is cut at 32 MiB, which a light load takes hours to write.
    ("the state's log (MB)", |_| 40.0),
];

pub fn run(options: &Options, report: &mut Report) {
    let (postgres, kafka) = (rig::postgres(Ipv4Addr::LOCALHOST).start(), Kafka::builder().start());
    let workload = Workload::create(&postgres, Case::Soak, 0);
    // So that a burst is streamed while it is open.
    workload.execute("ALTER DATABASE soak SET logical_decoding_work_mem = '256kB'");
    let sinks = SINKS.map(|(name, keys)| {
        format!("[sinks.{name}]\ntype = 'kafka'\nbrokers = '{}'\ntopic_prefix = '{name}'\n{keys}\n", kafka.brokers())
    });
    let source =
        format!("[sources.shop]\nurl = '{}'\ntables = ['{TABLE}']\nsnapshot = 'never'\n", postgres.url("soak"));
    let service = WakelineProcess::start(&options.wakeline, &(source + &sinks.concat()));
    service.wait_until_healthy();
    eprintln!(
        "soak: wakeline is process {}. Seconds, {}",
        service.sandbox().running_pid(),
        GAUGES.map(|gauge| gauge.0).join(", ")
    );

    let mut load = Load {
        workload: &workload,
        per_tick: options.rows(Case::Soak).div_ceil(3 * TICKS_PER_SECOND),
        last_id: 0,
        deleted: 0,
        changes: 0,
    };
    let (began, mut samples) = (Instant::now(), Vec::new());
    for tick in 1..=options.minutes * 60 * TICKS_PER_SECOND {
        sleep((Duration::from_secs(tick) / TICKS_PER_SECOND as u32).saturating_sub(began.elapsed()));
        load.tick(tick);
        if tick % TICKS_PER_SAMPLE == 0 {
            let sample = sample(&service);
            eprintln!("soak: {}, {sample:.1?}", began.elapsed().as_secs());
            samples.push(sample);
        }
    }

    service.sandbox().wait_until("all is delivered", Duration::from_secs(300), || {
        let delivered = |sink: usize| service.get("/sources/shop")["sinks"][sink]["delivered_events"].as_u64();
        (0..SINKS.len()).all(|sink| delivered(sink) >= Some(load.changes)).then_some(())
    });
    service.stop();
    for (sink, _) in SINKS {
        let mut records = 0;
        kafka.scan(&format!("{sink}.{TABLE}"), |_| records += 1);
        assert_eq!(
            records,
            load.changes + load.deleted,
            "the sink {sink} should have each change, and each delete's tombstone"
        );
    }
    report.note(format!(
        "`soak` delivered {} changes to each of two sinks in {} minutes.",
        load.changes, options.minutes
    ));
    let third = samples.len() / 3;
    for (index, (gauge, limit)) in GAUGES.into_iter().enumerate() {
        let peak = |samples: &[[f64; GAUGES.len()]]| samples.iter().map(|sample| sample[index]).fold(0.0, f64::max);
        let earlier = peak(&samples[third..2 * third]);
        report.add_reading(Case::Soak, &format!("{gauge}, peak of the middle third"), earlier, None);
        report.add_reading(
            Case::Soak,
            &format!("{gauge}, peak of the last third"),
            peak(&samples[2 * third..]),
            Some(limit(earlier)),
        );
    }
}

struct Load<'a> {
    workload: &'a Workload<'a>,
    per_tick: u64,
    last_id: u64,
    /// All ids up to this one.
    deleted: u64,
    changes: u64,
}

impl Load<'_> {
    /// Inserts and updates some rows, and deletes those of the tick before.
    fn tick(&mut self, tick: u64) {
        let is_burst = tick.is_multiple_of(TICKS_PER_BURST);
        let (earlier, rows) = (self.last_id, self.per_tick * if is_burst { BURST_TICKS } else { 1 });
        self.last_id += rows;
        let insert = format!("CALL write_plain({}, {})", earlier + 1, self.last_id);
        if is_burst {
            self.workload.execute(&format!("BEGIN; {insert}; ROLLBACK"));
        }
        self.workload.execute(&insert);
        self.workload
            .execute(&format!("UPDATE orders SET paid = true WHERE id BETWEEN {earlier} + 1 AND {}", self.last_id));
        self.workload.execute(&format!("DELETE FROM orders WHERE id BETWEEN {} + 1 AND {earlier}", self.deleted));
        self.changes += 2 * rows + earlier - self.deleted;
        self.deleted = earlier;
    }
}

/// In the order of `GAUGES`.
fn sample(service: &WakelineProcess) -> [f64; GAUGES.len()] {
    // As a monitor would.
    service.get("/status");
    let pid = service.sandbox().running_pid();
    let entries = |folder| read_dir(format!("/proc/{pid}/{folder}")).expect("wakeline has gone").count() as f64;
    let megabytes = |is_log| {
        let files = read_dir(service.sandbox().folder().join("state")).expect("there is no state folder").flatten();
        let files = files.filter(|file| file.path().extension().is_some_and(|ending| ending == "log") == is_log);
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len() as f64 / 1e6).sum()
    };
    [
        ProcessUsage::of(pid).private_bytes as f64 / 1e6,
        entries("fd"),
        entries("task"),
        megabytes(false),
        megabytes(true),
    ]
}
