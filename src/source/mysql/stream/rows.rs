//! Row events into changes.

use std::borrow::Cow;

use wakeline_actors::model::{Batch, Cell, Change, Operation, RowId};

use super::shapes::Shape;
use crate::source::mysql::binlog::{Event, kind};
use crate::source::mysql::values::{Uncarried, inflate};
use crate::source::mysql::wire::{Fields, Garbled};

/// An event's rows share a batch, which ends at 4 GiB. Compression, padding and labels can make that of a small event.
const MAX_BATCH_BYTES: usize = 3 << 30;

pub struct RowsEvent<'a> {
    pub table_id: u64,
    pub operation: Operation,
    column_count: usize,
    /// Whether its images have every column.
    is_whole: bool,
    may_have_edits: bool,
    is_compressed: bool,
    pub rows: &'a [u8],
}

pub enum Failure {
    PartialImage,
    Value { column: usize, cause: Uncarried },
}

impl From<Garbled> for Failure {
    fn from(garbled: Garbled) -> Self {
        Self::Value { column: 0, cause: garbled.into() }
    }
}

#[inline]
fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

impl<'a> RowsEvent<'a> {
    /// `None` for an event of another kind.
    #[inline]
    pub fn parse(event: &Event<'a>) -> Result<Option<Self>, Garbled> {
        // Each version has a kind for inserts, updates and deletes, in that order.
        let (first, has_extra, is_compressed) = match event.kind {
            23..=25 => (23, false, false),
            30..=32 => (30, true, false),
            kind::PARTIAL_UPDATE => (kind::PARTIAL_UPDATE - 1, true, false),
            166..=168 => (166, false, true),
            169..=171 => (169, true, true),
            _ => return Ok(None),
        };
        let operation = [Operation::Insert, Operation::Update, Operation::Delete][usize::from(event.kind - first)];
        let mut fields = Fields(event.body);
        let (table_id, _flags) = (fields.number(6)?, fields.u16()?);
        if has_extra {
            let length = usize::from(fields.u16()?);
            fields.bytes(length.saturating_sub(2))?;
        }
        let (column_count, mut is_whole) = (fields.packed()? as usize, true);
        for _ in 0..if operation == Operation::Update { 2 } else { 1 } {
            let present = fields.bytes(column_count.div_ceil(8))?;
            is_whole &= (0..column_count).all(|column| bit(present, column));
        }
        let may_have_edits = event.kind == kind::PARTIAL_UPDATE;
        Ok(Some(Self { table_id, operation, column_count, is_whole, may_have_edits, is_compressed, rows: fields.0 }))
    }

    /// Appends a change like `first` for each row, counting up its index. Returns how many dates became nulls.
    pub fn decode(&self, shape: &Shape, batch: &mut Batch, first: &mut Change) -> Result<u64, Failure> {
        if self.column_count != shape.decoders.len() || self.column_count == 0 {
            return Err(Garbled.into());
        } else if !self.is_whole {
            return Err(Failure::PartialImage);
        }
        let rows: Cow<[u8]> = if self.is_compressed { inflate(self.rows)?.into() } else { self.rows.into() };
        let mut images = Images { shape, fields: Fields(&rows), old_documents: Vec::new(), zero_dates: 0 };
        while !images.fields.0.is_empty() {
            let (before, after) = match self.operation {
                Operation::Insert => (None, Some(images.read(batch, Documents::Whole)?)),
                Operation::Delete => (Some(images.read(batch, Documents::Whole)?), None),
                _ if self.may_have_edits => {
                    let before = images.read(batch, Documents::Remembered)?;
                    let has_edits = images.fields.packed()? & 1 == 1;
                    let edited =
                        images.fields.bytes(if has_edits { images.old_documents.len().div_ceil(8) } else { 0 })?;
                    let after = images.read(batch, Documents::Edited(edited))?;
                    images.old_documents.clear();
                    (Some(before), Some(after))
                }
                _ => (Some(images.read(batch, Documents::Whole)?), Some(images.read(batch, Documents::Whole)?)),
            };
            batch.changes.push(Change { before, after, ..*first });
            first.index += 1;
        }
        Ok(images.zero_dates)
    }
}

/// How an image's JSON columns are read.
#[derive(Clone, Copy)]
enum Documents<'a> {
    Whole,
    /// Whole, and noted for the image that follows.
    Remembered,
    /// With a bit for each that is given as edits.
    Edited(&'a [u8]),
}

struct Images<'a> {
    shape: &'a Shape,
    fields: Fields<'a>,
    /// Where each JSON column of the image before starts, unless it is null.
    old_documents: Vec<Option<Fields<'a>>>,
    zero_dates: u64,
}

impl Images<'_> {
    #[inline]
    fn read(&mut self, batch: &mut Batch, documents: Documents) -> Result<RowId, Failure> {
        let (row, nulls) = (batch.begin_row(), self.fields.bytes(self.shape.decoders.len().div_ceil(8))?);
        let mut document = 0;
        // A hidden column's cell follows the row's own, where nothing looks.
        for (column, decoder) in self.shape.decoders.iter().enumerate() {
            let (is_null, mut old) = (bit(nulls, column), None);
            match documents {
                Documents::Remembered if decoder.is_json() => {
                    self.old_documents.push((!is_null).then_some(self.fields))
                }
                Documents::Edited(edited) if decoder.is_json() => {
                    old = bit(edited, document).then(|| self.old_documents[document].unwrap_or(Fields(&[])));
                    document += 1;
                }
                _ => {}
            }
            if is_null {
                batch.push_cell(Cell::Null);
                continue;
            }
            let written = batch.write_cell(|out| {
                let has_value = match old {
                    Some(old) => decoder.read_edited(out, &mut self.fields, old)?,
                    None => decoder.read_logged(out, &mut self.fields)?,
                };
                self.zero_dates += u64::from(!has_value);
                if out.len() > MAX_BATCH_BYTES { Err(Uncarried::TOO_LARGE_ROWS) } else { Ok(has_value) }
            });
            written.map_err(|cause| Failure::Value { column, cause })?;
        }
        Ok(row)
    }
}
