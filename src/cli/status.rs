//! `wakeline status`

use std::io::IsTerminal;
use std::time::Duration;

use serde_json::Value;

use super::client::{Client, items, text};
use super::{Failure, terminal};
use crate::wording::{counted, list};

/// Of each kind of line, so that a source fits on a screen.
const MAX_SHOWN: usize = 5;
const BAR_WIDTH: usize = 20;

pub fn status(client: &Client, watch: bool, json: bool) -> Result<(), Failure> {
    let is_live = watch && !json && std::io::stdout().is_terminal();
    loop {
        let text = match client.get("/status") {
            Ok(status) if json => format!("{}\n", status["sources"]),
            Ok(status) => screen(&status).iter().map(|line| terminal::entry(line) + "\n").collect(),
            // The service may be restarting.
            Err(Failure::Runtime(reason)) if is_live => terminal::entry(&reason) + "\n",
            Err(failure) => return Err(failure),
        };
        if !terminal::print(&format!("{}{text}", if is_live { "\x1b[H\x1b[2J" } else { "" })) || !watch {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// The lines for an answer of `GET /status`.
pub fn screen(status: &Value) -> Vec<String> {
    let mut screen = Screen(Vec::new());
    status.get("cluster").filter(|cluster| cluster.is_object()).inspect(|cluster| screen.cluster(cluster));
    items(&status["sources"]).for_each(|source| screen.source(source));
    for left in items(&status["left_behind"]) {
        screen.0.push(format!(
            "left behind: {}, which {} used. If it is still there, the server keeps its log for it",
            text(&left["place"]),
            text(&left["source"])
        ));
        screen.add("  then", format!("run there: {}   and here: wakeline dismiss", text(&left["removal"])));
    }
    if let Some(reason) = status["refused_reload"].as_str() {
        screen.0.push(format!("the last reload changed nothing: {reason}"));
        screen.add("  then", "mend the file, and: wakeline reload");
    }
    screen.0
}

struct Screen(Vec<String>);

impl Screen {
    fn add(&mut self, label: &str, text: impl AsRef<str>) {
        self.0.push(format!("  {label:<11}{}", text.as_ref()));
    }

    fn add_some(&mut self, label: &str, all: Vec<&Value>, add: fn(&mut Self, &Value)) {
        all.iter().take(MAX_SHOWN).for_each(|item| add(self, item));
        if all.len() > MAX_SHOWN {
            self.add(label, format!("and {} more, which --json lists", all.len() - MAX_SHOWN));
        }
    }

    fn cluster(&mut self, cluster: &Value) {
        self.0.push(format!("cluster {}: this is {}", text(&cluster["name"]), text(&cluster["node"])));
        self.add("nodes", list(items(&cluster["nodes"]).map(text)));
        for (source, owner) in cluster["owners"].as_object().into_iter().flatten() {
            self.add(
                "source",
                owner.as_str().map_or(format!("{source} has no node"), |node| format!("{source} runs on {node}")),
            );
        }
        cluster["problem"].as_str().inspect(|problem| self.add("problem", problem));
    }

    fn source(&mut self, source: &Value) {
        self.0.push(format!("{}: {}", text(&source["name"]), text(&source["condition"])));
        if source["restarts"] != 0 {
            self.add(
                "breaker",
                format!("{}, after {}", text(&source["breaker"]), counted(&source["restarts"], "restart")),
            );
        }
        if let Some(position) = source["read_position"].as_str() {
            let (seconds, bytes) = (number(&source["lag_seconds"]), size(&source["lag_bytes"]));
            let time = if seconds < 60.0 { format!("{seconds:.1} s") } else { time(seconds) };
            self.add(
                "lag",
                format!("{time} and {bytes}; reading {} at {position}", counted(&source["tables"], "table")),
            );
        }
        self.disks(source);
        items(&source["sinks"]).for_each(|sink| self.sink(sink));
        if let Some(stage) = source["bottleneck"]["stage"].as_str() {
            self.add("bottleneck", bottleneck(stage, text(&source["bottleneck"]["sink"])));
        }
        let mut snapshots: Vec<_> = items(&source["snapshots"]).collect();
        snapshots.sort_by_key(|snapshot| snapshot["state"] == "queued");
        self.add_some("snapshot", snapshots, Self::snapshot);
        let error = source.get("error").filter(|error| !error.is_null());
        self.add_some("problem", error.into_iter().chain(items(&source["problems"])).collect(), |screen, problem| {
            screen.add("problem", text(&problem["message"]));
            problem["command"].as_str().inspect(|command| screen.add("  then", command));
        });
        self.add_some("held", items(&source["held"]).collect(), Self::held);
        self.add_some("note", items(&source["notes"]).collect(), |screen, note| screen.add("note", text(note)));
    }

    fn disks(&mut self, source: &Value) {
        if source["read_position"].is_string() || source["retained_log_bytes"] != 0 {
            let mut line = format!("{} of log on the source", size(&source["retained_log_bytes"]));
            if source["log_limit_bytes"].is_u64() {
                line += &format!(", which keeps at most {}", size(&source["log_limit_bytes"]));
            }
            line.extend(
                source["log_limit_seconds_left"].as_f64().map(|left| format!(": {} left at this rate", time(left))),
            );
            self.add("retained", line);
        }
        let is_spooling = items(&source["sinks"]).any(|sink| sink["spooled_events"] != 0);
        if source["disk_room_bytes"].is_u64() && (is_spooling || source["spilled_bytes"] != 0) {
            let left = source["disk_seconds_left"].as_f64().map(|left| format!(": {} left at this rate", time(left)));
            self.add("disk", format!("room for {}{}", size(&source["disk_room_bytes"]), left.unwrap_or_default()));
        }
    }

    fn sink(&mut self, sink: &Value) {
        let (events, bytes) =
            (counted(number(&sink["events_per_second"]).round(), "event"), size(&sink["bytes_per_second"]));
        let (name, position) = (text(&sink["name"]), text(&sink["position"]));
        self.add("sink", format!("{name}: {events}/s, {bytes}/s, at {position}"));
        if sink["spooled_events"] != 0 {
            let copy = if sink["spool_is_only_copy"] == true {
                "the spool is the only copy"
            } else {
                "the source still has them"
            };
            let (events, bytes) = (counted(&sink["spooled_events"], "event"), size(&sink["spooled_bytes"]));
            self.add("  spool", format!("{events} ({bytes}); {copy}"));
        }
        let mut worst: Vec<_> = items(&sink["consumers"]).collect();
        worst.sort_by_key(|lag| (text(&lag["group"]), std::cmp::Reverse(lag["messages"].as_u64())));
        worst.dedup_by_key(|lag| text(&lag["group"]));
        self.add_some("  group", worst, |screen, lag| {
            let age = lag["seconds"].as_f64().map(|seconds| format!(" and {}", time(seconds))).unwrap_or_default();
            let (group, messages, topic) =
                (text(&lag["group"]), counted(&lag["messages"], "message"), text(&lag["topic"]));
            screen.add("  group", format!("{group} lags by up to {messages}{age}, in {topic}/{}", lag["partition"]));
        });
    }

    fn snapshot(&mut self, snapshot: &Value) {
        let done = number(&snapshot["done"]);
        let bar = "#".repeat((done * BAR_WIDTH as f64) as usize);
        let left = snapshot["seconds_left"].as_f64().map(|left| format!("{} left", time(left)));
        let (table, rows, state) =
            (text(&snapshot["table"]), counted(&snapshot["rows"], "row"), text(&snapshot["state"]));
        let percent = (done * 100.0) as u32;
        self.add(
            "snapshot",
            format!("[{bar:.<BAR_WIDTH$}] {percent:>3}% {table}: {rows}, {}", left.as_deref().unwrap_or(state)),
        );
    }

    fn held(&mut self, held: &Value) {
        let (events, bytes) = (counted(&held["events"], "event"), size(&held["bytes"]));
        self.add("held", format!("{} for sink {}: {events} ({bytes})", text(&held["table"]), text(&held["sink"])));
        let key = held["key"].as_str().map(|key| format!(", key {key}")).unwrap_or_default();
        let record =
            held["record_bytes"].as_u64().map(|bytes| format!(", {}", counted(bytes, "byte"))).unwrap_or_default();
        self.add("  first", format!("event {}{key}{record}", text(&held["event_id"])));
        self.add("  why", text(&held["cause"]));
        self.add("  then", text(&held["command"]));
    }
}

fn bottleneck(stage: &str, sink: &str) -> String {
    match stage {
        "source" => "the source, which sends no faster".into(),
        "snapshot_rate" => "`snapshot_rate`".into(),
        "assembler" => "the assembler: changes wait for a snapshot, for fetched values or for the state folder".into(),
        "processor" => "wakeline's processor time, in decoding and encoding".into(),
        "consumers" => format!("the consumers of sink {sink}"),
        _ => format!("sink {sink}"),
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

fn size(bytes: &Value) -> String {
    bytesize::ByteSize(number(bytes) as u64).display().iec().to_string()
}

fn time(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}
