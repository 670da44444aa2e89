//! An exactly-once sink's open transaction, and when it is to be committed.
//!
//! It ends at a *seal*: a task behind which no source transaction and no snapshot chunk is half sent. Acknowledged tasks
//! give up their memory at once, so a transaction may be far larger than the budget. What they change in the store waits
//! here, so that until the commit a restart finds them undelivered.

use std::time::Duration;

use tokio::time::Instant;

use super::spool::Edit;
use super::task::{Edge, Task};
use crate::ledger::Ticket;
use crate::model::age;
use crate::sink::ExactlyOnce;

/// The least time between two commits. After a quiet spell a change is committed at once.
const INTERVAL: Duration = Duration::from_millis(100);
/// Likewise for a sink that is this far behind, where the rate counts for more than the delay.
const CATCHING_UP: Duration = Duration::from_secs(1);
/// Without a task for this long, it has caught up.
const LULL: Duration = Duration::from_millis(40);
/// Rows of held tables wait in memory for the commit.
const HELD_BYTES: usize = 1 << 20;
/// Time alone is no reason to split less than this. Should the sink give up on it, it is sent again.
const SMALL_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
struct Extent {
    time: Instant,
    bytes: usize,
    held_bytes: usize,
}

impl Extent {
    fn new() -> Self {
        Self { time: Instant::now(), bytes: 0, held_bytes: 0 }
    }
}

pub(super) struct Transaction {
    limits: ExactlyOnce,
    pub edit: Edit,
    pub tickets: Vec<Ticket>,
    /// When the last task was started, if any has been.
    last_task: Option<Instant>,
    /// The last task's.
    edge: Edge,
    bytes: usize,
    /// How far it was at the last seal, and at the last end of a source transaction.
    at_seal: Extent,
    at_between: Extent,
    is_catching_up: bool,
    /// When the one before it ended.
    pub began: Instant,
}

impl Transaction {
    pub fn new(limits: ExactlyOnce) -> Self {
        Self {
            limits,
            edit: Edit::default(),
            tickets: Vec::new(),
            last_task: None,
            edge: Edge::Seal,
            bytes: 0,
            at_seal: Extent::new(),
            at_between: Extent::new(),
            is_catching_up: false,
            began: Instant::now(),
        }
    }

    /// Returns this one, and becomes the next.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.limits.clone()))
    }

    pub fn is_empty(&self) -> bool {
        self.last_task.is_none()
    }

    pub fn start(&mut self, task: &Task) {
        let extent = Extent { time: Instant::now(), bytes: self.bytes, held_bytes: self.edit.added_bytes() };
        match self.edge {
            Edge::Seal => (self.at_seal, self.at_between) = (extent, extent),
            Edge::Between => self.at_between = extent,
            Edge::Within => {}
        }
        (self.last_task, self.edge) = (Some(extent.time), if task.was_held() { Edge::Seal } else { task.origin.edge });
        if let Some(first) = task.unsent().next().map(|first| first.transaction()) {
            self.is_catching_up = first.synthetic || age(first.commit_time_us) > CATCHING_UP;
        }
    }

    pub fn count(&mut self, sent_bytes: usize) {
        self.bytes += sent_bytes;
    }

    pub fn is_at_seal(&self) -> bool {
        self.edge == Edge::Seal
    }

    fn is_overfull_since(&self, then: Extent) -> bool {
        let bytes = self.bytes - then.bytes;
        bytes >= self.limits.max_bytes
            || (bytes >= SMALL_BYTES && then.time.elapsed() >= self.limits.max_time)
            || self.edit.added_bytes() - then.held_bytes >= 4 * HELD_BYTES
    }

    /// With `hurry`, any seal will do.
    pub fn is_due(&self, hurry: bool) -> bool {
        let Some(last_task) = self.last_task else { return false };
        match self.edge {
            Edge::Within => return self.is_overfull_since(self.at_between),
            Edge::Between => return self.is_overfull_since(self.at_seal),
            Edge::Seal => {}
        }
        let interval = if self.is_catching_up && last_task.elapsed() < LULL { CATCHING_UP } else { INTERVAL };
        hurry || self.began.elapsed() >= interval || self.edit.added_bytes() >= HELD_BYTES
    }

    /// How long until it may be due without a further task, if that is soon.
    pub fn wait(&self) -> Option<Duration> {
        let is_waiting = self.is_at_seal() && !self.is_empty();
        is_waiting.then(|| INTERVAL.checked_sub(self.began.elapsed()).filter(|left| !left.is_zero()).unwrap_or(LULL))
    }
}
