//! The engine's reports as the API shows them, with the command that mends each thing.

use serde_json::{Map, Value, json};
use wakeline_actors::status::{ActorReport, Health, HeldReport, HoldKind, Phase, SourceReport, shell_word};
use wakeline_actors::{Fault, FaultKind};

/// The service is stopped only when every source is.
pub fn overall(reports: &[SourceReport]) -> Health {
    match (reports.iter().map(|report| report.health).min(), reports.iter().map(|report| report.health).max()) {
        (Some(best), Some(worst)) if best == worst => best,
        _ => Health::Degraded,
    }
}

/// It needs no token, so it names no row's key.
pub fn health(reports: &[SourceReport]) -> Value {
    let component = |report: &SourceReport| {
        let held =
            report.flow.held.iter().map(|held| format!("sink {} holds {}: {}", held.sink, held.table, held.hold.cause));
        let spooling = report
            .flow
            .sinks
            .iter()
            .filter(|sink| sink.spooled_events > 0)
            .map(|sink| format!("sink {} has changes in its spool", sink.name));
        let problems: Vec<_> =
            report.error.iter().chain(&report.problems).map(Fault::to_string).chain(held).chain(spooling).collect();
        (report.name.clone(), json!({ "status": report.health, "state": report.state, "problems": problems }))
    };
    json!({ "status": overall(reports), "components": reports.iter().map(component).collect::<Map<_, _>>() })
}

pub fn actor(actor: &ActorReport) -> Value {
    json!({
        "kind": actor.kind, "name": actor.name, "state": actor.state, "restarts": actor.restarts, "breaker": actor.breaker,
        "queue": actor.queue, "last_error": actor.last_error,
        "last_progress": actor.last_progress.map(|time| humantime::format_rfc3339_millis(time).to_string()),
    })
}

pub fn source(report: &SourceReport) -> Value {
    let mut view = json!(report);
    if let Some(error) = report.error.as_ref().filter(|_| report.state == Phase::Halted) {
        view["error"]["command"] = halt_command(&report.name, error).into();
    }
    for (index, _) in report.problems.iter().enumerate().filter(|(_, problem)| problem.kind == FaultKind::Gap) {
        view["problems"][index]["command"] = recover_command(&report.name).into();
    }
    for (index, held) in report.flow.held.iter().enumerate() {
        view["held"][index]["command"] = hold_command(&report.name, held).into();
    }
    view
}

fn recover_command(source: &str) -> String {
    format!("wakeline recover {source} --resnapshot   (or --continue, which accepts the loss)")
}

pub fn halt_command(source: &str, error: &Fault) -> String {
    match error.kind {
        FaultKind::Gap => recover_command(source),
        _ => format!("wakeline restart {source}   (or restart the service, if the config had to change)"),
    }
}

fn hold_command(source: &str, held: &HeldReport) -> String {
    let (table, sink) = (shell_word(&held.table), &held.sink);
    match held.hold.kind {
        HoldKind::Undeliverable => format!(
            "wakeline retry {source} {table}   (or lose the event: wakeline skip {source} {table} --sink {sink})"
        ),
        HoldKind::Schema => format!("wakeline schema accept {table} --source {source}"),
        HoldKind::Registry => format!("wakeline retry {source} {table}"),
        HoldKind::Gap => recover_command(source),
        HoldKind::Partitions => format!("wakeline retry {source} {table} --accept-partitions"),
        HoldKind::Topic => format!("give it a topic in `topics` of [sinks.{sink}], and restart the service"),
    }
}
