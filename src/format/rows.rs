//! Rows and keys as JSON objects, and the records that an event becomes.

use std::ops::Range;
use std::sync::Arc;

use wakeline_actors::format::{Placement, Record, Records, Span, Undeliverable};
use wakeline_actors::model::{Cell, Event, Operation, Row, Table};

use super::cells::{CellWriter, Fault};
use super::json;

pub const ABSENT_KEY: Fault = Fault(
    "is part of the key, but the log did not carry its value; give the table a replica identity that covers its key, \
     and pass the event with `wakeline skip`",
);

#[derive(Clone, Copy)]
pub enum Key<'a> {
    Of(Row<'a>),
    /// A truncate concerns every key, but a compacted topic refuses a record without one.
    Truncate,
}

impl<'a> Key<'a> {
    /// An event of a keyless table has none, unless it is a truncate.
    #[inline]
    pub fn of(event: Event<'a>) -> Option<Self> {
        match event.operation() {
            Operation::Truncate => Some(Self::Truncate),
            _ => event.keyed_row().filter(|_| !event.table().key.is_empty()).map(Self::Of),
        }
    }
}

struct Field {
    /// `,"name":`
    label: Box<[u8]>,
    write: CellWriter,
}

/// Writes the rows of one version of a table.
pub struct RowWriter {
    table: Arc<Table>,
    fields: Vec<Field>,
}

impl RowWriter {
    /// Takes a writer for each of the table's columns.
    pub fn new(table: &Arc<Table>, writers: impl IntoIterator<Item = CellWriter>) -> Self {
        let labels = table.columns.iter().map(|column| format!(",{}:", json::string(&column.name)).into_bytes().into());
        let fields = labels.zip(writers).map(|(label, write)| Field { label, write }).collect();
        Self { table: table.clone(), fields }
    }

    #[inline]
    pub fn write_key(&mut self, out: &mut Vec<u8>, key: Key) -> Result<(), Undeliverable> {
        let Key::Of(row) = key else {
            out.extend_from_slice(br#"{"__truncate":true}"#);
            return Ok(());
        };
        write_object(&mut self.fields, out, row, self.table.key.iter().copied(), |_| Err(ABSENT_KEY))
            .map_err(|failure| undeliverable(&self.table, failure))
    }

    /// Appends the row, or `null`. `if_absent` gives the JSON for a column's absent cell, or `None` to leave it out.
    #[inline]
    pub fn write_row<'a>(
        &mut self,
        out: &mut Vec<u8>,
        row: Option<Row>,
        if_absent: impl Fn(usize) -> Result<Option<&'a [u8]>, Fault>,
    ) -> Result<(), Undeliverable> {
        self.write_columns(out, row, 0..self.fields.len(), if_absent)
    }

    #[inline]
    pub fn write_columns<'a>(
        &mut self,
        out: &mut Vec<u8>,
        row: Option<Row>,
        columns: Range<usize>,
        if_absent: impl Fn(usize) -> Result<Option<&'a [u8]>, Fault>,
    ) -> Result<(), Undeliverable> {
        let Some(row) = row else {
            out.extend_from_slice(b"null");
            return Ok(());
        };
        write_object(&mut self.fields, out, row, columns, if_absent)
            .map_err(|failure| undeliverable(&self.table, failure))
    }

    /// Appends the names of the columns that were read by key, as an array.
    pub fn write_fetched_names(&self, out: &mut Vec<u8>, row: Row) {
        let start = out.len();
        for column in row.fetched_columns() {
            let label = &self.fields[column].label;
            out.extend_from_slice(&label[..label.len() - ":".len()]);
        }
        enclose(out, start, *b"[]");
    }
}

#[inline]
fn write_object<'a>(
    fields: &mut [Field],
    out: &mut Vec<u8>,
    row: Row,
    columns: impl Iterator<Item = usize>,
    if_absent: impl Fn(usize) -> Result<Option<&'a [u8]>, Fault>,
) -> Result<(), (usize, Fault)> {
    let start = out.len();
    for column in columns {
        let field = &mut fields[column];
        match row.cell(column) {
            Cell::Value(text) => {
                out.extend_from_slice(&field.label);
                (field.write)(out, text).map_err(|fault| (column, fault))?;
            }
            Cell::Null => {
                out.extend_from_slice(&field.label);
                out.extend_from_slice(b"null");
            }
            Cell::Absent => {
                if let Some(stand_in) = if_absent(column).map_err(|fault| (column, fault))? {
                    out.extend_from_slice(&field.label);
                    out.extend_from_slice(stand_in);
                }
            }
        }
    }
    enclose(out, start, *b"{}");
    Ok(())
}

/// Brackets the items from `start` on. Each began with a comma, and the first one's becomes the opening bracket.
#[inline]
fn enclose(out: &mut Vec<u8>, start: usize, [open, close]: [u8; 2]) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}

#[cold]
pub fn undeliverable(table: &Table, (column, Fault(cause_and_remedy)): (usize, Fault)) -> Undeliverable {
    Undeliverable(format!("column {:?} of {} {cause_and_remedy}", table.columns[column].name, table.name))
}

/// The event's new row, if any of its columns was read by key.
#[inline]
pub fn row_with_fetched_columns(event: Event<'_>) -> Option<Row<'_>> {
    event.after().filter(|row| row.fetched_columns().next().is_some())
}

/// Adds the event's record, with the headers from `first_header` on, and the tombstone that follows a keyed delete.
#[inline]
pub fn push_records(
    out: &mut Records,
    operation: Operation,
    key: Option<Span>,
    value: Span,
    first_header: usize,
    tombstones: bool,
) {
    let headers = first_header..out.headers.len();
    let placement = if operation == Operation::Truncate { Placement::Everywhere } else { Placement::ByKey };
    out.records.push(Record { key: key.clone(), value: Some(value), headers: headers.clone(), placement });
    if tombstones && operation == Operation::Delete && key.is_some() {
        out.records.push(Record { key, value: None, headers, placement });
    }
}
