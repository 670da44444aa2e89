//! A record's headers. Connect writes them through a converter of their own: JSON with no schema, beside Avro too.

use std::sync::Arc;

use wakeline_actors::format::{Header, Records, Undeliverable};
use wakeline_actors::model::{Column, Event, Operation, Table};

use super::{Options, naming, numbers, types};
use crate::format::encoding::Json;
use crate::format::rows::{self, Key, RowWriter};

pub struct Headers(RowWriter);

impl Headers {
    pub fn new(table: &Arc<Table>, options: &Options) -> Self {
        let writer = |column: &Column| {
            let as_in_records = || types::map_column::<Json>(column, options).1;
            numbers::in_header(&column.value_type, options).unwrap_or_else(as_in_records)
        };
        Self(RowWriter::new(&naming::in_json(table, options), table.columns.iter().map(writer)))
    }

    #[inline]
    pub fn push(&mut self, out: &mut Records, event: Event) -> Result<(), Undeliverable> {
        if let Some(other_half) = event.counterpart() {
            let name = if event.operation() == Operation::Delete { "__debezium.newkey" } else { "__debezium.oldkey" };
            let value = out.write(|out| self.0.write_key(out, Key::Of(other_half)))?;
            out.headers.push(Header { name, value, is_json: true });
        }
        if let Some(row) = rows::row_with_fetched_columns(event) {
            let start = out.bytes.len();
            self.0.write_fetched_names(&mut out.bytes, row);
            out.headers.push(Header { name: "__wakeline.fetched", value: start..out.bytes.len(), is_json: true });
        }
        Ok(())
    }
}
