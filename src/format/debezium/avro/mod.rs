//! What Debezium 3 emits through Confluent's Avro converter.

mod schemas;
mod source;

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Format, Records, Undeliverable, WireSchema};
use wakeline_actors::model::{Event, Table};

use super::binlog::Either;
use super::headers::Headers;
use super::placeholder::Placeholders;
use super::schemas::TableSchemas;
use super::source::Clock;
use super::{Options, SourceInfo, encoder, is_native, types};
use crate::format::avro::binary::{self, Avro};
use crate::format::avro::rows::RowWriter;
use crate::format::avro::{Layout, NativeAvro, names};
use crate::format::rows;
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
        Self { options: Options { include_schema: false, is_mysql: origin.reads_binlog(), ..options }, origin, native }
    }

    fn layout(&self, table: &Table) -> Layout {
        if is_native(table) {
            return self.native.layout(table);
        }
        let namespace = names::namespace(&self.origin.name, &table.name);
        let connect = TableSchemas::new(table, &self.options, &self.origin, namespace);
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
        let (schemas, writers): (Vec<_>, _) =
            table.columns.iter().map(|column| types::map_column::<Avro>(column, &self.options)).unzip();
        Box::new(DebeziumAvroEncoder {
            rows: RowWriter::new(table, &self.layout(table), writers, ids),
            placeholders: Placeholders::new::<Avro>(table, &schemas),
            headers: Headers::new(table, &self.options),
            source: Either::new(table, &self.origin, SourceWriter::new),
            clock: Clock::default(),
            tombstones: self.options.tombstones,
        })
    }

    fn wire_schemas(&self, table: &Table, topic: &str) -> Vec<WireSchema> {
        self.layout(table).wire_schemas(table, topic)
    }

    fn key_signature(&self, table: &Table) -> String {
        if is_native(table) {
            return self.native.key_signature(table);
        }
        let spellings = types::key_spellings(table, &self.options);
        self.layout(table).key_signature(&spellings)
    }

    fn unreadable(&self, reader: &Table, writer: &Table) -> Vec<(String, String)> {
        self.layout(reader).unreadable(reader, &self.layout(writer))
    }
}

struct DebeziumAvroEncoder {
    rows: RowWriter,
    placeholders: Placeholders,
    headers: Headers,
    source: Either<SourceWriter, Avro>,
    clock: Clock,
    tombstones: bool,
}

impl DebeziumAvroEncoder {
    #[inline]
    fn write_value(&mut self, out: &mut Vec<u8>, event: Event, now_us: i64) -> Result<(), Undeliverable> {
        self.rows.begin_value(out);
        let op = encoder::op(event.operation());
        if let (b'm', Some(message)) = (op, event.after()) {
            binary::write_bytes(out, &[op]);
            source::write_millis(out, now_us);
            self.source.write(out, event, SourceWriter::write);
            return self.rows.write_row(out, message, |_| Ok(None));
        }
        self.rows.write_optional_row(out, event.before(), |_| Ok(None))?;
        self.rows.write_optional_row(out, event.after(), |column| self.placeholders.get(column))?;
        self.source.write(out, event, SourceWriter::write);
        binary::write_bytes(out, &[op]);
        out.extend_from_slice(self.clock.bytes(now_us, source::write_clock));
        Ok(())
    }
}

impl Encoder for DebeziumAvroEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let key = self.rows.write_key(out, event)?;
        let now_us = out.now_us;
        let value = out.write(|out| self.write_value(out, event, now_us))?;
        let first_header = out.headers.len();
        self.headers.push(out, event)?;
        rows::push_records(out, event.operation(), key, value, first_header, self.tombstones);
        Ok(())
    }
}
