//! The case `sinks`: one backlog into `wakeline tail`, JetStream and a webhook.
//!
//! A bare client sends the same server what wakeline has just sent it, from memory and with no database to read.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use wakeline_services::{HttpResponse, HttpServer, Nats, Sandbox, WakelineProcess};

use crate::case::Case;
use crate::contender::{Contender, start_recvlogical};
use crate::options::Options;
use crate::report::{Figures, Metric, Report, verdict};
use crate::throughput;
use crate::workload::{PUBLICATION, Workload};

const TAIL: Contender = Contender::Named("wakeline tail --format feldera");
const JETSTREAM: Contender = Contender::Named("wakeline to JetStream");
const BARE_JETSTREAM: Contender = Contender::Named("a bare JetStream client");
const WEBHOOK: Contender = Contender::Named("wakeline to a webhook");
const BARE_HTTP: Contender = Contender::Named("a bare HTTP client");

const STREAM: &str = "bench";
const UNACKNOWLEDGED: usize = 4096;
const STOP_TIMEOUT: Duration = Duration::from_secs(120);

struct Bench<'a> {
    options: &'a Options,
    workload: &'a Workload<'a>,
    url: String,
    rows: u64,
}

pub fn run(options: &Options, report: &mut Report) {
    let postgres = crate::rig::postgres(Ipv4Addr::LOCALHOST).start();
    let (workload, rows) = (Workload::create(&postgres, Case::Sinks, 0), options.rows(Case::Sinks));
    eprintln!("sinks: writing {rows} rows");
    workload.write_backlog(1..=rows);
    let bench = Bench { options, url: postgres.url(&workload.database), workload: &workload, rows };
    for _ in 0..options.runs {
        let mut add = |contender, figures| report.add(Case::Sinks, contender, figures);
        add(Contender::Recvlogical, bench.to_nowhere(|| start_recvlogical(&postgres, &workload)));
        add(TAIL, bench.to_nowhere(|| bench.start_tail()));
        [JETSTREAM, BARE_JETSTREAM].into_iter().zip(bench.to_jetstream()).for_each(|(who, figures)| add(who, figures));
        [WEBHOOK, BARE_HTTP].into_iter().zip(bench.to_webhook()).for_each(|(who, figures)| add(who, figures));
    }
    judge(report);
}

/// A sink is held to its bare client, or to the source's own rate if that is lower.
fn judge(report: &mut Report) {
    let rate = |contender| report.median(Case::Sinks, contender, Metric::Rate).expect("each has run");
    let lower = |bare| if rate(bare) < rate(TAIL) { bare } else { TAIL };
    let targets = [
        (TAIL, Contender::Recvlogical, 1.8),
        (JETSTREAM, lower(BARE_JETSTREAM), 0.8),
        (WEBHOOK, lower(BARE_HTTP), 0.8),
    ];
    let notes = targets.map(|(ours, other, bound)| {
        let ratio = rate(ours) / rate(other);
        let verdict = verdict(ratio >= bound);
        format!("sinks: {ours} has {ratio:.2} times the rate of {other}. The target is {bound}: {verdict}.")
    });
    notes.into_iter().for_each(|note| report.note(note));
}

impl Bench<'_> {
    /// /dev/null cannot be asked, so the server's position stands in.
    fn to_nowhere(&self, start: impl FnOnce() -> Sandbox) -> Figures {
        self.workload.create_slot_before_backlog();
        let process = start();
        let figures =
            throughput::time(&process, self.rows, || (self.workload.fraction_sent() * self.rows as f64) as u64);
        process.stop(libc::SIGINT, STOP_TIMEOUT);
        figures
    }

    fn start_tail(&self) -> Sandbox {
        let (sandbox, mut command) = (Sandbox::new("tail"), Command::new(&self.options.wakeline));
        command.args(["tail", "--connection", &self.url, "--slot", &self.workload.slot, "--publication", PUBLICATION]);
        sandbox.spawn_with_stdout(command.args(["--format", "feldera"]), Stdio::null());
        sandbox
    }

    /// In the native format, and with default settings beyond `keys`.
    fn to_sink(&self, keys: &str, delivered: impl Fn() -> u64) -> Figures {
        self.workload.create_slot_before_backlog();
        let source = self.workload.source_keys(&self.url) + "snapshot = 'never'";
        let process = WakelineProcess::start(
            &self.options.wakeline,
            &format!("[sources.{STREAM}]\n{source}\n[sinks.out]\n{keys}"),
        );
        let figures = throughput::time(process.sandbox(), self.rows, &delivered);
        process.stop();
        assert_eq!(delivered(), self.rows, "rows were repeated");
        figures
    }

    fn to_jetstream(&self) -> [Figures; 2] {
        let nats = Nats::start("");
        let ours = self.to_sink(&format!("type = 'nats'\nurl = '{}'", nats.url()), || nats.count(STREAM));
        let (config, sample) = nats.with_client(async |client| {
            let stream = async_nats::jetstream::new(client).get_stream(STREAM).await.expect("the stream is gone");
            (stream.cached_info().config.clone(), stream.get_raw_message(self.rows / 2).await.expect("no message"))
        });
        // A new server, which remembers no ids.
        drop(nats);
        let nats = Nats::start("");
        let elapsed = nats.with_client(async |client| {
            let jetstream = async_nats::jetstream::new(client);
            jetstream.create_stream(config).await.expect("cannot create the stream");
            let (began, mut acknowledgements) = (Instant::now(), VecDeque::new());
            for row in 0..self.rows {
                let mut headers = HeaderMap::new();
                headers.insert(NATS_MESSAGE_ID, format!("{STREAM}:{row:042}"));
                let sent = jetstream.publish_with_headers(sample.subject.clone(), headers, sample.payload.clone());
                acknowledgements.push_back(sent.await.expect("cannot publish"));
                while acknowledgements.len() > if row + 1 < self.rows { UNACKNOWLEDGED } else { 0 } {
                    acknowledgements.pop_front().expect("there are some").await.expect("a message was refused");
                }
            }
            began.elapsed()
        });
        [ours, Figures::from([(Metric::Rate, self.rows as f64 / elapsed.as_secs_f64())])]
    }

    fn to_webhook(&self) -> [Figures; 2] {
        let (events, largest) = (Arc::new(AtomicU64::new(0)), Arc::new(Mutex::new(Vec::new())));
        let (counted, kept) = (events.clone(), largest.clone());
        let server = HttpServer::start(move |request| {
            counted.fetch_add(str::from_utf8(&request.body).ok()?.matches("{\"eventId\"").count() as u64, Relaxed);
            let mut kept = kept.lock().unwrap();
            if request.body.len() > kept.len() {
                *kept = request.body;
            }
            Some(HttpResponse::new(200, ""))
        });
        let keys = format!("type = 'http'\nurl = '{}'\nsecret = 'bench'", server.url());
        let ours = self.to_sink(&keys, || events.load(Relaxed));

        let (agent, body) =
            (ureq::Agent::config_builder().proxy(None).build().new_agent(), largest.lock().unwrap().clone());
        let began = Instant::now();
        events.store(0, Relaxed);
        while events.load(Relaxed) < self.rows {
            agent.post(server.url()).send(&body[..]).expect("cannot post");
        }
        [ours, Figures::from([(Metric::Rate, events.load(Relaxed) as f64 / began.elapsed().as_secs_f64())])]
    }
}
