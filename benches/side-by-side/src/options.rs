//! The command line.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::contender::Contender::{self, *};

pub const USAGE: &str = "\
Usage: side-by-side [CASE...] [OPTION...]

Cases (default: all). The first four also time wakeline with exactly-once delivery.
  bulk       drain a backlog of 2,000,000 inserts, in transactions of 1,000; wakeline in JSON and in Avro
  oltp       drain a backlog of 500,000 one-row transactions
  latency    commit to consumer for 100,000 one-row transactions at 5,000 a second, after 300,000 to warm up
  snapshot   copy a table of 2,000,000 rows with two threads
  remote     bulk with a 20 ms round trip to the database, with and without paced reading (needs root)
  sinks      bulk into `wakeline tail`, NATS JetStream and a webhook, beside bare clients of the same servers
  mysql-bulk, mysql-snapshot   bulk and snapshot from MySQL, in JSON
  amp        2,000,000 rows from a stand-in for Amp to a file, beside a bare Flight client; then a fork of them all

Options
  --rows N              rows in each case
  --scale FACTOR        or: multiply each case's own number of rows
  --runs N              give the median of N runs (default 1)
  --only NAME           wakeline, debezium, recvlogical, or exactly-once (wakeline with it and without); may be repeated
  --format NAME         what wakeline writes: debezium (default) or native
  --encoding NAME       json (default) or avro, which leaves JSON out of every case
  --wakeline PATH       the binary (default: the one beside this program)
  --profile COMMAND     runs beside wakeline and is ended by SIGINT, as in 'perf record -g -p {pid}'
  --debezium KEY=VALUE  overrides a property of the connector; may be repeated
  --jvm OPTIONS         replaces Debezium's JVM options
";

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Case {
    Bulk,
    Oltp,
    Latency,
    Snapshot,
    Remote,
    Amp,
    Sinks,
    MysqlBulk,
    MysqlSnapshot,
}

const CASES: [Case; 9] = [
    Case::Bulk,
    Case::Oltp,
    Case::Latency,
    Case::Snapshot,
    Case::Remote,
    Case::Sinks,
    Case::MysqlBulk,
    Case::MysqlSnapshot,
    Case::Amp,
];

impl Case {
    pub fn is_mysql(self) -> bool {
        matches!(self, Self::MysqlBulk | Self::MysqlSnapshot)
    }

    pub fn full_size(self) -> u64 {
        match self {
            Self::Bulk
            | Self::Snapshot
            | Self::Remote
            | Self::Sinks
            | Self::Amp
            | Self::MysqlBulk
            | Self::MysqlSnapshot => 2_000_000,
            Self::Oltp => 500_000,
            Self::Latency => 100_000,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Bulk => "bulk",
            Self::Oltp => "oltp",
            Self::Latency => "latency",
            Self::Snapshot => "snapshot",
            Self::Remote => "remote",
            Self::Sinks => "sinks",
            Self::MysqlBulk => "mysql-bulk",
            Self::MysqlSnapshot => "mysql-snapshot",
            Self::Amp => "amp",
        })
    }
}

pub struct Options {
    pub cases: Vec<Case>,
    pub runs: u32,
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
            } else {
                let case = CASES.into_iter().find(|case| case.to_string() == *argument);
                options.cases.push(case.ok_or(format!("there is no case '{argument}'"))?);
            }
        }
        let chosen = |case: &Case| options.cases.is_empty() || options.cases.contains(case);
        options.cases =
            CASES.into_iter().filter(|case| chosen(case) && !options.contenders(*case).is_empty()).collect();
        if options.cases.is_empty() {
            return Err("--only leaves nothing to run in these cases".to_owned());
        }
        if options.includes(Wakeline) && !options.wakeline.is_file() {
            return Err(format!("there is no {}: run make build", options.wakeline.display()));
        }
        Ok(options)
    }

    pub fn rows(&self, case: Case) -> u64 {
        self.rows.unwrap_or((case.full_size() as f64 * self.scale).ceil() as u64)
    }

    pub fn contenders(&self, case: Case) -> Vec<Contender> {
        let mut contenders = match case {
            Case::Bulk if self.encoding == "json" => vec![Wakeline, AvroWakeline, ExactlyOnce, Debezium, Recvlogical],
            Case::Bulk | Case::Oltp => vec![Wakeline, ExactlyOnce, Debezium, Recvlogical],
            Case::Latency | Case::Snapshot => vec![Wakeline, ExactlyOnce, Debezium],
            Case::MysqlBulk | Case::MysqlSnapshot => vec![Wakeline, Debezium],
            Case::Sinks => vec![Wakeline],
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
