//! `make bench`: wakeline, Debezium and `pg_recvlogical` take turns at the same work on the same servers.

mod amp;
mod case;
mod chart;
mod contender;
mod debezium;
mod delayed_link;
mod delivery;
mod environment;
mod latency;
mod life_cycle;
mod matrix;
mod mysql;
mod options;
mod report;
mod rig;
mod shapes;
mod sinks;
mod soak;
mod throughput;
mod topics;
mod verify;
mod workload;

use std::process::ExitCode;

use case::Case;
use contender::{Contender, Turn};
use delayed_link::DelayedLink;
use options::Options;
use report::Report;
use rig::Rig;
use shapes::Network;
use workload::Workload;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        print!("{}", options::usage());
        return ExitCode::SUCCESS;
    }
    let options = match Options::parse(&arguments) {
        Ok(options) => options,
        Err(problem) => {
            eprint!("error: {problem}\n\n{}", options::usage());
            return ExitCode::from(2);
        }
    };

    let mut report = Report::default();
    let chosen = |is_wanted: &dyn Fn(Case) -> bool| -> Vec<Case> {
        options.cases.iter().copied().filter(|&case| is_wanted(case)).collect()
    };
    for network in
        [Network::Loopback, Network::Tls, Network::DistantDatabase, Network::DistantBroker, Network::BothDistant]
    {
        let cases = chosen(&|case| case.has_turns() && case.shape().network == network);
        if !cases.is_empty() {
            run_on_network(&options, network, &cases, &mut report);
        }
    }
    let of_mysql = chosen(&Case::is_mysql);
    if !of_mysql.is_empty() {
        mysql::run(&options, &of_mysql, &mut report);
    }
    for case in &options.cases {
        match case {
            Case::Sinks => sinks::run(&options, &mut report),
            Case::Amp => amp::run(&options, &mut report),
            Case::Matrix => matrix::run(&options, &mut report),
            Case::LifeCycle => life_cycle::run(&options, &mut report),
            Case::Verify => verify::run(&options, &mut report),
            Case::Soak => soak::run(&options, &mut report),
            _ => {}
        }
    }
    report.print(&options, &arguments);
    if let Some(path) = &options.chart
        && let Err(error) = std::fs::write(path, report.chart())
    {
        eprintln!("error: cannot write {}: {error}", path.display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run_on_network(options: &Options, network: Network, cases: &[Case], report: &mut Report) {
    let mut run = |link: Option<&DelayedLink>| {
        let rig = Rig::start(options, network, link);
        cases.iter().for_each(|&case| take_turns(&rig, case, report));
    };
    if matches!(network, Network::Loopback | Network::Tls) {
        return run(None);
    }
    let outcome = DelayedLink::in_own_network(|link| {
        run(Some(link));
        link.measure_round_trip()
    });
    report.note(match outcome {
        Ok(round_trip) => format!("The round trip in `{}` measured {round_trip:.1?} when idle.", cases[0]),
        Err(reason) => format!("`{}` is left out: it needs root, iproute2 and /dev/net/tun ({reason}).", cases[0]),
    });
}

fn take_turns(rig: &Rig, case: Case, report: &mut Report) {
    let shape = case.shape();
    // Every table gets the same number of ids, and at least a transaction's worth where there are many.
    let per_table = rig.options.rows(case).div_ceil(shape.changes_per_id * shape.sources * shape.tables);
    let per_source =
        shape.tables * per_table.next_multiple_of(if shape.tables > 1 { shape.per_transaction } else { 1 });
    let (workloads, ids): (Vec<_>, _) = (
        (0..shape.sources).map(|source| Workload::create(&rig.postgres, case, source)).collect(),
        per_source * shape.sources,
    );
    if case != Case::Latency {
        eprintln!("{case}: writing {ids} rows");
        for (earlier, workload) in (0..).step_by(per_source as usize).zip(&workloads) {
            workload.write_backlog(earlier + 1..=earlier + per_source);
        }
    }

    // Taking turns spreads the machine's drift over all contenders.
    for _ in 0..rig.options.runs {
        for contender in rig.options.contenders(case) {
            let turn = Turn::prepare(rig, &workloads, case, contender);
            let figures = match case {
                Case::Latency => latency::measure(&turn, ids),
                Case::Shape(_) if contender != Contender::Recvlogical => throughput::measure_shape(&turn, ids),
                _ => throughput::measure(&turn, ids),
            };
            report.add(case, contender, figures);
            turn.clean_up();
        }
    }
    workloads.into_iter().for_each(Workload::remove);
}
