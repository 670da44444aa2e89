//! A seeded simulation: the engine's own actors between a scripted database, scripted sinks and a disk in memory.
//!
//! All of it runs on one thread under tokio's paused clock, and draws from one generator. So a schedule is a function
//! of its seed, and takes no longer than its computation. `world` puts a fault on either side of each durable step,
//! `script` adds those that come from outside, and `judge` knows what was promised.

mod account;
mod chance;
mod database;
mod disk;
mod format;
pub(crate) mod host;
mod judge;
mod script;
mod service;
mod setup;
mod sink;
mod source;
mod tables;
mod tests;
mod trace;
mod transactions;
mod world;

use std::fmt;

use self::trace::Trace;
use self::world::{Mishap, Side, Step, World};

/// A fault that is put in on purpose, to show that the simulation finds it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Plant {
    CheckpointAheadOfAcknowledgement,
    CheckpointNotSynced,
    /// An exactly-once sink commits its records, and leaves out the state that says so.
    StateNotCommitted,
}

/// Asked by the ledger.
pub(crate) fn checkpoints_ahead() -> bool {
    world::is_planted(Plant::CheckpointAheadOfAcknowledgement)
}

/// Written `SEED`, or `SEED:POINT:MISHAP` with a strike.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Schedule {
    seed: u64,
    /// One more mishap, at the point with this number. Up to there the schedule is the seed's own.
    strike: Option<(usize, Mishap)>,
    plant: Option<Plant>,
}

struct Outcome {
    trace: Trace,
    points: Vec<(Step, Side)>,
}

impl Schedule {
    fn of(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    fn parse(text: &str) -> Option<Self> {
        let (seed, strike) = match text.split(':').collect::<Vec<_>>()[..] {
            [seed] => (seed, None),
            [seed, point, mishap] => {
                let mishap = Mishap::ALL.into_iter().find(|known| format!("{known:?}") == mishap)?;
                (seed, Some((point.parse().ok()?, mishap)))
            }
            _ => return None,
        };
        Some(Self { seed: seed.parse().ok()?, strike, plant: None })
    }

    fn run(self, keeps_lines: bool) -> Outcome {
        let mut points = Vec::new();
        let trace = trace::record(keeps_lines, || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            let runtime = runtime.expect("it needs nothing of the system");
            let _clock = runtime.enter();
            fastrand::seed(self.seed);
            host::reset_clock();
            World::create(self);
            let tasks = tokio::task::LocalSet::new();
            points = tasks.block_on(&runtime, script::play());
            World::end();
        });
        Outcome { trace, points }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.seed)?;
        self.strike.map_or(Ok(()), |(point, mishap)| write!(f, ":{point}:{mishap:?}"))
    }
}
