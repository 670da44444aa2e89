//! The case `matrix`: wakeline alone, from each source into each sink in each format that the sink takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::de::IgnoredAny;
use wakeline_services::{Flavor, HttpResponse, HttpServer, Nats, WakelineProcess, free_port};

use crate::case::Case;
use crate::contender::Contender;
use crate::options::Options;
use crate::report::Report;
use crate::rig::Rig;
use crate::shapes::Network;
use crate::workload::Workload;
use crate::{amp, mysql, throughput};

const SINKS: [(&str, &[&str]); 6] = [
    ("kafka", &["native", "native in Avro", "debezium", "debezium in Avro", "feldera", "pgoutput", "text"]),
    ("nats", &["native", "debezium", "feldera", "pgoutput", "text"]),
    ("http", &["native", "debezium", "feldera", "pgoutput"]),
    ("file", &["native", "debezium", "feldera", "pgoutput"]),
    ("stdout", &["native", "debezium", "feldera", "pgoutput", "text"]),
    ("feldera", &["feldera"]),
];
const SOURCE: &str = "bench";

/// The keys that say where a sink is, and how to count what it has.
type Destination<'a> = (String, Box<dyn Fn(&WakelineProcess) -> u64 + 'a>);

struct Matrix<'a> {
    rig: Rig<'a>,
    rows: u64,
}

pub fn run(options: &Options, report: &mut Report) {
    let matrix = Matrix { rig: Rig::start(options, Network::Loopback, None), rows: options.rows(Case::Matrix) };
    let (postgres, rows) = (&matrix.rig.postgres, matrix.rows);

    let workload = Workload::create(postgres, Case::Matrix, 0);
    workload.write_backlog(1..=rows);
    matrix.time(report, "PostgreSQL", || {
        workload.create_slot_before_backlog();
        workload.source_keys(&postgres.url(&workload.database)) + "snapshot = 'never'"
    });

    if Flavor::Mysql.is_installed() {
        let server = mysql::start();
        let (file, offset) = server.log_end();
        mysql::write_rows(&server, rows);
        let url = server.url(mysql::DATABASE);
        matrix.time(report, "MySQL", || format!("url = '{url}'\nsnapshot = 'never'\nstart_at = '{file}:{offset}'"));
    } else {
        report.note("`matrix` leaves MySQL out: it comes through micromamba.".into());
    }

    let (server, blocks) = amp::start(rows);
    // Feldera takes only a table that has a key.
    matrix.time(report, "Amp", || amp::source_keys(&server, blocks) + "\nkey = ['block_num', 'log_index']");
}

impl Matrix<'_> {
    /// `rewind` gives the keys of a source that has all rows ahead of it.
    fn time(&self, report: &mut Report, source: &str, rewind: impl Fn() -> String) {
        let options = self.rig.options;
        for (sink, format) in SINKS.iter().flat_map(|(sink, formats)| formats.iter().map(move |format| (sink, format)))
        {
            let contender = Contender::Named(format!("{source} to {sink}, {format}").leak());
            for _ in 0..options.runs {
                let (address, count) = self.destination(sink);
                let (format, avro) = format.strip_suffix(" in Avro").map_or((*format, String::new()), |format| {
                    (format, format!("encoding = 'avro'\n[registry]\nlisten = '127.0.0.1:{}'", free_port()))
                });
                let pipeline = format!(
                    "[sources.{SOURCE}]\n{}\n[sinks.out]\ntype = '{sink}'\n{address}\nformat = '{format}'\n{avro}",
                    rewind()
                );
                let service = WakelineProcess::start(&options.wakeline, &pipeline);
                let report_path = format!("/sources/{SOURCE}");
                let delivered = || service.get(&report_path)["sinks"][0]["delivered_events"].as_u64().unwrap_or(0);
                let figures = throughput::time(service.sandbox(), self.rows, delivered);
                service.stop();
                // These two have records for transactions as well.
                let (records, has_more) = (count(&service), matches!(format, "pgoutput" | "text"));
                assert!(records == self.rows || (has_more && records > self.rows), "{contender} has {records} records");
                report.add(Case::Matrix, contender, figures);
            }
        }
    }

    fn destination(&self, sink: &str) -> Destination<'_> {
        let lines_of = |file: &'static str| {
            Box::new(move |service: &WakelineProcess| amp::count_lines(&service.sandbox().folder().join(file)).0)
        };
        match sink {
            "kafka" => {
                let kafka = &self.rig.kafka;
                let count_and_delete = |_: &WakelineProcess| {
                    let topics = kafka.topics();
                    let of_rows = topics.iter().filter(|topic| topic.ends_with(".orders") || topic.ends_with(".logs"));
                    let records = of_rows.map(|topic| kafka.record_count(topic)).sum();
                    topics.iter().for_each(|topic| kafka.delete_topic(topic));
                    records
                };
                self.rig.wait_until_broker_rests();
                (format!("brokers = '{}'", kafka.brokers()), Box::new(count_and_delete))
            }
            "nats" => {
                let nats = Nats::start("");
                (format!("url = '{}'", nats.url()), Box::new(move |_| nats.count(SOURCE)))
            }
            "file" => ("path = 'rows'".to_owned(), lines_of("rows")),
            "stdout" => (String::new(), lines_of("stdout")),
            _ => {
                let (url, values) = start_receiver();
                let pipeline = if sink == "feldera" { "pipeline = 'bench'" } else { "" };
                (format!("url = '{url}'\n{pipeline}"), Box::new(move |_| values.load(Relaxed)))
            }
        }
    }
}

/// Counts the values that are posted to it. It answers as Feldera would, which a webhook's sender accepts too.
fn start_receiver() -> (String, Arc<AtomicU64>) {
    let values = Arc::new(AtomicU64::new(0));
    let counted = values.clone();
    let server = HttpServer::start(move |request| {
        if request.method == "POST" {
            counted.fetch_add(serde_json::from_slice::<Vec<IgnoredAny>>(&request.body).ok()?.len() as u64, Relaxed);
        } else if !request.target.contains("completion_status") {
            return Some(HttpResponse::new(404, ""));
        }
        Some(HttpResponse::new(200, r#"{"token":"any","status":"complete"}"#))
    });
    (server.url(), values)
}
