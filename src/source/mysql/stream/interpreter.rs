//! Follows the binlog's transactions, one event at a time.
//!
//! A change's position is its transaction's start, its *run* and its place in that. A run is a stretch of rows of one
//! table and operation, captured or not, so no part of a position depends on the config or on how rows were cut into
//! events. Above the run stands a hash of the GTID: should a replica have other transactions under the same serial
//! numbers, their events still get other ids.
//!
//! The mark moves only between transactions, and takes in a GTID only at its commit. What cannot be read is reported as
//! a gap in its table, ahead of its transaction's other changes, so no cursor passes it unrecorded.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use wakeline_actors::Fault;
use wakeline_actors::model::{Change, Operation, Place, Table, TableName, Transaction};
use wakeline_actors::source::LogItem;

use super::catalog::Catalog;
use super::lookup::{self, Answer, Indirections, Need};
use super::outbox::Outbox;
use super::prepared::Waiting;
use super::rows::{Failure, RowsEvent};
use super::shapes::{self, Mapping, Treatment};
use crate::source::mysql::binlog::event::Opening;
use crate::source::mysql::binlog::{Event, File, kind};
use crate::source::mysql::mark::{Mark, Prepared, offset_of};
use crate::source::mysql::session::Shared;
use crate::source::mysql::values::Uncarried;
use crate::source::mysql::wire::{Fields, Garbled};

const MAX_MAPPINGS: usize = 20_000;
/// Tables that only the server's list shows are looked up when no more than this would have to be read twice.
const NEAR_BYTES: u64 = 64 << 20;

pub enum Stop {
    Garbled,
    Needs(Need),
}

impl From<Garbled> for Stop {
    fn from(_: Garbled) -> Self {
        Self::Garbled
    }
}

#[derive(Default)]
pub(super) struct Open {
    pub opening: Opening,
    server: u32,
    pub session: Option<u32>,
    /// Made for its first captured change, with the upper half of its changes' offsets.
    transaction: Option<(Transaction, u64)>,
    pub run: u32,
    pub run_of: Option<(u32, Operation)>,
    index: u32,
    /// Each with the first run after it.
    pub savepoints: Vec<(String, u32)>,
    pub xa: Option<Prepared>,
    pub gaps: Vec<(TableName, String)>,
    pub born: Vec<TableName>,
    /// It changed what the notebook holds.
    pub leaves_notes: bool,
    pub concerns_capture: bool,
}

/// An XA transaction on its way out of the notebook.
pub(super) struct Replay {
    pub prepared: Prepared,
    pub next: u64,
    pub end: u64,
}

pub struct Interpreter {
    pub shared: Arc<Shared>,
    pub mark: Mark,
    file: Arc<str>,
    pub(super) open: Option<Open>,
    pub(super) outbox: Outbox,
    pub(super) catalog: Catalog,
    pub(super) waiting: Waiting,
    pub(super) replay: Option<Replay>,
    pub(super) mappings: HashMap<u64, Mapping>,
    pub(super) indirections: Option<Indirections>,
    /// Bookmarks from which on some notes are no longer needed.
    milestones: VecDeque<u64>,
}

impl Interpreter {
    pub fn new(shared: Arc<Shared>, mark: Mark, catalog: Catalog, waiting: Waiting) -> Self {
        let file = mark.numbering.file(mark.position).into();
        let (open, outbox, replay, mappings, indirections, milestones) = Default::default();
        Self { shared, mark, file, open, outbox, catalog, waiting, replay, mappings, indirections, milestones }
    }

    pub fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    pub fn is_replaying(&self) -> bool {
        self.replay.is_some()
    }

    pub fn has_moved(&self) -> bool {
        self.outbox.has_moved(&self.mark)
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        !self.outbox.items.is_empty() || self.is_replaying() || self.waiting.has_new_batches()
    }

    /// Never empty. The notes that it relies on are written first.
    pub async fn take_output(&mut self) -> Result<Vec<LogItem>, Fault> {
        if self.outbox.items.is_empty() {
            self.outbox.flush(&self.mark);
        }
        // A cursor beyond a bookmark has it stored; one that is just at it may not yet.
        while let Some(milestone) =
            self.milestones.pop_front_if(|milestone| *milestone < self.shared.confirmed.load(Relaxed))
        {
            self.catalog.history.forget_before(milestone);
            self.waiting.forget_before(milestone);
        }
        self.catalog.history.edits.save().await?;
        self.waiting.save().await?;
        Ok(std::mem::take(&mut self.outbox.items))
    }

    pub fn garbled(&self, kind: u8) -> Fault {
        Fault::definite(format!(
            "an event of type {kind} in the transaction at {}:{} cannot be read. Report this as a bug, with the server's version",
            self.file,
            offset_of(self.mark.position)
        ))
    }

    pub fn ask(&mut self, need: Need) -> BoxFuture<'static, Result<Answer, Fault>> {
        let lookahead = if matches!(need, Need::Definitions(_)) {
            std::mem::take(&mut self.catalog.lookahead)
        } else {
            Default::default()
        };
        Box::pin(lookup::answer(self.shared.clone(), need, self.mark.position, lookahead))
    }

    /// Looks for tables whose making the log did not show.
    pub fn review_listing(&mut self) -> Option<BoxFuture<'static, Result<Answer, Fault>>> {
        let (position, end) = (self.mark.position, self.shared.end.load(Relaxed));
        let listing = self.is_between_transactions().then(|| self.shared.listing.lock().take())??;
        let is_near = self.shared.memory.files.lock().distance(position, end) < NEAR_BYTES;
        let unknown = Some(self.catalog.unknown(listing, position)).filter(|unknown| is_near && !unknown.is_empty())?;
        Some(self.ask(Need::Definitions(unknown)))
    }

    pub fn learn(&mut self, answer: Answer) {
        match answer {
            Answer::Charset => {}
            Answer::Indirections(indirections) => self.indirections = Some(indirections),
            Answer::Definitions(described, lookahead) => {
                let names: Vec<_> = described.iter().map(|(table, _)| table.clone()).collect();
                self.catalog.adopt(described, lookahead, self.mark.position);
                // The statement under way may have mapped other tables already, so the mappings are only marked as stale.
                self.mappings
                    .values_mut()
                    .filter(|mapping| names.contains(&mapping.name))
                    .for_each(|mapping| mapping.is_stale = true);
                self.tell(Vec::new(), Vec::new());
            }
        }
    }

    /// A transaction that a file leaves unfinished was cut short by a crash, and rolled back.
    pub fn enter_file(&mut self, file: &File) {
        if let Some(open) = self.open.take() {
            self.outbox.roll_back(&self.mark);
            open.xa.inspect(|prepared| self.waiting.decide(prepared, self.mark.position));
        }
        (self.file, self.mark.stamp) = (file.name.clone(), file.stamp);
    }

    #[inline]
    pub fn interpret(&mut self, event: &Event) -> Result<(), Stop> {
        if let Some(rows) = RowsEvent::parse(event)? {
            return self.rows(&rows);
        }
        match event.kind {
            kind::TABLE_MAP => self.map_table(event)?,
            kind::XID => self.commit(event.end)?,
            kind::QUERY | kind::LOAD_QUERY | kind::COMPRESSED_QUERY => self.statement(event)?,
            kind::XA_PREPARE => self.prepare(event)?,
            opening if kind::OPENINGS.contains(&opening) && self.open.is_none() => {
                self.begin(event, Opening::parse(event)?)
            }
            opening if kind::OPENINGS.contains(&opening) => return Err(Stop::Garbled),
            // The new file is known only from its first event on.
            kind::ROTATE => {}
            kind::HEARTBEAT if offset_of(event.end) <= 4 => {}
            harmless
                if harmless == kind::FORMAT_DESCRIPTION
                    || kind::HARMLESS.contains(&harmless)
                    || event.flags & Event::IGNORABLE != 0 =>
            {
                if self.open.is_none() {
                    self.mark.position = self.mark.position.max(event.end);
                }
            }
            other => {
                let reason = match other {
                    kind::INCIDENT => "the server noted in its binlog that it could not log some changes".to_owned(),
                    _ => format!("the binlog has an event of type {other}, which wakeline does not know"),
                };
                let is_alone = self.open.is_none();
                if is_alone {
                    self.begin(event, Opening::default());
                }
                self.lose_everywhere(&reason);
                if is_alone {
                    self.commit(event.end)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn begin(&mut self, event: &Event, opening: Opening) {
        if self.mappings.len() > MAX_MAPPINGS {
            self.mappings.clear();
        }
        self.mark.position = self.mark.position.max(event.start);
        let is_xa = opening.is_xa;
        self.open = Some(Open { opening, server: event.server, ..Open::default() });
        if is_xa {
            self.begin_xa();
        }
    }

    /// Its batches hold nothing else.
    pub(super) fn begin_xa(&mut self) {
        self.outbox.flush(&self.mark);
        if let Some(open) = &mut self.open {
            open.xa = Some(Prepared { position: self.mark.position, ..Prepared::default() });
        }
    }

    fn map_table(&mut self, event: &Event) -> Result<(), Stop> {
        let mut fields = Fields(event.body);
        let (id, _flags) = (fields.number(6)?, fields.u16()?);
        if self.mappings.get(&id).is_none_or(|known| known.bytes != fields.0) {
            self.mappings.insert(id, Mapping::new(&self.shared, &self.catalog, fields.0, self.mark.position)?);
        }
        Ok(())
    }

    fn rows(&mut self, rows: &RowsEvent) -> Result<(), Stop> {
        if rows.rows.is_empty() {
            return Ok(());
        }
        if let Some(mapping) = self.mappings.get_mut(&rows.table_id).filter(|mapping| mapping.is_stale) {
            *mapping = Mapping::new(&self.shared, &self.catalog, &mapping.bytes, self.mark.position)?;
        }
        let (open, mapping) = (self.open.as_mut().ok_or(Garbled)?, self.mappings.get(&rows.table_id).ok_or(Garbled)?);
        if open.run_of != Some((mapping.name_hash, rows.operation)) || open.index > 1 << 30 {
            open.end_run();
            open.run_of = Some((mapping.name_hash, rows.operation));
        }
        let shape = match &mapping.treatment {
            Treatment::Decode(shape) => shape,
            Treatment::Ignore => return Ok(()),
            Treatment::Lose(reason) => {
                open.lose(&mapping.name, reason);
                return Ok(());
            }
        };
        match &mut open.xa {
            Some(prepared) if self.outbox.batch.is_full() => self.waiting.append(prepared, &self.outbox.batch.take()),
            Some(_) => {}
            None => self.outbox.make_room(&self.mark),
        }
        let mut change = open.change(&self.mark, &self.file, &mut self.outbox, &shape.table, rows.operation);
        let before = self.outbox.batch.changes.len();
        match rows.decode(shape, &mut self.outbox.batch, &mut change) {
            Ok(0) => {}
            Ok(zero_dates) => self.shared.zero_dates.increment(zero_dates),
            Err(Failure::PartialImage) => open.lose(
                &mapping.name,
                "rows were logged without some of their columns. Have every session keep binlog_row_image=FULL",
            ),
            Err(Failure::Value { cause: Uncarried::DOUBTFUL_LABEL, .. })
                if self.catalog.failure(&mapping.name, self.mark.position).is_none() =>
            {
                self.outbox.batch.changes.truncate(before);
                return Err(shapes::look_up(&mapping.name));
            }
            Err(Failure::Value { column, cause }) => {
                let name = shape.table.columns.get(column).map_or("", |column| &column.name);
                open.lose(&mapping.name, &format!("its column {name:?} {}", cause.0));
            }
        }
        open.index = change.index;
        Ok(())
    }

    pub(super) fn truncate(&mut self, table: &Arc<Table>) {
        if let Some(open) = &mut self.open {
            open.end_run();
            let change = open.change(&self.mark, &self.file, &mut self.outbox, table, Operation::Truncate);
            self.outbox.batch.changes.push(change);
            open.run += 1;
        }
    }

    pub(super) fn lose_everywhere(&mut self, reason: &str) {
        if let Some(open) = &mut self.open {
            open.gaps.extend(self.catalog.captured().map(|table| (table.clone(), reason.to_owned())));
        }
    }

    /// Reports the tables and these gaps, behind all that has been committed.
    pub(super) fn tell(&mut self, mut gaps: Vec<(TableName, String)>, born: Vec<TableName>) {
        let position = self.mark.position;
        gaps.retain(|(table, _)| self.catalog.is_new_gap(table, position));
        for (_, reason) in &mut gaps {
            *reason = format!("at {}:{}, {reason}", self.file, offset_of(position));
        }
        if let Some(survey) = self.catalog.survey(position, gaps) {
            self.outbox.flush(&self.mark);
            self.outbox.items.push(LogItem::Survey { survey, born });
        }
    }

    #[inline]
    pub(super) fn commit(&mut self, end: u64) -> Result<(), Garbled> {
        let open = self.open.take().ok_or(Garbled)?;
        if open.concerns_capture || !open.gaps.is_empty() {
            self.tell(open.gaps, open.born);
        }
        self.outbox.commit(&self.mark, open.transaction.map(|(transaction, _)| transaction), end);
        self.mark.has_gtids = open.opening.gtid.inspect(|gtid| self.mark.gtids.add(gtid)).is_some();
        (self.mark.position, self.mark.serial) = (end, self.mark.serial + 1);
        if open.leaves_notes || self.outbox.batch.is_full() {
            self.outbox.flush(&self.mark);
            self.milestones.extend(open.leaves_notes.then_some(end));
        }
        Ok(())
    }

    fn prepare(&mut self, event: &Event) -> Result<(), Garbled> {
        let open = self.open.as_mut().ok_or(Garbled)?;
        let mut prepared = Prepared { gaps: std::mem::take(&mut open.gaps), ..open.xa.take().ok_or(Garbled)? };
        self.waiting.append(&mut prepared, &self.outbox.batch.take());
        let is_one_phase = Fields(event.body).u8()? == 1;
        if is_one_phase {
            self.start_replay(prepared, event.end);
            return Ok(());
        }
        self.commit(event.end)?;
        self.mark.prepared.push(prepared);
        Ok(())
    }

    pub(super) fn start_replay(&mut self, mut prepared: Prepared, end: u64) {
        self.outbox.flush(&self.mark);
        if !prepared.gaps.is_empty() {
            self.tell(std::mem::take(&mut prepared.gaps), Vec::new());
        }
        self.replay = Some(Replay { prepared, next: 0, end });
    }

    /// Sends the next batch of the XA transaction that is being committed, or ends it.
    pub async fn replay(&mut self) -> Result<(), Fault> {
        let (Some(replay), Some(open)) = (&mut self.replay, &mut self.open) else { return Ok(()) };
        if replay.next < replay.prepared.batches {
            let commit = open.transaction(&self.mark, &self.file).0.clone();
            self.outbox.send_part(self.waiting.batch(&replay.prepared, replay.next, commit).await?);
            replay.next += 1;
        } else if let Some(Replay { prepared, end, .. }) = self.replay.take() {
            self.decide(&prepared, end).map_err(|_| self.garbled(kind::QUERY))?;
        }
        Ok(())
    }

    /// Ends the transaction that carries its outcome.
    pub(super) fn decide(&mut self, prepared: &Prepared, end: u64) -> Result<(), Garbled> {
        self.waiting.decide(prepared, end);
        self.mark.prepared.retain(|other| other.position != prepared.position);
        self.open.as_mut().ok_or(Garbled)?.leaves_notes = true;
        self.commit(end)
    }
}

impl Open {
    pub fn end_run(&mut self) {
        self.run += u32::from(self.run_of.take().is_some());
        self.index = 0;
    }

    pub fn lose(&mut self, table: &TableName, reason: &str) {
        if self.gaps.iter().all(|(lost, _)| lost != table) {
            self.gaps.push((table.clone(), reason.to_owned()));
        }
    }

    #[inline]
    fn transaction(&mut self, mark: &Mark, file: &Arc<str>) -> &(Transaction, u64) {
        self.transaction.get_or_insert_with(|| {
            let global_id = self.opening.gtid.as_ref().map(ToString::to_string);
            let hash = global_id.as_ref().map_or(0, |id| crc32fast::hash(id.as_bytes()));
            let (position, server, session) = (mark.position, self.server, self.session);
            let place = Place {
                serial: mark.serial,
                global_id,
                file: file.clone(),
                offset: offset_of(position),
                server,
                session,
            };
            let (commit_time_us, place) = (self.opening.commit_time_us, Some(Arc::new(place)));
            (
                Transaction { commit: position, id: position, commit_time_us, place, ..Default::default() },
                u64::from(hash) << 32,
            )
        })
    }

    /// The next one, without its rows.
    #[inline]
    fn change(
        &mut self,
        mark: &Mark,
        file: &Arc<str>,
        outbox: &mut Outbox,
        table: &Arc<Table>,
        operation: Operation,
    ) -> Change {
        let (run, index) = (self.run, self.index);
        let (transaction, upper) = self.transaction(mark, file);
        let (table, transaction) = (outbox.batch.table_index(table), outbox.batch.transaction_index(transaction));
        Change { operation, table, transaction, offset: upper | u64::from(run), index, before: None, after: None }
    }
}
