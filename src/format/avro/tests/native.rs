use std::collections::HashSet;

use fastrand::Rng;
use wakeline_actors::model::TableName;
use wakeline_actors::model::ValueType::*;

use super::*;
use crate::format::avro::names;
use crate::format::native::Native;
use crate::format::properties::{mutate, samples};

fn written(value_type: &ValueType, cell: &str) -> Result<Value, String> {
    let mut records = try_decode(&inserts(column(value_type.clone()), &[cell]), &native_avro(), None)?;
    Ok(records[0].value["afterImage"]["v"].take())
}

#[test]
fn each_type_has_its_avro_type_and_keeps_its_extremes() {
    let logical = |kind, name| json!({"type": kind, "logicalType": name});
    let sized =
        |precision, scale| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let (huge, huge_unscaled) = (format!("-{}.5", "9".repeat(200)), format!("-{}50", "9".repeat(200)));
    let cases = [
        (Bool, json!("boolean"), "t", json!(true)),
        (Int16, json!("int"), "-32768", json!(-32768)),
        (Int64, json!("long"), "-9223372036854775808", json!(i64::MIN)),
        (Float32, json!("float"), "0.1", json!(f64::from(0.1f32))),
        (Float64, json!("double"), "NaN", json!("NaN")),
        (decimal(12, 3), sized(12, 3), "-1234.500", unscaled("-1234500")),
        (decimal(300, 2), sized(300, 2), &huge, unscaled(&huge_unscaled)),
        (decimal(4, -2), sized(6, 0), "999900", unscaled("999900")),
        (decimal(2, 5), sized(5, 5), "0.00012", unscaled("12")),
        (Decimal(None), json!("string"), "1.500", json!("1.500")),
        (Decimal(None), json!("string"), "-Infinity", json!("-Infinity")),
        (Money { scale: 2 }, sized(19, 2), "-$92,233,720,368,547,758.08", unscaled("-9223372036854775808")),
        (Uuid, logical("string", "uuid"), uuid, json!(uuid)),
        (Json, json!("string"), "{\"a\":\n2.50}", json!("{\"a\":\n2.50}")),
        (mood(), json!("string"), "new label", json!("new label")),
        (Bytes, json!("bytes"), r"\x00ff10", json!("AP8Q")),
        (Date, logical("int", "date"), "0001-12-31 BC", json!(-719_163)),
        (Date, logical("int", "date"), "infinity", json!(i32::MAX)),
        (Time { precision: 0 }, logical("long", "time-micros"), "24:00:00", json!(86_400_000_000i64)),
        (TimeTz, json!("string"), "13:14:15.5+02", json!("13:14:15.5+02:00")),
        (
            Timestamp { precision: 3 },
            logical("long", "local-timestamp-micros"),
            "1969-12-31 23:59:59.999",
            json!(-1000),
        ),
        (TimestampTz { precision: 6 }, logical("long", "timestamp-micros"), "-infinity", json!(i64::MIN)),
        (Interval, json!("string"), "P-1Y3DT0.000001S", json!("P-1Y3DT0.000001S")),
        (array(Text), json!({"type": "array", "items": ["null", "string"]}), r#"{NULL,"NULL"}"#, json!([null, "NULL"])),
    ];
    for (value_type, avro_type, cell, expected) in cases {
        assert_eq!(written(&value_type, cell), Ok(expected), "{cell}");
        assert_eq!(written(&value_type, NULL), Ok(Value::Null));
        let schema = value_schema(&native_avro(), &inserts(column(value_type), &[]).batch.tables[0]);
        assert_eq!(
            serde_json::from_str::<Value>(&schema).unwrap()["fields"][3]["type"][1]["fields"][0],
            json!({"name": "v", "type": ["null", avro_type], "default": null})
        );
    }
}

#[test]
fn lengths_and_counts_may_take_several_bytes() {
    for length in [0, 1, 63, 64, 65, 8191, 8192] {
        let items: Vec<_> = (0..length).map(|item| item.to_string()).collect();
        assert_eq!(written(&array(Text), &format!("{{{}}}", items.join(","))), Ok(json!(items)));
        let digits = "7".repeat(length + 1);
        assert_eq!(written(&Decimal(None), &digits), Ok(json!(digits)));
    }
}

#[test]
fn what_avro_cannot_carry_is_refused_with_a_remedy() {
    let cases =
        [(decimal(8, 2), "NaN"), (array(Int32), "{{1},{2}}"), (Timestamp { precision: 6 }, "294276-12-31 00:00:00")];
    for (value_type, cell) in cases {
        let error = written(&value_type, cell).unwrap_err();
        assert!(
            error.starts_with(r#"column "v" of public.orders "#) && error.contains(r#"`encoding = "json"`"#),
            "{error}"
        );
    }
    assert!(written(&Int32, "2147483648").is_err());
    for key in [NULL, ABSENT] {
        let error = try_decode(&Events::of(orders()).insert(&[key, "a"]), &native_avro(), None).unwrap_err();
        assert!(error.starts_with(r#"column "id" "#), "{error}");
    }
}

#[test]
fn any_text_decodes_or_gives_one_of_a_few_fixed_errors() {
    let (mut random, mut errors) = (Rng::with_seed(6), HashSet::new());
    for (value_type, sample) in samples() {
        for _ in 0..60 {
            errors.extend(written(&value_type, &mutate(&mut random, sample)).err());
        }
    }
    assert!(errors.len() < 6, "errors vary with the value: {errors:#?}");
}

#[test]
fn records_and_headers_are_those_of_json() {
    let keyless = Table { key: vec![], ..orders() };
    let side_stream = |table: Table, operation| {
        let cell = |column: &Column| if column.value_type == Bool { "t" } else { "a" };
        let cells: Vec<_> =
            table.columns.iter().map(|column| if column.value_type == Json { NULL } else { cell(column) }).collect();
        Events::of(table).push(operation, &[], &cells)
    };
    let gaps = side_stream(Table::gaps(), Operation::Gap);
    let schema_changes = side_stream(Table::schema_changes(), Operation::SchemaChange);
    for events in [every_operation(orders()), every_operation(keyless), message(), gaps, schema_changes] {
        let (avro, json) =
            (try_decode(&events, &native_avro(), None).unwrap(), events.try_encode(&Native::new(true)).unwrap());
        assert_eq!(avro.len(), json.len());
        for (mut avro, json) in avro.into_iter().zip(json) {
            if let Some(fields) = avro.value.as_object_mut() {
                fields.retain(|_, value| *value != json!([]));
            }
            assert_eq!(avro, Decoded::from(json));
        }
    }
}

#[test]
fn a_missing_value_is_told_from_a_null() {
    let events = Events::of(table("memo", &[("id", Int32), ("a", Text), ("b c", Text), ("d", Text)]))
        .push(Operation::Update, &["1", ABSENT, ABSENT, ABSENT], &["1", NULL, ABSENT, ABSENT])
        .fetched(3, "large")
        .push(Operation::Delete, &["1", ABSENT, ABSENT, ABSENT], &[]);
    let [update, delete, _tombstone] = decode(&events, &native_avro());
    let lists =
        |value: &Value| json!([value["missingColumns"], value["missingBeforeColumns"], value["fetchedColumns"]]);
    assert_eq!(update.value["afterImage"], json!({"id": 1, "a": null, "b_u0020c": null, "d": "large"}));
    assert_eq!(lists(&update.value), json!([["b_u0020c"], ["a", "b_u0020c", "d"], ["d"]]));
    assert_eq!(lists(&delete.value), json!([["a", "b_u0020c", "d"], [], []]));
}

#[test]
fn only_the_value_schema_has_docs() {
    let columns = vec![Column::new("id", "bigint", Int64), Column::new("1st", "character varying(20)", Text)];
    let table = Table { name: TableName::new("Sales Ops", "a.b"), columns, ..orders() };
    let [value, key, truncate] = NativeAvro::new("my-app.v1").wire_schemas(&table, "t").try_into().unwrap();
    assert_eq!([value.subject, key.subject, truncate.subject], ["t-value", "t-key", "t-truncate"]);
    assert_eq!(
        key.text,
        r#"{"type":"record","name":"Key","namespace":"my_u002dapp.v1.Sales_u0020Ops.a_u002eb","fields":[{"name":"id","type":"long"}]}"#
    );
    assert_eq!(
        serde_json::from_str::<Value>(&value.text).unwrap()["fields"][3]["type"][1]["fields"],
        json!([
            {"name": "id", "type": "long", "doc": "bigint"},
            {"name": "_u0031st", "type": ["null", "string"], "doc": "\"1st\" character varying(20)", "default": null},
        ])
    );
}

#[test]
fn no_two_names_become_one() {
    let pieces = ["_", "u", "_u", "0024", "005f", "002", "4", "$", "#", ".", "a", "山", "🌊"];
    let mut random = Rng::with_seed(7);
    let mut name = || (0..random.usize(..6)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
    let originals: HashSet<_> = (0..30_000).map(|_| name()).collect();
    assert_eq!(originals.iter().map(|name| names::escape(name)).collect::<HashSet<_>>().len(), originals.len());

    let columns = originals.iter().take(200).map(|name| Column::new(name, "", Int32)).collect();
    let table = Table { name: TableName::new("9", "山"), columns, ..orders() };
    for format in [&NativeAvro::new("1..-") as &dyn Format, &debezium_avro(Options::default())] {
        format.wire_schemas(&table, "t").iter().for_each(|schema| drop(parse_schema(&schema.text)));
    }
    assert_eq!(names::escape("_user_id2"), "_user_id2");
}
