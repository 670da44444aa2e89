//! The Amp library and source. No Amp server can be installed, so these run against the stand-in in `tests/services`.

mod consumer;
mod library;
mod protocol;
mod random;
mod source;
mod types;

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use wakeline_services::amp::{Amp, Log};

use crate::harness::{Events, PATIENCE, Service};

const SQL: &str = "SELECT * FROM eth.logs";
/// A fork's rows have the keys of those that they replace.
const KEY: &str = "key = ['block_num', 'log_index']";

fn config(amp: &Amp, settings: &str) -> String {
    format!(
        "[sources.db]\nurl = '{}'\nquery = '{SQL}'\ntable = 'eth.logs'\n{settings}\n{}",
        amp.url(),
        Service::FILE_SINK
    )
}

fn log_of(row: &Value) -> Log {
    Log {
        block_num: row["block_num"].as_u64().unwrap(),
        log_index: row["log_index"].as_u64().unwrap() as u32,
        block_hash: row["block_hash"].as_str().unwrap().to_owned(),
    }
}

/// What a consumer has that upserts and deletes by key, and takes no notice of ids.
fn by_key(events: &Events) -> Vec<Log> {
    let mut rows = BTreeMap::new();
    for line in events.iter() {
        rows.insert(line.key.to_string(), Some(line.after()).filter(|row| !row.is_null()));
    }
    let mut logs: Vec<_> = rows.into_values().flatten().map(log_of).collect();
    logs.sort();
    logs
}

/// What a consumer has that drops repeated ids and counts whole rows. No row may go before it has come.
fn by_count(events: &Events) -> Vec<Log> {
    let (mut rows, mut seen) = (Vec::new(), HashSet::new());
    for line in events.iter().filter(|line| !line.value.is_null() && seen.insert(line.id())) {
        match line.operation() {
            "INSERT" => rows.push(line.after()),
            _ => drop(rows.remove(rows.iter().rposition(|row| *row == line.before()).expect("a row to delete"))),
        }
    }
    let mut logs: Vec<_> = rows.into_iter().map(log_of).collect();
    logs.sort();
    logs
}

/// Waits until the file sink's rows are those of the chain.
#[track_caller]
fn wait_for_chain(service: &Service, amp: &Amp) -> Events {
    let mirrors = |events: &Events| by_count(events) == amp.canonical();
    service.sandbox.wait_until("it mirrors the chain", PATIENCE, || Some(service.events()).filter(mirrors))
}

/// Waits until the source has read the chain's last watermark, and has committed all that it read.
#[track_caller]
fn wait_until_settled(service: &Service, amp: &Amp) {
    let line = format!("network=\"testnet\"}} {}\n", amp.tip().0);
    let has_read = || service.request("GET", "/metrics", &[], "").1.contains(&line).then_some(());
    service.sandbox.wait_until("it has read the last block", PATIENCE, has_read);
    wait_for_chain(service, amp);
    service.wait_for("all is confirmed", |status| status["confirmed_position"] == status["read_position"]);
}
