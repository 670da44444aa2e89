//! The cases, and how large each is.

use std::fmt;

use crate::shapes::{BULK, Network, SHAPES, Shape};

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
    /// By its index in `SHAPES`.
    Shape(usize),
    Matrix,
    Verify,
    LifeCycle,
    Soak,
}

/// All but the shapes.
const CASES: [(Case, Shape); 13] = [
    (
        Case::Bulk,
        plain("bulk", 2_000_000, "drain a backlog of inserts, in transactions of 1,000; wakeline in JSON and in Avro"),
    ),
    (Case::Oltp, Shape { per_transaction: 1, ..plain("oltp", 500_000, "drain a backlog of one-row transactions") }),
    (
        Case::Latency,
        plain(
            "latency",
            100_000,
            "commit to consumer at 5,000 one-row transactions a second, after thrice as many to warm up",
        ),
    ),
    (Case::Snapshot, plain("snapshot", 2_000_000, "copy a table with two threads")),
    (
        Case::Remote,
        Shape {
            network: Network::DistantDatabase,
            ..plain(
                "remote",
                2_000_000,
                "bulk with a 20 ms round trip to the database, with and without paced reading (needs root)",
            )
        },
    ),
    (
        Case::Sinks,
        plain(
            "sinks",
            2_000_000,
            "bulk into `wakeline tail`, NATS JetStream and a webhook, beside bare clients of the same servers",
        ),
    ),
    (Case::MysqlBulk, plain("mysql-bulk", 2_000_000, "bulk from MySQL, in JSON")),
    (Case::MysqlSnapshot, plain("mysql-snapshot", 2_000_000, "snapshot from MySQL, in JSON")),
    (
        Case::Amp,
        plain(
            "amp",
            2_000_000,
            "from a stand-in for Amp to a file, beside a bare Flight client; then a fork of all rows",
        ),
    ),
    (Case::Matrix, plain("matrix", 300_000, "wakeline alone, from each source into each sink in each format")),
    (Case::Verify, plain("verify", 2_000_000, "compare a table with its topic")),
    (Case::LifeCycle, plain("life-cycle", 1, "idle CPU and memory, start, reload, stop and restart")),
    (
        Case::Soak,
        Shape {
            is_apart: true,
            ..plain("soak", 3_000, "that many changes a second for an hour, judging growth; runs only when it is named")
        },
    ),
];

const fn plain(name: &'static str, rows: u64, about: &'static str) -> Shape {
    Shape { name, rows, about, ..BULK }
}

impl Case {
    pub fn all() -> impl Iterator<Item = Self> {
        CASES.iter().map(|(case, _)| *case).chain((0..SHAPES.len()).map(Self::Shape))
    }

    pub fn shape(self) -> &'static Shape {
        match self {
            Self::Shape(index) => &SHAPES[index],
            _ => &CASES.iter().find(|(case, _)| *case == self).expect("each case is listed").1,
        }
    }

    pub fn is_shape(self) -> bool {
        matches!(self, Self::Shape(_))
    }

    pub fn is_mysql(self) -> bool {
        matches!(self, Self::MysqlBulk | Self::MysqlSnapshot)
    }

    /// Whether its contenders take turns at reading PostgreSQL into Kafka.
    pub fn has_turns(self) -> bool {
        matches!(self, Self::Bulk | Self::Oltp | Self::Latency | Self::Snapshot | Self::Remote | Self::Shape(_))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.shape().name)
    }
}
