//! Puts an event's key, envelope and headers together.

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Header, Records, Undeliverable};
use wakeline_actors::model::{Column, Event, Operation, Table};

use super::placeholder::placeholder;
use super::schemas::{MESSAGE_COLUMNS, Schemas};
use super::source::{Clock, SourceWriter};
use super::{Options, SourceInfo, java, numbers, types};
use crate::format::cells::Fault;
use crate::format::json;
use crate::format::rows::{self, Key, RowWriter};

pub struct DebeziumEncoder {
    rows: RowWriter,
    /// For the keys in headers, where they differ from those of records.
    header_rows: Option<RowWriter>,
    /// By column.
    placeholders: Vec<Result<String, Fault>>,
    /// Only with `include_schema`.
    schemas: Option<Schemas>,
    source: SourceWriter,
    clock: Clock,
    tombstones: bool,
}

impl DebeziumEncoder {
    pub fn new(table: &Arc<Table>, options: &Options, origin: &SourceInfo) -> Self {
        let (schemas, writers): (Vec<_>, Vec<_>) =
            table.columns.iter().map(|column| types::map_column(column, options)).unzip();
        let value_types = table.columns.iter().map(|column| &column.value_type);
        let in_header = |column: &Column| numbers::in_header(&column.value_type, options.decimals);
        let header_writer = |column| in_header(column).unwrap_or_else(|| types::map_column(column, options).1);
        let headers_differ = table.key.iter().any(|&column| in_header(&table.columns[column]).is_some());
        Self {
            rows: RowWriter::new(table, writers),
            header_rows: headers_differ.then(|| RowWriter::new(table, table.columns.iter().map(header_writer))),
            placeholders: value_types
                .zip(&schemas)
                .map(|(value_type, schema)| placeholder(value_type, schema))
                .collect(),
            schemas: options.include_schema.then(|| Schemas::new(table, origin, schemas)),
            source: SourceWriter::new(table, origin),
            clock: Clock::default(),
            tombstones: options.tombstones,
        }
    }

    #[inline]
    fn write_key(&mut self, out: &mut Vec<u8>, key: Key) -> Result<(), Undeliverable> {
        let start = out.len();
        if let Some(schemas) = &self.schemas {
            out.extend_from_slice(schemas.key(key).as_bytes());
        }
        self.rows.write_key(out, key)?;
        if self.schemas.is_some() {
            out.push(b'}');
        }
        java::escape_supplementary_characters(out, start);
        Ok(())
    }

    #[inline]
    fn write_value(&mut self, out: &mut Vec<u8>, event: Event, now_us: i64) -> Result<(), Undeliverable> {
        if let Some(schemas) = &self.schemas {
            out.extend_from_slice(schemas.value(event).as_bytes());
        }
        match event.operation() {
            Operation::Insert => self.write_change(out, event, b'c', now_us),
            Operation::Update => self.write_change(out, event, b'u', now_us),
            Operation::Delete => self.write_change(out, event, b'd', now_us),
            Operation::Truncate => self.write_change(out, event, b't', now_us),
            Operation::Snapshot => self.write_change(out, event, b'r', now_us),
            Operation::Message => self.write_message(out, event, now_us),
            Operation::Gap => unreachable!("the gaps table has a native encoder"),
        }?;
        if self.schemas.is_some() {
            out.push(b'}');
        }
        Ok(())
    }

    fn write_change(&mut self, out: &mut Vec<u8>, event: Event, op: u8, now_us: i64) -> Result<(), Undeliverable> {
        out.extend_from_slice(br#"{"before":"#);
        self.rows.write_row(out, event.before(), |_| Ok(Some(b"null")))?;
        out.extend_from_slice(br#","after":"#);
        self.rows.write_row(out, event.after(), |column| match &self.placeholders[column] {
            Ok(placeholder) => Ok(Some(placeholder.as_bytes())),
            Err(fault) => Err(*fault),
        })?;
        self.source.write(out, event);
        out.extend_from_slice(br#","op":"#);
        out.extend_from_slice(&[b'"', op, b'"']);
        out.extend_from_slice(self.clock.text(now_us));
        out.push(b'}');
        Ok(())
    }

    fn write_message(&mut self, out: &mut Vec<u8>, event: Event, now_us: i64) -> Result<(), Undeliverable> {
        out.extend_from_slice(br#"{"op":"m","ts_ms":"#);
        json::write_integer(out, now_us.div_euclid(1000));
        self.source.write(out, event);
        out.extend_from_slice(br#","message":"#);
        self.rows.write_columns(out, event.after(), 0..MESSAGE_COLUMNS, |_| Ok(Some(b"null")))?;
        out.push(b'}');
        Ok(())
    }

    /// Headers never carry a schema: Connect writes them through a converter of their own.
    #[inline]
    fn write_headers(&mut self, out: &mut Records, event: Event) -> Result<(), Undeliverable> {
        if let Some(other_half) = event.counterpart() {
            let name = if event.operation() == Operation::Delete { "__debezium.newkey" } else { "__debezium.oldkey" };
            let rows = self.header_rows.as_mut().unwrap_or(&mut self.rows);
            let value = out.write(|out| rows.write_key(out, Key::Of(other_half)))?;
            out.headers.push(Header { name, value, is_json: true });
        }
        if let Some(row) = rows::row_with_fetched_columns(event) {
            let start = out.bytes.len();
            self.rows.write_fetched_names(&mut out.bytes, row);
            out.headers.push(Header { name: "__wakeline.fetched", value: start..out.bytes.len(), is_json: true });
        }
        Ok(())
    }
}

impl Encoder for DebeziumEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let key = self.rows.key(event).map(|key| out.write(|out| self.write_key(out, key))).transpose()?;
        let now_us = out.now_us;
        let value = out.write(|out| self.write_value(out, event, now_us))?;
        let first_header = out.headers.len();
        self.write_headers(out, event)?;
        rows::push_records(out, event.operation(), key, value, first_header, self.tombstones);
        Ok(())
    }
}
