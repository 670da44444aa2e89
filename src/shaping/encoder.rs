//! A format that is given shaped tables and rows.

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Format, Records, Undeliverable, WireSchema};
use wakeline_actors::model::{Batch, Cell, Event, Operation, Row, RowId, Table};
use wakeline_actors::shaping::Shaping;

use super::disguise::Rewrite;
use super::{Disguise, Shape, Shapes};

pub struct Shaped {
    pub format: Box<dyn Format>,
    pub shapes: Arc<Shapes>,
}

impl Shaped {
    /// A table that cannot be shaped is held before any row is encoded, so until then any description will do.
    fn view(&self, table: &Table) -> Table {
        self.shapes.view(table).unwrap_or_else(|_| table.clone())
    }
}

impl Format for Shaped {
    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder> {
        let Some(Shape { table: view, origins }) = self.shapes.shape(table).expect("the engine has held it otherwise")
        else {
            return self.format.encoder(table, ids);
        };
        let origin = |(index, disguise): (usize, Option<Disguise>)| {
            (index, disguise.map(|disguise| disguise.rewrite(&table.columns[index])))
        };
        let view = Arc::new(view);
        let (inner, origins) = (self.format.encoder(&view, ids), origins.into_iter().map(origin).collect());
        Box::new(ShapingEncoder { inner, view, origins, scratch: Batch::default() })
    }

    fn wire_schemas(&self, table: &Table, topic: &str) -> Vec<WireSchema> {
        self.format.wire_schemas(&self.view(table), topic)
    }

    fn key_signature(&self, table: &Table) -> String {
        let Ok(Some(shape)) = self.shapes.shape(table) else { return self.format.key_signature(table) };
        let mut signature = self.format.key_signature(&shape.table).into_bytes();
        // What a hash makes of one known value tells its method and its key from others.
        for (index, disguise) in shape.table.key.iter().map(|&key| &shape.origins[key]) {
            disguise
                .as_ref()
                .map(|disguise| disguise.rewrite(&table.columns[*index])(Some(b"wakeline"), &mut signature));
        }
        String::from_utf8_lossy_owned(signature)
    }

    fn marks_transactions(&self) -> bool {
        self.format.marks_transactions()
    }

    fn unreadable(&self, reader: &Table, writer: &Table) -> Vec<(String, String)> {
        // The engine judges views.
        self.format.unreadable(reader, writer)
    }
}

struct ShapingEncoder {
    inner: Box<dyn Encoder>,
    view: Arc<Table>,
    origins: Vec<(usize, Option<Rewrite>)>,
    /// Holds the one event that is being encoded.
    scratch: Batch,
}

impl ShapingEncoder {
    fn copy(&mut self, row: Row) -> RowId {
        let copy = self.scratch.begin_row();
        for (origin, rewrite) in &mut self.origins {
            match (row.cell(*origin), rewrite) {
                (cell @ Cell::Absent, _) | (cell, None) => self.scratch.push_cell(cell),
                (cell, Some(rewrite)) => {
                    let value = if let Cell::Value(value) = cell { Some(value) } else { None };
                    let Ok(()) = self.scratch.write_cell(|out| Ok::<_, !>(rewrite(value, out)));
                }
            }
        }
        for fetched in row.fetched_columns() {
            let column = self.origins.iter().position(|(origin, _)| *origin == fetched);
            column.into_iter().for_each(|column| self.scratch.mark_fetched(copy, column));
        }
        copy
    }
}

impl Encoder for ShapingEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        self.scratch.clear_events();
        let [before, after] = event.both_rows().map(|row| row.map(|row| self.copy(row)));
        self.scratch.push_like(event, &self.view, [before, after]);
        if !self.scratch.event(0).changes_key() {
            return self.inner.encode(self.scratch.event(0), out);
        }
        // The engine has split all others, but this one was spooled before `table_keys` chose its key.
        [Operation::Delete, Operation::Insert].into_iter().try_for_each(|half| {
            self.scratch.changes[0].operation = half;
            self.inner.encode(self.scratch.event(0), out)
        })
    }
}
