//! Rows and keys as Avro records, and the five bytes that precede a key or a value.

use std::sync::Arc;

use wakeline_actors::format::{Records, Span, Undeliverable};
use wakeline_actors::model::{Cell, Event, Row, Table};

use super::Layout;
use super::binary::{self, FIRST_BRANCH, Prefix, SECOND_BRANCH};
use super::schema::{Kind, Null};
use crate::format::cells::{CellWriter, Fault};
use crate::format::rows::{ABSENT_KEY, Key, undeliverable};

const NULL_IN_REQUIRED: Fault = Fault(
    "has no value, and its Avro field is required; set `encoding = \"json\"`, which carries it, \
     or pass the event with `wakeline skip`",
);

/// A zero, then the schema's id.
type Frame = [u8; 5];

pub fn frame(id: Option<&u32>) -> Frame {
    let [a, b, c, d] = id.expect("each wire schema has an id").to_be_bytes();
    [0, a, b, c, d]
}

struct Column {
    write: CellWriter,
    null: Null,
    /// The field's name, as an Avro string.
    name: Vec<u8>,
}

/// Writes the rows of one version of a table.
pub struct RowWriter {
    table: Arc<Table>,
    columns: Vec<Column>,
    /// The columns, each with the union that it has in the key.
    key: Vec<(usize, Null)>,
    value_frame: Frame,
    key_frame: Frame,
    truncate_frame: Frame,
}

impl RowWriter {
    /// Takes a writer for each column, and the ids of [`Layout::wire_schemas`].
    pub fn new(table: &Arc<Table>, layout: &Layout, writers: Vec<CellWriter>, ids: &[u32]) -> Self {
        let key_fields = match layout.key.as_ref().map(|key| &key.kind) {
            Some(Kind::Record { fields, .. }) => fields.as_slice(),
            _ => &[],
        };
        let columns = layout.columns.iter().zip(writers);
        Self {
            table: table.clone(),
            columns: columns
                .map(|(field, write)| Column { write, null: field.schema.null, name: binary::string(&field.name) })
                .collect(),
            key: table.key.iter().copied().zip(key_fields.iter().map(|field| field.schema.null)).collect(),
            value_frame: frame(ids.first()),
            // A keyless table never uses the first of these, nor a side stream the second.
            key_frame: frame(ids.get(1).or(ids.last())),
            truncate_frame: frame(ids.last()),
        }
    }

    #[inline]
    pub fn write_key(&mut self, out: &mut Records, event: Event) -> Result<Option<Span>, Undeliverable> {
        let start = out.bytes.len();
        let out = &mut out.bytes;
        match Key::of(event) {
            None => return Ok(None),
            Some(Key::Truncate) => {
                out.extend_from_slice(&self.truncate_frame);
                out.push(true.into());
            }
            Some(Key::Of(row)) => {
                out.extend_from_slice(&self.key_frame);
                for &(column, null) in &self.key {
                    write_cell(out, row.cell(column), null, &mut self.columns[column].write, || Err(ABSENT_KEY))
                        .map_err(|fault| undeliverable(&self.table, (column, fault)))?;
                }
            }
        }
        Ok(Some(start..out.len()))
    }

    #[inline]
    pub fn begin_value(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.value_frame);
    }

    /// Appends a union of null and the row.
    #[inline]
    pub fn write_optional_row<'a>(
        &mut self,
        out: &mut Vec<u8>,
        row: Option<Row>,
        if_absent: impl Fn(usize) -> Result<Option<&'a [u8]>, Fault>,
    ) -> Result<(), Undeliverable> {
        out.push(if row.is_some() { SECOND_BRANCH } else { FIRST_BRANCH });
        row.map_or(Ok(()), |row| self.write_row(out, row, if_absent))
    }

    /// `if_absent` gives the encoded value for a column's absent cell, or `None` for null.
    #[inline]
    pub fn write_row<'a>(
        &mut self,
        out: &mut Vec<u8>,
        row: Row,
        if_absent: impl Fn(usize) -> Result<Option<&'a [u8]>, Fault>,
    ) -> Result<(), Undeliverable> {
        for (index, column) in self.columns.iter_mut().enumerate() {
            write_cell(out, row.cell(index), column.null, &mut column.write, || if_absent(index))
                .map_err(|fault| undeliverable(&self.table, (index, fault)))?;
        }
        Ok(())
    }

    /// Appends an array of the names of those fields of the row that `select` gives.
    #[inline]
    pub fn write_names<'a, C: Iterator<Item = usize>>(
        &self,
        out: &mut Vec<u8>,
        row: Option<Row<'a>>,
        select: impl FnOnce(Row<'a>) -> C,
    ) {
        let (count, mut names) = (Prefix::reserve(out), 0);
        if let Some(row) = row {
            for column in select(row) {
                out.extend_from_slice(&self.columns[column].name);
                names += 1;
            }
        }
        count.end_array(out, names);
    }
}

#[inline]
fn write_cell<'a>(
    out: &mut Vec<u8>,
    cell: Cell,
    null: Null,
    write: &mut CellWriter,
    if_absent: impl FnOnce() -> Result<Option<&'a [u8]>, Fault>,
) -> Result<(), Fault> {
    let begin_value = |out: &mut Vec<u8>| match null {
        Null::Never => {}
        Null::First => out.push(SECOND_BRANCH),
        Null::Second => out.push(FIRST_BRANCH),
    };
    let stand_in = match cell {
        Cell::Value(text) => {
            begin_value(out);
            return write(out, text);
        }
        Cell::Null => None,
        Cell::Absent => if_absent()?,
    };
    match (stand_in, null) {
        (Some(stand_in), _) => {
            begin_value(out);
            out.extend_from_slice(stand_in);
        }
        (None, Null::Never) => return Err(NULL_IN_REQUIRED),
        (None, Null::First) => out.push(FIRST_BRANCH),
        (None, Null::Second) => out.push(SECOND_BRANCH),
    }
    Ok(())
}
