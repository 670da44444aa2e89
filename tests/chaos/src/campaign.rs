//! Starts the load, inflicts the faults, and lets everything settle.
//!
//! Faults overlap, and hit a service that is still recovering. So that they do not just keep it down, each waits until
//! every sink has delivered a transfer that began after the fault `--overlap` places before it.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Instant;

use wakeline_services::{poll_until, wait_until};

use crate::clock::{now_ms, time_of_day};
use crate::load::{TELLERS, Teller};
use crate::options::Options;
use crate::plan::{Fault, Part};
use crate::progress::{Marks, Progress};
use crate::rig::{Node, Rig};
use crate::tables::{ACCOUNTS, Table};
use crate::{PATIENCE, faults};

/// A fault that has begun.
pub struct Entry {
    pub fault: Fault,
    pub began_ms: i64,
    pub repaired_ms: Option<i64>,
    /// From its beginning until every sink had delivered a transfer that began later.
    pub recovery_ms: Option<i64>,
    /// Whether another fault was in force as it began.
    pub overlaps: bool,
    /// Whether any sink had delivered more since the last fault began.
    pub follows_progress: bool,
    next_ids: Marks,
    delivered: Marks,
}

/// Also stops its threads when a panic passes by.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub fn run(rig: &Rig, options: &Options, plan: Vec<Fault>, journal: &mut Vec<Entry>) {
    rig.nodes.iter().for_each(Node::start);
    wait_for_first_snapshots(rig);
    let (progress, stop_following, stop_load) = (Progress::new(rig), AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        let (_following, load) = (StopOnDrop(&stop_following), StopOnDrop(&stop_load));
        scope.spawn(|| progress.follow(&stop_following));
        let (mut seeds, stop_load) = (fastrand::Rng::with_seed(options.seed), &stop_load);
        let banks = rig.banks.iter().flat_map(|bank| [bank; TELLERS as usize]);
        let tellers = banks.map(|bank| Teller::new(bank, seeds.u64(..)));
        let tellers: Vec<_> =
            tellers.map(|mut teller| scope.spawn(move || teller.work(options.rate, stop_load))).collect();

        let mut campaign = Campaign { rig, progress: &progress, journal, scope, running: Vec::new() };
        campaign.wait_for_delivery(&progress.next_ids());
        campaign.inflict_all(plan.into(), options.overlap as usize);
        campaign.wait_for_delivery(&progress.next_ids());
        drop(load);
        tellers.into_iter().for_each(join);
        let last_ids = rig.banks.each_ref().map(|bank| {
            let mut teller = Teller::new(bank, seeds.u64(..));
            wait_until("a last transfer commits", PATIENCE, || teller.transact())
        });
        campaign.wait_for_delivery(&progress.by_stream(last_ids));
    });
    // It has read the last transfer, and a clean stop delivers all that was read.
    println!("stopping wakeline and checking the topics");
    rig.reload(|config| config.shutdown_timeout_s = PATIENCE.as_secs() / 2);
    rig.wait_until_settled();
    for node in &rig.nodes {
        let status = node.process.stop(libc::SIGTERM, PATIENCE);
        assert!(status.success(), "wakeline did not stop cleanly ({status})");
    }
}

/// The load starts after them, so that every later version of a row must come as a change.
fn wait_for_first_snapshots(rig: &Rig) {
    for stream in &rig.streams {
        wait_until(&format!("{} has its first snapshot", stream.name()), PATIENCE, || {
            rig.nodes.iter().for_each(Node::assert_running);
            (rig.kafka.nodes[0].record_count(&stream.topic(Table::Accounts)) >= ACCOUNTS as u64).then_some(())
        });
    }
    rig.wait_until_settled();
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

struct Campaign<'scope, 'env> {
    rig: &'env Rig,
    progress: &'env Progress<'env>,
    journal: &'scope mut Vec<Entry>,
    scope: &'scope Scope<'scope, 'env>,
    /// Places in the journal, and the threads that tell when each was repaired.
    running: Vec<(usize, ScopedJoinHandle<'scope, i64>)>,
}

impl Campaign<'_, '_> {
    fn inflict_all(&mut self, mut plan: VecDeque<Fault>, overlap: usize) {
        let total = plan.len();
        while let Some(next) = plan.front() {
            let due = Instant::now() + next.pause;
            if let Some(earlier) = self.journal.len().checked_sub(overlap) {
                self.wait_for_delivery(&self.journal[earlier].next_ids.clone());
            }
            let place = self.wait("a fault may begin", |campaign| {
                let is_free = |fault: &Fault| campaign.in_force().all(|other| !fault.excludes(other));
                plan.iter().position(is_free).filter(|_| Instant::now() >= due)
            });
            self.begin(plan.remove(place).expect("it was just found"), total);
        }
        self.wait("every fault is repaired", |campaign| campaign.running.is_empty().then_some(()));
    }

    fn begin(&mut self, fault: Fault, total: usize) {
        let (rig, began_ms, delivered) = (self.rig, now_ms(), self.progress.delivered());
        let next_ids = self.progress.next_ids();
        let lag = next_ids.iter().zip(&delivered).map(|(next, delivered)| next - 1 - delivered).max().unwrap_or(0);
        let (time, number) = (time_of_day(began_ms), self.journal.len() + 1);
        println!("{time} {number:>4}/{total} {:<26} the slowest sink is {lag} transfers behind", fault.to_string());
        self.journal.push(Entry {
            fault: fault.clone(),
            began_ms,
            repaired_ms: None,
            recovery_ms: None,
            overlaps: !self.running.is_empty(),
            follows_progress: self.journal.last().is_none_or(|last| last.delivered != delivered),
            next_ids,
            delivered,
        });
        let thread = self.scope.spawn(move || {
            faults::inflict(rig, &fault);
            now_ms()
        });
        self.running.push((number - 1, thread));
    }

    fn in_force(&self) -> impl Iterator<Item = &Fault> {
        self.running.iter().map(|(place, _)| &self.journal[*place].fault)
    }

    fn wait_for_delivery(&mut self, marks: &Marks) {
        let has_arrived = self.poll(|campaign| campaign.progress.behind(marks).is_empty().then_some(())).is_some();
        assert!(has_arrived, "stalled: {:?} did not catch up within {PATIENCE:?}", self.progress.behind(marks));
    }

    fn wait<T>(&mut self, what: &str, probe: impl FnMut(&Self) -> Option<T>) -> T {
        self.poll(probe).unwrap_or_else(|| panic!("timed out after {PATIENCE:?} waiting until {what}"))
    }

    fn poll<T>(&mut self, mut probe: impl FnMut(&Self) -> Option<T>) -> Option<T> {
        poll_until(PATIENCE, || {
            self.observe();
            probe(self)
        })
    }

    fn observe(&mut self) {
        for (place, thread) in self.running.extract_if(.., |(_, thread)| thread.is_finished()) {
            self.journal[place].repaired_ms = Some(join(thread));
        }
        for entry in self.journal.iter_mut().rev().take_while(|entry| entry.recovery_ms.is_none()) {
            entry.recovery_ms = self.progress.behind(&entry.next_ids).is_empty().then(|| now_ms() - entry.began_ms);
        }
        for (index, node) in self.rig.nodes.iter().enumerate() {
            if !self.in_force().any(|fault| (fault.kind.part(), fault.index) == (Part::Node, index)) {
                node.assert_running();
            }
        }
    }
}
