//! What Debezium 3 emits through Confluent's Avro converter.

mod schemas;
mod source;

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Format, Records, Undeliverable, WireSchema};
use wakeline_actors::model::{Event, Table};

use super::binlog::Either;
use super::ending::Ending;
use super::naming::Naming;
use super::placeholder::Placeholders;
use super::schemas::TableSchemas;
use super::source::Clock;
use super::transaction::Block;
use super::{Options, SourceInfo, encoder, is_native, side, types};
use crate::format::avro::binary::{self, Avro};
use crate::format::avro::rows::{RowWriter, frame};
use crate::format::avro::{Layout, NativeAvro};
use source::SourceWriter;

pub struct DebeziumAvro {
    options: Options,
    origin: SourceInfo,
    /// For the side streams that Debezium has no form for.
    native: NativeAvro,
}

impl DebeziumAvro {
    pub fn new(options: Options, origin: SourceInfo) -> Self {
        let native = NativeAvro::new(&origin.name).without_id_headers();
        // The registry holds the schemas.
        Self {
            options: Options {
                include_schema: false,
                include_key_schema: None,
                is_mysql: origin.reads_binlog(),
                ..options
            },
            origin,
            native,
        }
    }

    fn layout(&self, table: &Table) -> Layout {
        if is_native(table) {
            return self.native.layout(table);
        }
        if let Some([key, value]) = side::schemas(table, &self.origin) {
            return Layout { key: Some(schemas::convert(&key)), value: schemas::convert(&value), columns: Vec::new() };
        }
        let connect = TableSchemas::new(table, &self.options, &self.origin, true);
        Layout {
            key: (!table.key.is_empty()).then(|| schemas::convert(&connect.key)),
            value: schemas::convert(&connect.value),
            columns: connect.columns.iter().map(|(name, schema)| schemas::field(name, schema)).collect(),
        }
    }
}

impl Format for DebeziumAvro {
    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder> {
        if is_native(table) {
            return self.native.encoder(table, ids);
        }
        if let Some(schemas) = side::schemas(table, &self.origin) {
            let frames = [ids.get(1), ids.first()].map(|id| (frame(id).to_vec(), ""));
            return Box::new(side::SideEncoder::<Avro>::new(&self.origin, schemas, frames));
        }
        let (schemas, writers): (Vec<_>, _) =
            table.columns.iter().map(|column| types::map_column::<Avro>(column, &self.options)).unzip();
        Box::new(DebeziumAvroEncoder {
            rows: RowWriter::new(table, &self.layout(table), writers, ids),
            placeholders: Placeholders::new::<Avro>(table, &schemas),
            ending: Ending::new(table, &self.options, &self.origin),
            key_end: Naming::new(table, &self.options, &self.origin, true)
                .key_field
                .map(|(_, value)| binary::string(&value)),
            transaction: Block::new(self.options.transaction_metadata),
            source: Either::new(table, &self.origin, SourceWriter::new),
            clock: Clock::default(),
        })
    }

    fn wire_schemas(&self, table: &Table, topic: &str) -> Vec<WireSchema> {
        self.layout(table).wire_schemas(table, topic)
    }

    fn key_signature(&self, table: &Table) -> String {
        if is_native(table) {
            return self.native.key_signature(table);
        }
        let spellings = self.options.key_spellings(table, &Naming::new(table, &self.options, &self.origin, true));
        self.layout(table).key_signature(&spellings)
    }

    fn unreadable(&self, reader: &Table, writer: &Table) -> Vec<(String, String)> {
        self.layout(reader).unreadable(reader, &self.layout(writer))
    }
}

struct DebeziumAvroEncoder {
    rows: RowWriter,
    placeholders: Placeholders,
    ending: Ending,
    /// The field that a merge adds to each key.
    key_end: Option<Vec<u8>>,
    transaction: Block,
    source: Either<SourceWriter, Avro>,
    clock: Clock,
}

impl DebeziumAvroEncoder {
    #[inline]
    fn write_value(&mut self, out: &mut Vec<u8>, event: Event, now_us: i64) -> Result<(), Undeliverable> {
        self.rows.begin_value(out);
        let op = encoder::op(event.operation());
        if let Some((flat, row)) = self.ending.flat.as_ref().zip(event.keyed_row()) {
            self.rows.write_row(
                out,
                row,
                |column| if op == b'd' { Ok(None) } else { self.placeholders.get(column) },
            )?;
            flat.extend_row::<Avro>(out, event, now_us);
            return Ok(());
        }
        if let (b'm', Some(message)) = (op, event.after()) {
            binary::write_bytes(out, &[op]);
            source::write_millis(out, now_us);
            self.source.write(out, event, SourceWriter::write);
            self.transaction.write::<Avro>(out, event);
            return self.rows.write_row(out, message, |_| Ok(None));
        }
        self.rows.write_optional_row(out, event.before(), |_| Ok(None))?;
        self.rows.write_optional_row(out, event.after(), |column| self.placeholders.get(column))?;
        self.source.write(out, event, SourceWriter::write);
        self.transaction.write::<Avro>(out, event);
        binary::write_bytes(out, &[op]);
        out.extend_from_slice(self.clock.bytes(now_us, source::write_clock));
        Ok(())
    }
}

impl Encoder for DebeziumAvroEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        if event.operation().is_marker() {
            return Ok(());
        }
        let mut key = self.rows.write_key(out, event)?;
        if let Some((key, end)) = key.as_mut().zip(self.key_end.as_ref()).filter(|_| event.keyed_row().is_some()) {
            out.bytes.extend_from_slice(end);
            key.end = out.bytes.len();
        }
        let now_us = out.now_us;
        let value =
            self.ending.has_value(event)?.then(|| out.write(|out| self.write_value(out, event, now_us))).transpose()?;
        self.ending.push_records(out, event, key, value)
    }
}
