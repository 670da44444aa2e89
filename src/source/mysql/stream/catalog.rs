//! The tables as they are where the reader stands, and what the engine is told of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use wakeline_actors::model::TableName;
use wakeline_actors::source::{CapturedTable, Survey};

use crate::source::mysql::binlog::Lookahead;
use crate::source::mysql::mark::{Memo, to_json};
use crate::source::mysql::obstacles;
use crate::source::mysql::schema::Nature;
use crate::source::mysql::schema::describe::{Described, Listing};
use crate::source::mysql::schema::history::History;
use crate::source::mysql::schema::statement::Ddl;
use crate::source::mysql::session::Shared;

const FEW_TABLES: usize = 200;

pub struct Catalog {
    shared: Arc<Shared>,
    pub history: History,
    pub memo: Memo,
    pub lookahead: Lookahead,
    /// Tables that were looked up: up to which position that need not be done again, and why it did not help.
    looked_up: HashMap<TableName, (u64, String)>,
    /// Wanted tables that have never been known, and cannot be described.
    refused: BTreeMap<TableName, String>,
    /// For each table with a gap, where the log ended when that was reported. A snapshot after it covers all that.
    reported: HashMap<TableName, u64>,
    /// Without its gaps and memo.
    told: Option<Survey>,
    surveyed: Instant,
}

impl Catalog {
    pub fn new(shared: Arc<Shared>, history: History, memo: Memo) -> Self {
        let (looked_up, refused, reported, lookahead) = Default::default();
        Self { shared, history, memo, lookahead, looked_up, refused, reported, told: None, surveyed: Instant::now() }
    }

    /// The part of a listing that is followed and has no definition, unless asking has not helped.
    pub fn unknown(&self, mut listing: Listing, position: u64) -> Listing {
        listing.retain(|(table, _)| {
            self.history.definition(table).is_none()
                && (table.name.is_empty() || self.shared.follows(table))
                && self.failure(table, position).is_none()
        });
        listing
    }

    /// Why a look-up did not help, if one was made for this position.
    pub fn failure(&self, table: &TableName, position: u64) -> Option<&str> {
        self.looked_up.get(table).filter(|(until, _)| position < *until).map(|(_, reason)| reason.as_str())
    }

    pub fn forget_failure(&mut self, table: &TableName) {
        self.looked_up.remove(table);
    }

    /// A refused table is not in the history, so nothing else notices that its name is free.
    pub fn forget_refusals(&mut self, ddl: &Ddl) {
        self.refused.retain(|table, _| match ddl {
            Ddl::Drop(tables) => !tables.contains(table),
            Ddl::Rename(pairs) => pairs.iter().all(|(from, _)| from != table),
            Ddl::DropDatabase(name) => table.schema != *name,
            _ => true,
        });
    }

    /// Takes each description as the table's definition at `position`, unless the log ahead says otherwise.
    pub fn adopt(&mut self, described: Vec<(TableName, Described)>, lookahead: Lookahead, position: u64) {
        self.looked_up.retain(|_, (until, _)| position < *until);
        let end = self.shared.end.load(Relaxed).max(position + 1);
        for (table, described) in described {
            let is_barred = matches!(described, Described::Denied) && self.history.get(&table).is_none();
            let (until, reason) = match (lookahead.changes_after(&table, position).filter(|_| !is_barred), described) {
                (Some(until), _) => {
                    (until, "it has been altered again since, so the server cannot say what it was".into())
                }
                (None, Described::Table(mut definition)) => {
                    self.history.definition(&table).inspect(|earlier| definition.remember(earlier));
                    self.history.define(&table, position, Some(definition));
                    self.refused.remove(&table);
                    (end, "they do not fit its definition on the server either".into())
                }
                (None, Described::Absent) => (end, "the server no longer has it".into()),
                (None, undescribed) => {
                    let reason = obstacles::refusal(&self.shared.settings, &table, &undescribed).unwrap_or_default();
                    if self.history.get(&table).is_none() && self.shared.settings.wants(&table) {
                        self.refused.insert(table.clone(), reason.clone());
                    }
                    (end, reason)
                }
            };
            self.looked_up.insert(table, (until, reason));
        }
        self.lookahead = lookahead;
    }

    /// Whether rows of it are to be sent, or else reported as a gap.
    pub fn captures(&self, table: &TableName) -> bool {
        let is_refused = self.refused.contains_key(table) && self.history.get(table).is_none();
        let is_plain = self.history.definition(table).is_none_or(|definition| definition.nature == Nature::Plain);
        self.shared.settings.wants(table) && is_plain && !is_refused
    }

    pub fn captured(&self) -> impl Iterator<Item = &TableName> {
        self.history.tables().map(|(table, _)| table).filter(|table| self.captures(table))
    }

    /// A survey costs as much as there are tables, so among many, one covers a second's worth of DDL.
    pub fn may_survey(&self) -> bool {
        self.told.as_ref().is_none_or(|told| told.tables.len() < FEW_TABLES) || self.surveyed.elapsed().as_secs() > 0
    }

    pub fn is_new_gap(&mut self, table: &TableName, position: u64) -> bool {
        let until = self.reported.entry(table.clone()).or_default();
        let is_new = position >= *until;
        if is_new {
            *until = self.shared.end.load(Relaxed).max(position + 1);
        }
        is_new
    }

    /// `None` if it would tell nothing new.
    pub fn survey(&mut self, position: u64, gaps: Vec<(TableName, String)>) -> Option<Survey> {
        let (mut tables, mut captured) = (Vec::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        let mut refused: Vec<_> = self.refused.clone().into_iter().filter(|(table, _)| !self.captures(table)).collect();
        let mut definitions = HashMap::new();
        for (table, entry) in self.history.tables().filter(|(table, _)| self.shared.settings.wants(table)) {
            match entry.definition.as_ref().map_or(Nature::Plain, |definition| definition.nature) {
                Nature::Plain => {
                    let known = self.memo.captured.get(&table.schema).and_then(|tables| tables.get(&table.name));
                    let since = known.copied().unwrap_or(position);
                    captured.entry(table.schema.clone()).or_default().insert(table.name.clone(), since);
                    definitions.insert(table.clone(), entry.definition.clone());
                    let identity = format!("{}/{since}", entry.identity);
                    tables.push((since, CapturedTable { name: table.clone(), identity, missed_changes: false }));
                }
                Nature::Versioned => refused.push((table.clone(), obstacles::versioned(&self.shared.settings, table))),
                Nature::Sequence => {}
            }
        }
        self.surveyed = Instant::now();
        self.reported.retain(|_, until| position < *until);
        tables.sort_by_key(|(since, _)| *since);
        let found =
            Survey { tables: tables.into_iter().map(|(_, table)| table).collect(), refused, ..Survey::default() };
        (self.memo.captured, *self.shared.captured.lock()) = (captured, definitions);
        if gaps.is_empty() && self.told.as_ref() == Some(&found) {
            return None;
        }
        Some(Survey { gaps, memo: to_json(&self.memo), ..self.told.insert(found).clone() })
    }
}
