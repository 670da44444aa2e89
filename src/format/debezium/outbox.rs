//! Debezium's outbox router: each row that is inserted becomes a message of the application's own, on a topic that it names.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use wakeline_actors::format::{Encoder, Header, Placement, Record, Records, Span, Undeliverable};
use wakeline_actors::model::{Cell, Event, Operation, Row, Table, TableKind, ValueType};

use super::connect::Schema;
use super::{Options, java, schemas, types};
use crate::format::cells::{CellWriter, Fault};
use crate::format::encoding::Json;
use crate::format::topic::{self, Route};
use crate::format::value::binary;
use crate::format::{json, rows};
use crate::pattern::Pattern;

const ABSENT: Fault = Fault("was left out of the log. Pass the event with `wakeline skip`");
const NO_TOPIC: Fault = Fault("is null or too long, so it names no topic. Pass the event with `wakeline skip`");

#[derive(Clone, Debug)]
pub struct Outbox {
    pub tables: Vec<Pattern>,
    /// These three are columns.
    pub key: String,
    pub payload: String,
    pub route_by: String,
    /// With `{}` for the value of `route_by`. The routes then apply to it.
    pub topic: String,
    pub routes: Vec<Route>,
    pub key_as: Spelling,
    pub payload_as: Spelling,
    pub tombstone_if_empty: bool,
    /// Each column with its header's name.
    pub headers: Vec<(String, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spelling {
    /// The value's own bytes.
    Text,
    /// As Connect's JSON converter writes the column.
    String,
    /// The JSON document that the column holds, or else like `String`.
    Json,
}

impl Outbox {
    pub fn takes(&self, table: &Table) -> bool {
        table.kind == TableKind::Rows && self.tables.iter().any(|pattern| pattern.matches(&table.name.to_string()))
    }

    pub fn encoder(&self, table: &Arc<Table>, options: &Options) -> Box<dyn Encoder> {
        let compile = || {
            let field = |name: &str, spelling, with_schema| Field::new(table, name, spelling, with_schema, options);
            let header = |(column, name): &(String, _)| Ok((field(column, Spelling::Text, false)?, *name));
            Ok(Fields {
                key: field(&self.key, self.key_as, options.has_key_schema())?,
                payload: field(&self.payload, self.payload_as, options.include_schema)?,
                route_by: self
                    .topic
                    .contains("{}")
                    .then(|| field(&self.route_by, Spelling::Text, false))
                    .transpose()?,
                headers: self.headers.iter().map(header).collect::<Result<_, _>>()?,
            })
        };
        Box::new(OutboxEncoder { outbox: self.clone(), fields: compile(), routed: None, has_warned: false })
    }
}

struct Field {
    table: Arc<Table>,
    column: usize,
    spelling: Spelling,
    write_json: CellWriter,
    /// With a schema, what precedes the value.
    opening: Option<String>,
}

impl Field {
    fn new(
        table: &Arc<Table>,
        name: &str,
        spelling: Spelling,
        with_schema: bool,
        options: &Options,
    ) -> Result<Self, Undeliverable> {
        let column = table.columns.iter().position(|column| column.name == name).ok_or_else(|| {
            Undeliverable(format!(
                "the outbox {} has no column {name:?}. Name the right one in the sink's `outbox`",
                table.name
            ))
        })?;
        let described = &table.columns[column];
        let schema = || Schema { optional: described.nullable, ..types::column_schema(described, options) };
        let opening = (with_schema && spelling == Spelling::String).then(|| schemas::opening(schema()));
        Ok(Self {
            table: table.clone(),
            column,
            spelling,
            write_json: types::map_column::<Json>(described, options).1,
            opening,
        })
    }

    fn fail(&self, fault: Fault) -> Undeliverable {
        rows::undeliverable(&self.table, (self.column, fault))
    }

    /// `None` for a null.
    fn write(&mut self, out: &mut Records, row: Row) -> Result<Option<Span>, Undeliverable> {
        match row.cell(self.column) {
            Cell::Value(text) => {
                out.write(|out| self.write_value(out, text)).map(Some).map_err(|fault| self.fail(fault))
            }
            Cell::Null => Ok(None),
            Cell::Absent => Err(self.fail(ABSENT)),
        }
    }

    fn write_value(&mut self, out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
        let (start, value_type) = (out.len(), &self.table.columns[self.column].value_type);
        match (self.spelling, value_type) {
            (Spelling::Text, ValueType::Bytes) => out.extend(binary::bytes(text)?.decode()),
            (Spelling::Text, ValueType::Text | ValueType::Json | ValueType::Uuid | ValueType::Decimal(_)) => {
                out.extend_from_slice(text)
            }
            (Spelling::Text, _) => {
                (self.write_json)(out, text)?;
                if let Ok(unquoted) = serde_json::from_slice::<String>(&out[start..]) {
                    out.splice(start.., unquoted.into_bytes());
                }
            }
            (Spelling::Json, _) if serde_json::from_slice::<IgnoredAny>(text).is_ok() => {
                json::write_document(out, text)
            }
            _ => {
                out.extend(self.opening.iter().flat_map(|opening| opening.bytes()));
                (self.write_json)(out, text)?;
                out.extend(self.opening.is_some().then_some(b'}'));
                java::escape_supplementary_characters(out, start);
            }
        }
        Ok(())
    }

    /// Only JSON can say null and not be a tombstone.
    fn write_null(&self, out: &mut Records) -> Option<Span> {
        let text = self.opening.as_ref().map_or(Cow::Borrowed("null"), |opening| format!("{opening}null}}").into());
        (self.spelling != Spelling::Text).then(|| {
            out.bytes.extend_from_slice(text.as_bytes());
            out.bytes.len() - text.len()..out.bytes.len()
        })
    }
}

struct Fields {
    key: Field,
    payload: Field,
    route_by: Option<Field>,
    headers: Vec<(Field, &'static str)>,
}

struct OutboxEncoder {
    outbox: Outbox,
    fields: Result<Fields, Undeliverable>,
    /// The last value of `route_by`, and its topic.
    routed: Option<(Vec<u8>, Arc<str>)>,
    has_warned: bool,
}

impl Encoder for OutboxEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let is_new =
            matches!(event.operation(), Operation::Insert | Operation::Snapshot) && event.counterpart().is_none();
        let Some(row) = event.after().filter(|_| is_new) else {
            if event.operation() == Operation::Update && !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!(table = %event.table().name, "an outbox's rows are being updated, and only inserts are sent");
            }
            return Ok(());
        };
        let Fields { key, payload, route_by, headers } = self.fields.as_mut().map_err(|lack| lack.clone())?;
        let named =
            route_by.as_mut().map(|field| field.write(out, row)?.ok_or_else(|| field.fail(NO_TOPIC))).transpose()?;
        let named = out.slice(&named.unwrap_or_default());
        let topic = match &self.routed {
            Some((last, topic)) if last == named => topic.clone(),
            _ => {
                let topic = topic::routed(
                    &self.outbox.routes,
                    self.outbox.topic.replace("{}", &String::from_utf8_lossy(named)),
                );
                if let Some(field) = route_by.as_ref().filter(|_| !topic::is_valid(&topic)) {
                    return Err(field.fail(NO_TOPIC));
                }
                self.routed.insert((named.to_vec(), topic.into())).1.clone()
            }
        };
        let (key, first_header) = (key.write(out, row)?, out.headers.len());
        let value = match row.cell(payload.column) {
            Cell::Null | Cell::Value(b"") if self.outbox.tombstone_if_empty => None,
            _ => payload.write(out, row)?.or_else(|| payload.write_null(out)),
        };
        for (field, name) in headers {
            let value = field.write(out, row)?;
            out.headers.extend(value.map(|value| Header { name, value, is_json: false }));
        }
        out.topics.pop_if(|(first, _)| *first == out.records.len());
        if out.topics.last().is_none_or(|(_, last)| *last != topic) {
            out.topics.push((out.records.len(), topic));
        }
        out.records.push(Record { key, value, headers: first_header..out.headers.len(), placement: Placement::ByKey });
        Ok(())
    }
}
