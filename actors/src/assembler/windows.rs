//! Where a snapshot's rows enter the stream of changes.
//!
//! With a seam, they enter exactly at it: a gate keeps the table's later changes back until the last row has gone.
//!
//! Without one, a chunk enters only after every transaction that it saw, so no older event can follow it. It may
//! still be older than an event that has gone, if it did not see that event's transaction. Such a row is left out:
//! the event carried the whole row, so the sink has something newer already. For that, the keys that the log touches are
//! noted from the moment the window opens, and the Snapshotter reads nothing until all that went earlier is visible.
//! If the notes overflow, or a truncate comes, the window breaks and the rest is read again under a new one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::SourceSpec;
use crate::credits::Funded;
use crate::model::{Batch, Cell, Event, TableName};
use crate::recovery::Addressed;
use crate::runtime::Reply;
use crate::snapshotter::{Job, Member};
use crate::source::Visibility;
use crate::store::{Kind, Writes};

const MAX_TOUCHED_KEYS: usize = 100_000;

/// One try at a snapshot job, shared by the Snapshotter and the window that it writes into.
pub(crate) struct Attempt {
    pub table: TableName,
    pub sinks: Vec<usize>,
    /// The table's changes that commit here or later wait.
    pub gate: AtomicU64,
    pub broken: AtomicBool,
}

impl Attempt {
    pub const NO_GATE: u64 = u64::MAX;

    pub fn new(table: &TableName, sinks: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { table: table.clone(), sinks, gate: Self::NO_GATE.into(), broken: false.into() })
    }
}

pub(crate) enum Step {
    /// Makes the attempt known, or its gate's new place.
    Watch,
    Reach(Reply<()>),
    /// From here on, touched keys are noted. Sends the truncate, if there is one.
    Open(Option<Funded>, Reply<()>),
    Rows(Funded, Arc<dyn Visibility>),
    /// Every chunk that has yet to enter saw what this one did.
    Settled(Arc<dyn Visibility>),
    /// Stored once the rows before it are delivered. A finished job is deleted instead.
    Progress(Job),
    /// Follows a chunk's last step, if it is for an exactly-once sink.
    Leave(Member),
    /// Answers with the last progress that counted.
    Close(Reply<Option<Job>>),
}

struct Window {
    attempt: Arc<Attempt>,
    is_open: bool,
    /// The last transaction to touch each key. Row locks make it visible no sooner than those before it.
    touched: HashMap<Vec<u8>, u64>,
    settled: Option<Arc<dyn Visibility>>,
    progress: Option<Job>,
    /// Its truncate has gone, and the progress that says so has not.
    owes_progress: bool,
}

#[derive(Default)]
pub(super) struct Windows {
    by_table: HashMap<TableName, Vec<Window>>,
    steps: VecDeque<(Arc<Attempt>, u64, Step)>,
    /// Rows have entered since the last cohort ended.
    is_in_cohort: bool,
}

impl Windows {
    pub fn enqueue(&mut self, attempt: Arc<Attempt>, after: u64, step: Step) {
        self.steps.push_back((attempt, after, step));
    }

    /// Whether a restart from here would send an exactly-once sink some of a snapshot again.
    pub fn has_loose_ends(&self) -> bool {
        self.is_in_cohort || self.by_table.values().flatten().any(|window| window.owes_progress)
    }

    /// The first step that the log has reached and that no earlier step of its attempt precedes.
    pub fn next_ready(&mut self, reached: u64) -> Option<(Arc<Attempt>, Step)> {
        let mut waiting = Vec::new();
        let ready = self.steps.iter().position(|(attempt, after, _)| {
            let is_behind_another = waiting.contains(&Arc::as_ptr(attempt));
            if !is_behind_another && *after > reached {
                waiting.push(Arc::as_ptr(attempt));
            }
            !is_behind_another && *after <= reached
        })?;
        self.steps.remove(ready).map(|(attempt, _, step)| (attempt, step))
    }

    /// Returns the events to send, and what each sink is to store after them.
    pub fn enter(
        &mut self,
        spec: &SourceSpec,
        attempt: &Arc<Attempt>,
        step: Step,
    ) -> (Option<Funded>, Vec<(usize, Writes)>) {
        let windows = self.by_table.entry(attempt.table.clone()).or_default();
        let index = windows.iter().position(|window| Arc::ptr_eq(&window.attempt, attempt)).unwrap_or_else(|| {
            let attempt = attempt.clone();
            windows.push(Window {
                attempt,
                is_open: false,
                touched: HashMap::new(),
                settled: None,
                progress: None,
                owes_progress: false,
            });
            windows.len() - 1
        });
        let window = &mut windows[index];
        match step {
            Step::Watch => {}
            Step::Leave(member) => self.is_in_cohort &= !member.is_last(),
            Step::Reach(reply) => drop(reply.send(())),
            Step::Close(reply) => {
                let _ = reply.send(windows.swap_remove(index).progress);
                if windows.is_empty() {
                    self.by_table.remove(&attempt.table);
                }
            }
            Step::Open(truncate, reply) => {
                (window.is_open, window.owes_progress) = (true, truncate.is_some());
                let _ = reply.send(());
                return (truncate, Vec::new());
            }
            _ if attempt.broken.load(Relaxed) => {}
            Step::Rows(mut funded, visibility) => {
                self.is_in_cohort |= attempt.sinks.iter().any(|&sink| spec.sinks[sink].is_exactly_once());
                window.leave_out_stale(&mut funded.batch, &*visibility);
                return (Some(funded), Vec::new());
            }
            Step::Settled(visibility) => {
                window.touched.retain(|_, transaction| !visibility.saw(*transaction));
                window.settled = Some(visibility);
            }
            Step::Progress(job) => {
                let store = |&sink: &usize| {
                    let (key, mut writes) =
                        (Addressed::<Job>::key(spec, Kind::Snapshot, sink, job.id), Writes::default());
                    if job.is_finished() {
                        writes.delete(key)
                    } else {
                        writes.put(key, &job)
                    }
                    (sink, writes)
                };
                let writes = attempt.sinks.iter().map(store).collect();
                (window.progress, window.owes_progress) = (Some(job), false);
                return (None, writes);
            }
        }
        (None, Vec::new())
    }

    /// The first change from `from` on that a gate keeps back, or the batch's length. With `whole_transactions`, a
    /// gate keeps back every table, since any change may be followed in its transaction by one of the gated table.
    pub fn first_gated(&self, batch: &Batch, from: usize, whole_transactions: bool) -> usize {
        let length = batch.changes.len();
        if self.by_table.is_empty() {
            return length;
        }
        let gate =
            |table: &TableName| self.by_table.get(table)?.iter().map(|window| window.attempt.gate.load(Relaxed)).min();
        let lowest = whole_transactions.then(|| self.by_table.keys().filter_map(gate).min()).flatten();
        let gates = batch.tables.iter().map(|table| lowest.or_else(|| gate(&table.name)).unwrap_or(Attempt::NO_GATE));
        let gates: Vec<_> = gates.collect();
        let is_gated =
            |&index: &usize| batch.event(index).position().commit >= gates[batch.changes[index].table as usize];
        (from..length).find(is_gated).unwrap_or(length)
    }

    pub fn note_touched(&mut self, batch: &Batch) {
        if self.by_table.is_empty() {
            return;
        }
        for (index, table) in batch.tables.iter().enumerate() {
            for window in self.by_table.get_mut(&table.name).into_iter().flatten().filter(|window| window.is_open) {
                batch
                    .events()
                    .filter(|event| event.change.table as usize == index)
                    .for_each(|event| window.note(event));
            }
        }
    }
}

impl Window {
    fn note(&mut self, event: Event<'_>) {
        let transaction = event.transaction().id;
        if self.attempt.broken.load(Relaxed) || self.settled.as_ref().is_some_and(|settled| settled.saw(transaction)) {
            return;
        }
        let mut key = Vec::new();
        if self.touched.len() < MAX_TOUCHED_KEYS && write_key(event, &mut key) {
            self.touched.insert(key, transaction);
        } else {
            self.attempt.broken.store(true, Relaxed);
            self.touched = HashMap::new();
        }
    }

    fn leave_out_stale(&self, batch: &mut Batch, visibility: &dyn Visibility) {
        if self.touched.is_empty() {
            return;
        }
        let mut key = Vec::new();
        let is_current = |event: &Event| {
            write_key(*event, &mut key);
            self.touched.get(&key).is_none_or(|&transaction| visibility.saw(transaction))
        };
        batch.changes = batch.events().filter(is_current).map(|event| *event.change).collect();
    }
}

/// False if the event has no key to tell its row by.
fn write_key(event: Event<'_>, key: &mut Vec<u8>) -> bool {
    key.clear();
    let Some(row) = event.keyed_row() else { return false };
    for &column in &event.table().key {
        let (length, value) = match row.cell(column) {
            Cell::Value(value) => (value.len() as u32, value),
            Cell::Null => (u32::MAX, &[][..]),
            Cell::Absent => return false,
        };
        key.extend_from_slice(&length.to_le_bytes());
        key.extend_from_slice(value);
    }
    !key.is_empty()
}
