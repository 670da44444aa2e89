//! The messages that become changes: rows, truncates and applications' own messages.

use std::sync::Arc;

use wakeline_actors::model::{Cell, Change, Operation, Position, RowId, Table, Transaction};

use super::{Decoder, Within};
use crate::format::value::binary::write_hex;
use crate::source::postgres::wire::{Error, Fields};

/// The most that a `bytea` holds. In hex it just fits a cell.
const MAX_CONTENT_BYTES: usize = (1 << 30) - 5;

impl Decoder {
    pub(super) fn row_change(&mut self, tag: u8, lsn: u64, fields: &mut Fields) -> Result<(), Error> {
        let index = if self.last_change.0 == lsn { self.last_change.1 + 1 } else { 0 };
        self.last_change = (lsn, index);
        let shape = self.find_shape(fields.u32()?)?;
        if let Some(table) = &shape.table {
            let (mut before, mut after) = (None, None);
            while !fields.0.is_empty() {
                match fields.u8()? {
                    kind if after.is_some() || (before.is_some() && kind != b'N') => {
                        return Err(Error::unexpected("a change with a row too many"));
                    }
                    b'N' => after = Some(self.tuple(fields, table, |_| true)?),
                    // The rest of a key's tuple is sent as nulls, and so is that of a partition with a narrower identity.
                    b'K' => {
                        before = Some(self.tuple(fields, table, |column| shape.relation.columns[column].in_identity)?)
                    }
                    b'O' => before = Some(self.tuple(fields, table, |_| table.whole_before)?),
                    _ => return Err(Error::unexpected("an unknown kind of tuple")),
                }
            }
            let operation = match (tag, before, after) {
                (b'I', None, Some(_)) => Operation::Insert,
                (b'U', _, Some(_)) => Operation::Update,
                (b'D', Some(_), None) => Operation::Delete,
                _ => return Err(Error::unexpected("a change without its row")),
            };
            self.push(table, operation, (lsn, index), before, after);
            if let (Some(before), Some(after)) = (before, after) {
                self.batch.fill_absent(after, before, table.columns.len());
            }
        }
        self.latest = Some(shape);
        Ok(())
    }

    #[inline]
    fn tuple(
        &mut self,
        fields: &mut Fields,
        table: &Table,
        null_is_real: impl Fn(usize) -> bool,
    ) -> Result<RowId, Error> {
        if usize::from(fields.u16()?) != table.columns.len() {
            return Err(Error::unexpected("a row with other columns than its table"));
        }
        let row = self.batch.begin_row();
        for column in 0..table.columns.len() {
            let cell = match fields.u8()? {
                b't' => Cell::Value(fields.counted()?.ok_or_else(|| Error::unexpected("a value without a length"))?),
                b'n' if null_is_real(column) => Cell::Null,
                b'n' | b'u' => Cell::Absent,
                _ => return Err(Error::unexpected("an unknown kind of value")),
            };
            self.batch.push_cell(cell);
        }
        Ok(row)
    }

    pub(super) fn truncate(&mut self, lsn: u64, fields: &mut Fields) -> Result<(), Error> {
        let (count, _options) = (fields.u32()?, fields.u8()?);
        let mut oids = (0..count).map(|_| fields.u32()).collect::<Result<Vec<_>, _>>()?;
        // The oid serves as the index, since a table's place in the list depends on which others are published.
        oids.sort_unstable();
        for oid in oids {
            if let Some(table) = &self.find_shape(oid)?.table {
                self.push(table, Operation::Truncate, (lsn, oid), None, None);
            }
        }
        Ok(())
    }

    pub(super) fn message(&mut self, fields: &mut Fields) -> Result<(), Error> {
        let (transactional, end, prefix) = (fields.u8()? & 1 == 1, fields.u64()?, fields.text()?);
        let bytes = fields.counted()?.filter(|bytes| bytes.len() <= MAX_CONTENT_BYTES);
        let Some(bytes) = bytes.filter(|_| transactional == (self.within != Within::Nothing)) else {
            return Err(Error::unexpected("an application's message that is out of place or too long"));
        };
        let mut content = b"\\x".to_vec();
        write_hex(&mut content, bytes);
        // Its LSN is where it ends, which is also where the next change may start.
        let offset = end.saturating_sub(1);
        if !transactional {
            // Alone in its batch, so that no cursor ever points into it: reading from there would pass it over.
            self.cut();
            self.transaction = Transaction {
                commit: offset,
                commit_time_us: wakeline_actors::model::now_us(),
                ..Transaction::default()
            };
        }
        let row = self
            .batch
            .push_row([prefix.as_bytes(), &content, if transactional { b"t" } else { b"f" }].map(Cell::Value));
        self.push(&self.messages.clone(), Operation::Message, (offset, 0), None, Some(row));
        if !transactional {
            self.pass(Position::before_commit(end));
            self.cut();
        }
        Ok(())
    }

    #[inline]
    fn push(
        &mut self,
        table: &Arc<Table>,
        operation: Operation,
        (offset, index): (u64, u32),
        before: Option<RowId>,
        after: Option<RowId>,
    ) {
        let (table, transaction) = (self.batch.table_index(table), self.batch.transaction_index(&self.transaction));
        self.batch.changes.push(Change { operation, table, transaction, offset, index, before, after });
        if self.within == Within::Committed {
            self.pass(Position { commit: self.transaction.commit, offset, index }.passed());
        }
    }
}
