//! How a sink gets again what was only in its spool, should the state folder be lost.
//!
//! Changes come from the log once more: the cursor goes back to the oldest queue's floor, and marks say what each table
//! has had beyond that. A snapshot's rows are read again. A queue whose log the source has been told to discard is a gap.
//! The JSON of all this is part of the state format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::Cursor;
use crate::model::{Event, Operation, Position, TableName, unique_id};
use crate::publisher::{Debt, Queue, Totals};
use crate::recovery::Announcement;
use crate::snapshotter::Job;
use crate::source::Selection;
use crate::store::{Key, Kind, Store, Writes};
use crate::{Fault, GapPolicy};

/// A position, and whether it is that of an insert, which comes behind a delete of the same position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mark(Position, bool);

impl Mark {
    pub fn at(position: Position) -> Self {
        Self(position, false)
    }

    pub fn of(event: Event<'_>) -> Self {
        Self(event.position(), event.operation() == Operation::Insert)
    }
}

/// What a sink has had, although its cursor has not passed it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// All before this, but for the tables in `behind`.
    pub through: Position,
    behind: Vec<(TableName, Mark)>,
    /// Spool entries below this number come from before a gap, so the log will not yield them again.
    first_sequence: u64,
}

impl Marks {
    pub fn key(source: &str, sink: &str) -> Key {
        Key::new(source, Kind::Marks).text(sink)
    }

    pub fn after_gap(cursor: Cursor) -> Self {
        Self { first_sequence: cursor.sequence, ..Self::default() }
    }

    pub fn of(&self, table: &TableName) -> Mark {
        self.behind.iter().find(|(behind, _)| behind == table).map_or(Mark::at(self.through), |(_, mark)| *mark)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Rewind {
    pub cursor: Cursor,
    /// At or before the cursor, if that has gone back.
    bookmark: Option<Arc<str>>,
    marks: Marks,
    /// The tables whose changes the log no longer has. `None` stands for all.
    lost: BTreeSet<Option<TableName>>,
    debts: BTreeSet<Debt>,
}

impl Rewind {
    /// The log can be read from `readable` on, or not at all for the spool's sake if that is `None`.
    pub fn new(cursor: Cursor, former: &Marks, queues: &BTreeMap<Queue, Totals>, readable: Option<u64>) -> Self {
        let (mut rewind, mut through) = (Self { cursor, ..Self::default() }, cursor.position);
        let mut behind = BTreeMap::new();
        // Later entries do not count as spooled yet.
        for (queue, totals) in queues.iter().filter(|(_, totals)| totals.first.sequence < cursor.sequence) {
            let first = &totals.first;
            rewind.debts.extend(totals.debts.keys().cloned());
            let is_in_log =
                first.sequence >= former.first_sequence && readable.is_some_and(|start| first.floor >= start);
            let Some(from) = first.from.filter(|_| is_in_log) else {
                rewind.lost.insert(queue.table().cloned());
                continue;
            };
            if Position::before_commit(first.floor) < rewind.cursor.position {
                (rewind.cursor.position, rewind.bookmark) =
                    (Position::before_commit(first.floor), first.bookmark.clone());
            }
            match queue.table() {
                Some(table) => {
                    let from = Mark(from, first.begins_with_insert);
                    behind.entry(table.clone()).and_modify(|mark| *mark = from.min(*mark)).or_insert(from);
                }
                None => through = through.min(from),
            }
        }
        for (table, _) in &former.behind {
            behind.entry(table.clone()).or_insert(Mark::at(through));
        }
        let through = through.max(former.through);
        let behind = behind.into_iter().map(|(table, mark)| (mark.max(former.of(&table)), table));
        let behind = behind.filter(|(mark, _)| *mark < Mark::at(through)).map(|(mark, table)| (table, mark)).collect();
        Self { marks: Marks { through, behind, first_sequence: 0 }, ..rewind }
    }

    pub(super) fn with_debts_of(mut self, other: Self) -> Self {
        self.debts.extend(other.debts);
        self
    }
}

pub(super) fn apply(source: &str, rewinds: BTreeMap<String, Rewind>, writes: &mut Writes) {
    for (sink, Rewind { cursor, bookmark, marks, lost, debts }) in rewinds {
        let key = |kind| Key::new(source, kind).text(&sink);
        writes.put(key(Kind::Cursor), &cursor);
        writes.put(key(Kind::Marks), &marks);
        // The sink's own bookmark stays: it tells how far the log has been read.
        bookmark.inspect(|bookmark| writes.put(key(Kind::Bookmark).text("rewound"), bookmark));
        if !lost.is_empty() {
            writes.put(key(Kind::Lost), &lost);
        }
        for debt in &debts {
            let id = unique_id();
            let job = |table, truncate| Job::new(id, Selection::whole(table), truncate);
            match debt {
                Debt::Rows(table) if debts.contains(&Debt::Truncate(table.clone())) => {}
                Debt::Rows(table) => writes.put(key(Kind::Snapshot).number(id), &job(table, false)),
                Debt::Truncate(table) => writes.put(key(Kind::Snapshot).number(id), &job(table, true)),
                Debt::Gap => {
                    let reason = "there was a gap, whose announcement was lost with the state folder".into();
                    let gap = Announcement { id, table: None, reason, action: GapPolicy::Continue };
                    writes.put(key(Kind::Announcement).number(id), &gap);
                }
            }
        }
    }
}

/// Those of the tables that a lost spool has left a gap in, each with the reason. `writes` strikes them off.
pub(crate) fn lost_tables<'a>(
    store: &Store,
    source: &str,
    tables: impl Iterator<Item = &'a TableName>,
    writes: &mut Writes,
) -> Result<Vec<(TableName, String)>, Fault> {
    let prefix = Key::new(source, Kind::Lost);
    let lost: BTreeSet<_> = store.scan::<Vec<Option<TableName>>>(&prefix)?.into_iter().flatten().collect();
    store.keys(&prefix)?.into_iter().for_each(|key| writes.delete(key));
    let reason = "some of its changes were only in the spool of a state folder that is lost, or on another node";
    let tables = tables.filter(|&table| lost.contains(&None) || lost.contains(&Some(table.clone())));
    Ok(tables.map(|table| (table.clone(), reason.to_owned())).collect())
}
