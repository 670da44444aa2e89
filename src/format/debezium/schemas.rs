//! The Connect schemas of a table's keys and values.

use memchr::memmem;
use wakeline_actors::model::{Cell, Event, Row, Table, TableKind};

use super::connect::{Kind, Schema};
use super::{Options, SourceInfo, source, types};
use crate::format::rows::Key;
use crate::format::topic;

/// How many columns of the messages table a record shows: the prefix and the content.
pub const MESSAGE_COLUMNS: usize = 2;

pub struct TableSchemas {
    pub key: Schema,
    pub value: Schema,
    /// The fields of a row in `value`.
    pub columns: Vec<(String, Schema)>,
    namespace: String,
}

impl TableSchemas {
    pub fn in_json(table: &Table, options: &Options, origin: &SourceInfo) -> Self {
        Self::new(table, options, origin, topic::sanitize(&format!("{}.{}", origin.name, table.name)))
    }

    pub fn new(table: &Table, options: &Options, origin: &SourceInfo, namespace: String) -> Self {
        let mut columns: Vec<_> =
            table.columns.iter().map(|column| (column.name.clone(), types::column_schema(column, options))).collect();
        if table.kind == TableKind::Messages {
            columns.truncate(MESSAGE_COLUMNS);
            let key = connector_type(origin, "MessageKey", columns[..1].to_vec());
            return Self { key, value: message_value(origin, columns.clone()), columns, namespace };
        }
        for (index, (column, (_, schema))) in table.columns.iter().zip(&mut columns).enumerate() {
            // An old row that holds only its key has nulls in all the other columns.
            schema.optional = !table.key.contains(&index) && (column.nullable || !table.whole_before);
        }
        let key = Kind::structure(table.key.iter().map(|&column| columns[column].clone())).required();
        let key = Schema { name: Some(format!("{namespace}.Key")), ..key };
        Self { key, value: envelope(origin, &namespace, columns.clone()), columns, namespace }
    }
}

/// What `include_schema` puts in front of keys and values. Each text is `{"schema":…,"payload":`.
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
    pub fn new(table: &Table, options: &Options, origin: &SourceInfo) -> Self {
        let TableSchemas { key, value, mut columns, namespace } = TableSchemas::in_json(table, options, origin);
        let mut schemas = Self {
            key: opening(key),
            truncate_key: opening(Kind::structure([("__truncate", Kind::Boolean.required())]).required()),
            value: opening(value),
            lenient_value: String::new(),
            required_columns: Vec::new(),
            required_items: Vec::new(),
        };
        for (index, (_, lenient)) in columns.iter_mut().enumerate() {
            if !lenient.optional && !table.key.contains(&index) {
                lenient.optional = true;
                schemas.required_columns.push(index);
            }
            if let Kind::Array(items) = &mut lenient.kind
                && !items.optional
            {
                items.optional = true;
                schemas.required_items.push(index);
            }
        }
        if !(schemas.required_columns.is_empty() && schemas.required_items.is_empty()) {
            schemas.lenient_value = opening(envelope(origin, &namespace, columns));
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

fn envelope(origin: &SourceInfo, namespace: &str, columns: Vec<(String, Schema)>) -> Schema {
    let row = Schema { name: Some(format!("{namespace}.Value")), ..Kind::Struct(columns).optional() };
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
    Schema { name: Some(format!("{namespace}.Envelope")), version: Some(2), ..Kind::structure(fields).required() }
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
