//! The faults of a run, drawn from its seed.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::options::{Options, name_of};
use crate::rig::SOURCES;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Kind {
    /// SIGKILL wakeline
    Kill,
    /// SIGTERM wakeline
    Restart,
    /// SIGSTOP wakeline
    Freeze,
    /// SIGKILL wakeline and delete its state folder
    LoseState,
    /// Fill the state folder's disk to its last byte
    FillDisk,
    /// SIGKILL a broker
    KillBroker,
    /// SIGSTOP a broker
    FreezeBroker,
    /// Stall wakeline's connections to a broker, then cut them
    CutBroker,
    /// SIGKILL all of a database's processes
    KillDatabase,
    /// Shut a database down cleanly
    RestartDatabase,
    /// SIGSTOP all of a database's processes
    FreezeDatabase,
    /// Stall wakeline's connections to a database, then cut them
    CutDatabase,
    /// Add a column to a table, or drop it
    Alter,
    /// Reload a config that restarts one source
    Reload,
    /// Ask for a snapshot
    Snapshot,
}

/// Takes one fault at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Node,
    Broker,
    BrokerLink,
    Database,
    DatabaseLink,
    Tables,
    Source,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// Which node, broker or database.
    pub index: usize,
    /// The wait before it.
    pub pause: Duration,
    /// Until its repair begins.
    pub length: Duration,
    /// For its lesser choices.
    pub seed: u64,
}

/// Longer than a cluster's session, so that the node wakes to find its sources taken.
const PAST_THE_SESSION_MS: Range<u64> = 7000..11_000;

impl Kind {
    /// What it hits, how many of it a deck has, and its length in milliseconds.
    fn traits(self) -> (Part, usize, Range<u64>) {
        match self {
            Self::Kill => (Part::Node, 6, 0..500),
            Self::Restart => (Part::Node, 2, 0..500),
            Self::Freeze => (Part::Node, 3, 200..3000),
            Self::LoseState => (Part::Node, 3, 0..500),
            Self::FillDisk => (Part::Node, 2, 1000..3000),
            Self::KillBroker => (Part::Broker, 1, 0..2000),
            Self::FreezeBroker => (Part::Broker, 2, 500..5000),
            Self::CutBroker => (Part::BrokerLink, 4, 0..3000),
            Self::KillDatabase => (Part::Database, 2, 0..500),
            Self::RestartDatabase => (Part::Database, 1, 0..500),
            Self::FreezeDatabase => (Part::Database, 2, 200..3000),
            Self::CutDatabase => (Part::DatabaseLink, 4, 0..2000),
            Self::Alter => (Part::Tables, 3, 0..1),
            Self::Reload => (Part::Source, 2, 0..1),
            Self::Snapshot => (Part::Source, 3, 0..1),
        }
    }

    pub fn part(self) -> Part {
        self.traits().0
    }
}

impl Fault {
    pub fn excludes(&self, other: &Self) -> bool {
        // Two brokers that start at once leave no processor for the rest. One may still freeze while another is down.
        let both_start_a_broker = [self.kind, other.kind] == [Kind::KillBroker; 2];
        both_start_a_broker || (self.kind.part(), self.index) == (other.kind.part(), other.index)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ", name_of(&self.kind))?;
        match self.kind.part() {
            Part::Node => write!(formatter, "node {}", self.index + 1),
            Part::Broker | Part::BrokerLink => write!(formatter, "{}", self.index + 1),
            _ => formatter.write_str(SOURCES[self.index].name),
        }
    }
}

/// One of each kind, and then shuffled decks, so that even a short run has the usual mix.
pub fn draw(options: &Options) -> Vec<Fault> {
    let (mut random, each) = (Rng::with_seed(options.seed), options.kinds());
    let count = if options.each_once { each.len() } else { options.faults };
    let mut deck: Vec<Kind> = each.iter().flat_map(|&kind| vec![kind; kind.traits().1]).collect();
    let mut kinds = each;
    random.shuffle(&mut kinds);
    while kinds.len() < count {
        random.shuffle(&mut deck);
        kinds.extend(&deck);
    }
    let fault = |kind: Kind| {
        let (part, _, usual_ms) = kind.traits();
        let choices = match part {
            Part::Node => options.node_count(),
            Part::Broker | Part::BrokerLink => 3,
            _ => SOURCES.len(),
        };
        let is_long = options.cluster && matches!(kind, Kind::Freeze | Kind::Kill) && random.bool();
        Fault {
            kind,
            index: random.usize(..choices),
            pause: Duration::from_millis(random.u64(200..1800)),
            length: Duration::from_millis(random.u64(if is_long { PAST_THE_SESSION_MS } else { usual_ms })),
            seed: random.u64(..),
        }
    };
    kinds.into_iter().take(count).map(fault).collect()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn plan(arguments: &str) -> Vec<Fault> {
        draw(&Options::parse_from(["chaos"].into_iter().chain(arguments.split(' '))))
    }

    #[test]
    fn a_seed_gives_the_same_faults_again() {
        assert_eq!(plan("--seed 7").len(), 500);
        assert_eq!(plan("--seed 7"), plan("--seed 7"));
        assert_ne!(plan("--seed 7"), plan("--seed 8"));
    }

    #[test]
    fn the_short_run_has_every_kind() {
        let mut kinds: Vec<Kind> = plan("--each-once").iter().map(|fault| fault.kind).collect();
        kinds.sort();
        assert_eq!(kinds, Kind::value_variants());
    }
}
