//! The TransactionAssembler: merges the log and the snapshots into one ordered stream of committed changes.
//!
//! `through` is its place in the log. All that lies before it has been handed to the Publishers and nothing after it
//! has, which is what both the cursors and the snapshots' entry rules are measured against.

mod checkpoints;
mod fetch;
mod heartbeats;
mod markers;
mod router;
mod skips;
mod spill;
mod versions;
mod windows;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use windows::{Attempt, Step};

use self::checkpoints::Checkpoints;
use self::fetch::Fetcher;
use self::heartbeats::Heartbeats;
use self::router::Router;
use self::spill::{Outcome, Replay, Spill};
use self::versions::Versions;
use self::windows::Windows;
use crate::chain::Chain;
use crate::credits::{Credits, Funded};
use crate::ledger::Cursor;
use crate::model::{Batch, Cell, Change, Operation, Position, Table, TableName, age};
use crate::publisher::Release;
use crate::recovery::{self, Addressed, Announcement};
use crate::runtime::{Reply, Role};
use crate::source::{LogItem, Survey};
use crate::store::{Kind, Writes};
use crate::{Fault, GapPolicy, connector};

/// How long it works before it looks at its mailbox.
const TURN: Duration = Duration::from_millis(20);
const CREDIT_POLL: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(100);

pub(crate) enum Message {
    Log(Entry),
    /// The step enters once the log has been passed on up to the position.
    Snapshot(Arc<Attempt>, u64, Step),
    Announce(Vec<Addressed<Announcement>>),
    Release(Release),
    Wake,
    Tick,
    /// Takes nothing more from the log, and answers once the Publishers are done and the source is confirmed.
    Drain(Reply<()>),
    PublishersDrained(Reply<()>),
}

pub(crate) enum Entry {
    Committed(Pending),
    Uncommitted { transaction: u64, funded: Funded },
    Commit(Outcome),
    Abort { transaction: u64, part: u64 },
    Replay(Replay),
    Bookmark { position: u64, text: Arc<str> },
    Survey { survey: Survey, born: Vec<TableName> },
}

impl Entry {
    pub fn new(item: LogItem, credits: &Arc<Credits>) -> Self {
        match item {
            LogItem::Committed { batch, through } => {
                Self::Committed(Pending { funded: credits.fund(batch), from: 0, through })
            }
            LogItem::Uncommitted { transaction, batch } => {
                Self::Uncommitted { transaction, funded: credits.fund(batch) }
            }
            LogItem::Commit { transaction, through, redescribed } => {
                Self::Commit(Outcome { transaction, through, redescribed })
            }
            LogItem::Abort { transaction, part } => Self::Abort { transaction, part },
            LogItem::Bookmark { position, text } => Self::Bookmark { position, text },
            LogItem::Survey { survey, born } => Self::Survey { survey, born },
        }
    }
}

/// Committed changes, of which those before `from` have gone on already.
pub(crate) struct Pending {
    funded: Funded,
    from: usize,
    through: Position,
}

enum Turn {
    Worked,
    /// Only a message can change anything.
    Idle,
    NeedsCredit,
    RetrySoon,
}

pub(crate) struct Assembler {
    chain: Arc<Chain>,
    log: VecDeque<Entry>,
    through: Position,
    spill: Spill,
    versions: Versions,
    fetcher: Fetcher,
    windows: Windows,
    router: Router,
    heartbeats: Heartbeats,
    checkpoints: Checkpoints,
    /// A `Wake` is on its way, and the log waits for it.
    asleep: bool,
    draining: bool,
}

impl Role for Assembler {
    type Message = Message;

    async fn handle(&mut self, message: Message) -> Result<(), Fault> {
        match message {
            Message::Log(entry) => self.log.push_back(entry),
            Message::Snapshot(attempt, after, step) => self.windows.enqueue(attempt, after, step),
            Message::Announce(announcements) => announcements.into_iter().for_each(|gap| self.announce(gap)),
            Message::Release(release) => self.router.release(release),
            Message::Wake => self.asleep = false,
            Message::Tick => self.tick(),
            Message::Drain(reply) => {
                self.draining = true;
                self.router.drain(reply);
            }
            Message::PublishersDrained(reply) => self.checkpoints.start(Some(reply)),
        }
        self.work().await
    }
}

impl Assembler {
    pub async fn new(chain: Arc<Chain>, start: u64, cursors: &[Cursor]) -> Result<Self, Fault> {
        Ok(Self {
            log: VecDeque::new(),
            through: Position::before_commit(start),
            spill: Spill::open(chain.clone()).await?,
            versions: Versions::default(),
            fetcher: Fetcher::default(),
            windows: Windows::default(),
            heartbeats: Heartbeats::new(&chain),
            router: Router::new(chain.clone(), cursors),
            checkpoints: Checkpoints::new(chain.clone()),
            asleep: false,
            draining: false,
            chain,
        })
    }

    fn tick(&mut self) {
        if let Some((batch, sinks)) = self.heartbeats.due(&self.chain).filter(|_| !self.draining) {
            let funded = self.chain.replay_credits.fund(batch);
            self.router.route(funded, self.through.commit, self.through, sinks.into_iter());
        }
        self.checkpoints.tick(self.router.take_activity());
    }

    async fn work(&mut self) -> Result<(), Fault> {
        let (began, address) = (Instant::now(), self.chain.assembler.clone());
        while !self.draining {
            while let Some((attempt, step)) = self.windows.next_ready(self.through.commit) {
                self.enter_snapshot_step(attempt, step).await?;
            }
            if self.asleep {
                break;
            }
            match self.advance().await? {
                Turn::Worked if began.elapsed() < TURN => continue,
                Turn::Idle => break,
                Turn::Worked => address.post(async { Message::Wake }),
                Turn::RetrySoon => address.send_after(RETRY, Message::Wake),
                Turn::NeedsCredit => address.send_after(CREDIT_POLL, Message::Wake),
            }
            self.asleep = true;
        }
        Ok(())
    }

    async fn advance(&mut self) -> Result<Turn, Fault> {
        let Some(entry) = self.log.pop_front() else { return Ok(Turn::Idle) };
        match entry {
            Entry::Committed(pending) => return self.pass_on(pending).await,
            Entry::Uncommitted { transaction, ref funded } => {
                if !self.spill.append(transaction, &funded.batch).await? {
                    self.log.push_front(entry);
                    return Ok(Turn::RetrySoon);
                }
            }
            Entry::Abort { transaction, part } => self.spill.abort(transaction, part).await?,
            Entry::Bookmark { position, text } => self.router.bookmark(position, &text),
            Entry::Survey { survey, born } => self.take_survey(survey, born).await?,
            Entry::Commit(outcome) => self.log.push_front(Entry::Replay(self.spill.commit(outcome))),
            Entry::Replay(_) if !self.chain.replay_credits.has_room() => {
                self.log.push_front(entry);
                return Ok(Turn::NeedsCredit);
            }
            Entry::Replay(mut replay) => {
                let (batch, through) = match self.spill.next(&mut replay).await? {
                    Some(batch) => {
                        self.log.push_front(Entry::Replay(replay));
                        let through = batch.events().last().map_or(self.through, |last| last.position().passed());
                        (batch, through)
                    }
                    None => (Batch::default(), replay.outcome.through),
                };
                let funded = self.chain.replay_credits.fund(batch);
                self.log.push_front(Entry::Committed(Pending { funded, from: 0, through }));
            }
        }
        Ok(Turn::Worked)
    }

    async fn take_survey(&mut self, mut survey: Survey, born: Vec<TableName>) -> Result<(), Fault> {
        let chain = self.chain.clone();
        // A gap is on record before any cursor passes it, and one that holds its table covers those that follow.
        let is_replay = !survey.gaps_are_new && self.router.is_replay(self.through);
        survey.gaps.retain(|(table, _)| !is_replay && !chain.live.lock().table_gaps.contains_key(table));
        let message = |owner, reply| recovery::Message::Survey(owner, survey.clone(), born, reply);
        let duties = chain.ask_coordinator(message).await?;
        connector::publish_survey(&chain, &survey, duties.table_gaps);
        duties.announcements.into_iter().for_each(|gap| self.announce(gap));
        chain.start_snapshots(duties.snapshots).await
    }

    /// Sends on as much of a batch as no snapshot holds back and no fetch has to wait for.
    async fn pass_on(&mut self, pending: Pending) -> Result<Turn, Fault> {
        let (batch, from) = (&pending.funded.batch, pending.from);
        let open = from..self.windows.first_gated(batch, from, self.chain.has_exactly_once_sink());
        let incomplete = fetch::incomplete(&self.chain, batch, open.clone());
        if open.len() == batch.changes.len() && incomplete.is_empty() {
            self.dispatch(pending.funded, pending.through).await?;
            return Ok(Turn::Worked);
        }
        let (turn, piece) = if open.is_empty() {
            (Turn::Idle, Batch::default())
        } else if !self.chain.replay_credits.has_room_beside(&pending.funded) {
            (Turn::NeedsCredit, Batch::default())
        } else {
            match self.fetcher.piece(&self.chain, batch, open, &incomplete).await? {
                Some(piece) => (Turn::Worked, piece),
                None => (Turn::RetrySoon, Batch::default()),
            }
        };
        let (rest, mut through) = (from + piece.changes.len(), pending.through);
        if rest < batch.changes.len() {
            let next = batch.event(rest).position();
            let sent = rest.checked_sub(1).map_or(self.through, |last| batch.event(last).position().passed());
            // If none of the next change's transaction has gone, the log stands before all of it.
            through = if sent <= next.transaction_start() { next.transaction_start() } else { next };
            self.log.push_front(Entry::Committed(Pending { from: rest, ..pending }));
        }
        // Even an empty piece can bring the log up to where a snapshot waits.
        let moved = through > self.through;
        self.dispatch(self.chain.replay_credits.fund(piece), through).await?;
        Ok(if moved && matches!(turn, Turn::Idle) { Turn::Worked } else { turn })
    }

    async fn dispatch(&mut self, mut funded: Funded, through: Position) -> Result<(), Fault> {
        let batch = &mut funded.batch;
        let chosen_keys = self.versions.tag(&self.chain, batch, false).await?;
        split_key_changes(batch, &chosen_keys);
        skips::apply(&self.chain, batch);
        self.windows.note_touched(batch);
        let floor = self.through.commit;
        self.through = self.through.max(through);
        let mut figures = self.chain.live.lock();
        figures.read = self.through.commit;
        if let Some(last) = batch.events().last() {
            figures.delay = Some((age(last.transaction().commit_time_us), Instant::now()));
        }
        drop(figures);
        self.router.route(funded, floor, self.through, 0..self.chain.sinks.len());
        Ok(())
    }

    async fn enter_snapshot_step(&mut self, attempt: Arc<Attempt>, step: Step) -> Result<(), Fault> {
        let (rows, writes) = self.windows.enter(&self.chain.spec, &attempt, step);
        self.router.has_loose_ends = self.windows.has_loose_ends();
        if let Some(mut funded) = rows {
            self.versions.tag(&self.chain, &mut funded.batch, true).await?;
            self.router.route(funded, self.through.commit, self.through, attempt.sinks.iter().copied());
        }
        writes.into_iter().for_each(|(sink, writes)| self.router.then(sink, self.through, writes));
        self.router.seal(self.through);
        Ok(())
    }

    fn announce(&mut self, Addressed { duty: gap, sinks }: Addressed<Announcement>) {
        let (mut batch, spec) = (Batch::default(), &self.chain.spec);
        let gapped = gap.table.map(|table| table.to_string());
        let action = match gap.action {
            GapPolicy::Halt => "halt",
            GapPolicy::Resnapshot => "resnapshot",
            GapPolicy::Continue => "continue",
        };
        let texts = [Some(spec.name.as_str()), gapped.as_deref(), Some(gap.reason.as_str()), Some(action)];
        let row = batch.push_row(texts.map(|text| text.map_or(Cell::Null, |text| Cell::Value(text.as_bytes()))));
        // Position 0 and the stored id give it the same event id however often it is sent.
        batch.push_synthetic(&Arc::new(Table::gaps()), Operation::Gap, 0, gap.id, [Some(row)]);
        let funded = self.chain.replay_credits.fund(batch);
        self.router.route(funded, self.through.commit, self.through, sinks.iter().copied());
        for sink in sinks {
            let mut writes = Writes::default();
            writes.delete(Addressed::<Announcement>::key(spec, Kind::Announcement, sink, gap.id));
            self.router.then(sink, self.through, writes);
        }
    }
}

/// Turns each update that changed its key into a delete and an insert, so that the old key does not live on downstream.
fn split_key_changes(batch: &mut Batch, chosen_keys: &[Vec<usize>]) {
    let moves = |batch: &Batch, index: usize| {
        let event = batch.event(index);
        event.changes_key() || event.changes_any(&chosen_keys[event.change.table as usize])
    };
    if !(0..batch.changes.len()).any(|index| moves(batch, index)) {
        return;
    }
    let mut changes = Vec::new();
    for (index, &change) in batch.changes.iter().enumerate() {
        if moves(batch, index) {
            changes.extend([Operation::Delete, Operation::Insert].map(|operation| Change { operation, ..change }));
        } else {
            changes.push(change);
        }
    }
    batch.changes = changes;
}
