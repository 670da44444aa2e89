//! The command line.

use std::path::PathBuf;
use std::str::FromStr;

use crate::case::Case;
use crate::contender::Contender::{self, *};
use crate::report::with_commas;

pub fn usage() -> String {
    let list = |is_shape| {
        let line = |case: Case| format!("  {case:16}{:>10}  {}\n", with_commas(case.shape().rows), case.shape().about);
        Case::all().filter(|case| case.is_shape() == is_shape).map(line).collect::<String>()
    };
    format!(
        "Usage: side-by-side [CASE...] [OPTION...]\n\n\
         Cases and their rows (default: all). The first four also time wakeline with exactly-once delivery.\n{}\n\
         Shapes: cases like bulk, in Debezium's JSON. `shapes` names them together.\n{}\n{OPTIONS}",
        list(false),
        list(true)
    )
}

const OPTIONS: &str = "\
Options
  --rows N              rows in each case
  --scale FACTOR        or: multiply each case's own number of rows
  --runs N              give the median of N runs (default 1)
  --minutes N           how long soak lasts (default 60)
  --chart PATH          writes the ratios to Debezium as an SVG bar chart
  --only NAME           wakeline, debezium, recvlogical, or exactly-once (wakeline with it and without); may be repeated
  --format NAME         what wakeline writes: debezium (default) or native
  --encoding NAME       json (default) or avro, which leaves JSON out of every case
  --wakeline PATH       the binary (default: the one beside this program)
  --profile COMMAND     runs beside wakeline and is ended by SIGINT, as in 'perf record -g -p {pid}'
  --debezium KEY=VALUE  overrides a property of the connector; may be repeated
  --jvm OPTIONS         replaces Debezium's JVM options
";

pub struct Options {
    pub cases: Vec<Case>,
    pub runs: u32,
    pub minutes: u64,
    pub chart: Option<PathBuf>,
    pub format: String,
    pub encoding: String,
    pub wakeline: PathBuf,
    pub profiler: Option<String>,
    pub debezium_overrides: Vec<(String, String)>,
    pub debezium_jvm: Option<String>,
    rows: Option<u64>,
    scale: f64,
    only: Vec<Contender>,
}

impl Options {
    pub fn parse(arguments: &[String]) -> Result<Self, String> {
        let mut options = Self {
            cases: Vec::new(),
            runs: 1,
            minutes: 60,
            chart: None,
            format: "debezium".to_owned(),
            encoding: "json".to_owned(),
            wakeline: std::env::current_exe().map_err(|error| error.to_string())?.with_file_name("wakeline"),
            profiler: None,
            debezium_overrides: Vec::new(),
            debezium_jvm: None,
            rows: None,
            scale: 1.0,
            only: Vec::new(),
        };
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            if argument.starts_with('-') {
                options.set(argument, arguments.next().ok_or(format!("{argument} needs a value"))?)?;
            } else if argument == "shapes" {
                options.cases.extend(Case::all().filter(|case| case.is_shape() && !case.shape().is_apart));
            } else {
                let case = Case::all().find(|case| case.to_string() == *argument);
                options.cases.push(case.ok_or(format!("there is no case '{argument}'"))?);
            }
        }
        let chosen = |case: &Case| (options.cases.is_empty() && !case.shape().is_apart) || options.cases.contains(case);
        options.cases = Case::all().filter(|case| chosen(case) && !options.contenders(*case).is_empty()).collect();
        if options.cases.is_empty() {
            return Err("these options leave nothing to run in these cases".to_owned());
        }
        if options.includes(Wakeline) && !options.wakeline.is_file() {
            return Err(format!("there is no {}: run make build", options.wakeline.display()));
        }
        Ok(options)
    }

    pub fn rows(&self, case: Case) -> u64 {
        self.rows.unwrap_or((case.shape().rows as f64 * self.scale).ceil() as u64)
    }

    pub fn contenders(&self, case: Case) -> Vec<Contender> {
        let mut contenders = match case {
            Case::Bulk if self.encoding == "json" => vec![Wakeline, AvroWakeline, ExactlyOnce, Debezium, Recvlogical],
            Case::Bulk | Case::Oltp => vec![Wakeline, ExactlyOnce, Debezium, Recvlogical],
            Case::Latency | Case::Snapshot => vec![Wakeline, ExactlyOnce, Debezium],
            Case::MysqlBulk | Case::MysqlSnapshot => vec![Wakeline, Debezium],
            Case::Shape(_) if self.encoding != "json" || self.format != "debezium" => Vec::new(),
            Case::Shape(_) if case.shape().is_server_bound => vec![Wakeline, Debezium, Recvlogical],
            Case::Shape(_) => vec![Wakeline, Debezium],
            Case::Sinks | Case::Matrix | Case::Verify | Case::LifeCycle | Case::Soak => vec![Wakeline],
            Case::Remote => vec![Wakeline, UnpacedWakeline],
            Case::Amp => vec![Wakeline, FlightClient],
        };
        contenders.retain(|&contender| self.includes(contender));
        contenders
    }

    pub fn includes(&self, contender: Contender) -> bool {
        self.only.is_empty() || self.only.contains(&contender)
    }

    fn set(&mut self, option: &str, value: &str) -> Result<(), String> {
        match (option, value) {
            ("--rows", _) => self.rows = Some(positive(option, value)?),
            ("--scale", _) => self.scale = positive(option, value)?,
            ("--runs", _) => self.runs = positive(option, value)?,
            ("--minutes", _) => self.minutes = positive(option, value)?,
            ("--chart", _) => self.chart = Some(value.into()),
            ("--only", "wakeline") => self.only.extend([Wakeline, AvroWakeline, ExactlyOnce, UnpacedWakeline]),
            ("--only", "exactly-once") => self.only.extend([Wakeline, ExactlyOnce]),
            ("--only", "debezium") => self.only.push(Debezium),
            ("--only", "recvlogical") => self.only.push(Recvlogical),
            ("--format", "debezium" | "native") => self.format = value.to_owned(),
            ("--encoding", "json" | "avro") => self.encoding = value.to_owned(),
            ("--wakeline", _) => self.wakeline = std::path::absolute(value).map_err(|error| error.to_string())?,
            ("--profile", _) => self.profiler = Some(value.to_owned()),
            ("--jvm", _) => self.debezium_jvm = Some(value.to_owned()),
            ("--debezium", _) => {
                let (key, value) = value.split_once('=').ok_or(format!("--debezium takes KEY=VALUE, not '{value}'"))?;
                self.debezium_overrides.push((key.to_owned(), value.to_owned()));
            }
            _ => return Err(format!("cannot understand '{option} {value}'")),
        }
        Ok(())
    }
}

fn positive<T: FromStr + PartialOrd + Default>(option: &str, value: &str) -> Result<T, String> {
    let number = value.parse().ok().filter(|number| *number > T::default());
    number.ok_or(format!("{option} takes a positive number, not '{value}'"))
}
