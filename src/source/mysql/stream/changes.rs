//! Adds changes to the open transaction: a row event's, by its table's map, and those that stand for a statement.

use std::sync::Arc;

use wakeline_actors::model::{Cell, Change, Operation, Table};

use super::interpreter::{Interpreter, Stop};
use super::rows::{Failure, RowsEvent};
use super::shapes::{self, Mapping, Treatment};
use crate::source::mysql::binlog::Event;
use crate::source::mysql::values::Uncarried;
use crate::source::mysql::wire::{Fields, Garbled};

impl Interpreter {
    pub(super) fn map_table(&mut self, event: &Event) -> Result<(), Stop> {
        let mut fields = Fields(event.body);
        let (id, _flags) = (fields.number(6)?, fields.u16()?);
        if self.mappings.get(&id).is_none_or(|known| known.bytes != fields.0) {
            self.mappings.insert(id, Mapping::new(&self.shared, &self.catalog, fields.0, self.mark.position)?);
        }
        Ok(())
    }

    pub(super) fn rows(&mut self, rows: &RowsEvent) -> Result<(), Stop> {
        if rows.rows.is_empty() {
            return Ok(());
        }
        if let Some(mapping) = self.mappings.get_mut(&rows.table_id).filter(|mapping| mapping.is_stale) {
            *mapping = Mapping::new(&self.shared, &self.catalog, &mapping.bytes, self.mark.position)?;
        }
        let (open, mapping) = (self.open.as_mut().ok_or(Garbled)?, self.mappings.get(&rows.table_id).ok_or(Garbled)?);
        if open.run_of != Some((mapping.name_hash, rows.operation)) || open.index > 1 << 30 {
            open.end_run();
            open.run_of = Some((mapping.name_hash, rows.operation));
        }
        let shape = match &mapping.treatment {
            Treatment::Decode(shape) => shape,
            Treatment::Ignore => return Ok(()),
            Treatment::Lose(reason) => {
                open.lose(&mapping.name, reason);
                return Ok(());
            }
        };
        match &mut open.xa {
            Some(prepared) if self.outbox.batch.is_full() => self.waiting.append(prepared, &self.outbox.batch.take()),
            Some(_) => {}
            None => self.outbox.make_room(&self.mark),
        }
        let mut change = open.change(&self.mark, &self.file, &mut self.outbox, &shape.table, rows.operation);
        let before = self.outbox.batch.changes.len();
        match rows.decode(shape, &mut self.outbox.batch, &mut change) {
            Ok(0) => {}
            Ok(zero_dates) => self.shared.zero_dates.increment(zero_dates),
            Err(Failure::PartialImage) => open.lose(
                &mapping.name,
                "rows were logged without some of their columns. Have every session keep binlog_row_image=FULL",
            ),
            Err(Failure::Value { cause: Uncarried::DOUBTFUL_LABEL, .. })
                if self.catalog.failure(&mapping.name, self.mark.position).is_none() =>
            {
                self.outbox.batch.changes.truncate(before);
                return Err(shapes::look_up(&mapping.name));
            }
            Err(Failure::Value { column, cause }) => {
                let name = shape.table.columns.get(column).map_or("", |column| &column.name);
                open.lose(&mapping.name, &format!("its column {name:?} {}", cause.0));
            }
        }
        open.index = change.index;
        Ok(())
    }

    /// Adds an event that comes from a statement.
    pub(super) fn add(&mut self, table: &Arc<Table>, operation: Operation, row: Option<&[Cell]>) {
        if let Some(open) = &mut self.open {
            open.end_run();
            let change = open.change(&self.mark, &self.file, &mut self.outbox, table, operation);
            let after = row.map(|cells| self.outbox.batch.push_row(cells.iter().copied()));
            self.outbox.batch.changes.push(Change { after, ..change });
            open.run += 1;
        }
    }
}
