//! Connect's two converters carry the same data, so the JSON form says what to expect.

use fastrand::Rng;
use wakeline_actors::model::ColumnDefault;
use wakeline_actors::model::ValueType::*;

use super::*;
use crate::format::properties::{debezium_variants, mutate, samples};

fn in_json(events: &Events, options: Options) -> Result<Vec<Decoded>, String> {
    Ok(events.try_encode(&debezium(options))?.into_iter().map(Decoded::from).collect())
}

fn row_fields(table: &Table, options: Options) -> Value {
    let mut schema: Value = serde_json::from_str(&value_schema(&debezium_avro(options), table)).unwrap();
    schema["fields"][0]["type"][1]["fields"].take()
}

/// JSON has a float's shortest digits, and serde_json may read a double a hair off.
fn is_alike(avro: &Value, json: &Value) -> bool {
    match (avro, json) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= b.abs() * 1e-7 + 1e-44)
        }
        (Value::Object(a), Value::Object(b)) => a.len() == b.len() && a.iter().all(|(name, a)| is_alike(a, &b[name])),
        _ => avro == json,
    }
}

#[test]
fn any_text_gives_the_value_that_json_gives() {
    let mut random = Rng::with_seed(8);
    let more =
        [(Int16, "-7"), (Json, "{}"), (array(Float32), "{1.5}"), (array(mood()), "{calm}"), (array(Point), "{}")];
    for options in debezium_variants() {
        for (value_type, sample) in samples().into_iter().chain(more.clone()) {
            let mutants: Vec<_> = (0..8).map(|_| mutate(&mut random, sample)).collect();
            for (index, cell) in
                [sample, NULL, ABSENT].into_iter().chain(mutants.iter().map(String::as_str)).enumerate()
            {
                let events = inserts(column(value_type.clone()), &[cell]);
                match (try_decode(&events, &debezium_avro(options.clone()), None), in_json(&events, options.clone())) {
                    (Ok(avro), Ok(json)) => assert!(is_alike(&avro[0].value, &json[0].value), "{avro:?} {json:?}"),
                    (Err(avro), _) if avro.contains("several dimensions") => assert!(cell.matches('{').count() > 1),
                    // Each encoding checks a mutant only as far as it needs to.
                    (avro, json) => assert!(index > 2 || avro == json, "{cell}: {avro:?} {json:?}"),
                }
            }
        }
    }
}

#[test]
fn records_and_headers_are_those_of_json() {
    let decimal_key = table("orders", &[("id", decimal(5, 0)), ("note", Text)]);
    let tables = [orders(), decimal_key, Table { key: vec![], ..orders() }];
    for events in tables.map(every_operation).into_iter().chain([message()]) {
        for tombstones in [true, false] {
            let options = Options { tombstones, ..Options::default() };
            assert_eq!(try_decode(&events, &debezium_avro(options.clone()), None), in_json(&events, options));
        }
    }
}

#[test]
fn a_gap_is_a_native_record_without_headers() {
    let events = Events::of(Table::gaps()).push(Operation::Gap, &[], &["shop", NULL, "lost", "continue"]);
    let ([ours], [native]) = (decode(&events, &debezium_avro(Options::default())), decode(&events, &native_avro()));
    assert_eq!(ours, Decoded { headers: vec![], ..native });
}

#[test]
fn a_default_is_declared_and_never_replaces_a_null() {
    let cases = [
        (Int32, "5", json!(5), json!(5)),
        (decimal(5, 2), "1.28", json!("\u{0}\u{80}"), unscaled("128")),
        (Float64, "1e+15", json!(1e15), json!(1e15)),
        (Float64, "NaN", Value::Null, json!("NaN")),
    ];
    for (value_type, cell, default, value) in cases {
        let with_default = Column { default: Some(ColumnDefault::Constant(cell.into())), ..column(value_type) };
        let events = inserts(with_default, &[NULL, cell]);
        let field = &row_fields(&events.batch.tables[0], Options::default())[0];
        assert_eq!((&field["default"], field["type"][1] == "null"), (&default, !default.is_null()));
        let values =
            decode(&events, &debezium_avro(Options::default())).map(|record| record.value["after"]["v"].clone());
        assert_eq!(values, [Value::Null, value]);
    }
}

#[test]
fn not_null_is_required_only_where_old_rows_are_whole() {
    let (format, mut table) = (debezium_avro(Options::default()), orders());
    table.columns[1].nullable = false;
    let [delete, _] = decode(&Events::of(table.clone()).push(Operation::Delete, &["1", ABSENT], &[]), &format);
    assert_eq!(delete.value["before"], json!({"id": 1, "note": null}));

    table.whole_before = true;
    assert_eq!(row_fields(&table, Options::default())[1], json!({"name": "note", "type": "string"}));
    let error = try_decode(&Events::of(table).insert(&["1", NULL]), &format, None).unwrap_err();
    assert!(error.starts_with(r#"column "note" of public.orders has no value"#), "{error}");
    assert!(
        try_decode(&inserts(column(array(mood())), &["{calm,NULL}"]), &format, None).unwrap_err().contains("null item")
    );
}

#[test]
fn a_named_type_is_defined_once_and_connects_own_types_are_logical() {
    let table = table("t", &[("a", Decimal(None)), ("b", Decimal(None)), ("c", Date), ("d", decimal(4, -2))]);
    let fields = row_fields(&table, Options { times: crate::format::debezium::Times::Connect, ..Options::default() });
    assert_eq!(fields[0]["type"]["name"], "VariableScaleDecimal");
    assert_eq!(fields[1]["type"], json!(["null", "io.debezium.data.VariableScaleDecimal"]));
    assert_eq!(fields[2]["type"][1]["logicalType"], "date");
    let negative_scale = &fields[3]["type"][1];
    assert_eq!(
        (&negative_scale["logicalType"], &negative_scale["connect.parameters"]["scale"]),
        (&Value::Null, &json!("-2"))
    );
}
