//! The command that mends each thing that waits for a person.

use crate::chain::Halt;
use crate::status::{HoldKind, shell_word};
use crate::{Fault, FaultKind};

pub(super) fn recover(source: &str) -> String {
    format!("wakeline recover {source} --resnapshot   (or --continue, which accepts the loss)")
}

pub(super) fn after_halt(source: &str, fault: &Fault, halt: Option<&Halt>) -> String {
    match halt.filter(|halt| halt.fault() == *fault) {
        _ if fault.kind == FaultKind::Gap => recover(source),
        // `retry` takes a running source.
        Some(Halt { sink, table, kind, .. }) if *kind != HoldKind::Registry => {
            release(source, sink, &table.to_string(), *kind)
        }
        _ => format!("wakeline restart {source}   (or wakeline reload, if the config had to change)"),
    }
}

pub(super) fn release(source: &str, sink: &str, table: &str, kind: HoldKind) -> String {
    let table = shell_word(table);
    match kind {
        HoldKind::Undeliverable => format!(
            "wakeline retry {source} {table}   (or lose the event: wakeline skip {source} {table} --sink {sink})"
        ),
        HoldKind::Schema => format!("wakeline schema accept {table} --source {source}"),
        HoldKind::Registry => format!("wakeline retry {source} {table}"),
        HoldKind::Gap => recover(source),
        HoldKind::Partitions => format!("wakeline retry {source} {table} --accept-partitions"),
        HoldKind::Columns => format!("change `columns` or `table_keys` of [sources.{source}], then: wakeline reload"),
        HoldKind::Topic => format!("give it a name of its own in [sinks.{sink}], then: wakeline reload"),
    }
}
