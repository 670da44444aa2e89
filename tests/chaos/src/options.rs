//! The command line.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum, value_parser};

use crate::plan::Kind;

/// Runs wakeline through faults, and checks every change that it delivers. Exits 1 if a promise was broken.
#[derive(Parser)]
#[command(name = "chaos")]
pub struct Options {
    /// Chooses the faults and the transfers, though not their timing
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    pub(crate) seed: u64,
    /// How many faults
    #[arg(long, default_value_t = 500)]
    pub(crate) faults: usize,
    /// One fault of each kind instead
    #[arg(long, conflicts_with = "faults")]
    pub(crate) each_once: bool,
    /// Only these kinds, separated by commas
    #[arg(long, value_delimiter = ',')]
    kinds: Vec<Kind>,
    /// Transactions a second on each database
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..))]
    pub(crate) rate: u32,
    /// A fault waits until every sink has recovered from the one this many before it
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u32).range(1..))]
    pub(crate) overlap: u32,
    /// Give each source only this sink
    #[arg(long, conflicts_with = "cluster")]
    only: Option<Delivery>,
    /// Run two nodes as a cluster, with only the exactly-once sinks
    #[arg(long)]
    pub(crate) cluster: bool,
    /// The second database [default: gtids, or mariadb where MySQL is not installed]
    #[arg(long)]
    pub(crate) mysql: Option<MysqlSetup>,
    /// A librdkafka property for every sink; may be repeated
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub(crate) properties: Vec<(String, String)>,
    /// The binary [default: the one beside this program]
    #[arg(long)]
    wakeline: Option<PathBuf>,
    /// Keep the logs of a run that passes too
    #[arg(long)]
    pub(crate) keep_logs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Delivery {
    AtLeastOnce,
    ExactlyOnce,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum MysqlSetup {
    Gtids,
    NoGtids,
    Mariadb,
}

impl Options {
    pub(crate) fn deliveries(&self) -> Vec<Delivery> {
        let only = self.only.or(self.cluster.then_some(Delivery::ExactlyOnce));
        only.map_or(Delivery::value_variants().to_vec(), |only| vec![only])
    }

    pub(crate) fn node_count(&self) -> usize {
        if self.cluster { 2 } else { 1 }
    }

    pub(crate) fn kinds(&self) -> Vec<Kind> {
        let can_run = |kind: &Kind| *kind != Kind::LoseState || self.only != Some(Delivery::AtLeastOnce);
        if self.kinds.is_empty() {
            return Kind::value_variants().iter().copied().filter(can_run).collect();
        }
        if !self.kinds.iter().all(can_run) {
            refuse("lose-state needs the exactly-once sink, which keeps the state in Kafka: leave out --only");
        }
        self.kinds.clone()
    }

    pub(crate) fn binary(&self) -> PathBuf {
        let beside = || std::env::current_exe().expect("this program has a path").with_file_name("wakeline");
        let path = self.wakeline.clone().unwrap_or_else(beside);
        path.canonicalize()
            .unwrap_or_else(|error| refuse(&format!("{}: {error}. Name the binary with --wakeline", path.display())))
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("it has no =")
}

fn refuse(problem: &str) -> ! {
    Options::command().error(ErrorKind::InvalidValue, problem).exit()
}

/// As it is typed.
pub fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().to_owned()
}
