//! When a Publisher gives up waiting for its sink, and moves its work to the spool.

use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::spool::Edit;
use super::task::Task;
use super::{Publisher, Unloaded};
use crate::Fault;

const MAX_ENTRIES: usize = 100_000;

impl Publisher {
    pub(super) fn in_trouble(&self) -> bool {
        self.blocked || self.has_halted() || self.opener.has_failed() || self.state().unreachable.load(Relaxed)
    }

    /// Not while rows are in flight, which would be both delivered and spooled.
    fn has_halted(&self) -> bool {
        self.halted && self.flights.is_empty()
    }

    /// A halt in the middle of an entry would have the next generation send all of that again.
    pub(super) async fn trim_spool_if_halted(&mut self) -> Result<(), Fault> {
        if !self.has_halted() || self.committer.is_some() {
            return Ok(());
        }
        let (state, mut edit) = (&self.chain.sinks[self.sink], Edit::default());
        self.started.iter_mut().for_each(|task| task.trim_entry(state, &mut edit));
        self.store(edit, Vec::new()).await
    }

    pub(super) async fn spool_if_due(&mut self) -> Result<(), Fault> {
        self.abandon_transaction_if_due()?;
        self.spooling &= self.blocked || !self.unloaded.is_empty();
        let Some(oldest) = self.started.iter().chain(&self.waiting).find_map(Task::arrived) else { return Ok(()) };
        let is_late = self.spooling || oldest.elapsed() > self.chain.spec.tuning().blocked_after;
        let is_due = self.spools_first()
            || (is_late && (self.holds_others_up(oldest) || self.chain.retains_too_much()))
            || (self.draining && (self.in_trouble() || self.chain.holds_back(self.sink) || !self.unloaded.is_empty()));
        // Behind a commit whose outcome is not known, each spooled batch leaves an entry in memory.
        let is_full =
            self.committer.as_ref().is_some_and(|it| it.is_in_doubt()) && self.state().ledger.len() > MAX_ENTRIES;
        if !is_due || is_full || !self.chain.has_disk_room() {
            return Ok(());
        }
        self.spooling = true;
        // A started task is part of its transaction, if there is one. Otherwise only what is in flight stays in memory.
        let may_move = self.committer.is_none();
        let is_idle = |task: &mut Task| task.arrived().is_some() && task.sent == task.delivered && !task.is_sent();
        while may_move && let Some(task) = self.started.pop_back_if(is_idle) {
            self.waiting.push_front(task);
        }
        if let Some(first) =
            self.waiting.front().filter(|_| self.unloaded.back().is_none_or(|last| last.queue != self.backlog))
        {
            self.unloaded.push_back(Unloaded { queue: self.backlog.clone(), next_sequence: first.origin.sequence });
        }
        let (state, mut edit, mut tickets) = (&self.chain.sinks[self.sink], Edit::default(), Vec::new());
        for task in self.started.iter_mut().filter(|_| may_move) {
            tickets.extend(task.move_to_spool(state, &self.backlog, &mut edit));
        }
        for mut task in self.waiting.drain(..) {
            let ticket = task.move_to_spool(state, &self.backlog, &mut edit);
            match &mut self.committer {
                Some(committer) => tickets.extend(committer.spooled(ticket, task.origin.edge)),
                None => tickets.extend(ticket),
            }
        }
        self.store(edit, tickets).await
    }

    /// The cursor cannot pass an open transaction, so the source would keep its log however much was spooled. The next
    /// generation spools all that it gets until it has committed once, and no transaction holds up its cursor.
    fn abandon_transaction_if_due(&self) -> Result<(), Fault> {
        let Some(committer) = &self.committer else { return Ok(()) };
        let holds_cursor = committer.has_tickets() || self.started.iter().any(|task| task.arrived().is_some());
        let is_stuck = self.blocked && !self.draining && !self.chain.holds_back(self.sink);
        if holds_cursor && is_stuck && !committer.is_in_doubt() && (self.spooling || self.chain.retains_too_much()) {
            self.chain.lasting.spools_first.lock().insert(self.chain.spec.sinks[self.sink].name.clone());
            let fault = Fault::transient("it has stopped answering, so its changes are read again into the spool");
            return Err(self.chain.broken_transaction(self.sink, &fault));
        }
        Ok(())
    }

    pub(super) fn spools_first(&self) -> bool {
        self.committer.is_some()
            && self.chain.lasting.spools_first.lock().contains(&self.chain.spec.sinks[self.sink].name)
    }

    /// Whether another sink, or another topic of this one, could go on if this Publisher gave back its credits.
    fn holds_others_up(&self, waiting_since: Instant) -> bool {
        self.chain.sinks.iter().enumerate().any(|(index, sink)| {
            let could_go_on = if index == self.sink {
                self.opener.topic().is_some() && *sink.answered_after.lock() > Some(waiting_since)
            } else {
                sink.blocked_publishers.load(Relaxed) == 0
            };
            could_go_on && !sink.unreachable.load(Relaxed) && !self.chain.holds_back(index)
        })
    }
}
