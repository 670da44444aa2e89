//! The Publisher: delivers one topic's changes in order, or all of a sink's if it needs one total order.
//!
//! Its work forms one line: started tasks, then released tables' held queues, then the backlog, then work from the
//! log. Each is older, for any one table, than what follows, and work only ever moves to the end of the backlog, so
//! spooling never reorders. A task ends only when its every row is acknowledged, skipped or stored. After a failure all
//! that was in flight is encoded and sent again from the first unacknowledged row. For an exactly-once sink the
//! failure ends the generation instead, and a task ends only with its `transaction`.

mod commit;
mod encoding;
mod fan;
mod flights;
mod holds;
mod outlet;
mod overflow;
mod prepare;
mod report;
mod spool;
mod tally;
mod task;
mod transaction;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use holds::Release;
pub(crate) use spool::{Debt, Queue, Spool, Totals};
pub(crate) use task::{Edge, Origin, Work};

use self::commit::Committer;
use self::encoding::Encoders;
use self::flights::Flight;
use self::holds::Holds;
use self::outlet::{Opened, Opener};
use self::prepare::Prepared;
use self::spool::Edit;
use self::task::Task;
use crate::Fault;
use crate::chain::{Chain, SinkState};
use crate::credits::Credits;
use crate::ledger::Ticket;
use crate::model::{Table, TableName};
use crate::runtime::{ActorKind, Address, Mailbox, Reply, Role};

/// How long it works before it looks at its mailbox.
const TURN: Duration = Duration::from_millis(50);

pub(crate) enum Message {
    Work(Work),
    Opened(Result<Opened, Fault>),
    Prepared {
        table: Arc<Table>,
        relaxed: bool,
        prepared: Prepared,
    },
    Settled {
        flight: u64,
        outcome: Result<(), Fault>,
    },
    Commit(commit::Step),
    Release(Arc<Release>),
    /// Answers once all is delivered, or spooled if the sink is in trouble.
    Drain(Reply<()>),
    Credited,
    Continue,
    Tick,
}

/// A queue of the spool that has entries left to load.
struct Unloaded {
    queue: Queue,
    next_sequence: u64,
}

pub(crate) struct Publisher {
    chain: Arc<Chain>,
    sink: usize,
    address: Address<Message>,
    backlog: Queue,
    started: VecDeque<Task>,
    unloaded: VecDeque<Unloaded>,
    waiting: VecDeque<Task>,
    flights: VecDeque<Flight>,
    flights_sent: u64,
    bytes_in_flight: usize,
    opener: Opener,
    encoders: Encoders,
    holds: Holds,
    /// For an exactly-once sink.
    committer: Option<Committer>,
    /// They take effect when no task is started, so that all diverted rows are stored by then.
    releases: Vec<Arc<Release>>,
    /// Since when it has had work and the sink has taken none.
    unanswered_since: Option<Instant>,
    blocked: bool,
    waits: bool,
    /// Work from the log goes straight to the backlog.
    spooling: bool,
    /// The next row waits for its encoder.
    preparing: bool,
    /// The next row halts the source, so it and all behind it go to the backlog.
    halted: bool,
    awaits_credit: bool,
    ticking: bool,
    draining: bool,
    drained: Option<Reply<()>>,
}

impl Role for Publisher {
    type Message = Message;

    async fn handle(&mut self, message: Message) -> Result<(), Fault> {
        match message {
            Message::Work(work) => {
                if self.sink == 0 {
                    self.chain.lasting.recent.note(&work.funded.batch, &work.rows, &self.chain.spec);
                }
                self.waiting.push_back(work.into())
            }
            Message::Opened(opened) => {
                self.opener.opened(opened);
                self.started.iter().for_each(|task| self.holds.hold_barred(task, &self.opener));
                self.divert_held();
            }
            Message::Prepared { table, relaxed, prepared } => self.prepared(table, relaxed, prepared),
            Message::Settled { outcome: Err(fault), .. } if self.committer.is_some() => {
                return Err(self.chain.broken_transaction(self.sink, &fault));
            }
            Message::Settled { flight, outcome } => self.settle(flight, outcome),
            Message::Commit(step) => self.take_commit_step(step).await?,
            Message::Release(release) if !self.holds.is_empty() && self.holds.concerned(&release).next().is_some() => {
                self.releases.push(release)
            }
            Message::Release(_) => {}
            Message::Drain(reply) => (self.draining, self.drained) = (true, Some(reply)),
            Message::Credited => self.awaits_credit = false,
            Message::Continue => {}
            Message::Tick => self.ticking = false,
        }
        // Messages that have queued up share one visit to the store. Credits bound how many can.
        if self.address.probe.queue() > 0 {
            return Ok(());
        }
        self.finish_delivered().await?;
        if self.spools_first() {
            self.spool_if_due().await?;
        }
        let waits = self.send().await?;
        self.note_waiting(waits);
        self.spool_if_due().await?;
        self.trim_spool_if_halted().await?;
        self.commit_if_due().await?;
        self.report();
        Ok(())
    }
}

impl Publisher {
    /// `table` is `None` for a sink's only Publisher.
    pub fn start(chain: &Arc<Chain>, sink: usize, table: Option<TableName>) -> Address<Message> {
        let spec = &chain.spec.sinks[sink];
        let topic = table.as_ref().map(|table| (spec.topic)(table));
        let name = topic.as_ref().map_or_else(|| spec.name.clone(), |topic| format!("{}/{topic}", spec.name));
        let mailbox = Mailbox::new(&chain.scope, ActorKind::Publisher, name);
        let (address, backlog) = (mailbox.address(), Queue::Backlog(table.clone()));

        // A hold is not stored: a restart tries each held table again, and finds out whether it was mended.
        let is_own = |queue: &Queue| match queue {
            Queue::Held(held) => table.as_ref().is_none_or(|table| table == held),
            Queue::Backlog(_) => *queue == backlog,
        };
        let held_first = chain.sinks[sink].spool.queues(is_own).into_iter().rev();
        address.send(Message::Tick);
        mailbox.start(Self {
            unloaded: held_first.map(|queue| Unloaded { queue, next_sequence: 0 }).collect(),
            opener: Opener::new(chain.clone(), sink, topic, address.clone()),
            encoders: Encoders::new(chain.spec.clone(), sink),
            holds: Holds::new(chain.clone(), sink),
            committer: spec.sink.exactly_once().map(|limits| Committer::new(chain, sink, limits, &address)),
            chain: chain.clone(),
            sink,
            address,
            backlog,
            started: VecDeque::new(),
            waiting: VecDeque::new(),
            flights: VecDeque::new(),
            flights_sent: 0,
            bytes_in_flight: 0,
            releases: Vec::new(),
            unanswered_since: None,
            blocked: false,
            waits: false,
            spooling: false,
            preparing: false,
            halted: false,
            awaits_credit: false,
            ticking: false,
            draining: false,
            drained: None,
        })
    }

    fn state(&self) -> &SinkState {
        &self.chain.sinks[self.sink]
    }

    /// Sends all that it can. True if the rest must wait for the sink.
    async fn send(&mut self) -> Result<bool, Fault> {
        let (window, began) = (self.state().window.clone(), Instant::now());
        loop {
            self.apply_releases();
            let unsent = self.started.iter().position(|task| !task.is_sent());
            if self.preparing
                || self.halted
                || (unsent.is_none() && self.waiting.is_empty() && self.unloaded.is_empty())
            {
                return Ok(false);
            }
            // What is started is finished, or a stop during the pause would leave it half delivered.
            if unsent.is_none() && !self.may_start() {
                return Ok(self.releases.is_empty());
            }
            let Some(appetite) = self.opener.outlets().map(|outlets| outlets.appetite()) else { return Ok(true) };
            // Half the window at most, so that a topic that is stuck leaves the others room.
            let is_stuck = self.blocked && self.unanswered_since.is_some() && !self.flights.is_empty();
            if is_stuck || self.bytes_in_flight >= appetite.min(window.limit() / 2) || !self.has_room(&window) {
                return Ok(true);
            }
            if began.elapsed() > TURN {
                self.address.post(async { Message::Continue });
                return Ok(false);
            }
            match unsent {
                Some(task) => self.send_piece(task, &window),
                None if self.start_next().await? => {}
                None => return Ok(false),
            }
            self.finish_delivered().await?;
        }
    }

    /// A transaction goes on to its next seal whatever else is wanted.
    fn may_start(&mut self) -> bool {
        let wants_rest = self.wants_rest();
        let Some(committer) = &mut self.committer else { return !wants_rest };
        committer.close_if_due(wants_rest);
        committer.takes_tasks() && !(wants_rest && committer.transaction.is_at_seal())
    }

    fn has_room(&mut self, credits: &Arc<Credits>) -> bool {
        let has_room = credits.has_room();
        if !has_room && !std::mem::replace(&mut self.awaits_credit, true) {
            let credits = credits.clone();
            self.address.post(async move {
                credits.room().await;
                Message::Credited
            });
        }
        has_room
    }

    /// False if there is nothing that it may start now.
    async fn start_next(&mut self) -> Result<bool, Fault> {
        let credits = self.state().spool_credits.clone();
        let Some(Unloaded { queue, next_sequence }) = self.unloaded.front() else {
            return Ok(self.waiting.pop_front().map(|task| self.start_task(task)).is_some());
        };
        let (queue, from) = (queue.clone(), *next_sequence);
        if matches!(&queue, Queue::Held(table) if self.holds.contains(table)) {
            self.unloaded.pop_front();
            return Ok(true);
        }
        if self.draining || !self.has_room(&credits) {
            return Ok(false);
        }
        let (loaded, next_sequence) = self.state().spool.load(&queue, from).await?;
        match next_sequence {
            Some(next_sequence) => self.unloaded[0].next_sequence = next_sequence,
            None => drop(self.unloaded.pop_front()),
        }
        loaded.into_iter().for_each(|(entry, batch)| self.start_task(Task::from_spool(entry, credits.fund(batch))));
        Ok(true)
    }

    fn start_task(&mut self, mut task: Task) {
        self.holds.hold_barred(&task, &self.opener);
        self.committer.iter_mut().for_each(|committer| committer.start(&task));
        if !self.holds.is_empty() {
            task.divert(|table| self.holds.contains(table));
        }
        self.started.push_back(task);
    }

    fn divert_held(&mut self) {
        if !self.holds.is_empty() {
            self.started.iter_mut().for_each(|task| task.divert(|table| self.holds.contains(table)));
        }
    }

    async fn finish_delivered(&mut self) -> Result<(), Fault> {
        let (chain, mut edit, mut tickets) = (self.chain.clone(), Edit::default(), Vec::new());
        // A release waits for the started tasks, and may be just what frees the disk.
        let may_overfill = !self.releases.is_empty();
        let can_finish =
            |task: &mut Task| task.is_delivered() && (!task.needs_disk() || may_overfill || chain.has_disk_room());
        while let Some(task) = self.started.pop_front_if(can_finish) {
            let (edit, tickets) = match &mut self.committer {
                Some(Committer { transaction, .. }) => (&mut transaction.edit, &mut transaction.tickets),
                None => (&mut edit, &mut tickets),
            };
            tickets.extend(task.finish(&chain.sinks[self.sink], edit));
            self.unanswered_since = None;
        }
        self.store(edit, tickets).await
    }

    async fn store(&self, edit: Edit, tickets: Vec<Ticket>) -> Result<(), Fault> {
        self.state().spool.apply(edit).await?;
        tickets.into_iter().for_each(Ticket::finish);
        Ok(())
    }

    fn apply_releases(&mut self) {
        let is_at_rest = self.started.is_empty() && self.committer.as_ref().is_none_or(Committer::is_at_rest);
        for release in self.releases.extract_if(.., |_| is_at_rest) {
            for table in self.holds.concerned(&release).cloned().collect::<Vec<_>>() {
                self.holds.release(&table, release.skip);
                let queue = Queue::Held(table);
                self.unloaded.retain(|unloaded| unloaded.queue != queue);
                self.unloaded.push_front(Unloaded { queue, next_sequence: 0 });
                // The limit or setting that held it may have been changed on the sink.
                self.opener.reopen(release.accept_partitions);
            }
        }
    }
}
