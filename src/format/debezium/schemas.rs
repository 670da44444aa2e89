//! The schemas that `include_schema` puts in front of a table's keys and values.

use memchr::memmem;
use wakeline_actors::model::{Cell, Event, Row, Table, TableKind};

use super::connect::{Kind, Schema};
use super::{SourceInfo, source};
use crate::format::rows::Key;

/// How many columns of the messages table a record shows: the prefix and the content.
pub const MESSAGE_COLUMNS: usize = 2;

/// Each text is `{"schema":…,"payload":`.
pub struct Schemas {
    key: String,
    truncate_key: String,
    value: String,
    /// For a record with a null where `value` allows none, which a Connect consumer would refuse. The catalogue may be
    /// newer than the row.
    lenient_value: String,
    required_columns: Vec<usize>,
    /// Arrays whose items are required.
    required_items: Vec<usize>,
}

impl Schemas {
    /// Takes the optional form of each column's schema.
    pub fn new(table: &Table, origin: &SourceInfo, columns: Vec<Schema>) -> Self {
        let mut fields: Vec<_> = table.columns.iter().map(|column| column.name.clone()).zip(columns).collect();
        let truncate_key = Kind::structure([("__truncate", Kind::Boolean.required())]).required();
        let mut schemas = Self {
            key: String::new(),
            truncate_key: opening(truncate_key),
            value: String::new(),
            lenient_value: String::new(),
            required_columns: Vec::new(),
            required_items: Vec::new(),
        };
        if table.kind == TableKind::Messages {
            fields.truncate(MESSAGE_COLUMNS);
            schemas.key = opening(connector_type(origin, "MessageKey", fields[..1].to_vec()));
            schemas.value = opening(message_value(origin, fields));
            return schemas;
        }

        let topic = schema_name(&format!("{}.{}", origin.name, table.name));
        table.key.iter().for_each(|&column| fields[column].1.optional = false);
        let key = Kind::structure(table.key.iter().map(|&column| fields[column].clone())).required();
        schemas.key = opening(Schema { name: Some(format!("{topic}.Key")), ..key });

        let mut lenient_fields = fields.clone();
        for (index, (column, (_, lenient))) in table.columns.iter().zip(&mut lenient_fields).enumerate() {
            // An old row that holds only its key has nulls in all the other columns.
            if table.whole_before && !column.nullable {
                fields[index].1.optional = false;
                schemas.required_columns.push(index);
            }
            if let Kind::Array(items) = &mut lenient.kind
                && !items.optional
            {
                items.optional = true;
                schemas.required_items.push(index);
            }
        }
        schemas.value = opening(envelope(origin, &topic, fields));
        if !(schemas.required_columns.is_empty() && schemas.required_items.is_empty()) {
            schemas.lenient_value = opening(envelope(origin, &topic, lenient_fields));
        }
        schemas
    }

    pub fn key(&self, key: Key) -> &str {
        match key {
            Key::Of(_) => &self.key,
            Key::Truncate => &self.truncate_key,
        }
    }

    pub fn value(&self, event: Event) -> &str {
        let has_unexpected_null = |row: Row| {
            self.required_columns.iter().any(|&column| !matches!(row.cell(column), Cell::Value(_)))
                || self.required_items.iter().any(|&column| may_hold_null(row.cell(column)))
        };
        let lenient = event.before().into_iter().chain(event.after()).any(has_unexpected_null);
        if lenient { &self.lenient_value } else { &self.value }
    }
}

fn may_hold_null(array: Cell) -> bool {
    matches!(array, Cell::Value(text) if memmem::find(text, b"NULL").is_some())
}

fn opening(schema: Schema) -> String {
    format!(r#"{{"schema":{schema},"payload":"#)
}

/// Debezium names schemas after its default topic, where each UTF-16 unit that Kafka refuses has become `_`.
fn schema_name(topic: &str) -> String {
    let allowed = |character: &char| character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-');
    topic.encode_utf16().map(|unit| char::from_u32(unit.into()).filter(allowed).unwrap_or('_')).collect()
}

fn envelope(origin: &SourceInfo, topic: &str, columns: Vec<(String, Schema)>) -> Schema {
    let row = Schema { name: Some(format!("{topic}.Value")), ..Kind::Struct(columns).optional() };
    let fields = [
        ("before", row.clone()),
        ("after", row),
        ("source", source::schema(origin)),
        ("transaction", transaction()),
        ("op", Kind::String.required()),
        ("ts_ms", Kind::Int64.optional()),
        ("ts_us", Kind::Int64.optional()),
        ("ts_ns", Kind::Int64.optional()),
    ];
    Schema { name: Some(format!("{topic}.Envelope")), version: Some(2), ..Kind::structure(fields).required() }
}

fn message_value(origin: &SourceInfo, columns: Vec<(String, Schema)>) -> Schema {
    let fields = [
        ("op", Kind::String.required()),
        ("ts_ms", Kind::Int64.optional()),
        ("source", source::schema(origin)),
        ("transaction", transaction()),
        ("message", connector_type(origin, "Message", columns)),
    ];
    connector_type(origin, "MessageValue", fields)
}

fn connector_type<N: Into<String>>(
    origin: &SourceInfo,
    name: &str,
    fields: impl IntoIterator<Item = (N, Schema)>,
) -> Schema {
    Kind::structure(fields).logical(format!("io.debezium.connector.{}.{name}", origin.connector)).required()
}

fn transaction() -> Schema {
    let fields = [
        ("id", Kind::String.required()),
        ("total_order", Kind::Int64.required()),
        ("data_collection_order", Kind::Int64.required()),
    ];
    Kind::structure(fields).logical("event.block")
}
