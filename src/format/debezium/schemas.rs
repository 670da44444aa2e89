//! The Connect schemas of a table's keys and values.

use memchr::memmem;
use wakeline_actors::model::{Cell, Column, Event, Row, Table, TableKind};

use super::connect::{Kind, Schema};
use super::naming::Naming;
use super::{Options, SourceInfo, source, types};
use crate::format::rows::Key;

/// How many columns of the messages table a record shows: the prefix and the content.
pub const MESSAGE_COLUMNS: usize = 2;

pub struct TableSchemas {
    pub key: Schema,
    pub value: Schema,
    /// The fields of a row in `value`.
    pub columns: Vec<(String, Schema)>,
    pub naming: Naming,
}

impl TableSchemas {
    pub fn new(table: &Table, options: &Options, origin: &SourceInfo, is_avro: bool) -> Self {
        let naming = Naming::new(table, options, origin, is_avro);
        let field = |column: &Column| (naming.column(&column.name), types::column_schema(column, options));
        let mut columns: Vec<_> = table.columns.iter().map(field).collect();
        if table.kind == TableKind::Messages {
            columns.truncate(MESSAGE_COLUMNS);
            let key = connector_type(origin, "MessageKey", columns[..1].to_vec());
            return Self { key, value: message_value(origin, columns.clone()), columns, naming };
        }
        let is_chosen = options.chosen_keys.iter().any(|pattern| pattern.matches(&table.name.to_string()));
        for (index, (column, (_, schema))) in table.columns.iter().zip(&mut columns).enumerate() {
            // An old row that holds only its key has nulls in all the other columns.
            schema.optional = if table.key.contains(&index) {
                is_chosen && column.nullable
            } else {
                column.nullable || !table.whole_before
            };
        }
        let added = naming.key_field.iter().map(|(name, _)| (naming.added(name), Kind::String.required()));
        let key = Kind::structure(table.key.iter().map(|&column| columns[column].clone()).chain(added)).required();
        let key = Schema { name: Some(format!("{}.Key", naming.namespace)), ..key };
        Self { key, value: value(options, origin, &naming, columns.clone()), columns, naming }
    }
}

fn value(options: &Options, origin: &SourceInfo, naming: &Naming, mut columns: Vec<(String, Schema)>) -> Schema {
    let Some(flat) = &options.flat else { return envelope(origin, &naming.namespace, columns) };
    columns.extend(flat.added_fields().map(|(name, schema)| (naming.added(name), schema)));
    Schema { name: Some(format!("{}.Value", naming.namespace)), ..Kind::Struct(columns).required() }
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
        let TableSchemas { key, value, mut columns, naming } = TableSchemas::new(table, options, origin, false);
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
            schemas.lenient_value = opening(self::value(options, origin, &naming, columns));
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

pub fn opening(schema: Schema) -> String {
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
