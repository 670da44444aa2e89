//! Connect schemas, against the recorded ones where there are any.

use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use wakeline_actors::model::ValueType::{self, *};
use wakeline_actors::model::{Column, ColumnDefault, Operation, Table, TableName};

use super::with_schema;
use crate::format::debezium::{Binary, Decimals, Options, Times};
use crate::format::testing::*;

const RECORDED: [&str; 2] = [
    include_str!("../../../../tests/fixtures/debezium/postgres-types.schemas.jsonl"),
    include_str!("../../../../tests/fixtures/debezium/postgres-changes.schemas.jsonl"),
];

fn member<'a>(object: &'a str, name: &str) -> &'a str {
    serde_json::from_str::<HashMap<&str, &RawValue>>(object).unwrap()[name].get()
}

fn truncated_value(table: Table, options: Options) -> Printed {
    let format = debezium(Options { include_schema: true, ..options });
    let [record] = Events::of(table).push(Operation::Truncate, &[], &[]).encode(&format);
    record
}

/// Compares byte for byte with the topic's last recorded schemas.
#[track_caller]
fn assert_recorded(topic: &str, table: Table, row: &[&str]) {
    let mut lines = RECORDED.iter().flat_map(|file| file.lines());
    let recorded = lines.rfind(|line| member(line, "topic") == format!("\"{topic}\"")).unwrap();
    let row: Vec<_> = row.iter().copied().chain(std::iter::repeat(NULL)).take(table.columns.len()).collect();
    let [record] = Events::of(table).insert(&row).encode(&with_schema());
    assert_eq!(record.key.as_deref().map_or("null", |key| member(key, "schema")), member(recorded, "key"));
    assert_eq!(member(record.value(), "schema"), member(recorded, "value"));
}

fn named(name: &str, columns: &str, value_types: &[ValueType]) -> Table {
    table(name, &columns.split(' ').zip(value_types.iter().cloned()).collect::<Vec<_>>())
}

fn row_fields(record: &Printed) -> Value {
    record.json()["schema"]["fields"][1]["fields"].take()
}

fn field_schema(column: Column, options: Options) -> Value {
    row_fields(&truncated_value(Table { columns: vec![column], key: vec![], ..orders() }, options))[0].take()
}

#[test]
fn every_recorded_type_has_its_recorded_schema() {
    let (fixed, whole, cash) = (decimal(12, 3), decimal(30, 0), Money { scale: 2 });
    let numbers = [Int32, Bool, Int16, Int64, Float32, Float64, fixed, whole, Decimal(None), cash, Int32, Int64];
    let names = "id flag i2 i8 f4 f8 fixed whole free cash price object";
    assert_recorded("cdc.public.numbers", named("numbers", names, &numbers), &["1"]);

    let varbit = Bits { length: Some(20), varying: true };
    let texts = [
        Int64,
        Text,
        Text,
        Text,
        Text,
        Bytes,
        Uuid,
        Json,
        Json,
        Xml,
        mood(),
        Map,
        LabelPath,
        bits(1),
        bits(10),
        varbit,
    ];
    let names = "id t v c ci raw u j jb x m h path one bits vbits";
    assert_recorded("cdc.public.texts", named("texts", names, &texts), &["1"]);

    let ([t0, t6], [ts3, ts6]) =
        ([0, 6].map(|precision| Time { precision }), [3, 6].map(|precision| Timestamp { precision }));
    let times = [Int16, Date, t0, t6, TimeTz, ts3, ts6, TimestampTz { precision: 6 }, Interval];
    assert_recorded("cdc.public.times", named("times", "id d t0 t6 ttz ts3 ts6 tstz span", &times), &["1"]);

    let arrays = [Int32, Text, decimal(6, 2), TimestampTz { precision: 6 }, mood(), Uuid, Int32].map(array);
    let others = [&[Uuid, Text, Text, Text, Text, Text, Text, Point], &arrays[..], &[SearchVector]].concat();
    let names = "id ip net mac r4 rd rts pt ints words amounts stamps moods ids grid doc";
    assert_recorded("cdc.public.others", named("others", names, &others), &["1"]);
}

#[test]
fn keys_defaults_and_names_are_as_recorded() {
    let mut keyed = Table { whole_before: true, ..named("keyed", "id name qty note", &[Int32, Text, Int32, Text]) };
    keyed.columns[..3].iter_mut().for_each(|column| column.nullable = false);
    (keyed.columns[3].sql_type, keyed.columns[3].default) =
        ("text".into(), Some(ColumnDefault::Constant("none".into())));
    assert_recorded("cdc.public.keyed", keyed, &["1", "first", "5"]);

    let mut composite = named("composite", "label region seq extra", &[Text, Text, Int64, Int32]);
    (composite.key, composite.columns[3].default) = (vec![2, 1], Some(ColumnDefault::Constant("4".into())));
    assert_recorded("cdc.public.composite", composite, &["one", "north", "7"]);

    assert_recorded("cdc.public.keyless", Table { key: vec![], ..named("keyless", "a b", &[Int32, Text]) }, &[]);

    let lines = table("", &[("Line Id", Int32), ("größe", Text), ("1st", Bool)]);
    let lines = Table { name: TableName::new("Sales Ops", "Order-Lines"), ..lines };
    assert_recorded("cdc.Sales_Ops.Order-Lines", lines, &["1"]);

    let record = truncated_value(table("d é🌊", &[("id", Int32)]), Options::default());
    assert_eq!(record.json()["schema"]["name"], "cdc.public.d____.Envelope");
}

#[test]
fn a_null_never_meets_a_required_field_or_takes_the_default() {
    let mut table = named("t", "id note moods", &[Int32, Text, array(mood())]);
    (table.columns[1].nullable, table.columns[1].default) = (false, Some(ColumnDefault::Constant("none".into())));
    let optional = |record: &Printed| {
        let fields = row_fields(record);
        json!([fields[0]["optional"], fields[1]["optional"], fields[2]["items"]["optional"]])
    };

    let [key_only] = Events::of(table.clone()).insert(&["1", "a", "{calm}"]).encode(&with_schema());
    assert_eq!(optional(&key_only), json!([false, true, false]));

    let events = Events::of(Table { whole_before: true, ..table })
        .insert(&["1", "a", "{calm}"])
        .insert(&["2", NULL, "{calm}"])
        .insert(&["3", "a", "{NULL}"])
        .push(Operation::Update, &["1", ABSENT, ABSENT], &["1", "b", "{}"]);
    let [whole, lenient @ ..] = events.encode::<4>(&with_schema());
    assert_eq!(optional(&whole), json!([false, false, false]));
    lenient.iter().for_each(|record| assert_eq!(optional(record), json!([false, true, true])));
    assert!(lenient[0].json()["payload"]["after"]["note"].is_null());
}

#[test]
fn defaults_are_in_the_fields_own_form_where_debezium_declares_them() {
    for (value_type, default, expected) in [
        (decimal(6, 2), "1.5", json!("AJY=")),
        (Date, "2024-01-01", json!(19723)),
        (Bool, "t", json!(true)),
        (Json, "{}", json!("{}")),
        (decimal(6, 2), "NaN", Value::Null),
        (Decimal(None), "1.5", Value::Null),
        (Bytes, r"\x01", Value::Null),
        (array(Int32), "{}", Value::Null),
    ] {
        let column =
            Column { default: Some(ColumnDefault::Constant(default.into())), ..Column::new("v", "", value_type) };
        assert_eq!(field_schema(column, Options::default())["default"], expected, "{default}");
    }
}

#[test]
fn options_choose_the_types() {
    let describe = |value_type: ValueType, options: Options| {
        let schema = field_schema(Column::new("v", "", value_type), options);
        let name = schema["name"].as_str().unwrap_or("").replace("io.debezium.time.", "");
        format!("{} {}", schema["type"].as_str().unwrap(), name.replace("org.apache.kafka.connect.data", "connect"))
    };
    for (times, expected) in [
        (Times::Adaptive, ["int32 Date", "int32 Time", "int64 Timestamp"]),
        (Times::AdaptiveTimeMicroseconds, ["int32 Date", "int64 MicroTime", "int64 Timestamp"]),
        (Times::Connect, ["int32 connect.Date", "int32 connect.Time", "int64 connect.Timestamp"]),
        (Times::Isostring, ["string IsoDate", "string IsoTime", "string IsoTimestamp"]),
        (Times::Microseconds, ["int32 Date", "int64 MicroTime", "int64 MicroTimestamp"]),
        (Times::Nanoseconds, ["int32 Date", "int64 NanoTime", "int64 NanoTimestamp"]),
    ] {
        let value_types = [Date, Time { precision: 3 }, Timestamp { precision: 3 }];
        assert_eq!(
            value_types.map(|value_type| describe(value_type, Options { times, ..Options::default() })),
            expected
        );
    }
    for (decimals, expected) in [(Decimals::String, "string "), (Decimals::Double, "double ")] {
        for value_type in [decimal(6, 2), Decimal(None), Money { scale: 2 }] {
            assert_eq!(describe(value_type, Options { decimals, ..Options::default() }), expected);
        }
    }
    for binary in [Binary::Base64, Binary::Base64UrlSafe, Binary::Hex] {
        assert_eq!(describe(Bytes, Options { binary, ..Options::default() }), "string ");
    }
}

#[test]
fn types_beyond_the_recordings_have_debeziums_schemas() {
    let schema = |value_type| field_schema(Column::new("v", "", value_type), Options::default());
    assert_eq!(schema(Bits { length: None, varying: true })["parameters"], json!({"length": "2147483647"}));
    assert_eq!(schema(decimal(4, -2))["parameters"]["scale"], "-2");
    let fields = json!([
        {"type": "bytes", "optional": false, "field": "wkb"},
        {"type": "int32", "optional": true, "field": "srid"},
    ]);
    for (value_type, name) in [(Geometry, "Geometry"), (Geography, "Geography")] {
        let expected = json!({
            "type": "struct", "fields": fields, "optional": true, "name": format!("io.debezium.data.geometry.{name}"),
            "version": 1, "doc": name, "field": "v",
        });
        assert_eq!(schema(value_type), expected);
    }
}

#[test]
fn a_message_has_debeziums_schemas() {
    let events = Events::of(Table::messages()).push(Operation::Message, &[], &["audit", r"\x", "f"]);
    let [record] = events.encode(&with_schema());
    let key = concat!(
        r#"{"schema":{"type":"struct","fields":[{"type":"string","optional":true,"field":"prefix"}],"optional":false,"#,
        r#""name":"io.debezium.connector.postgresql.MessageKey","version":1},"payload":{"prefix":"audit"}}"#
    );
    assert_eq!(record.key(), key);
    let ending = concat!(
        r#"{"type":"struct","fields":[{"type":"string","optional":true,"field":"prefix"},"#,
        r#"{"type":"bytes","optional":true,"field":"content"}],"optional":false,"#,
        r#""name":"io.debezium.connector.postgresql.Message","version":1,"field":"message"}],"optional":false,"#,
        r#""name":"io.debezium.connector.postgresql.MessageValue","version":1}"#
    );
    assert!(member(record.value(), "schema").ends_with(ending));
}
