//! What a Publisher tells others after each step: whether it waits, is blocked, or has drained.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{Message, Publisher};
use crate::chain::SinkState;

const TICK: Duration = Duration::from_millis(250);

impl Publisher {
    /// With nothing left to send, it may still wait for the credit that its flights hold.
    pub(super) fn note_waiting(&mut self, cannot_send: bool) {
        let is_starved = || !self.chain.log_credits.has_room() || !self.chain.snapshot_credits.has_room();
        let waits = cannot_send || (!self.flights.is_empty() && is_starved());
        if waits != std::mem::replace(&mut self.waits, waits) {
            let SinkState { waiting_publishers: count, waiting, .. } = self.state();
            let _ = if waits { count.fetch_add(1, Relaxed) } else { count.fetch_sub(1, Relaxed) };
            waiting.update(|| count.load(Relaxed) > 0);
        }
    }

    pub(super) fn report(&mut self) {
        let has_work = !(self.started.is_empty() && self.waiting.is_empty() && self.unloaded.is_empty())
            || self.committer.as_ref().is_some_and(|it| it.waits_for_sink() || !it.has_recalled());
        if !has_work {
            self.opener.succeed();
        }
        self.unanswered_since = has_work.then(|| self.unanswered_since.unwrap_or_else(Instant::now));
        let blocked =
            self.unanswered_since.is_some_and(|since| since.elapsed() > self.chain.spec.tuning().blocked_after);
        if blocked != std::mem::replace(&mut self.blocked, blocked) {
            let count = &self.state().blocked_publishers;
            let _ = if blocked { count.fetch_add(1, Relaxed) } else { count.fetch_sub(1, Relaxed) };
        }
        self.address.probe.set_state(match (blocked, self.holds.is_empty(), self.unloaded.is_empty()) {
            (true, ..) => "blocked",
            (_, false, _) => "holding",
            (.., false) => "catching up",
            _ => "running",
        });
        if (has_work || self.committer.is_some()) && !std::mem::replace(&mut self.ticking, true) {
            self.address.send_after(TICK, Message::Tick);
        }
        let owes_nothing = || self.started.iter().all(|task| task.arrived().is_none()) && self.in_trouble();
        let is_done = || match &self.committer {
            Some(committer) => committer.has_ended() || self.in_trouble(),
            None => self.started.is_empty() || owes_nothing(),
        };
        if self.draining && self.waiting.is_empty() && is_done() {
            self.drained.take().map(|reply| reply.send(()));
        }
    }
}
