//! What is written is decoded by apache-avro, with the schema that each record's id names.

mod debezium;
mod evolution;
mod keys;
mod native;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Datum;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use num_bigint::BigInt;
use serde_json::{Value, json};
use wakeline_actors::format::{Format, Span};
use wakeline_actors::model::{Column, Operation, Origin, Table, Transaction, ValueType};

use super::{DebeziumAvro, NativeAvro};
use crate::format::debezium::Options;
use crate::format::testing::*;

/// Fills all four bytes, so that their order is checked.
const FIRST_ID: u32 = 0x0102_0304;

fn native_avro() -> NativeAvro {
    NativeAvro::new("cdc")
}

fn debezium_avro(options: Options) -> DebeziumAvro {
    DebeziumAvro::new(options, origin())
}

#[derive(Debug, PartialEq)]
struct Decoded {
    /// Null where there is none.
    key: Value,
    value: Value,
    headers: Vec<(&'static str, String, bool)>,
    broadcast: bool,
}

fn value_schema(format: &dyn Format, table: &Table) -> String {
    format.wire_schemas(table, "topic").remove(0).text
}

#[track_caller]
fn parse_schema(text: &str) -> apache_avro::Schema {
    apache_avro::Schema::parse_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// With a `reader`, values are resolved to the schema that it has.
fn try_decode(events: &Events, format: &dyn Format, reader: Option<&Table>) -> Result<Vec<Decoded>, String> {
    let schemas = format.wire_schemas(&events.batch.tables[0], "topic");
    let out = events.try_write(format, &(FIRST_ID..).take(schemas.len()).collect::<Vec<_>>())?;
    let reader = reader.map(|table| parse_schema(&value_schema(format, table)));
    let decode = |span: &Option<Span>, subjects: &[&str], reader: Option<&apache_avro::Schema>| {
        let Some(span) = span else { return Value::Null };
        let (&[0, a, b, c, d], mut body) = out.slice(span).split_first_chunk().unwrap() else { panic!("no frame") };
        let wire = &schemas[(u32::from_be_bytes([a, b, c, d]) - FIRST_ID) as usize];
        assert!(subjects.contains(&wire.subject.as_str()), "{}", wire.subject);
        let writer = parse_schema(&wire.text);
        let decoder = GenericDatumReader::builder(&writer).maybe_reader_schema(reader).build().unwrap();
        let datum = decoder.read_value(&mut body).unwrap_or_else(|error| panic!("{error}: {}", wire.text));
        assert!(body.is_empty(), "bytes are left over");
        as_json(datum)
    };
    let decoded = out.records.iter().map(|record| Decoded {
        key: decode(&record.key, &["topic-key", "topic-truncate"], None),
        value: decode(&record.value, &["topic-value"], reader.as_ref()),
        headers: headers(&out, record),
        broadcast: record.placement == wakeline_actors::format::Placement::Everywhere,
    });
    Ok(decoded.collect())
}

#[track_caller]
fn decode<const N: usize>(events: &Events, format: &dyn Format) -> [Decoded; N] {
    try_decode(events, format, None).expect("deliverable events").try_into().expect("that many records")
}

/// A keyless table with the column `v`, and an insert of each cell.
fn inserts(column: Column, cells: &[&str]) -> Events {
    let table = Table { columns: vec![Column { name: "v".into(), ..column }], key: vec![], ..orders() };
    cells.iter().fold(Events::of(table), |events, cell| events.insert(&[cell]))
}

fn column(value_type: ValueType) -> Column {
    Column::new("v", "", value_type)
}

/// As Connect's JSON has them: bytes and a decimal's unscaled value in base64, and counts for dates and times.
fn as_json(datum: Datum) -> Value {
    match datum {
        Datum::Null => Value::Null,
        Datum::Boolean(value) => value.into(),
        Datum::Int(value) | Datum::Date(value) | Datum::TimeMillis(value) => value.into(),
        Datum::Long(value)
        | Datum::TimeMicros(value)
        | Datum::TimestampMillis(value)
        | Datum::TimestampMicros(value)
        | Datum::LocalTimestampMicros(value) => value.into(),
        Datum::Float(value) => as_json(Datum::Double(value.into())),
        Datum::Double(value) if value.is_finite() => value.into(),
        Datum::Double(value) => value.to_string().replace("inf", "Infinity").into(),
        Datum::Bytes(bytes) => STANDARD.encode(bytes).into(),
        Datum::Decimal(decimal) => STANDARD.encode(Vec::try_from(decimal).unwrap()).into(),
        Datum::String(text) | Datum::Enum(_, text) => text.into(),
        Datum::Uuid(uuid) => uuid.to_string().into(),
        Datum::Union(_, value) => as_json(*value),
        Datum::Array(items) => items.into_iter().map(as_json).collect(),
        Datum::Record(fields) => fields.into_iter().map(|(name, value)| (name, as_json(value))).collect(),
        other => panic!("no format writes {other:?}"),
    }
}

fn unscaled(digits: &str) -> Value {
    json!(STANDARD.encode(digits.parse::<BigInt>().unwrap().to_signed_bytes_be()))
}

impl From<Printed> for Decoded {
    fn from(Printed { key, value, headers, broadcast }: Printed) -> Self {
        let [key, value] =
            [key, value].map(|json| json.map_or(Value::Null, |json| serde_json::from_str(&json).unwrap()));
        Self { key, value, headers, broadcast }
    }
}

/// Of a table with the columns of [`orders`], in a transaction, a replicated one and none.
fn every_operation(table: Table) -> Events {
    let origin = Some(Origin { name: "east".into(), commit: 77 }.into());
    Events::of(table)
        .insert(&["1", "é\n"])
        .push(Operation::Update, &["1", "a"], &["1", NULL])
        .push(Operation::Update, &[], &["1", ABSENT])
        .fetched(1, "large")
        .within(Transaction { origin, previous_end: 0, ..transaction() })
        .push(Operation::Delete, &["1", "a"], &["2", "a"])
        .push(Operation::Insert, &["1", "a"], &["2", "a"])
        .push(Operation::Truncate, &[], &[])
        .within(Transaction { id: 0, synthetic: true, ..transaction() })
        .push(Operation::Snapshot, &[], &["3", ""])
}

fn message() -> Events {
    Events::of(Table::messages()).push(Operation::Message, &[], &["audit", r"\x6869", "t"])
}
