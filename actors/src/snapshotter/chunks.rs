//! Reads a planned job with several threads, in chunks that are sized as it goes.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::Job;
use super::reading::{Size, read_rows};
use super::run::Run;
use crate::Fault;
use crate::assembler::Step;
use crate::model::unique_id;
use crate::source::{Chunk, Plan, Visibility};

const FIRST_UNITS: u64 = 16;

struct Seen {
    latest: Arc<dyn Visibility>,
    /// For each chunk under way, what the latest was when it began.
    under_way: BTreeMap<u64, Arc<dyn Visibility>>,
}

struct State {
    job: Job,
    unclaimed: VecDeque<(String, Range<u64>)>,
    units_per_chunk: u64,
    /// `None` at a seam, where no keys are noted.
    seen: Option<Seen>,
    /// A chunk did not finish, so the attempt ends with those under way.
    interrupted: bool,
}

pub(super) struct Chunks<'a> {
    run: &'a Run,
    plan: &'a dyn Plan,
    state: RefCell<State>,
}

impl<'a> Chunks<'a> {
    pub fn new(run: &'a Run, plan: &'a dyn Plan, job: Job, settled: Option<Arc<dyn Visibility>>) -> Self {
        let unclaimed = job.unread().map(|(part, units)| (part.clone(), units.clone())).collect();
        let units_per_chunk = if run.chain().spec.tuning().snapshot_rate.is_some() { 1 } else { FIRST_UNITS };
        let seen = settled.map(|latest| Seen { latest, under_way: BTreeMap::new() });
        Self { run, plan, state: RefCell::new(State { job, unclaimed, units_per_chunk, seen, interrupted: false }) }
    }

    pub async fn read(&self) -> Result<(), Fault> {
        let threads = (0..self.run.chain().spec.snapshot_threads).map(|_| async {
            let outcome = self.work().await;
            self.state.borrow_mut().interrupted |= outcome.is_err();
            outcome
        });
        futures_util::future::join_all(threads).await.into_iter().collect()
    }

    async fn work(&self) -> Result<(), Fault> {
        let (run, desk) = (self.run, &self.run.desk);
        while self.has_more() {
            let _thread = desk.threads.acquire().await;
            // Both waits come before the chunk opens, so that they hold no lock.
            let next_read = *desk.next_read.lock();
            tokio::time::sleep_until(next_read).await;
            run.chain().snapshot_credits.room().await;
            let is_exact = |&sink: &usize| run.chain().spec.sinks[sink].is_exactly_once();
            let member = if run.attempt.sinks.iter().any(is_exact) { Some(desk.cohort.join().await) } else { None };
            let outcome = self.read_chunk().await;
            member.into_iter().for_each(|member| run.send(0, Step::Leave(member)));
            outcome?;
        }
        Ok(())
    }

    async fn read_chunk(&self) -> Result<(), Fault> {
        let Some((number, part, units)) = self.claim() else { return Ok(()) };
        let began = Instant::now();
        let size = match self.plan.open(&part, units.clone()).await? {
            Some(chunk) => self.pass_on(chunk).await?,
            None => None,
        };
        match size {
            Some(size) => self.finish(number, &part, &units, &size, began),
            None => self.state.borrow_mut().interrupted = true,
        }
        Ok(())
    }

    fn has_more(&self) -> bool {
        let state = self.state.borrow();
        let called_off =
            state.interrupted || self.run.attempt.broken.load(Relaxed) || self.run.desk.draining.load(Relaxed);
        !called_off && !state.unclaimed.is_empty()
    }

    fn claim(&self) -> Option<(u64, String, Range<u64>)> {
        if !self.has_more() {
            return None;
        }
        let state = &mut *self.state.borrow_mut();
        let (part, units) = state.unclaimed.pop_front()?;
        let end = units.end.min(units.start + state.units_per_chunk);
        if end < units.end {
            state.unclaimed.push_front((part.clone(), end..units.end));
        }
        let number = unique_id();
        if let Some(Seen { latest, under_way }) = &mut state.seen {
            under_way.insert(number, latest.clone());
        }
        Some((number, part, units.start..end))
    }

    /// `None` if it had to give way.
    async fn pass_on(&self, chunk: Chunk) -> Result<Option<Size>, Fault> {
        let (run, credits) = (self.run, &self.run.chain().snapshot_credits);
        if let Some(Seen { latest, .. }) = &mut self.state.borrow_mut().seen {
            *latest = chunk.visibility.clone();
        }
        let (after, visibility) = (chunk.after, chunk.visibility.clone());
        let send = |batch| {
            run.send(after, Step::Rows(credits.fund(batch), visibility.clone()));
            Ok(())
        };
        let size = read_rows(self.plan, chunk, Some(credits), send).await?;
        if size.is_none() {
            let (source, table) = (&run.chain().spec.name, &self.plan.table().name);
            tracing::info!(source, %table, "the snapshot gives way to a statement that waits for its lock");
        }
        Ok(size)
    }

    fn finish(&self, number: u64, part: &str, units: &Range<u64>, size: &Size, began: Instant) {
        let (run, state) = (self.run, &mut *self.state.borrow_mut());
        let rate = run.chain().spec.tuning().snapshot_rate;
        if let Some(rate) = rate {
            let mut next_read = run.desk.next_read.lock();
            *next_read = began.max(*next_read) + size.time_at(rate);
        }
        state.units_per_chunk = size.next_length(state.units_per_chunk, units.end - units.start, rate);

        state.job.mark_read(part, units, size.rows);
        state.job.follow(self.plan);
        run.show(&state.job, "reading");
        run.send(0, Step::Progress(state.job.clone()));
        if let Some(Seen { latest, under_way }) = &mut state.seen {
            under_way.remove(&number);
            run.send(0, Step::Settled(under_way.values().next().unwrap_or(latest).clone()));
        }
    }
}
