use wakeline_actors::model::{Operation, Table, TableName, Transaction, ValueType};

use super::Native;
use crate::format::testing::*;

const NATIVE: &Native = &Native { id_headers: false };
const EVENT_ID: &str = "0000000000000200-0000000000000100-00000000";

/// For cells that become a string of their own text.
#[track_caller]
fn assert_quoted(value_type: ValueType, cells: &[&str]) {
    for cell in cells {
        assert_written(NATIVE, value_type.clone(), &[(cell, &format!("\"{cell}\""))]);
    }
}

#[test]
fn an_update_has_both_images_and_its_ids() {
    let [record] =
        Events::of(orders()).push(Operation::Update, &["7", NULL], &["7", "paid"]).encode(&Native::new(true));
    assert_eq!(record.key(), r#"{"id":7}"#);
    let expected = concat!(
        r#"{"eventId":"0000000000000200-0000000000000100-00000000","sourceTable":"public.orders","#,
        r#""operationType":"UPDATE","beforeImage":{"id":7,"note":null},"afterImage":{"id":7,"note":"paid"},"#,
        r#""schemaVersionId":"public.orders:v2","transactionId":"912","commitTimestamp":1767225600000}"#
    );
    assert_eq!(record.value(), expected);
    let headers = [("eventId", EVENT_ID.into(), false), ("schemaVersionId", "public.orders:v2".into(), false)];
    assert_eq!(record.headers, headers);
    assert!(!record.broadcast);
}

#[test]
fn each_event_shows_its_own_transaction() {
    let snapshot = Transaction { id: 0, commit_time_us: 5_000, synthetic: true, ..transaction() };
    let events = Events::of(orders()).insert(&["1", "a"]).within(snapshot).push(Operation::Snapshot, &[], &["2", "b"]);
    let [insert, snapshot] = events.encode(NATIVE);
    assert!(insert.value().contains(r#""operationType":"INSERT","beforeImage":null,"#));
    assert!(insert.value().ends_with(r#""transactionId":"912","commitTimestamp":1767225600000}"#));
    assert!(insert.headers.is_empty());
    assert_eq!(snapshot.json()["operationType"], "SNAPSHOT");
    assert!(snapshot.value().ends_with(r#""transactionId":null,"commitTimestamp":5}"#));
}

#[test]
fn a_delete_leaves_out_absent_cells_and_ends_in_a_tombstone() {
    let [delete, tombstone] =
        Events::of(orders()).push(Operation::Delete, &["7", ABSENT], &[]).encode(&Native::new(true));
    assert!(delete.value().contains(r#""operationType":"DELETE","beforeImage":{"id":7},"afterImage":null,"#));
    assert_eq!(tombstone, Printed { value: None, ..delete });
}

#[test]
fn a_keyless_table_has_no_key_and_no_tombstone() {
    let events = Events::of(Table { key: vec![], ..orders() }).push(Operation::Delete, &[ABSENT, ABSENT], &[]);
    let [delete] = events.encode(NATIVE);
    assert_eq!(delete.key, None);
    assert!(delete.value().contains(r#""beforeImage":{},"#));
}

#[test]
fn a_changed_key_is_a_delete_and_an_insert_with_ids_of_their_own() {
    let (old, new) = (["1", ABSENT], ["2", "a"]);
    let events = Events::of(orders()).push(Operation::Delete, &old, &new).push(Operation::Insert, &old, &new);
    let [delete, tombstone, insert] = events.encode(NATIVE);
    assert_eq!([delete.key(), tombstone.key(), insert.key()], [r#"{"id":1}"#, r#"{"id":1}"#, r#"{"id":2}"#]);
    assert!(delete.json()["afterImage"].is_null() && insert.json()["beforeImage"].is_null());
    assert_ne!(delete.json()["eventId"], insert.json()["eventId"]);
}

#[test]
fn a_key_is_in_its_own_order_and_must_be_whole() {
    let table = Table { key: vec![1, 0], ..orders() };
    let [record] = Events::of(table.clone()).insert(&["7", "north"]).encode(NATIVE);
    assert_eq!(record.key(), r#"{"note":"north","id":7}"#);
    let error = Events::of(table).push(Operation::Delete, &["7", ABSENT], &[]).try_encode(NATIVE).unwrap_err();
    assert!(error.starts_with(r#"column "note" of public.orders is part of the key"#), "{error}");
}

#[test]
fn fetched_columns_are_named() {
    let table = table("memo", &[("id", ValueType::Int32), ("a", ValueType::Text), ("b\"", ValueType::Text)]);
    let events = Events::of(table).push(Operation::Update, &[], &["1", ABSENT, ABSENT]).fetched(1, "x").fetched(2, "y");
    let [record] = events.encode(NATIVE);
    assert!(record.value().contains(r#""afterImage":{"id":1,"a":"x","b\"":"y"},"fetchedColumns":["a","b\""],"#));
}

#[test]
fn a_truncate_is_broadcast_under_the_reserved_key() {
    for key in [vec![0], vec![]] {
        let [record] = Events::of(Table { key, ..orders() }).push(Operation::Truncate, &[], &[]).encode(NATIVE);
        assert!(record.broadcast);
        assert_eq!(record.key(), r#"{"__truncate":true}"#);
        assert!(record.value().contains(r#""operationType":"TRUNCATE","beforeImage":null,"afterImage":null,"#));
    }
}

#[test]
fn side_streams_have_no_schema_version() {
    let [message] = Events::of(Table::messages())
        .push(Operation::Message, &[], &["audit", r"\x6869", "t"])
        .encode(&Native::new(true));
    assert_eq!(message.key(), r#"{"prefix":"audit"}"#);
    assert!(message.value().contains(concat!(
        r#""sourceTable":"message","operationType":"MESSAGE","beforeImage":null,"#,
        r#""afterImage":{"prefix":"audit","content":"aGk=","transactional":true},"schemaVersionId":null,"#
    )));
    assert_eq!(message.headers, [("eventId", EVENT_ID.into(), false)]);

    let [gap] = Events::of(Table::gaps()).push(Operation::Gap, &[], &["shop", NULL, "lost", "halt"]).encode(NATIVE);
    assert_eq!(gap.key(), r#"{"source":"shop"}"#);
    assert_eq!(gap.json()["operationType"], "GAP_DETECTED");
    assert!(gap.json()["schemaVersionId"].is_null());
}

#[test]
fn odd_names_are_escaped_in_the_value_but_not_in_headers() {
    let table = Table { name: TableName::new("Shop-1", "Line.Item \"x\""), ..orders() };
    let [record] = Events::of(table).insert(&["1", "a"]).encode(&Native::new(true));
    assert_eq!(record.json()["sourceTable"], "Shop-1.Line.Item \"x\"");
    assert_eq!(record.json()["schemaVersionId"], record.headers[1].1);
}

#[test]
fn numbers_are_typed_and_exact() {
    assert_written(NATIVE, ValueType::Bool, &[("t", "true"), ("f", "false"), (NULL, "null")]);
    assert_written(NATIVE, ValueType::Int16, &[("-32768", "-32768")]);
    assert_written(NATIVE, ValueType::Int64, &[("-9223372036854775808", "-9223372036854775808")]);
    for float in [ValueType::Float32, ValueType::Float64] {
        assert_written(NATIVE, float.clone(), &[("1.5", "1.5"), ("-0", "-0"), ("1e+30", "1e+30"), ("1e-30", "1e-30")]);
        assert_quoted(float, &["NaN", "Infinity", "-Infinity"]);
    }
    assert_quoted(decimal(12, 2), &["150.00", "-0.01", "NaN"]);
    assert_quoted(ValueType::Decimal(None), &["Infinity", "-Infinity", &"9".repeat(131_072)]);
}

#[test]
fn money_is_a_plain_decimal_at_its_scale() {
    let least = ("-$92,233,720,368,547,758.08", r#""-92233720368547758.08""#);
    assert_written(NATIVE, ValueType::Money { scale: 2 }, &[least, ("$0.00", r#""0.00""#), ("-$0.01", r#""-0.01""#)]);
    assert_written(NATIVE, ValueType::Money { scale: 0 }, &[("$1,234.56", r#""123456""#)]);
    assert_written(NATIVE, ValueType::Money { scale: 3 }, &[("$1,234.56", r#""123.456""#), ("$0.05", r#""0.005""#)]);
}

#[test]
fn dates_and_times_are_iso_8601() {
    assert_quoted(ValueType::Date, &["2024-02-29", "0001-01-01", "9999-12-31", "infinity", "-infinity"]);
    let dates = [
        ("0001-12-31 BC", r#""0000-12-31""#),
        ("0044-03-15 BC", r#""-0043-03-15""#),
        ("10000-01-01", r#""+10000-01-01""#),
        ("5874897-12-31", r#""+5874897-12-31""#),
    ];
    assert_written(NATIVE, ValueType::Date, &dates);
    assert_quoted(ValueType::Time { precision: 6 }, &["00:00:00", "13:14:15.000001", "24:00:00"]);
    let zoned = [
        ("13:14:15.5+02", r#""13:14:15.5+02:00""#),
        ("24:00:00-08:30", r#""24:00:00-08:30""#),
        ("00:00:00+05:41:16", r#""00:00:00+05:41:16""#),
    ];
    assert_written(NATIVE, ValueType::TimeTz, &zoned);
    let timestamps = [
        ("2024-02-29 13:14:15.12", r#""2024-02-29T13:14:15.12""#),
        ("4714-11-24 00:00:00 BC", r#""-4713-11-24T00:00:00""#),
        ("294276-12-31 23:59:59.999999", r#""+294276-12-31T23:59:59.999999""#),
        ("-infinity", r#""-infinity""#),
    ];
    assert_written(NATIVE, ValueType::Timestamp { precision: 6 }, &timestamps);
    let instants = [
        ("2024-02-29 07:44:15.0001+00", r#""2024-02-29T07:44:15.0001Z""#),
        ("0044-03-15 12:00:00+00 BC", r#""-0043-03-15T12:00:00Z""#),
        ("infinity", r#""infinity""#),
    ];
    assert_written(NATIVE, ValueType::TimestampTz { precision: 6 }, &instants);
    assert_quoted(ValueType::Interval, &["P1Y2M3DT4H5M6.7S", "P-1D", "PT0S", "P178000000Y", "infinity"]);
}

#[test]
fn bytes_are_base64() {
    assert_written(NATIVE, ValueType::Bytes, &[(r"\x", r#""""#), (r"\xfbff10fe", r#""+/8Q/g==""#)]);
    let (long, encoded) = (format!(r"\x{}00", "00ff10".repeat(1_000)), format!("\"{}AA==\"", "AP8Q".repeat(1_000)));
    assert_written(NATIVE, ValueType::Bytes, &[(&long, &encoded)]);
}

#[test]
fn json_is_embedded_on_one_line() {
    let cases = [("{\"a\":\r\n [2.50, \"\\n\"]}", r#"{"a":   [2.50, "\n"]}"#), ("1e400", "1e400"), ("null", "null")];
    assert_written(NATIVE, ValueType::Json, &cases);
}

#[test]
fn other_types_keep_their_text() {
    assert_written(NATIVE, ValueType::Text, &[("a\"\\\n🌊", r#""a\"\\\n🌊""#), ("", r#""""#)]);
    assert_written(NATIVE, ValueType::Map, &[(r#""k"=>NULL"#, r#""\"k\"=>NULL""#)]);
    assert_quoted(ValueType::Uuid, &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]);
    assert_quoted(ValueType::Xml, &["<a>1</a>"]);
    assert_quoted(mood(), &["calm", "added later"]);
    assert_quoted(bits(4), &["0010"]);
    assert_quoted(ValueType::Point, &["(1.5,-2)"]);
    assert_quoted(ValueType::Geometry, &["0107000020E610000000000000"]);
    assert_quoted(ValueType::Geography, &["0107000020E610000000000000"]);
    assert_quoted(ValueType::LabelPath, &["top.mid.leaf"]);
    assert_quoted(ValueType::SearchVector, &["'sea' 'wave'"]);
}

#[test]
fn arrays_nest_and_type_their_elements() {
    let integers = [("{}", "[]"), ("{1,NULL}", "[1,null]"), ("{{1},{2}}", "[[1],[2]]"), ("[0:1]={5,6}", "[5,6]")];
    assert_written(NATIVE, array(ValueType::Int32), &integers);
    assert_written(NATIVE, array(ValueType::Text), &[(r#"{NULL,"NULL","c\"d",""}"#, r#"[null,"NULL","c\"d",""]"#)]);
    assert_written(NATIVE, array(ValueType::Bytes), &[(r#"{"\\x00ff10"}"#, r#"["AP8Q"]"#)]);
    assert_written(NATIVE, array(ValueType::Json), &[(r#"{"{\"a\": 1}",2}"#, r#"[{"a": 1},2]"#)]);
    assert_written(NATIVE, array(ValueType::Date), &[(r#"{"0044-03-15 BC"}"#, r#"["-0043-03-15"]"#)]);
}

#[test]
fn text_in_another_form_is_undeliverable() {
    for (value_type, cell) in [
        (ValueType::Bool, "true"),
        (ValueType::Int32, "1,\"x\":2"),
        (ValueType::Float64, "inf"),
        (decimal(8, 2), "1e5"),
        (ValueType::Bytes, r"\000"),
        (ValueType::Date, "03/02/2025"),
        (ValueType::Interval, "1 day"),
        (array(ValueType::Int32), "{x}"),
    ] {
        assert_refused(NATIVE, value_type, &[cell], "wakeline skip");
    }
}
