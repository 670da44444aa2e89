//! Follows the binlog's transactions, one event at a time.
//!
//! The mark moves only between transactions, and takes in a GTID only at its commit. What cannot be read is reported as
//! a gap in its table, ahead of its transaction's other changes, so no cursor passes it unrecorded.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;
use wakeline_actors::source::LogItem;

use super::catalog::Catalog;
use super::lookup::{self, Answer, Indirections, Need};
use super::open::Open;
use super::outbox::Outbox;
use super::prepared::Waiting;
use super::rows::RowsEvent;
use super::shapes::Mapping;
use super::xa::Replay;
use crate::source::mysql::binlog::event::Opening;
use crate::source::mysql::binlog::{Event, File, kind};
use crate::source::mysql::mark::{FIRST_OFFSET, Mark, offset_of};
use crate::source::mysql::session::Shared;
use crate::source::mysql::wire::Garbled;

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

pub struct Interpreter {
    pub shared: Arc<Shared>,
    pub mark: Mark,
    pub(super) file: Arc<str>,
    pub(super) open: Option<Open>,
    pub(super) outbox: Outbox,
    pub(super) catalog: Catalog,
    pub(super) waiting: Waiting,
    pub(super) replay: Option<Replay>,
    pub(super) mappings: HashMap<u64, Mapping>,
    pub(super) indirections: Option<Indirections>,
    /// If DDL has touched a wanted table since the last survey: the tables that it made.
    pub(super) untold: Option<Vec<TableName>>,
    /// Bookmarks from which on some notes are no longer needed.
    milestones: VecDeque<u64>,
}

impl Interpreter {
    pub fn new(shared: Arc<Shared>, mark: Mark, catalog: Catalog, waiting: Waiting) -> Self {
        let file = mark.numbering.file(mark.position).into();
        let (open, outbox, replay, mappings, indirections, untold, milestones) = Default::default();
        Self { shared, mark, file, open, outbox, catalog, waiting, replay, mappings, indirections, untold, milestones }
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
        if self.is_between_transactions() && self.is_survey_due() {
            self.tell(Vec::new());
        }
        if self.outbox.items.is_empty() {
            self.outbox.flush(&self.mark);
        }
        // A cursor beyond a bookmark has it stored; one that is just at it may not yet.
        while let Some(milestone) =
            self.milestones.pop_front_if(|milestone| *milestone < self.shared.confirmed.load(Relaxed))
        {
            self.catalog.history.forget_before(milestone);
            self.waiting.forget_before(milestone);
            if self.milestones.is_empty() && self.is_between_transactions() {
                // Every sink has passed the last DDL, so the engine will not ask about a table that is gone.
                self.shared.memory.statements.lock().retain(|table, _| self.catalog.history.get(table).is_some());
            }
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
                self.tell(Vec::new());
            }
        }
    }

    /// A transaction that a file leaves unfinished was cut short by a crash, and rolled back.
    pub fn enter_file(&mut self, file: &File) {
        if let Some(open) = self.open.take() {
            self.outbox.roll_back(&self.mark);
            open.xa.inspect(|prepared| self.waiting.decide(prepared, self.mark.position));
        }
        // Asked by GTID, the server may start with a file that lies behind us.
        if file.base + offset_of(u64::MAX) >= self.mark.position {
            (self.file, self.mark.stamp) = (file.name.clone(), file.stamp);
        }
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
            kind::HEARTBEAT if offset_of(event.end) <= FIRST_OFFSET => {}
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
                self.begin_unless_open(event);
                self.lose_everywhere(&reason);
                self.commit_unless_begun(event.end)?;
            }
        }
        Ok(())
    }

    pub(super) fn begin_unless_open(&mut self, event: &Event) {
        if self.open.is_none() {
            self.begin(event, Opening::default());
        }
    }

    /// Without a BEGIN, one event is a whole transaction.
    pub(super) fn commit_unless_begun(&mut self, end: u64) -> Result<(), Garbled> {
        if self.open.as_ref().is_some_and(|open| !open.opening.has_begun) { self.commit(end) } else { Ok(()) }
    }

    fn begin(&mut self, event: &Event, opening: Opening) {
        if self.mappings.len() > MAX_MAPPINGS {
            self.mappings.clear();
        }
        self.mark.position = self.mark.position.max(event.start);
        let is_xa = opening.is_xa;
        self.open = Some(Open::new(opening, event.server));
        if is_xa {
            self.begin_xa();
        }
    }

    pub(super) fn lose_everywhere(&mut self, reason: &str) {
        if let Some(open) = &mut self.open {
            open.gaps.extend(self.catalog.captured().map(|table| (table.clone(), reason.to_owned())));
        }
    }

    #[inline]
    fn is_survey_due(&self) -> bool {
        self.untold.is_some() && self.catalog.may_survey()
    }

    /// Reports the tables and these gaps, behind all that has been committed.
    pub(super) fn tell(&mut self, mut gaps: Vec<(TableName, String)>) {
        let (position, born) = (self.mark.position, self.untold.take().unwrap_or_default());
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
        if self.is_survey_due() || !open.gaps.is_empty() {
            self.tell(open.gaps);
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
}
