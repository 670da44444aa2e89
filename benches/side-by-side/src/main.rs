//! `make bench`: wakeline, Debezium and `pg_recvlogical` take turns at the same work on the same servers.

mod amp;
mod contender;
mod debezium;
mod delayed_link;
mod delivery;
mod environment;
mod latency;
mod mysql;
mod options;
mod report;
mod rig;
mod sinks;
mod throughput;
mod workload;

use std::process::ExitCode;

use contender::Turn;
use delayed_link::DelayedLink;
use options::{Case, Options};
use report::Report;
use rig::Rig;
use workload::Workload;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        print!("{}", options::USAGE);
        return ExitCode::SUCCESS;
    }
    let options = match Options::parse(&arguments) {
        Ok(options) => options,
        Err(problem) => {
            eprint!("error: {problem}\n\n{}", options::USAGE);
            return ExitCode::from(2);
        }
    };

    let mut report = Report::default();
    if options.cases.contains(&Case::Sinks) {
        sinks::run(&options, &mut report);
    }
    let (of_mysql, others): (Vec<Case>, Vec<_>) = options.cases.iter().partition(|case| case.is_mysql());
    if !of_mysql.is_empty() {
        mysql::run(&options, &of_mysql, &mut report);
    }
    let (remote, local): (Vec<Case>, _) = others
        .iter()
        .filter(|&&case| !matches!(case, Case::Sinks | Case::Amp))
        .partition(|&&case| case == Case::Remote);
    if !local.is_empty() {
        let rig = Rig::start(&options, None);
        local.into_iter().for_each(|case| run_case(&rig, case, &mut report));
    }
    if !remote.is_empty() {
        let outcome = DelayedLink::in_own_network(|link| {
            run_case(&Rig::start(&options, Some(link)), Case::Remote, &mut report);
            link.measure_round_trip()
        });
        report.note(match outcome {
            Ok(round_trip) => {
                format!("The round trip to the database in `remote` measured {round_trip:.1?} when idle.")
            }
            Err(reason) => format!("`remote` is left out: it needs root, iproute2 and /dev/net/tun ({reason})."),
        });
    }
    if options.cases.contains(&Case::Amp) {
        amp::run(&options, &mut report);
    }
    report.print(&options, &arguments);
    ExitCode::SUCCESS
}

fn run_case(rig: &Rig, case: Case, report: &mut Report) {
    let contenders = rig.options.contenders(case);
    let workload = Workload::create(&rig.postgres, case);
    let rows = rig.options.rows(case);
    if case != Case::Latency {
        eprintln!("{case}: writing {rows} rows");
        workload.write_backlog(rows, if case == Case::Oltp { 1 } else { 1_000 });
    }

    // Taking turns spreads the machine's drift over all contenders.
    for run in 1..=rig.options.runs {
        for &contender in &contenders {
            let turn = Turn::prepare(rig, &workload, case, contender);
            let figures = match case {
                Case::Latency => latency::measure(&turn, rows),
                _ => throughput::measure(&turn, rows),
            };
            eprintln!("{case}: {contender}, run {run}: {}", report::summary(&figures));
            turn.clean_up();
            report.add(case, contender, figures);
        }
    }
}
