//! The `amp` case: rows from the stand-in for Amp to a file, beside a bare Flight client; then a fork that takes all back.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use arrow_flight::FlightClient;
use futures_util::TryStreamExt;
use tonic::transport::Endpoint;
use wakeline_services::amp::{Amp, descriptor};
use wakeline_services::{ProcessUsage, Sandbox, WakelineProcess};

use crate::case::Case;
use crate::contender::Contender;
use crate::options::Options;
use crate::report::{Figures, Metric, Report};

const SQL: &str = "SELECT * FROM eth.logs";
/// Each block is one message, of about 1 MB.
const BLOCK_ROWS: u64 = 4000;
const MICROBATCH_BLOCKS: usize = 50;
const PATIENCE: Duration = Duration::from_secs(600);

pub fn run(options: &Options, report: &mut Report) {
    let rows = options.rows(Case::Amp);
    for _ in 0..options.runs {
        let (amp, blocks) = start(rows);
        let mut add = |contender, figures| report.add(Case::Amp, contender, figures);
        if options.includes(Contender::FlightClient) {
            add(Contender::FlightClient, bare_client(&amp, rows));
        }
        if options.includes(Contender::Wakeline) {
            let [inserts, deletes] = wakeline(options, &amp, rows, blocks);
            add(Contender::Wakeline, inserts);
            add(Contender::DeletingWakeline, deletes);
        }
    }
}

/// Also gives the number of its blocks.
pub fn start(rows: u64) -> (Amp, usize) {
    let blocks: Vec<_> =
        (0..rows).step_by(BLOCK_ROWS as usize).map(|first| BLOCK_ROWS.min(rows - first) as usize).collect();
    let amp = Amp::start();
    amp.set(|behaviour| behaviour.microbatch_blocks = MICROBATCH_BLOCKS);
    amp.mine(&blocks);
    (amp, blocks.len())
}

pub fn source_keys(amp: &Amp, blocks: usize) -> String {
    format!("url = '{}'\nquery = '{SQL}'\ntable = 'logs'\nretention = {blocks}", amp.url())
}

/// It keeps no state and syncs nothing.
fn bare_client(amp: &Amp, rows: u64) -> Figures {
    let sandbox = Sandbox::new("flight");
    let path = sandbox.folder().join("rows.jsonl");
    let copy = async {
        // The frame size is wakeline's.
        let endpoint = Endpoint::from_shared(amp.url().replace("amp:", "http:"))?.max_frame_size(1 << 20);
        let mut client = FlightClient::new(endpoint.connect().await?);
        let ticket = client.get_flight_info(descriptor(SQL)).await?.endpoint.remove(0).ticket.ok_or("no ticket")?;
        let mut writer = arrow_json::LineDelimitedWriter::new(BufWriter::with_capacity(1 << 20, File::create(&path)?));
        let began = Instant::now();
        let mut batches = client.do_get(ticket).await?;
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch)?;
        }
        writer.into_inner().flush()?;
        Ok::<_, Box<dyn std::error::Error>>(began.elapsed())
    };
    let elapsed = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(copy).unwrap();
    let (lines, bytes) = count_lines(&path);
    assert_eq!(lines, rows);
    Figures::from([
        (Metric::Rate, rows as f64 / elapsed.as_secs_f64()),
        (Metric::ValueSize, bytes as f64 / rows as f64),
    ])
}

/// The figures of inserting all rows, and of deleting them.
fn wakeline(options: &Options, amp: &Amp, rows: u64, blocks: usize) -> [Figures; 2] {
    let (source, format) = (source_keys(amp, blocks), &options.format);
    let service = WakelineProcess::start(
        &options.wakeline,
        &format!("[sources.eth]\n{source}\n[sinks.file]\ntype = 'file'\npath = 'rows.jsonl'\nformat = '{format}'\n"),
    );
    let sample = |goal: u64| {
        let delivered = service.sandbox().wait_until(&format!("{goal} rows are delivered"), PATIENCE, || {
            service.get("/sources/eth")["sinks"][0]["delivered_events"].as_u64().filter(|&delivered| delivered >= goal)
        });
        (delivered, Instant::now(), ProcessUsage::of(service.sandbox().running_pid()))
    };
    let measure = |(first, began, before): (u64, Instant, ProcessUsage), goal| {
        assert!(first < goal, "wakeline was too quick to be timed: give it more rows");
        let (last, ended, after) = sample(goal);
        let timed_rows = (last - first) as f64;
        Figures::from([
            (Metric::Rate, timed_rows / (ended - began).as_secs_f64()),
            (Metric::Cpu, (after.cpu_seconds - before.cpu_seconds) / timed_rows * 1e6),
            (Metric::PeakRss, after.peak_rss_bytes as f64 / 1e6),
        ])
    };
    let mut inserts = measure(sample(0), rows);
    let path = service.sandbox().folder().join("rows.jsonl");
    let (lines, bytes) = count_lines(&path);
    assert_eq!(lines, rows);
    inserts.insert(Metric::ValueSize, bytes as f64 / rows as f64);

    let before_fork = sample(rows);
    amp.fork(blocks, &[0]);
    let deletes = measure(before_fork, 2 * rows);
    service.stop();
    assert_eq!(count_lines(&path).0, 2 * rows);
    [inserts, deletes]
}

/// Also returns their bytes.
pub fn count_lines(path: &Path) -> (u64, u64) {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path).unwrap());
    let lengths = std::iter::repeat_with(|| file.skip_until(b'\n').unwrap() as u64).take_while(|&length| length > 0);
    lengths.fold((0, 0), |(lines, bytes), length| (lines + 1, bytes + length))
}
