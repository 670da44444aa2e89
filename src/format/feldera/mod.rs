//! Feldera's `insert_delete` events.

#[cfg(test)]
mod tests;
mod types;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wakeline_actors::format::{Encoder, Format, Records, Undeliverable};
use wakeline_actors::model::{Event, Operation, Position, Row, Table, TableKind, TableName};

use super::cells::{self, Fault};
use super::encoding::Json;
use super::layout::{Change, Layout, Silent};
use super::rows::{self, Key, RowWriter};

const TRUNCATED: &str = "it was truncated, which the feldera format cannot say. Empty the table downstream and pass the \
                         event with `wakeline skip`, or list truncate in `skip_operations`";
const VOIDED: &str = "its snapshot must replace the rows that were sent before, which the feldera format cannot say. \
                      Empty the table downstream, and pass the event with `wakeline skip`";
const NO_OLD_ROW: &str = "an update has neither its old row nor a key, so the feldera format cannot say which row it \
                          replaces. Set REPLICA IDENTITY FULL, and pass the event with `wakeline skip`";
const UNKNOWN: Fault = Fault(
    "is neither in the log nor in the table any more, and Feldera would take it for NULL; set REPLICA IDENTITY FULL, \
     and pass the event with `wakeline skip`",
);

/// How column values are spelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Values {
    #[default]
    Typed,
    Text,
}

pub struct Feldera {
    values: Values,
    layout: Layout,
    contents: Option<Arc<Mutex<Contents>>>,
}

/// What a reader holds that is known to have begun with no rows.
#[derive(Default)]
struct Contents {
    filled: HashSet<TableName>,
    /// The truncate that was left out last. After a failed send it is encoded again, when its rows already have been.
    opened_at: HashMap<TableName, Position>,
}

impl Feldera {
    /// With `starts_empty`, a snapshot's opening truncate is left out for as long as there is nothing to remove.
    pub fn new(values: Values, layout: Layout, starts_empty: bool) -> Self {
        Self { values, layout, contents: starts_empty.then(Arc::default) }
    }
}

impl Format for Feldera {
    fn key_signature(&self, table: &Table) -> String {
        self.layout.key_signature(table, |value_type| match self.values {
            Values::Typed => types::spelling(value_type),
            Values::Text => super::layout::text_spelling(value_type),
        })
    }

    fn encoder(&self, table: &Arc<Table>, _ids: &[u32]) -> Box<dyn Encoder> {
        if table.kind != TableKind::Rows {
            return Box::new(Silent);
        }
        let writers = table.columns.iter().map(|column| match self.values {
            Values::Typed => types::writer(&column.value_type),
            Values::Text => cells::string::<Json>(),
        });
        let rows = RowWriter::new(table, writers);
        Box::new(FelderaEncoder { rows, layout: self.layout, contents: self.contents.clone(), has_rows: false })
    }
}

struct FelderaEncoder {
    rows: RowWriter,
    layout: Layout,
    contents: Option<Arc<Mutex<Contents>>>,
    has_rows: bool,
}

impl Encoder for FelderaEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        if event.operation() == Operation::Truncate {
            return self.truncate(event);
        }
        if !std::mem::replace(&mut self.has_rows, true)
            && let Some(contents) = &self.contents
        {
            contents.lock().filled.insert(event.table().name.clone());
        }
        let is_whole = |row: Row| row.absent_columns().next().is_none();
        // A new row that cannot be written may be skipped, and its old one must go all the same.
        let new_row = event.after().or(event.counterpart());
        let joins = self.layout.joins_key_changes && event.counterpart().and(new_row).is_some_and(is_whole);
        match Change::of(event, joins) {
            Change::Insert(new) => self.insert(out, event, new),
            Change::Delete(old) => self.delete(out, event, old),
            // Feldera's own verb leaves the other columns as they are.
            Change::Update(_, new) if !is_whole(new) && !event.table().key.is_empty() => {
                self.push(out, event, new, br#"{"update":"#, |rows, out| rows.write_row(out, Some(new), |_| Ok(None)))
            }
            Change::Update(Some(old), new) => self.delete(out, event, old).and_then(|()| self.insert(out, event, new)),
            Change::Update(None, _) if event.table().key.is_empty() => Err(Undeliverable(NO_OLD_ROW.into())),
            Change::Update(None, new) => {
                self.push(out, event, new, br#"{"delete":"#, |rows, out| rows.write_key(out, Key::Of(new)))?;
                self.insert(out, event, new)
            }
            Change::None => Ok(()),
        }
    }
}

impl FelderaEncoder {
    #[cold]
    fn truncate(&self, event: Event) -> Result<(), Undeliverable> {
        if !event.transaction().synthetic {
            return Err(Undeliverable(TRUNCATED.into()));
        }
        let (table, position) = (&event.table().name, event.position());
        let is_empty = |it: &Contents| !it.filled.contains(table) || it.opened_at.get(table) == Some(&position);
        let contents = self.contents.as_ref().map(|contents| contents.lock()).filter(|contents| is_empty(contents));
        contents.ok_or_else(|| Undeliverable(VOIDED.into()))?.opened_at.insert(table.clone(), position);
        Ok(())
    }

    #[inline]
    fn insert(&mut self, out: &mut Records, event: Event, row: Row) -> Result<(), Undeliverable> {
        self.push(out, event, row, br#"{"insert":"#, |rows, out| rows.write_row(out, Some(row), |_| Err(UNKNOWN)))
    }

    #[inline]
    fn delete(&mut self, out: &mut Records, event: Event, row: Row) -> Result<(), Undeliverable> {
        self.push(out, event, row, br#"{"delete":"#, |rows, out| rows.write_row(out, Some(row), |_| Ok(None)))
    }

    #[inline]
    fn push(
        &mut self,
        out: &mut Records,
        event: Event,
        row: Row,
        verb: &[u8],
        write: impl FnOnce(&mut RowWriter, &mut Vec<u8>) -> Result<(), Undeliverable>,
    ) -> Result<(), Undeliverable> {
        let has_key = self.layout.writes_keys && !event.table().key.is_empty();
        let key = has_key.then(|| out.write(|out| self.rows.write_key(out, Key::Of(row)))).transpose()?;
        let value = out.write(|out| {
            out.extend_from_slice(verb);
            write(&mut self.rows, out).map(|()| out.push(b'}'))
        })?;
        rows::push_records(out, event.operation(), key, value, out.headers.len(), false);
        Ok(())
    }
}
