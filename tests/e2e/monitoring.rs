//! What an operator sees: status, metrics, the shipped dashboard and alerts, traces and the terminal.

use std::fs::{File, read_to_string};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

fn shipped(name: &str) -> String {
    read_to_string(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
        .filter(|word| word.starts_with("wakeline_"))
}

#[test]
fn a_dead_sink_shows_as_the_bottleneck_with_the_time_left_and_every_shipped_metric_exists() {
    let db = Database::new(&Load::table("accounts", 100));
    // The setting belongs to the whole server, so this source gets one of its own.
    let postgres = wakeline_services::Postgres::builder().setting("max_slot_wal_keep_size", "1GB").start();
    let limited = Database::on(&postgres, &Load::table("accounts", 100));
    let service = Service::new(&format!(
        "{}source = 'db'\n{}{}{}",
        limited.to_file(""),
        limited.kafka_sink(&KAFKA, &format!("source = 'db'\nbackpressure.groups = ['{}']", limited.name)),
        db.source("").replace("sources.db", "sources.other"),
        "[sinks.out]\ntype = 'stdout'\nsource = 'other'\n"
    ));
    symlink("/dev/full", service.path("events.jsonl")).unwrap();
    service.spawn();
    let load = Load::start(&limited, &["accounts"], 120);
    let status = service.wait_for("it spools, and knows for how long it can", |status| {
        status["disk_seconds_left"].is_u64()
            && status["log_limit_seconds_left"].is_u64()
            && status["sinks"][1]["events_per_second"].as_f64() > Some(0.0)
    });
    assert_eq!(status["log_limit_bytes"], 1 << 30);
    let screen = service.wait_for_screen("bottleneck sink file");
    for line in ["db: degraded", "which keeps at most 1.0 GiB: ", "left at this rate", "No space left", "other: normal"]
    {
        assert_contains(&screen, line);
    }
    KAFKA.commit_for_group(&limited.name, &limited.topic("accounts"), 0, 0);
    service.wait_for("it measures the group", |status| status["sinks"][1]["consumers"][0]["seconds"].is_f64());

    let (metrics, alerts) = (service.request("GET", "/metrics", &[], "").1, shipped("config/alerts.yml"));
    let samples: Vec<_> =
        metrics.lines().filter_map(|line| metric_names(line).next().filter(|_| !line.starts_with('#'))).collect();
    let dashboard = serde_json::from_str::<Value>(&shipped("config/grafana-dashboard.json")).unwrap().to_string();
    assert!(metric_names(&dashboard).count() > 20 && metric_names(&alerts).count() > 10);
    for name in metric_names(&dashboard).chain(metric_names(&alerts)) {
        assert!(samples.contains(&name), "{name} is not in:\n{metrics}");
    }
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert_contains(&metrics, &format!("# HELP {name} "));
    }
    for alert in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert_contains(&shipped("docs/operations.md"), &format!("| `{alert}` |"));
    }

    // A halted source's slot is still measured.
    limited.run(&format!("ALTER PUBLICATION {} SET (publish = 'insert')", limited.name));
    let retained =
        service.wait_for("it halts", |status| status["condition"] == "halted")["retained_log_bytes"].as_u64().unwrap();
    limited.run("CREATE TABLE noise AS SELECT generate_series(1, 100000)");
    service
        .wait_for("it sees the log grow", |status| status["retained_log_bytes"].as_u64() > Some(retained + 4_000_000));
    drop(load);
}

#[test]
fn each_batch_is_a_trace_at_a_mock_collector() {
    let (db, collector) = (Database::new(&Load::table("ev", 0)), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = collector.local_addr().unwrap();
    let service = Service::start(&format!(
        "otlp = {{ url = 'http://{address}', authorization = 'Bearer sesame' }}\n{}",
        db.to_file("")
    ));
    let transaction = db.value("INSERT INTO ev VALUES (1, 0, 'confidential') RETURNING xmin");
    collector.set_nonblocking(true).unwrap();
    let (connection, _) = service.sandbox.wait_until("a trace is sent", PATIENCE, || collector.accept().ok());
    let mut request = BufReader::new(&connection);
    let head: Vec<_> = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(
        head[0].starts_with("POST /v1/traces ") && head.iter().any(|line| line.ends_with(": Bearer sesame")),
        "{head:?}"
    );
    let body: Value = serde_json::Deserializer::from_reader(request).into_iter().next().unwrap().unwrap();
    (&connection).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();

    let spans = body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
    assert_eq!(spans.iter().map(|span| &span["name"]).collect::<Vec<_>>(), ["batch", "read", "queue", "deliver"]);
    assert!(
        spans[1..]
            .iter()
            .all(|span| span["parentSpanId"] == spans[0]["spanId"] && span["traceId"] == spans[0]["traceId"])
    );
    assert_contains(&body.to_string(), &format!(r#""wakeline.transaction","value":{{"intValue":"{transaction}"}}"#));
    assert!(body.to_string().contains("public.ev") && !body.to_string().contains("confidential"));
}

#[test]
fn on_a_terminal_once_shows_progress_and_says_that_the_slot_keeps_wal() {
    let db = Database::new(&Load::table("ev", 3000));
    let service = Service::new(&db.to_file("snapshot_rate = 2000"));
    let run = format!("'{}' run --config wakeline.toml --once", env!("CARGO_BIN_EXE_wakeline"));
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &run, "/dev/null"]).current_dir(service.sandbox.folder());
    service.sandbox.spawn_with_stdout(&mut script, File::create(service.path("stdout")).unwrap());
    assert!(service.sandbox.wait_for_exit(PATIENCE).unwrap().success(), "{}", service.stdout());
    assert_contains(&service.stdout(), "snapshot   [#");
    assert_contains(
        &service.stdout(),
        "keep its log until wakeline runs again. If you are done with it: wakeline drop --config wakeline.toml db",
    );
}
