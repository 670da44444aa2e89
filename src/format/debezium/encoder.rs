//! Puts an event's key, envelope and headers together, in JSON.

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Records, Undeliverable};
use wakeline_actors::model::{Event, Operation, Table};

use super::binlog::Either;
use super::ending::Ending;
use super::naming::{self, Naming};
use super::placeholder::Placeholders;
use super::schemas::{MESSAGE_COLUMNS, Schemas};
use super::source::{self, Clock, SourceWriter};
use super::transaction::Block;
use super::{Options, SourceInfo, java, types};
use crate::format::encoding::Json;
use crate::format::json;
use crate::format::rows::{Key, RowWriter};

pub struct DebeziumEncoder {
    rows: RowWriter,
    ending: Ending,
    placeholders: Placeholders,
    /// Each only if keys, or values, are sent with their schema.
    key_schemas: Option<Arc<Schemas>>,
    schemas: Option<Arc<Schemas>>,
    /// What takes the place of a key's closing brace.
    key_end: Option<String>,
    transaction: Block,
    source: Either<SourceWriter, Json>,
    clock: Clock,
}

impl DebeziumEncoder {
    pub fn new(table: &Arc<Table>, options: &Options, origin: &SourceInfo) -> Self {
        let (schemas, writers): (Vec<_>, Vec<_>) =
            table.columns.iter().map(|column| types::map_column::<Json>(column, options)).unzip();
        let openings = (options.include_schema || options.has_key_schema())
            .then(|| Arc::new(Schemas::new(table, options, origin)));
        Self {
            rows: RowWriter::new(&naming::in_json(table, options), writers),
            ending: Ending::new(table, options, origin),
            placeholders: Placeholders::new::<Json>(table, &schemas),
            schemas: openings.clone().filter(|_| options.include_schema),
            key_schemas: openings.filter(|_| options.has_key_schema()),
            key_end: Naming::new(table, options, origin, false)
                .key_field
                .map(|(name, value)| format!(",{}:{}}}", json::string(&name), json::string(&value))),
            transaction: Block::new(options.transaction_metadata),
            source: Either::new(table, origin, SourceWriter::new),
            clock: Clock::default(),
        }
    }

    #[inline]
    fn write_key(&mut self, out: &mut Vec<u8>, key: Key) -> Result<(), Undeliverable> {
        let start = out.len();
        if let Some(schemas) = &self.key_schemas {
            out.extend_from_slice(schemas.key(key).as_bytes());
        }
        self.rows.write_key(out, key)?;
        if let (Some(end), Key::Of(_)) = (&self.key_end, key) {
            out.pop();
            out.extend_from_slice(end.as_bytes());
        }
        if self.key_schemas.is_some() {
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
        match (event.operation(), &self.ending.flat) {
            (Operation::Message, _) => self.write_message(out, event, now_us)?,
            (operation, None) => self.write_change(out, event, op(operation), now_us)?,
            (operation, Some(flat)) => {
                let absent = |column| {
                    if operation == Operation::Delete { Ok(Some(&b"null"[..])) } else { self.placeholders.get(column) }
                };
                self.rows.write_row(out, event.keyed_row(), absent)?;
                flat.extend_row::<Json>(out, event, now_us);
            }
        }
        if self.schemas.is_some() {
            out.push(b'}');
        }
        Ok(())
    }

    fn write_change(&mut self, out: &mut Vec<u8>, event: Event, op: u8, now_us: i64) -> Result<(), Undeliverable> {
        out.extend_from_slice(br#"{"before":"#);
        self.rows.write_row(out, event.before(), |_| Ok(Some(b"null")))?;
        out.extend_from_slice(br#","after":"#);
        self.rows.write_row(out, event.after(), |column| self.placeholders.get(column))?;
        self.source.write(out, event, SourceWriter::write);
        self.transaction.write::<Json>(out, event);
        out.extend_from_slice(br#","op":"#);
        out.extend_from_slice(&[b'"', op, b'"']);
        out.extend_from_slice(self.clock.bytes(now_us, source::write_clock));
        out.push(b'}');
        Ok(())
    }

    fn write_message(&mut self, out: &mut Vec<u8>, event: Event, now_us: i64) -> Result<(), Undeliverable> {
        out.extend_from_slice(br#"{"op":"m","ts_ms":"#);
        json::write_integer(out, now_us.div_euclid(1000));
        self.source.write(out, event, SourceWriter::write);
        self.transaction.write::<Json>(out, event);
        out.extend_from_slice(br#","message":"#);
        self.rows.write_columns(out, event.after(), 0..MESSAGE_COLUMNS, |_| Ok(Some(b"null")))?;
        out.push(b'}');
        Ok(())
    }
}

#[inline]
pub fn op(operation: Operation) -> u8 {
    op_text(operation).as_bytes()[0]
}

#[inline]
pub fn op_text(operation: Operation) -> &'static str {
    match operation {
        Operation::Insert => "c",
        Operation::Update => "u",
        Operation::Delete => "d",
        Operation::Truncate => "t",
        Operation::Snapshot => "r",
        Operation::Message => "m",
        Operation::Gap | Operation::SchemaChange => unreachable!("their tables have native encoders"),
        Operation::Begin | Operation::Commit | Operation::Relation => unreachable!("markers are passed over"),
    }
}

impl Encoder for DebeziumEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        if event.operation().is_marker() {
            return Ok(());
        }
        let key = Key::of(event).map(|key| out.write(|out| self.write_key(out, key))).transpose()?;
        let now_us = out.now_us;
        let value =
            self.ending.has_value(event)?.then(|| out.write(|out| self.write_value(out, event, now_us))).transpose()?;
        self.ending.push_records(out, event, key, value)
    }
}
