use wakeline_actors::model::Operation::*;
use wakeline_actors::model::ValueType::{self, *};
use wakeline_actors::model::{Table, Transaction};

use super::{Feldera, Values};
use crate::format::layout::Layout;
use crate::format::properties::{mutate, samples};
use crate::format::testing::*;

const IN_ORDER: Layout = Layout { writes_keys: false, joins_key_changes: true };

fn typed() -> Feldera {
    Feldera::new(Values::Typed, IN_ORDER, false)
}

fn lines(events: Events, format: &Feldera) -> Result<Vec<String>, String> {
    Ok(events.try_encode(format)?.iter().map(|record| record.value().to_owned()).collect())
}

fn value(value_type: &ValueType, cell: &str) -> Result<String, String> {
    written(&typed(), wakeline_actors::model::Column::new("", "", value_type.clone()), cell)
}

#[test]
fn an_update_is_its_delete_and_then_its_insert() {
    let events = Events::of(orders())
        .push(Snapshot, &[], &["1", NULL])
        .push(Update, &["1", NULL], &["1", "a"])
        .push(Update, &[], &["1", "b"])
        .push(Update, &[], &["1", ABSENT])
        .push(Delete, &["1", ABSENT], &[]);
    let expected = [
        r#"{"insert":{"id":1,"note":null}}"#,
        r#"{"delete":{"id":1,"note":null}}"#,
        r#"{"insert":{"id":1,"note":"a"}}"#,
        r#"{"delete":{"id":1}}"#,
        r#"{"insert":{"id":1,"note":"b"}}"#,
        r#"{"update":{"id":1}}"#,
        r#"{"delete":{"id":1}}"#,
    ];
    assert_eq!(lines(events, &typed()).unwrap(), expected);
}

#[test]
fn a_changed_key_is_one_event_unless_its_halves_go_separate_ways() {
    let half = |operation, note| Events::of(orders()).push(operation, &["1", ABSENT], &["2", note]);
    let (delete, insert) = (r#"{"delete":{"id":1}}"#, r#"{"insert":{"id":2,"note":"a"}}"#);
    assert!(lines(half(Delete, "a"), &typed()).unwrap().is_empty());
    assert_eq!(lines(half(Insert, "a"), &typed()).unwrap(), [delete, insert]);

    let by_key = Feldera::new(Values::Typed, Layout { writes_keys: true, joins_key_changes: false }, false);
    let [[old], [new]] = [Delete, Insert].map(|operation| half(operation, "a").encode(&by_key));
    assert_eq!([old.key(), old.value(), new.key(), new.value()], [r#"{"id":1}"#, delete, r#"{"id":2}"#, insert]);

    assert_eq!(lines(half(Delete, ABSENT), &typed()).unwrap(), [delete]);
    assert!(lines(half(Insert, ABSENT), &typed()).unwrap_err().contains("would take it for NULL"));
}

#[test]
fn a_truncate_is_undeliverable_unless_there_is_nothing_to_remove() {
    let (fresh, snapshot) =
        (Feldera::new(Values::Typed, IN_ORDER, true), Transaction { synthetic: true, ..transaction() });
    let opening = || Events::of(orders()).within(snapshot.clone()).push(Truncate, &[], &[]);
    assert!(lines(Events::of(orders()).push(Truncate, &[], &[]), &fresh).unwrap_err().contains("`skip_operations`"));
    assert!(lines(opening(), &typed()).is_err());
    for _attempt in 0..2 {
        assert_eq!(lines(opening().insert(&["1", NULL]), &fresh).unwrap().len(), 1);
    }
    let later = Transaction { commit: snapshot.commit + 1, ..snapshot.clone() };
    assert!(lines(Events::of(orders()).within(later).push(Truncate, &[], &[]), &fresh).is_err());
}

#[test]
fn side_streams_are_left_out() {
    assert!(lines(Events::of(Table::gaps()).push(Gap, &[], &["a", NULL, "b", "c"]), &typed()).unwrap().is_empty());
}

#[test]
fn values_are_spelled_as_felderas_parser_wants_them() {
    for (value_type, cell, json) in [
        (Bool, "t", "true"),
        (Int64, "-9223372036854775808", "-9223372036854775808"),
        (Float64, "1e+300", "1e+300"),
        (decimal(12, 2), "150.00", r#""150.00""#),
        (Money { scale: 2 }, "-$1,234.50", r#""-1234.50""#),
        (Bytes, r"\xdead00", "[222,173,0]"),
        (Bytes, r"\x", "[]"),
        (Date, "0001-01-01", r#""0001-01-01""#),
        (Time { precision: 6 }, "23:59:59.999999", r#""23:59:59.999999""#),
        (Timestamp { precision: 6 }, "9999-12-31 23:59:59.5", r#""9999-12-31 23:59:59.5""#),
        (TimestampTz { precision: 6 }, "2024-02-29 07:44:15.12+00", r#""2024-02-29T07:44:15.12Z""#),
        (Json, "{\"a\":\n1}", r#"{"a": 1}"#),
        (Map, r#""k\""=>"v", "n"=>NULL"#, r#"{"k\"":"v","n":null}"#),
        (array(Bytes), r#"{"\\x01",NULL}"#, "[[1],null]"),
    ] {
        assert_written(&typed(), value_type.clone(), &[(cell, json)]);
        let text = Feldera::new(Values::Text, IN_ORDER, false);
        assert_written(&text, value_type, &[(cell, &crate::format::json::string(cell))]);
    }
}

#[test]
fn what_felderas_types_lack_is_undeliverable() {
    for (value_type, cells) in [
        (Float32, &["NaN", "-Infinity"][..]),
        (Decimal(None), &["NaN", "Infinity"]),
        (Date, &["infinity", "0001-01-01 BC", "10000-01-01"]),
        (Time { precision: 0 }, &["24:00:00"]),
        (Timestamp { precision: 0 }, &["-infinity", "10000-01-01 00:00:00"]),
        (array(TimestampTz { precision: 0 }), &["{infinity}"]),
    ] {
        assert_refused(&typed(), value_type, cells, "`values = \"text\"`");
    }
}

#[test]
fn any_cell_becomes_json_or_is_refused() {
    let mut random = fastrand::Rng::with_seed(6);
    for (value_type, sample) in samples() {
        for cell in (0..200).map(|_| mutate(&mut random, sample)) {
            if let Ok(json) = value(&value_type, &cell) {
                serde_json::from_str::<serde::de::IgnoredAny>(&json).unwrap_or_else(|_| panic!("{cell} gave {json}"));
            }
        }
    }
}
