//! When `--once` is done.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use wakeline_actors::status::{BreakerState, Phase, SourceReport};
use wakeline_actors::{Engine, FaultKind};

/// For when the failures come too slowly to open the breaker.
const MAX_RESTARTS: u64 = 5;

/// Waits until each source has caught up or cannot. Returns why not.
pub async fn catch_up(engine: &Engine, patience: Duration) -> Vec<String> {
    let (mut verdicts, mut troubled_since) = (BTreeMap::<String, Vec<String>>::new(), HashMap::new());
    loop {
        let mut pending = engine.sources();
        pending.retain(|source| !verdicts.contains_key(source.name()));
        if pending.is_empty() {
            return verdicts
                .iter()
                .flat_map(|(name, causes)| causes.iter().map(move |cause| format!("{name}: {cause}")))
                .collect();
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
        for source in pending {
            let (has_caught_up, report) = (source.has_caught_up(), source.report());
            let delivered: u64 = report.flow.sinks.iter().map(|sink| sink.delivered_events).sum();
            let (since, delivered_then) =
                troubled_since.entry(report.name.clone()).or_insert((Instant::now(), delivered));
            // A sink that is only slow is waited for.
            if delivered != *delivered_then || report.problems.iter().all(|problem| !problem.fault.is_transient()) {
                (*since, *delivered_then) = (Instant::now(), delivered);
            }
            verdicts.extend(
                verdict(&report, has_caught_up, since.elapsed() > patience).map(|causes| (report.name, causes)),
            );
        }
    }
}

/// What kept the source from delivering everything, once it has got as far as it will.
fn verdict(report: &SourceReport, has_caught_up: bool, out_of_patience: bool) -> Option<Vec<String>> {
    if let Some(error) = report.error.as_ref().filter(|_| {
        report.state == Phase::Halted || report.breaker == BreakerState::Open || report.restarts >= MAX_RESTARTS
    }) {
        let command = error.command.as_ref().filter(|_| error.fault.kind == FaultKind::Gap);
        let advice = command.map(|command| format!(". Set `on_gap`, or run the service and: {command}"));
        return Some(vec![format!("{}{}", error.fault, advice.unwrap_or_default())]);
    }
    let held = report.flow.held.iter().map(ToString::to_string);
    let faults =
        report.problems.iter().map(|problem| &problem.fault).filter(|fault| !has_caught_up || !fault.is_transient());
    let causes: Vec<_> = faults.map(ToString::to_string).chain(held).collect();
    // A report without a position is of a source that has failed since it was asked.
    let is_done = has_caught_up && report.flow.read_position.is_some();
    (is_done || (!causes.is_empty() && (out_of_patience || report.is_stuck))).then_some(causes)
}
