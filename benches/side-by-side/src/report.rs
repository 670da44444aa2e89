//! The figures, and how they stand against the targets, as Markdown.

use std::collections::BTreeMap;
use std::fmt;

use crate::case::Case;
use crate::chart::{self, Bar};
use crate::contender::Contender;
use crate::environment;
use crate::options::Options;

pub type Figures = BTreeMap<Metric, f64>;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Metric {
    Rate,
    Cpu,
    PeakRss,
    ValueSize,
    P50,
    P99,
}

const METRICS: [Metric; 6] = [Metric::Rate, Metric::Cpu, Metric::PeakRss, Metric::ValueSize, Metric::P50, Metric::P99];

/// The bound on the first one's figure divided by the second's: a floor for rates, and a ceiling for all else.
type Target = (Case, Metric, Contender, Contender, f64);

const TARGETS: &[Target] = &[
    (Case::Bulk, Metric::Rate, Contender::Wakeline, Contender::Debezium, 4.0),
    (Case::Bulk, Metric::Rate, Contender::Wakeline, Contender::Recvlogical, 1.5),
    (Case::Bulk, Metric::Cpu, Contender::Wakeline, Contender::Debezium, 0.1),
    (Case::Bulk, Metric::PeakRss, Contender::Wakeline, Contender::Debezium, 0.1),
    (Case::Oltp, Metric::Rate, Contender::Wakeline, Contender::Debezium, 2.5),
    (Case::Oltp, Metric::Cpu, Contender::Wakeline, Contender::Debezium, 0.1),
    (Case::Oltp, Metric::PeakRss, Contender::Wakeline, Contender::Debezium, 0.1),
    (Case::Latency, Metric::P99, Contender::Wakeline, Contender::Debezium, 0.5),
    (Case::Snapshot, Metric::Rate, Contender::Wakeline, Contender::Debezium, 6.0),
    (Case::Snapshot, Metric::PeakRss, Contender::Wakeline, Contender::Debezium, 0.1),
    (Case::Bulk, Metric::Rate, Contender::AvroWakeline, Contender::Wakeline, 1.0),
    (Case::Bulk, Metric::Rate, Contender::ExactlyOnce, Contender::Wakeline, 0.9),
    (Case::Oltp, Metric::Rate, Contender::ExactlyOnce, Contender::Wakeline, 0.9),
    (Case::Snapshot, Metric::Rate, Contender::ExactlyOnce, Contender::Wakeline, 0.9),
    (Case::MysqlBulk, Metric::Rate, Contender::Wakeline, Contender::Debezium, 6.0),
    (Case::MysqlBulk, Metric::Cpu, Contender::Wakeline, Contender::Debezium, 0.1),
    (Case::MysqlBulk, Metric::PeakRss, Contender::Wakeline, Contender::Debezium, 0.1),
    (Case::MysqlSnapshot, Metric::Rate, Contender::Wakeline, Contender::Debezium, 6.0),
    (Case::MysqlSnapshot, Metric::Cpu, Contender::Wakeline, Contender::Debezium, 0.1),
    (Case::MysqlSnapshot, Metric::PeakRss, Contender::Wakeline, Contender::Debezium, 0.1),
    // Pacing must cost nothing, and equal runs differ by about this much.
    (Case::Remote, Metric::Rate, Contender::Wakeline, Contender::UnpacedWakeline, 0.95),
    (Case::Amp, Metric::Rate, Contender::Wakeline, Contender::FlightClient, 0.5),
    (Case::Amp, Metric::PeakRss, Contender::DeletingWakeline, Contender::Wakeline, 1.25),
];

const SHAPE_TARGET: f64 = 2.5;

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Rate => "rows/s",
            Self::Cpu => "CPU s per million rows",
            Self::PeakRss => "peak RSS (MB)",
            Self::ValueSize => "bytes per value",
            Self::P50 => "p50 (ms)",
            Self::P99 => "p99 (ms)",
        })
    }
}

impl Metric {
    fn show(self, value: f64) -> String {
        match self {
            Self::Rate | Self::PeakRss | Self::ValueSize => with_commas(value.round() as u64),
            Self::Cpu | Self::P50 | Self::P99 => format!("{value:.2}"),
        }
    }
}

/// A figure of wakeline's that is held to a limit, if to anything, and to no other contender.
struct Reading {
    case: Case,
    what: String,
    values: Vec<f64>,
    limit: Option<f64>,
}

#[derive(Default)]
pub struct Report {
    readings: Vec<Reading>,
    runs: BTreeMap<(Case, Contender), Vec<Figures>>,
    notes: Vec<String>,
}

impl Report {
    pub fn add(&mut self, case: Case, contender: Contender, figures: Figures) {
        let runs = self.runs.entry((case, contender)).or_default();
        eprintln!("{case}: {contender}, run {}: {}", runs.len() + 1, summary(&figures));
        runs.push(figures);
    }

    /// Of several with one name, the median counts.
    pub fn add_reading(&mut self, case: Case, what: &str, value: f64, limit: Option<f64>) {
        eprintln!("{case}: {what}: {value:.1}");
        match self.readings.iter_mut().find(|reading| reading.case == case && reading.what == what) {
            Some(reading) => reading.values.push(value),
            None => self.readings.push(Reading { case, what: what.to_owned(), values: vec![value], limit }),
        }
    }

    pub fn chart(&self) -> String {
        let bar = |(case, metric, ours, other, target)| {
            let ratio = self.ratio(case, metric, ours, other)?;
            let is_charted = (metric, ours, other) == (Metric::Rate, Contender::Wakeline, Contender::Debezium);
            is_charted.then(|| Bar { case: case.to_string(), ratio, target })
        };
        chart::svg(&targets().filter_map(bar).collect::<Vec<_>>())
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn print(&self, options: &Options, arguments: &[String]) {
        self.print_figures(options);
        self.print_targets();
        self.print_readings();
        println!(
            "\n- Arguments: `{}`. Runs of each: {}, of which the median counts.",
            arguments.join(" "),
            options.runs
        );
        if self.runs.keys().any(|&(case, who)| who == Contender::Debezium && options.rows(case) < case.shape().rows) {
            println!("- Below full size the JVM is still compiling, so these figures are unfair to Debezium.");
        }
        if options.format != "debezium" {
            println!("- wakeline wrote the {} format, so its records are not those of Debezium.", options.format);
        }
        if options.encoding == "avro" {
            println!("- wakeline wrote Avro, where Debezium writes JSON.");
        }
        for note in self.notes.iter().chain(&[environment::hardware(), environment::versions(options)]) {
            println!("- {note}");
        }
    }

    fn print_figures(&self, options: &Options) {
        if self.runs.is_empty() {
            return;
        }
        let measured = |metric: &Metric| self.runs.values().flatten().any(|figures| figures.contains_key(metric));
        let metrics: Vec<Metric> = METRICS.into_iter().filter(measured).collect();
        let headings: String = metrics.iter().map(|metric| format!(" {metric} |")).collect();
        println!("\n| case | rows | reader |{headings}\n|---|--:|---|{}", "--:|".repeat(metrics.len()));
        for &(case, contender) in self.runs.keys() {
            let cell = |metric: &Metric| self.median(case, contender, *metric).map(|value| metric.show(value));
            let cells: String =
                metrics.iter().map(|metric| format!(" {} |", cell(metric).unwrap_or_default())).collect();
            println!("| {case} | {} | {contender} |{cells}", with_commas(options.rows(case)));
        }
    }

    fn print_targets(&self) {
        let rows = targets().filter_map(|(case, metric, ours, other, bound)| {
            let ratio = self.ratio(case, metric, ours, other)?;
            let (side, met) = if metric == Metric::Rate { ("least", ratio >= bound) } else { ("most", ratio <= bound) };
            let verdict = verdict(met);
            Some(format!("| {case} | {metric} | {ours} | {other} | {ratio:.3} | at {side} {bound} | {verdict} |\n"))
        });
        let rows: String = rows.collect();
        if !rows.is_empty() {
            print!("\n| case | figure | of | divided by | ratio | target | |\n|---|---|---|---|--:|---|---|\n{rows}");
        }
    }

    fn print_readings(&self) {
        if !self.readings.is_empty() {
            println!("\n| case | figure | measured | at most | |\n|---|---|--:|--:|---|");
        }
        for Reading { case, what, values, limit } in &self.readings {
            let value = median(values.clone());
            let judged = limit.map_or("|".to_owned(), |limit| format!("{limit:.1} | {}", verdict(value <= limit)));
            println!("| {case} | {what} | {value:.1} | {judged} |");
        }
    }

    fn ratio(&self, case: Case, metric: Metric, ours: Contender, other: Contender) -> Option<f64> {
        Some(self.median(case, ours, metric)? / self.median(case, other, metric)?)
    }

    pub fn median(&self, case: Case, contender: Contender, metric: Metric) -> Option<f64> {
        let runs = self.runs.get(&(case, contender))?;
        runs.iter().map(|figures| figures.get(&metric).copied()).collect::<Option<_>>().map(median)
    }
}

fn targets() -> impl Iterator<Item = Target> {
    let of_shape = |case| (case, Metric::Rate, Contender::Wakeline, Contender::Debezium, SHAPE_TARGET);
    TARGETS.iter().copied().chain(Case::all().filter(|case| case.is_shape()).map(of_shape))
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

fn summary(figures: &Figures) -> String {
    figures.iter().map(|(metric, value)| format!("{} {metric}", metric.show(*value))).collect::<Vec<_>>().join(", ")
}

pub fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}
