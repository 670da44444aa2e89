//! The case `verify`: the command from start to exit, on a table that a snapshot has put into its topic.

use std::process::Command;
use std::time::{Duration, Instant};

use wakeline_services::{ProcessUsage, Sandbox, WakelineProcess};

use crate::case::Case;
use crate::contender::Contender;
use crate::options::Options;
use crate::report::Report;
use crate::rig::Rig;
use crate::shapes::Network;
use crate::throughput::figures;
use crate::workload::{TABLE, Workload};

const PATIENCE: Duration = Duration::from_secs(3600);

pub fn run(options: &Options, report: &mut Report) {
    let (rig, rows) = (Rig::start(options, Network::Loopback, None), options.rows(Case::Verify));
    let workload = Workload::create(&rig.postgres, Case::Verify, 0);
    workload.write_backlog(1..=rows);
    let pipeline = format!(
        "[sources.shop]\n{}[sinks.kafka]\ntype = 'kafka'\nbrokers = '{}'\nformat = '{}'\n",
        workload.source_keys(&rig.database_url(&workload.database)),
        rig.brokers,
        options.format
    );
    let service = WakelineProcess::start(&options.wakeline, &pipeline);
    let is_delivered = || (rig.kafka.record_count(&format!("shop.{TABLE}")) == rows).then_some(());
    service.sandbox().wait_until("the snapshot is delivered", PATIENCE, is_delivered);

    for _ in 0..options.runs {
        rig.wait_until_broker_rests();
        let (command, began) = (Sandbox::new("verify"), Instant::now());
        command.spawn(Command::new(&options.wakeline).args(["verify", "--config"]).arg(service.config_file()));
        let (pid, mut usage) = (command.running_pid(), ProcessUsage::of(command.running_pid()));
        while let Some(later) = ProcessUsage::try_of(pid) {
            usage = later;
            std::thread::sleep(Duration::from_millis(20));
        }
        let figures = figures(rows, began.elapsed(), usage.cpu_seconds, &usage);
        let has_succeeded = command.wait_for_exit(PATIENCE).is_some_and(|status| status.success());
        if !has_succeeded || !command.log().contains(&format!("{rows} rows")) {
            command.fail("did not find all rows equal");
        }
        report.add(Case::Verify, Contender::Wakeline, figures);
    }
    service.stop();
}
