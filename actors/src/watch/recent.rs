//! Each table's last few events. Only the tail of a batch is looked at, and values are copied only if they may be shown.

use std::collections::{BTreeMap, HashSet, VecDeque};

use parking_lot::Mutex;

use crate::SourceSpec;
use crate::model::{Batch, Cell, Event, Row, TableName};
use crate::shaping::Cleared;
use crate::status::{RecentEvent, RecentTable, RowText};

const EVENTS_PER_TABLE: usize = 10;
const MAX_VALUE_BYTES: usize = 256;

/// Each with its table's version.
#[derive(Default)]
pub(crate) struct Recent(Mutex<BTreeMap<TableName, VecDeque<(u32, RecentEvent)>>>);

impl Recent {
    /// `rows` are indexes of the batch's changes.
    pub fn note(&self, batch: &Batch, rows: &[u32], spec: &SourceSpec) {
        let (mut counts, mut tail) = (vec![0; batch.tables.len()], Vec::new());
        for event in rows.iter().rev().map(|&row| batch.event(row as usize)) {
            let count = &mut counts[event.change.table as usize];
            if *count < EVENTS_PER_TABLE {
                *count += 1;
                tail.push(event);
            } else if tail.len() == batch.tables.len() * EVENTS_PER_TABLE {
                break;
            }
        }
        let (mut tables, with_values) = (self.0.lock(), spec.tuning().show_rows);
        let mut hidden: Vec<Option<Vec<bool>>> = vec![None; batch.tables.len()];
        for event in tail.into_iter().rev() {
            let table = event.table();
            let by_column = || table.columns.iter().map(|column| spec.hides(&table.name, &column.name)).collect();
            let hidden = with_values.then(|| &hidden[event.change.table as usize].get_or_insert_with(by_column)[..]);
            let events = match tables.get_mut(&event.table().name) {
                Some(events) => events,
                None => tables.entry(event.table().name.clone()).or_default(),
            };
            if events.len() == EVENTS_PER_TABLE {
                events.pop_front();
            }
            events.push_back((event.table().version, describe(event, hidden)));
        }
    }

    /// Forgets all other tables. Side streams have no version, and stay.
    pub fn keep_only(&self, captured: &[TableName]) {
        let captured: HashSet<_> = captured.iter().collect();
        self.0
            .lock()
            .retain(|table, events| captured.contains(table) || events.iter().all(|(version, _)| *version == 0));
    }

    pub fn list(&self, spec: &SourceSpec, cleared: &Cleared) -> Vec<RecentTable> {
        let mut tables = self.0.lock();
        if !spec.tuning().show_rows {
            tables.values_mut().flatten().for_each(|(_, event)| (event.before, event.after) = (None, None));
        }
        let table = |(table, events): (&TableName, &VecDeque<_>)| {
            // The config may hide more than it did when they were noted.
            let shown = |(version, mut event): (u32, RecentEvent)| {
                for row in [&mut event.before, &mut event.after] {
                    row.take_if(|_| !cleared.covers(spec, table, version));
                    row.iter_mut().for_each(|row| row.retain(|column, _| !spec.hides(table, column)));
                }
                event
            };
            RecentTable {
                source: spec.name.clone(),
                table: table.to_string(),
                events: events.iter().cloned().map(shown).collect(),
            }
        };
        tables.iter().map(table).collect()
    }
}

/// `hidden` goes by column. Without it, no values are kept.
fn describe(event: Event<'_>, hidden: Option<&[bool]>) -> RecentEvent {
    let text = |(row, hidden): (Row<'_>, &[bool])| -> RowText {
        let cell = |(index, column): (usize, &crate::model::Column)| match row.cell(index) {
            _ if hidden[index] => None,
            Cell::Absent => None,
            Cell::Null => Some((column.name.clone(), None)),
            Cell::Value(value) => {
                let head =
                    value[..value.len().min(MAX_VALUE_BYTES)].utf8_chunks().next().map_or("", |head| head.valid());
                Some((column.name.clone(), Some(format!("{head}{}", if head.len() < value.len() { "…" } else { "" }))))
            }
        };
        event.table().columns.iter().enumerate().filter_map(cell).collect()
    };
    RecentEvent {
        id: event.id(),
        operation: event.operation().name(),
        transaction: event.transaction().id,
        commit_time_ms: event.transaction().commit_time_us / 1000,
        before: event.before().zip(hidden).map(text),
        after: event.after().zip(hidden).map(text),
    }
}
