//! Commits an exactly-once sink's transactions. `mirror` says why a crash at any step repeats and loses nothing.
//!
//! Nothing is sent during a commit, and any failure ends the generation: the next one asks the sink what it has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::task::{Edge, Task};
use super::transaction::Transaction;
use super::{Message, Publisher};
use crate::chain::Chain;
use crate::ledger::Ticket;
use crate::mirror::{self, Mirror, Rewind};
use crate::model::unique_id;
use crate::runtime::Address;
use crate::sink::{ExactlyOnce, KeptChanges};
use crate::store::{Durability, Key, Kind, Writes};
use crate::supervisor::backoff;
use crate::{Fault, checkpoint};

/// Between two commits that have no records.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) enum Step {
    Recalled(Box<Mirror>),
    Due,
    Staged,
    Committed,
    Aborted,
}

enum Phase {
    Open,
    /// It starts no task, and commits once those that are started are acknowledged.
    Closing,
    Committing(Box<Commit>),
    Aborting,
    /// It has drained.
    Ended,
}

struct Commit {
    id: u64,
    transaction: Transaction,
    /// All that it changes in the store, until that is put aside.
    writes: Writes,
    /// The sink has been asked to commit, and only it can say whether it did.
    is_in_doubt: bool,
    floor: u64,
}

pub(super) struct Committer {
    pub transaction: Transaction,
    /// `None` until the sink has answered.
    mirror: Option<Box<Mirror>>,
    phase: Phase,
    /// Of tasks that were spooled since the last seal. A restart is to drop those, and get them again from their start.
    unsealed: Vec<Ticket>,
    /// What the last commit's rewinds went by, beside the stored values.
    spools: Option<(Vec<u64>, bool)>,
    has_timer: bool,
}

impl Committer {
    pub fn new(chain: &Arc<Chain>, sink: usize, limits: ExactlyOnce, address: &Address<Message>) -> Self {
        let mirror = chain.sinks[sink].mirror.lock().take().map(Box::new);
        if mirror.is_none() {
            address.spawn(recall(chain.clone(), sink, address.clone()));
        }
        Self {
            transaction: Transaction::new(limits),
            mirror,
            phase: Phase::Open,
            unsealed: Vec::new(),
            spools: None,
            has_timer: false,
        }
    }

    pub fn start(&mut self, task: &Task) {
        if task.arrived().is_some() {
            self.transaction.tickets.append(&mut self.unsealed);
        }
        self.transaction.start(task);
    }

    /// Takes a spooled task's ticket, and returns those that may be finished now.
    pub fn spooled(&mut self, ticket: Option<Ticket>, edge: Edge) -> Vec<Ticket> {
        self.unsealed.extend(ticket);
        if edge == Edge::Seal { std::mem::take(&mut self.unsealed) } else { Vec::new() }
    }

    pub fn has_recalled(&self) -> bool {
        self.mirror.is_some()
    }

    pub fn takes_tasks(&self) -> bool {
        self.mirror.is_some() && matches!(self.phase, Phase::Open)
    }

    /// Whether the store shows all that the Publisher has done.
    pub fn is_at_rest(&self) -> bool {
        self.transaction.is_empty() && !self.waits_for_sink()
    }

    pub fn waits_for_sink(&self) -> bool {
        matches!(self.phase, Phase::Committing(_) | Phase::Aborting)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }

    pub fn is_in_doubt(&self) -> bool {
        matches!(&self.phase, Phase::Committing(commit) if commit.is_in_doubt)
    }

    /// Whether the cursor waits for a commit.
    pub fn has_tickets(&self) -> bool {
        !self.transaction.tickets.is_empty()
            || matches!(&self.phase, Phase::Committing(commit) if !commit.transaction.tickets.is_empty())
    }

    pub fn close_if_due(&mut self, hurry: bool) {
        if self.takes_tasks() && self.transaction.is_due(hurry) {
            self.phase = Phase::Closing;
        }
    }
}

impl Publisher {
    fn committer(&mut self) -> &mut Committer {
        self.committer.as_mut().expect("only an exactly-once sink's Publisher commits")
    }

    /// Whether it would rather start nothing more.
    pub(super) fn wants_rest(&self) -> bool {
        !self.releases.is_empty() || self.chain.holds_back(self.sink)
    }

    pub(super) async fn commit_if_due(&mut self) -> Result<(), Fault> {
        let (is_last, hurry) = (self.draining && self.waiting.is_empty(), self.wants_rest());
        let Some(committer) = &mut self.committer else { return Ok(()) };
        committer.close_if_due(hurry || is_last);
        if let Some(wait) = committer.transaction.wait().filter(|_| committer.takes_tasks() && !committer.has_timer) {
            committer.has_timer = true;
            self.address.send_after(wait, Message::Commit(Step::Due));
        }
        match committer.phase {
            _ if !self.started.is_empty() => Ok(()),
            Phase::Closing => self.begin_commit().await,
            Phase::Open if committer.transaction.is_empty() => {
                let is_due = is_last || committer.transaction.began.elapsed() >= IDLE_INTERVAL;
                let spools = Some((self.chain.spool_floors(), self.chain.retains_too_much()));
                let is_behind = |mirror: &mut Box<Mirror>| mirror.is_behind() || committer.spools != spools;
                // A commit that nothing waits for is not begun while it could only hang.
                let may_begin = is_due && !self.chain.sinks[self.sink].unreachable.load(Relaxed);
                if may_begin && committer.mirror.as_mut().is_some_and(is_behind) {
                    return self.begin_commit().await;
                } else if is_last {
                    committer.phase = Phase::Ended;
                }
                Ok(())
            }
            Phase::Open if is_last => {
                committer.phase = Phase::Aborting;
                self.ask_sink(Step::Aborted, async |state| state.transactions().abort().await);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn ask_sink(&self, next: Step, call: impl AsyncFnOnce(&crate::chain::SinkState) -> Result<(), Fault> + 'static) {
        let (chain, sink, address) = (self.chain.clone(), self.sink, self.address.clone());
        self.address.spawn(async move {
            call(&chain.sinks[sink]).await.map_err(|fault| chain.broken_transaction(sink, &fault))?;
            address.send(Message::Commit(next));
            Ok(())
        });
    }

    async fn begin_commit(&mut self) -> Result<(), Fault> {
        let (chain, sink, transaction) = (self.chain.clone(), self.sink, self.committer().transaction.take());
        let (source, name) = (&chain.spec.name, &chain.spec.sinks[sink].name);
        if !transaction.is_at_seal() {
            // It may have some of their rows.
            self.committer().unsealed.drain(..).for_each(Ticket::finish);
        }
        // No checkpoint comes between here and the end, so the cursors, the spools and the copy agree.
        let mut stored = chain.checkpoint.lock().await;
        checkpoint::store(&chain, &mut stored, Writes::default()).await?;
        let (mut cursors, mut writes) = (stored.cursors.clone(), Writes::default());
        if let Some(last) = transaction.tickets.last() {
            let progress = last.preview();
            cursors[sink] = progress.cursor;
            progress.record(source, name, &mut writes);
        }
        writes.append(transaction.edit.writes.clone());
        let announced = Key::new(source, Kind::Provisional).text(name);
        chain.store.run(move |store| store.keys(&announced)).await?.into_iter().for_each(|key| writes.delete(key));

        let own_queues = self.state().spool.totals_with(self.state().spool.preview(&transaction.edit).await?);
        let spools = (chain.spool_floors(), chain.retains_too_much());
        let readable = (!spools.1).then_some(stored.confirmed);
        let rewind = |(index, cursor): (usize, &_)| {
            let state = &chain.sinks[index];
            let queues = if index == sink { own_queues.clone() } else { state.spool.totals() };
            (chain.spec.sinks[index].name.clone(), Rewind::new(*cursor, &state.marks, &queues, readable))
        };
        let rewinds: BTreeMap<_, _> = cursors.iter().enumerate().map(rewind).collect();
        let floor = rewinds.values().map(|rewind| rewind.cursor.position.commit).min().unwrap_or(0);
        stored.last_commit = unique_id().max(stored.last_commit + 1);

        let (id, committer) = (stored.last_commit, self.committer());
        let changes: KeptChanges = committer.mirror.as_mut().expect("it has answered").commit(id, &mut writes, rewinds);
        committer.spools = Some(spools);
        committer.phase = Phase::Committing(Box::new(Commit { id, transaction, writes, is_in_doubt: false, floor }));
        self.ask_sink(Step::Staged, async |state| state.transactions().stage(changes).await);
        Ok(())
    }

    pub(super) async fn take_commit_step(&mut self, step: Step) -> Result<(), Fault> {
        let (chain, sink) = (self.chain.clone(), self.sink);
        let (committer, pending) = (self.committer(), mirror::pending_key(&chain.spec, sink));
        match step {
            Step::Recalled(mirror) => committer.mirror = Some(mirror),
            Step::Due => committer.has_timer = false,
            Step::Aborted => committer.phase = Phase::Ended,
            Step::Staged => {
                let Phase::Committing(commit) = &mut committer.phase else { unreachable!("it asked") };
                let mut writes = Writes::default();
                writes.put_aside(pending, commit.id, &commit.writes);
                commit.is_in_doubt = true;
                chain.store.apply(writes, Durability::Synced).await?;
                self.ask_sink(Step::Committed, async |state| state.transactions().commit().await);
            }
            Step::Committed => {
                let Phase::Committing(commit) = std::mem::replace(&mut committer.phase, Phase::Open) else {
                    unreachable!("it asked")
                };
                let Commit { transaction: Transaction { edit, tickets, .. }, mut writes, floor, .. } = *commit;
                committer.transaction.began = Instant::now();
                writes.delete_batch(pending);
                let (mut stored, state) = (chain.checkpoint.lock().await, &chain.sinks[sink]);
                let queues = state.spool.preview(&edit).await?;
                tickets.into_iter().for_each(Ticket::finish);
                state.spool.install(queues);
                state.ceiling.store(floor, Relaxed);
                checkpoint::store(&chain, &mut stored, writes).await?;
                chain.lasting.spools_first.lock().remove(&chain.spec.sinks[sink].name);
                let labels = [("source", chain.spec.name.clone()), ("sink", chain.spec.sinks[sink].name.clone())];
                metrics::counter!("wakeline_sink_commits_total", &labels).increment(1);
                self.unanswered_since = None;
            }
        }
        Ok(())
    }
}

async fn recall(chain: Arc<Chain>, sink: usize, address: Address<Message>) -> Result<(), Fault> {
    let subject = format!("recalling the state of sink {}", chain.spec.sinks[sink].name);
    loop {
        tokio::time::sleep(backoff(1)).await;
        match mirror::catch_up(&chain, sink).await? {
            Ok(mirror) => {
                chain.live.problem(&subject, None);
                address.send(Message::Commit(Step::Recalled(Box::new(mirror))));
                return Ok(());
            }
            Err(fault) => chain.sink_problem(sink, &subject, fault),
        }
    }
}
