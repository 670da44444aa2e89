//! Key signatures, in all four formats.

use wakeline_actors::model::ValueType::*;

use super::*;
use crate::format::debezium::{Binary, Decimals, Times};
use crate::format::native::Native;
use crate::format::properties::debezium_variants;

fn keyed_by(sql_type: &str, value_type: ValueType) -> Table {
    Table { columns: vec![Column::new("id", sql_type, value_type)], ..orders() }
}

#[test]
fn a_signature_changes_only_with_the_bytes() {
    let with_schema = debezium(Options { include_schema: true, ..Options::default() });
    let formats: [&dyn Format; 5] = [
        &Native::new(true),
        &debezium(Options::default()),
        &with_schema,
        &native_avro(),
        &debezium_avro(Options::default()),
    ];
    let keeps = |old: &Table, new: &Table| formats.map(|format| format.key_signature(old) == format.key_signature(new));
    let retyped = |old, new| keeps(&keyed_by("", old), &keyed_by("", new));
    assert_eq!(retyped(Int32, Int64), [true, true, false, false, false]);
    assert_eq!(retyped(Int16, Int32), [true, true, false, true, false]);
    assert_eq!(retyped(Uuid, Text), [true, true, false, false, false]);
    assert_eq!(retyped(decimal(8, 2), decimal(12, 2)), [true, true, false, false, false]);
    assert_eq!(retyped(Timestamp { precision: 3 }, Timestamp { precision: 6 }), [true, false, false, true, false]);
    assert_eq!(retyped(decimal(8, 2), decimal(8, 3)), [false; 5]);
    assert_eq!(retyped(Int32, Text), [false; 5]);

    let text = keyed_by("text", Text);
    assert_eq!(keeps(&keyed_by("character varying(5)", Text), &text), [true; 5]);
    assert_eq!(keeps(&keyed_by("character(5)", Text), &text), [false; 5]);
    assert_eq!(keeps(&table("orders", &[("other", Text)]), &text), [false; 5]);
    let grown = Table { version: 9, whole_before: true, ..table("orders", &[("id", Text), ("added", Bool)]) };
    assert_eq!(keeps(&grown, &text), [true; 5]);
}

#[test]
fn an_option_changes_only_the_signatures_of_its_types() {
    let all =
        Options { decimals: Decimals::String, times: Times::Isostring, binary: Binary::Hex, ..Options::default() };
    for (value_type, kept) in [(Int32, true), (Text, true), (decimal(8, 2), false), (Date, false), (Bytes, false)] {
        let table = keyed_by("", value_type);
        let [old, new] = [Options::default(), all.clone()].map(|options| debezium(options).key_signature(&table));
        assert_eq!(old == new, kept, "{old}");
    }
}

#[test]
fn equal_signatures_give_equal_bytes() {
    let equal_values = [
        vec![
            (Int16, "7"),
            (Int64, "7"),
            (Float32, "7"),
            (Float64, "7"),
            (decimal(5, 0), "7"),
            (Decimal(None), "7"),
            (Text, "7"),
        ],
        vec![(decimal(5, 1), "1.5"), (decimal(5, 2), "1.50"), (Money { scale: 2 }, "$1.50"), (Float64, "1.5")],
        vec![(Text, "\"🌊\""), (Json, "\"🌊\""), (mood(), "\"🌊\"")],
        vec![
            (Date, "2024-02-29"),
            (Timestamp { precision: 0 }, "2024-02-29 00:00:00"),
            (Timestamp { precision: 6 }, "2024-02-29 00:00:00"),
        ],
        vec![
            (TimestampTz { precision: 0 }, "2024-02-29 00:00:00+00"),
            (TimestampTz { precision: 3 }, "2024-02-29 00:00:00+00"),
        ],
        vec![(Time { precision: 0 }, "01:00:00"), (Time { precision: 6 }, "01:00:00"), (TimeTz, "01:00:00+00")],
        vec![(Bytes, r"\xfbff"), (Text, r"\xfbff")],
    ];
    let mut formats: Vec<Box<dyn Format>> = vec![Box::new(Native::new(true)), Box::new(native_avro())];
    for options in debezium_variants() {
        formats.extend([Box::new(debezium(options.clone())) as Box<dyn Format>, Box::new(debezium_avro(options))]);
    }
    for values in equal_values {
        let mut seen = std::collections::HashMap::new();
        for (format, (value_type, cell)) in
            formats.iter().flat_map(|format| values.iter().map(move |value| (format, value)))
        {
            let table = keyed_by("", value_type.clone());
            let signature = format.key_signature(&table);
            // The schema's text stands for its id.
            let schema = format.wire_schemas(&table, "topic").into_iter().nth(1);
            let out = Events::of(table).insert(&[cell]).try_write(&**format, &[1, 2, 3]).unwrap();
            let key = (schema, out.slice(out.records[0].key.as_ref().unwrap()).to_vec());
            assert_eq!(*seen.entry(signature.clone()).or_insert(key.clone()), key, "{signature}");
        }
    }
}

/// They are stored, so a new wording would hold every table after an upgrade.
#[test]
fn signatures_keep_their_wording() {
    let table = Table { key: vec![1, 0], ..table("t", &[("a", Int32), ("b", decimal(8, 2))]) };
    assert_eq!(Native::new(true).key_signature(&table), r#""b": decimal string of scale 2, "a": integer"#);
    assert_eq!(debezium(Options::default()).key_signature(&table), r#""b": Decimal of scale 2, "a": integer"#);
    assert_eq!(
        debezium_avro(Options::default()).key_signature(&orders()),
        r#""id": integer in Avro {"type":"record","name":"Key","namespace":"cdc.public.orders","fields":[{"name":"id","type":"int"}],"connect.name":"cdc.public.orders.Key"}"#
    );
    assert_eq!(native_avro().key_signature(&Table { key: vec![], ..table }), "");
}
