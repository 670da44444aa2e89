//! The recorded cases in Avro, read by Confluent's Python client. The `debezium` form is compared with the recordings.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::avro::{AvroService, images};
use crate::harness::recordings::{Case, comparable};
use crate::harness::values::parse;
use crate::harness::*;

/// The recording's records by topic, which is without its prefix.
type Topics = BTreeMap<String, Vec<Value>>;

fn by_topic(records: impl IntoIterator<Item = Value>) -> Topics {
    let mut topics = Topics::new();
    for record in records {
        topics.entry(record["topic"].as_str().unwrap().replacen("cdc.", "", 1)).or_default().push(record);
    }
    topics
}

fn recorded_schemas(case: &Case) -> Topics {
    by_topic(case.fixture("avro.jsonl").lines().map(parse))
}

fn columns<'a>(schemas: &'a mut Topics, topic: &str) -> &'a mut Vec<Value> {
    schemas.get_mut(topic).unwrap()[0]["value"]["fields"][0]["type"][1]["fields"].as_array_mut().unwrap()
}

fn run(case: &Case) -> (AvroService, Database<'static>) {
    let db = Database::new(&case.fixture("setup.sql"));
    let avro = AvroService::start(&db, "");
    case.make_changes(&db);
    (avro, db)
}

/// With the recording's prefix. `truncated` has one more record than `expected`.
fn read(avro: &AvroService, format: &str, expected: &Topics, truncated: &str, option: &str) -> Topics {
    let counts = expected.iter().map(|(topic, records)| (&**topic, records.len() + usize::from(topic == truncated)));
    let records = avro.read(format, &counts.collect::<Vec<_>>(), &[option]);
    by_topic(records.iter().map(|record| parse(&record.to_string().replace(&avro.prefix(format), "cdc"))))
}

fn assert_as_recorded(mut written: Topics, recorded: &Topics, recorded_schemas: &Topics) {
    for (topic, records) in &mut written {
        let mut schemas: Vec<_> =
            records.iter_mut().filter_map(|record| record.as_object_mut()?.remove("schemas")).collect();
        schemas.retain(|schemas| !schemas["value"].is_null());
        schemas.dedup();
        schemas.iter_mut().for_each(|schemas| schemas["topic"] = json!(format!("cdc.{topic}")));
        assert_eq!(schemas, *recorded_schemas.get(topic).unwrap_or(&schemas));
        for (record, recorded) in records.iter_mut().zip(&recorded[topic]) {
            for header in record["headers"].as_object_mut().unwrap().values_mut() {
                *header = parse(header.as_str().unwrap());
            }
            assert_eq!(comparable(record.clone()), comparable(recorded.clone()));
        }
    }
    assert!(recorded_schemas.keys().all(|topic| written.contains_key(topic)));
}

#[test]
fn operations_keys_and_schemas_are_as_recorded() {
    let case = Case::changes();
    let names = [("\"Line Id\"", "\"Line_u0020Id\""), ("größe", "gr_u00f6_u00dfe"), ("\"1st\"", "\"_u0031st\"")];
    let escaped =
        |record: &Value| parse(&names.iter().fold(record.to_string(), |text, (from, to)| text.replace(from, to)));
    let recorded = by_topic(case.records.iter().map(|record| escaped(&record.0)));
    let mut schemas = recorded_schemas(&case);
    for column in &mut columns(&mut schemas, "public.keyed")[1..3] {
        *column = json!({"name": column["name"], "type": ["null", column["type"]], "default": null});
    }

    let (avro, _db) = run(&case);
    let [native, debezium] = [("native", "--counts"), ("debezium", "--unscaled-decimals")].map(|(format, option)| {
        let mut topics = read(&avro, format, &recorded, "public.composite", option);
        let truncate = topics.get_mut("public.composite").unwrap().pop().unwrap();
        assert_eq!((&truncate["key"], images(&truncate)), (&json!({"__truncate": true}), [&Value::Null; 2]));
        topics
    });
    assert_as_recorded(debezium, &recorded, &schemas);
    for (record, recorded) in native.values().flatten().zip(recorded.values().flatten()) {
        assert_eq!((&record["key"], images(record)), (&recorded["key"], images(recorded)));
        if !record["value"].is_null() {
            assert_eq!(record["headers"]["eventId"], record["value"]["eventId"]);
        }
    }
    assert_eq!(native["public.toasted"][1]["value"]["fetchedColumns"], json!(["body"]));
}

#[test]
fn types_are_as_recorded() {
    let mut case = Case::types();
    // Avro has a float's bits, where JSON has its shortest digits.
    for (record, _) in &mut case.records {
        if let Some(float) = record["value"]["after"]["f4"].as_f64() {
            record["value"]["after"]["f4"] = parse(&json!(float as f32).to_string());
        }
    }
    // No Avro decimal is NaN, and no Avro array has both one dimension and two.
    for held in [14, 3] {
        case.records.remove(held);
    }
    let recorded = by_topic(case.records.iter().map(|record| record.0.clone()));
    let mut schemas = recorded_schemas(&case);
    columns(&mut schemas, "public.others")
        .insert(15, json!({"name": "p", "type": ["null", "string"], "default": null}));

    let (avro, _db) = run(&case);
    avro.service.wait_for("each sink holds two tables", |status| status["held"][3].is_object());
    avro.service.cli(&["skip", "db", "public.numbers"]).expect(0);
    assert_as_recorded(read(&avro, "debezium", &recorded, "", "--unscaled-decimals"), &recorded, &schemas);

    let native = read(&avro, "native", &recorded, "", "--counts");
    let expect = |table: &str, index: usize, fields: Value| {
        let row = images(&native[&format!("public.{table}")][index])[1];
        fields.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(row[name], *value, "{table}.{name}"));
    };
    expect("numbers", 0, json!({"flag": true, "f4": 1.5, "fixed": "1234.500", "free": "3.14159", "cash": "19.99"}));
    expect("numbers", 1, json!({"i8": i64::MIN, "whole": "-999999999999999999999999999999", "object": u32::MAX}));
    expect(
        "texts",
        0,
        json!({"raw": "AP8Q", "u": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "m": "calm", "bits": "1000000011"}),
    );
    expect("texts", 1, json!({"v": "Zoë 日本 🌊", "j": "null", "raw": ""}));
    expect("times", 0, json!({"d": "2024-02-29", "t6": "13:14:15.123456", "ts3": "2024-02-29T13:14:15.123000"}));
    expect("times", 0, json!({"tstz": "2024-02-29T07:44:15.123456+00:00", "span": "P1Y2M3DT4H5M6.7S"}));
    expect("times", 1, json!({"t6": 86_400_000_000i64, "ts6": "1900-01-01T00:00:00.000001"}));
    expect("times", 3, json!({"d": i32::MAX, "ts3": i64::MIN, "ts6": i64::MAX}));
    expect("times", 4, json!({"d": -735_160, "ts6": 317_178_979_200_000_000i64}));
    expect(
        "others",
        0,
        json!({"words": ["a,b", "c\"d", null, "NULL", ""], "amounts": ["1.50", "-2.25"], "p": "(1,\"x y\")"}),
    );
}
