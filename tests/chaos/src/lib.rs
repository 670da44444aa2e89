//! A fault campaign. Transfers run on PostgreSQL and MySQL, and the wakeline binary carries them to three Kafka brokers,
//! while faults hit all of these. Then the topics are compared with the databases' own ledgers.

mod campaign;
mod check;
mod clock;
mod faults;
mod load;
mod options;
mod plan;
mod progress;
mod report;
mod rig;
mod tables;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

pub use options::Options;
pub use report::Report;

use self::check::Truth;
use self::report::StreamReport;
use self::rig::Rig;

/// How long anything may take, a recovery included.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn run(options: &Options) -> Report {
    let plan = plan::draw(options);
    println!("seed {}: starting the servers for {} faults", options.seed, plan.len());
    let rig = Rig::start(options);
    let mut report = Report::new(options.seed, rig.describe());
    // The topics are checked even after a campaign that broke off, since they may show why it did.
    let broke_off = attempt(|| campaign::run(&rig, options, plan, &mut report.journal));
    let caveat = "The run broke off, so changes that were still on their way count as lost";
    report.failures.extend(broke_off.map(|cause| format!("{caveat}. The cause: {cause}")));
    let unchecked = attempt(|| report.streams = check_streams(&rig));
    report.failures.extend(unchecked);
    report.failures.extend(rig.nodes.iter().filter_map(|node| node.first_panic()));
    if options.keep_logs || !report.has_passed() {
        report.save_with_logs(&rig);
    }
    report
}

fn check_streams(rig: &Rig) -> Vec<StreamReport> {
    let mut reports = Vec::new();
    for bank in &rig.banks {
        let truth = Truth::new(tables::ALL.map(|table| bank.rows(table)));
        for stream in rig.streams.iter().filter(|stream| stream.source == bank.source) {
            let events = tables::ALL.map(|table| {
                let mut events = Vec::new();
                rig.kafka.nodes[0].scan(&stream.topic(table), |record| events.push(check::Event::read(table, &record)));
                events
            });
            let verdict = check::stream(&truth, stream.delivery, &events);
            reports.push(StreamReport { stream: *stream, transfers: truth.transfers(), verdict });
        }
    }
    reports
}

/// What it panicked with, which is how the servers and the waits fail.
fn attempt(work: impl FnOnce()) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(work)).err()?;
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    Some(text.unwrap_or("a panic").to_owned())
}
