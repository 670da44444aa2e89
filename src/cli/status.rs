//! `wakeline status`

use std::io::IsTerminal;
use std::time::Duration;

use serde_json::Value;

use super::client::Client;
use super::{Failure, terminal};

const MAX_SNAPSHOTS_SHOWN: usize = 8;

pub fn status(client: &Client, watch: bool, json: bool) -> Result<(), Failure> {
    let clear = if watch && !json && std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
    loop {
        let sources = client.get("/sources")?;
        let screen = if json {
            format!("{sources}\n")
        } else {
            items(&sources).flat_map(lines).map(|line| terminal::entry(&line) + "\n").collect()
        };
        if !terminal::print(&format!("{clear}{screen}")) || !watch {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn lines(source: &Value) -> Vec<String> {
    let mut lines = vec![format!("{}: {}, {}", text(&source["name"]), text(&source["health"]), text(&source["state"]))];
    let mut add = |label: &str, text: String| lines.push(format!("  {label:<9}{text}"));
    if source["restarts"] != 0 {
        add("restarts", format!("{}, breaker {}", source["restarts"], text(&source["breaker"])));
    }
    if let Some(position) = source["read_position"].as_str() {
        let lag_seconds = source["lag_seconds"].as_f64().unwrap_or_default();
        add(
            "log",
            format!(
                "{} tables, at {position}, lag {lag_seconds:.1} s and {}",
                source["tables"],
                size(&source["lag_bytes"])
            ),
        );
        add(
            "retained",
            format!(
                "{} on the source, of at most {}",
                size(&source["retained_log_bytes"]),
                size(&source["max_retained_log_bytes"])
            ),
        );
    }
    for sink in items(&source["sinks"]) {
        let mut line = format!("{} at {}", text(&sink["name"]), text(&sink["position"]));
        if sink["spooled_events"] != 0 {
            let copy = if sink["spool_is_only_copy"] == true {
                "the spool is the only copy"
            } else {
                "the source still has them"
            };
            line += &format!(", {} events ({}) spooled; {copy}", sink["spooled_events"], size(&sink["spooled_bytes"]));
        }
        add("sink", line);
    }
    let mut snapshots: Vec<_> = items(&source["snapshots"]).collect();
    snapshots.sort_by_key(|snapshot| snapshot["state"] == "queued");
    for snapshot in snapshots.iter().take(MAX_SNAPSHOTS_SHOWN) {
        let percent = snapshot["done"].as_f64().unwrap_or_default() * 100.0;
        add(
            "snapshot",
            format!(
                "{}: {percent:.0}%, {} rows, {}",
                text(&snapshot["table"]),
                snapshot["rows"],
                text(&snapshot["state"])
            ),
        );
    }
    if snapshots.len() > MAX_SNAPSHOTS_SHOWN {
        add("snapshot", format!("and {} more tables", snapshots.len() - MAX_SNAPSHOTS_SHOWN));
    }
    for problem in items(&source["problems"]).chain(source.get("error").filter(|error| !error.is_null())) {
        add("problem", text(&problem["message"]).into());
        problem["command"].as_str().inspect(|command| add("  then", command.to_string()));
    }
    for held in items(&source["held"]) {
        add(
            "held",
            format!(
                "{} for sink {}: {} events ({})",
                text(&held["table"]),
                text(&held["sink"]),
                held["events"],
                size(&held["bytes"])
            ),
        );
        let key = held["key"].as_str().map(|key| format!(", key {key}")).unwrap_or_default();
        let record = held["record_bytes"].as_u64().map(|bytes| format!(", {bytes} bytes")).unwrap_or_default();
        add("  first", format!("event {}{key}{record}", text(&held["event_id"])));
        add("  why", text(&held["cause"]).into());
        add("  then", text(&held["command"]).into());
    }
    items(&source["notes"]).for_each(|note| add("note", text(note).into()));
    lines
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn size(bytes: &Value) -> String {
    bytesize::ByteSize(bytes.as_u64().unwrap_or_default()).display().iec().to_string()
}
