//! The shapes of `pgoutput-stream`: the log's own messages, with every value as the database's text.

mod json;
#[cfg(test)]
mod tests;
mod text;

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Format, Records, Undeliverable};
use wakeline_actors::model::{Event, Operation, Row, Table, TableKind, Transaction};

use super::cells;
use super::encoding::Json;
use super::layout::{self, Change, Layout, Silent};
use super::rows::{self, Key, RowWriter};

/// From the Unix epoch to PostgreSQL's, 2000.
const EPOCH_US: i64 = 946_684_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Json,
    PrettyJson,
    Text,
}

pub struct Pgoutput {
    pub style: Style,
    pub layout: Layout,
}

impl Format for Pgoutput {
    fn marks_transactions(&self) -> bool {
        true
    }

    fn key_signature(&self, table: &Table) -> String {
        self.layout.key_signature(table, layout::text_spelling)
    }

    fn encoder(&self, table: &Arc<Table>, _ids: &[u32]) -> Box<dyn Encoder> {
        // A new `Relation` says it.
        if table.kind == TableKind::SchemaChanges {
            return Box::new(Silent);
        }
        let rows = RowWriter::new(table, table.columns.iter().map(|_| cells::string::<Json>()));
        Box::new(PgoutputEncoder { style: self.style, layout: self.layout, rows, name: json::table_fields(table) })
    }
}

enum Message<'a> {
    Begin(&'a Transaction),
    Commit(&'a Transaction),
    Relation,
    Insert(Row<'a>),
    Update(Option<Row<'a>>, Row<'a>),
    Delete(Row<'a>),
    Truncate,
    /// A row of a side stream, under its name.
    Side(&'static str, Row<'a>),
}

impl<'a> Message<'a> {
    #[inline]
    fn of(event: Event<'a>, layout: Layout) -> Option<Self> {
        Some(match (event.operation(), Change::of(event, layout.joins_key_changes)) {
            (Operation::Begin, _) => Self::Begin(event.transaction()),
            (Operation::Commit, _) => Self::Commit(event.transaction()),
            (Operation::Relation, _) => Self::Relation,
            (Operation::Truncate, _) => Self::Truncate,
            (Operation::Message, Change::Insert(row)) => Self::Side("Message", row),
            (Operation::Gap, Change::Insert(row)) => Self::Side("Gap", row),
            (_, Change::Insert(new)) => Self::Insert(new),
            (_, Change::Update(old, new)) => Self::Update(old, new),
            (_, Change::Delete(old)) => Self::Delete(old),
            (_, Change::None) => return None,
        })
    }
}

struct PgoutputEncoder {
    style: Style,
    layout: Layout,
    rows: RowWriter,
    /// The JSON fields that name the table.
    name: String,
}

impl Encoder for PgoutputEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let Some(message) = Message::of(event, self.layout) else { return Ok(()) };
        let key = Key::of(event).filter(|_| self.layout.writes_keys);
        let key = key.map(|key| out.write(|out| self.rows.write_key(out, key))).transpose()?;
        let value = out.write(|out| {
            let start = out.len();
            match self.style {
                Style::Text => text::write(out, event.table(), message),
                _ => json::write(out, event.table(), &self.name, &mut self.rows, message)?,
            }
            if self.style == Style::PrettyJson {
                json::indent(out, start);
            }
            Ok(())
        })?;
        rows::push_records(out, event.operation(), key, value, out.headers.len(), false);
        Ok(())
    }
}

fn lsn(transaction: &Transaction) -> impl std::fmt::Display {
    std::fmt::from_fn(|f| write!(f, "{:X}/{:X}", transaction.commit >> 32, transaction.commit as u32))
}

fn timestamp(transaction: &Transaction) -> i64 {
    transaction.commit_time_us.saturating_sub(EPOCH_US)
}

/// Each column's name, type oid and flags. Under a full identity the log flags every column as part of the key.
fn columns(table: &Table) -> impl Iterator<Item = (&str, u64, u8)> {
    let flags = |index| u8::from(table.whole_before || table.key.contains(&index));
    table.columns.iter().enumerate().map(move |(index, column)| (&*column.name, column.type_id >> 32, flags(index)))
}

fn append(out: &mut Vec<u8>, text: std::fmt::Arguments) {
    std::io::Write::write_fmt(out, text).expect("a vector takes every write");
}
