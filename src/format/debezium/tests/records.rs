//! Envelopes, keys and headers.

use std::sync::Arc;

use serde_json::json;
use wakeline_actors::format::{Format, Records};
use wakeline_actors::model::{Operation, Origin, Table, Transaction, ValueType};

use super::{plain, with_schema};
use crate::format::debezium::{Binary, Decimals, Options, Times};
use crate::format::native::Native;
use crate::format::testing::*;

fn source(schema: &str, table: &str) -> String {
    format!(
        concat!(
            r#""source":{{"version":"{}","connector":"postgresql","name":"cdc","ts_ms":1767225600000,"#,
            r#""snapshot":"false","db":"shop","sequence":"[\"100\",\"256\"]","ts_us":1767225600000001,"#,
            r#""ts_ns":1767225600000001000,"schema":"{}","table":"{}","txId":912,"lsn":256,"xmin":null,"#,
            r#""origin":null,"origin_lsn":null}},"transaction":null"#
        ),
        env!("CARGO_PKG_VERSION"),
        schema,
        table
    )
}

#[test]
fn an_insert_has_debeziums_fields_in_its_order() {
    let [record] = Events::of(orders()).insert(&["7", NULL]).encode(&plain());
    let rows = r#""before":null,"after":{"id":7,"note":null}"#;
    let ending = r#""op":"c","ts_ms":1767225601000,"ts_us":1767225601000002,"ts_ns":1767225601000002000"#;
    let value = Some(format!("{{{rows},{},{ending}}}", source("public", "orders")));
    assert_eq!(record, Printed { key: Some(r#"{"id":7}"#.into()), value, headers: vec![], broadcast: false });
}

#[test]
fn the_source_follows_each_transaction() {
    let origin = Some(Arc::new(Origin { name: "pg_\"1".into(), commit: 77 }));
    let replicated = Transaction { id: 913, previous_end: 0, origin, ..transaction() };
    let snapshot = Transaction { id: 0, previous_end: 0, synthetic: true, ..transaction() };
    let events = Events::of(orders()).within(replicated).push(Operation::Update, &["1", "a"], &["1", "b"]);
    let events =
        events.within(snapshot).push(Operation::Truncate, &[], &[]).push(Operation::Snapshot, &[], &["2", "c"]);
    let summaries = events.encode::<3>(&plain()).map(|record| {
        let (value, fields) = (record.json(), ["snapshot", "sequence", "txId", "lsn", "origin", "origin_lsn"]);
        json!([value["op"], fields.map(|field| &value["source"][field])])
    });
    assert_eq!(summaries[0], json!(["u", ["false", "[null,\"256\"]", 913, 256, "pg_\"1", 77]]));
    assert_eq!(summaries[1], json!(["t", ["false", "[null,\"512\"]", null, 512, null, null]]));
    assert_eq!(summaries[2], json!(["r", ["true", "[null,\"512\"]", null, 512, null, null]]));
}

#[test]
fn the_clock_follows_each_batch() {
    let batch = Events::of(orders()).insert(&["1", "a"]).batch;
    let mut encoder = plain().encoder(&batch.tables[0], &[]);
    for now_us in [2_001, 3_002] {
        let mut out = Records { now_us, ..Records::default() };
        encoder.encode(batch.event(0), &mut out).unwrap();
        let ending = format!(r#""ts_ms":{},"ts_us":{now_us},"ts_ns":{now_us}000}}"#, now_us / 1000);
        assert!(out.bytes.ends_with(ending.as_bytes()));
    }
}

#[test]
fn a_delete_has_nulls_for_absent_cells_and_a_tombstone_where_one_can_work() {
    let events = Events::of(orders()).push(Operation::Delete, &["7", ABSENT], &[]);
    let [delete, tombstone] = events.encode(&plain());
    assert!(delete.value().starts_with(r#"{"before":{"id":7,"note":null},"after":null,"#));
    assert_eq!(delete.json()["op"], "d");
    assert_eq!(tombstone, Printed { value: None, ..delete });

    let [_] = events.encode(&debezium(Options { tombstones: false, ..Options::default() }));
    let keyless = Events::of(Table { key: vec![], ..orders() }).push(Operation::Delete, &["7", "a"], &[]);
    let [delete] = keyless.encode(&with_schema());
    assert_eq!(delete.key, None);
}

#[test]
fn the_halves_of_a_changed_key_name_each_other() {
    let (old, new) = (["2", ABSENT], ["3", "moves"]);
    let events = Events::of(orders()).push(Operation::Delete, &old, &new).push(Operation::Insert, &old, &new);
    for format in [plain(), with_schema()] {
        let [delete, tombstone, insert] = events.encode(&format);
        assert_eq!(delete.headers, [("__debezium.newkey", r#"{"id":3}"#.into(), true)]);
        assert_eq!(tombstone.headers, delete.headers);
        assert_eq!(insert.headers, [("__debezium.oldkey", r#"{"id":2}"#.into(), true)]);
    }
}

#[test]
fn keys_are_spelled_as_java_spells_them() {
    let table =
        table("odd", &[("größe🌊", ValueType::Text), ("f", ValueType::Float64), ("n", ValueType::Decimal(None))]);
    let events = Events::of(Table { key: vec![2, 1, 0], ..table }).insert(&["é\x1f🌊日/𝄞", "1e+20", "1.500"]);
    let [record] = events.encode(&plain());
    let expected =
        r#"{"n":{"scale":1,"value":"Dw=="},"f":1.0E20,"größe\uD83C\uDF0A":"é\u001F\uD83C\uDF0A日/\uD834\uDD1E"}"#;
    assert_eq!(record.key(), expected);
    assert_eq!(record.json()["after"]["größe🌊"], "é\x1f🌊日/𝄞");
}

#[test]
fn fetched_columns_are_named_in_a_header() {
    let [record] = Events::of(orders()).push(Operation::Update, &[], &["1", ABSENT]).fetched(1, "x").encode(&plain());
    assert_eq!(record.json()["after"]["note"], "x");
    assert_eq!(record.headers, [("__wakeline.fetched", r#"["note"]"#.into(), true)]);
}

#[test]
fn a_truncate_is_broadcast_under_the_reserved_key() {
    let events = Events::of(orders()).push(Operation::Truncate, &[], &[]);
    let [record] = events.encode(&plain());
    assert!(record.broadcast);
    assert_eq!(record.key(), r#"{"__truncate":true}"#);
    assert!(record.value().starts_with(r#"{"before":null,"after":null,"#));

    let [record] = events.encode(&with_schema());
    let schema =
        r#"{"type":"struct","fields":[{"type":"boolean","optional":false,"field":"__truncate"}],"optional":false}"#;
    assert_eq!(record.key(), format!(r#"{{"schema":{schema},"payload":{{"__truncate":true}}}}"#));
}

#[test]
fn a_message_has_an_envelope_of_its_own() {
    let events = Events::of(Table::messages()).push(Operation::Message, &[], &["audit", r"\x6869", "t"]);
    let [record] = events.encode(&plain());
    assert_eq!(record.key(), r#"{"prefix":"audit"}"#);
    let message = r#""message":{"prefix":"audit","content":"aGk="}"#;
    assert_eq!(record.value(), format!(r#"{{"op":"m","ts_ms":1767225601000,{},{message}}}"#, source("", "")));

    let [record] = events.encode(&debezium(Options { binary: Binary::Hex, ..Options::default() }));
    assert_eq!(record.json()["message"]["content"], "6869");
}

#[test]
fn a_gap_is_written_in_the_native_format() {
    let events = Events::of(Table::gaps()).push(Operation::Gap, &[], &["shop", NULL, "lost", "halt"]);
    assert_eq!(events.encode::<1>(&with_schema()), events.encode(&Native::new(false)));
}

#[test]
fn options_are_named_in_kebab_case() {
    let names = json!([Decimals::Precise, Times::AdaptiveTimeMicroseconds, Times::Isostring, Binary::Base64UrlSafe]);
    assert_eq!(names, json!(["precise", "adaptive-time-microseconds", "isostring", "base64-url-safe"]));
}
