//! The case `life-cycle`: what one PostgreSQL source into Kafka uses at rest, and how soon it is back at work.

use std::cell::Cell;
use std::fs::read_to_string;
use std::process::Command;
use std::time::{Duration, Instant};

use wakeline_services::{ProcessUsage, WakelineProcess};

use crate::case::Case;
use crate::options::Options;
use crate::report::Report;
use crate::rig::Rig;
use crate::shapes::Network;
use crate::workload::{TABLE, Workload};

const IDLE_TIME: Duration = Duration::from_secs(30);
const REPEATS: u32 = 5;
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run(options: &Options, report: &mut Report) {
    let rig = Rig::start(options, Network::Loopback, None);
    let workload = Workload::create(&rig.postgres, Case::LifeCycle, 0);
    let (topic, written) = (format!("shop.{TABLE}"), Cell::new(0));
    let write_row = || {
        written.update(|id| id + 1);
        workload.execute(&format!("CALL write_plain({0}, {0})", written.get()));
    };
    // By key, since a kill may repeat a row.
    let has_arrived = || {
        let key = format!(r#"{{"id":{}}}"#, written.get()).into_bytes();
        rig.kafka.record_count(&topic) >= written.get()
            && rig.kafka.read(&topic).iter().any(|record| record.key.as_ref() == Some(&key))
    };
    let mut add = |what, value, limit| report.add_reading(Case::LifeCycle, what, value, limit);
    let pipeline = format!(
        "[sources.shop]\nurl = '{}'\ntables = ['{TABLE}']\n[sinks.kafka]\ntype = 'kafka'\nbrokers = '{}'\n",
        rig.database_url(&workload.database),
        rig.brokers
    );

    write_row();
    rig.wait_until_broker_rests();
    let began = Instant::now();
    let service = WakelineProcess::start(&options.wakeline, &pipeline);
    let process = service.sandbox();
    let milliseconds_until = |began: Instant, what, is_done: &dyn Fn() -> bool| {
        process.wait_until(what, PATIENCE, || is_done().then(|| began.elapsed().as_secs_f64() * 1e3))
    };
    let until_row = |began| milliseconds_until(began, "the row arrives", &has_arrived);
    add("first start to first event, making slot and topic (ms)", until_row(began), None);

    service.wait_until_healthy();
    let before = ProcessUsage::of(process.running_pid());
    std::thread::sleep(IDLE_TIME);
    let after = ProcessUsage::of(process.running_pid());
    add(
        "idle CPU (% of a core)",
        (after.cpu_seconds - before.cpu_seconds) / IDLE_TIME.as_secs_f64() * 100.0,
        Some(1.0),
    );
    add("idle RSS (MB)", after.rss_bytes as f64 / 1e6, Some(40.0));
    add("of that, private (MB)", after.private_bytes as f64 / 1e6, None);

    let config_file = service.config_file();
    let config = read_to_string(&config_file).expect("the config is gone");
    let reloads = || process.log().matches("reload: ").count();
    let reload = |config: String| {
        std::fs::write(&config_file, config).expect("cannot write the config");
        let (earlier, began) = (reloads(), Instant::now());
        process.signal(libc::SIGHUP);
        (began, milliseconds_until(began, "it has reloaded", &|| reloads() > earlier))
    };
    let restart = || {
        write_row();
        let began = Instant::now();
        process.spawn(Command::new(&options.wakeline).args(["run", "--config"]).arg(&config_file));
        until_row(began)
    };
    for repeat in 1..=REPEATS {
        let config = format!("{config}batch_size = '{}KiB'", 128 + repeat);
        let (began, _) = reload(config.clone());
        write_row();
        add("reload that restarts the source, to its next event (ms)", until_row(began), None);
        add("reload in place (ms)", reload(format!("memory_budget = '65MiB'\n{config}")).1, None);

        let began = Instant::now();
        service.stop();
        add("clean stop (ms)", began.elapsed().as_secs_f64() * 1e3, None);
        add("restart to first event (ms)", restart(), Some(1000.0));
        process.stop(libc::SIGKILL, PATIENCE);
        add("restart after SIGKILL to first event (ms)", restart(), Some(1000.0));
    }
    service.stop();
}
