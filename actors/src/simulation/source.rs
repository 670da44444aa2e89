//! The database as a [`Source`]. Each connection cuts the log into other batches, and streams other transactions.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::chance::{dawdle, one_in};
use super::database::{Committed, Database, ENTRY_BYTES, Edit, Entry, Slot, push_row, table_name};
use super::host::Process;
use super::tables::{Reads, seam_at};
use super::trace::{note, reach};
use super::world::{Step, World, world};
use crate::Fault;
use crate::model::{Batch, Change, Column, Operation, Position, Transaction};
use crate::source::{CapturedTable, Link, Log, LogGauge, LogItem, Resume, Session, Source, Survey};

const KEEPALIVE: Duration = Duration::from_secs(1);

pub struct ScriptedSource;

#[async_trait]
impl Source for ScriptedSource {
    async fn connect(&self, resume: Resume) -> Result<Session, Fault> {
        dawdle().await;
        world(|world| connect(world, &resume))
    }

    fn widens(&self, _: &Column, _: &Column) -> bool {
        false
    }

    fn show_position(&self, position: u64) -> String {
        position.to_string()
    }

    fn parse_position(&self, text: &str) -> Result<u64, Fault> {
        text.parse().map_err(|_| Fault::definite("a position is a number"))
    }
}

fn connect(world: &mut World, resume: &Resume) -> Result<Session, Fault> {
    let (process, log_end, is_new) = (Process::current(), world.database.end(), world.database.slot.is_none());
    if !process.is_alive() {
        return Err(Fault::transient("the process is dead"));
    }
    world.judge.connected_from(&world.database, world.disks[process.node()].number);
    if is_new {
        world.step(&process, Step::CreateSlot, |world| {
            world.database.slot = Some(Slot { confirmed: log_end, saved: log_end });
            world.judge.excuse_before(&world.database, log_end);
        })?;
    }
    let confirmed = world.database.slot.as_ref().map_or(log_end, |slot| slot.confirmed);
    let gap = resume.position.filter(|&position| position < confirmed);
    let gap = gap.map(|position| format!("the slot has moved from {position} to {confirmed}"));
    if let Some(gap) = &gap {
        world.judge.gap_found(&world.database, confirmed);
        resume.past_gap.ok_or_else(|| Fault::gap(gap))?;
    }
    let mut start = resume.position.unwrap_or(0);
    if world.setup.has_bookmarks {
        let bookmarks = resume.bookmarks.iter().filter_map(|text| text.parse().ok());
        start = bookmarks.filter(|&bookmark| bookmark <= start).max().unwrap_or(0);
    }
    let start = start.max(confirmed);
    note!("node {} connects at {start}", process.node());
    world.database.disconnect();
    let line = Line { process, number: world.database.connection };
    let reader = Reader { line: line.clone(), start, next: 0, streams: fastrand::u64(..), items: Vec::new() };
    Ok(Session {
        start,
        confirmed,
        gap,
        log_end,
        survey: survey(world),
        seam: (is_new && resume.wants_seam).then(|| seam_at(start)),
        log: Box::new(reader),
        link: Arc::new(line),
        tables: Arc::new(Reads),
    })
}

fn survey(world: &World) -> Survey {
    let table = |index| CapturedTable { name: table_name(index), identity: "first".into(), missed_changes: false };
    Survey { tables: (0..world.setup.tables).map(table).collect(), memo: "memo".into(), ..Survey::default() }
}

#[derive(Clone)]
struct Line {
    process: Process,
    number: u64,
}

impl Line {
    fn call<T>(&self, work: impl FnOnce(&mut World) -> T) -> Result<T, Fault> {
        let answer = world(|world| (world.database.connection == self.number).then(|| work(world)));
        answer.ok_or_else(|| Fault::transient("the connection to the source was cut"))
    }
}

async fn news() {
    world(|world| world.database.news.clone()).notified().await;
}

#[async_trait]
impl Link for Line {
    async fn keep_alive(&self) -> Fault {
        loop {
            match self.call(|_| ()) {
                Ok(()) => news().await,
                Err(fault) => return fault,
            }
        }
    }

    async fn confirm(&self, position: u64) -> Result<(), Fault> {
        dawdle().await;
        let confirm = |world: &mut World| {
            note!("confirmed {position}");
            world.judge.confirmed(&world.database, position, &world.disks[self.process.node()].memory.lock().synced);
            let slot = world.database.slot.as_mut().expect("it is being read");
            slot.confirmed = slot.confirmed.max(position);
            slot.saved = if one_in(2) { slot.confirmed } else { slot.saved };
        };
        self.call(|world| world.step(&self.process, Step::Confirm, confirm))?
    }

    async fn finish(&self) {}

    async fn gauge(&self) -> Result<LogGauge, Fault> {
        self.call(|world| {
            let end = world.database.end();
            let retained_bytes = end - world.database.slot.as_ref().map_or(end, |slot| slot.confirmed);
            world.judge.may_release |= retained_bytes > world.setup.max_retained_log;
            LogGauge { end, retained_bytes, retention_limit: None }
        })
    }

    async fn survey(&self) -> Result<Survey, Fault> {
        self.call(|world| survey(world))
    }
}

struct Reader {
    line: Line,
    start: u64,
    /// An index into the log. It starts at the very beginning, where a transaction that is still open may have.
    next: usize,
    /// By the bit of its id, whether a transaction is sent before its outcome is known.
    streams: u64,
    items: Vec<LogItem>,
}

#[async_trait]
impl Log for Reader {
    async fn read(&mut self) -> Result<Vec<LogItem>, Fault> {
        if self.items.is_empty() {
            if self.line.call(|world| world.database.log.len())? == self.next {
                let _ = tokio::time::timeout(KEEPALIVE, news()).await;
            }
            self.line.clone().call(|world| self.decode(&world.database, world.setup.has_bookmarks))?;
        }
        dawdle().await;
        self.line.call(|_| self.items.drain(..fastrand::usize(1..=self.items.len())).collect())
    }
}

impl Reader {
    fn decode(&mut self, database: &Database, has_bookmarks: bool) {
        let (start, streams) = (self.start, self.streams);
        let is_past = |id| database.committed.iter().any(|done| done.id == id && done.position < start);
        let is_streamed = |id: u64| (streams >> (id % 32 * 2)) & 3 == 0 && !is_past(id);
        for entry in &database.log[std::mem::replace(&mut self.next, database.log.len())..] {
            match *entry {
                Entry::Edits { transaction, part, ref edits } if is_streamed(transaction) && !edits.is_empty() => {
                    let (mut batch, open) = (Batch::default(), Transaction { id: part, ..Transaction::default() });
                    edits.iter().for_each(|edit| push_edit(&mut batch, &open, edit));
                    self.items.push(LogItem::Uncommitted { transaction, batch });
                }
                Entry::Abort { transaction, part } if is_streamed(transaction) => {
                    reach("a streamed abort");
                    self.items.push(LogItem::Abort { transaction, part });
                }
                Entry::Commit(ref done) if done.position >= start => self.commit(done, is_streamed(done.id)),
                _ => {}
            }
        }
        let position = database.end();
        self.pass(Position::before_commit(position));
        if has_bookmarks {
            self.items.push(LogItem::Bookmark { position, text: position.to_string().into() });
        }
    }

    fn commit(&mut self, done: &Committed, is_streamed: bool) {
        let Committed { id, position: commit, time_us: commit_time_us, .. } = *done;
        let transaction = Transaction { id, commit, commit_time_us, ..Transaction::default() };
        let through = Position::before_commit(commit + ENTRY_BYTES);
        if is_streamed {
            reach("a streamed commit");
            return self.items.push(LogItem::Commit { transaction, through, redescribed: Vec::new() });
        }
        for edit in &done.edits {
            let (batch, through) = self.batch();
            push_edit(batch, &transaction, edit);
            *through = batch.event(batch.changes.len() - 1).position().passed();
        }
        self.pass(through);
    }

    fn pass(&mut self, position: Position) {
        *self.batch().1 = position;
    }

    /// The last batch, or now and then a new one.
    fn batch(&mut self) -> (&mut Batch, &mut Position) {
        if !matches!(self.items.last(), Some(LogItem::Committed { .. })) || one_in(4) {
            self.items.push(LogItem::Committed { batch: Batch::default(), through: Position::default() });
        }
        let Some(LogItem::Committed { batch, through }) = self.items.last_mut() else { unreachable!() };
        (batch, through)
    }
}

fn push_edit(batch: &mut Batch, transaction: &Transaction, edit: &Edit) {
    use Operation::{Delete, Insert, Update};
    let Edit { operation, old_key, key, stamp, .. } = *edit;
    let before = matches!(operation, Update | Delete).then(|| push_row(batch, &edit.table, old_key, stamp));
    let after = matches!(operation, Insert | Update).then(|| push_row(batch, &edit.table, key, stamp));
    let (table, transaction) = (batch.table_index(&edit.table), batch.transaction_index(transaction));
    let (offset, index) = (stamp - stamp % ENTRY_BYTES, (stamp % ENTRY_BYTES) as u32);
    batch.changes.push(Change { operation, table, transaction, offset, index, before, after });
}
