//! Faults that take too large or too regular an input for mutations to find, and the values that are right.

use wakeline_actors::model::Cell;

use super::events::{event, feed, statement};
use super::values::{container, decoder, document, edit, edits, read_json};
use super::{ddl, sized};
use crate::fuzzing::{join, texts};
use crate::source::mysql::binlog::{Event, Payload, kind};
use crate::source::mysql::gtid::GtidSet;
use crate::source::mysql::schema::Kind;
use crate::source::mysql::stream::Interpreter;
use crate::source::mysql::wire::Fields;

#[test]
fn a_document_and_its_edits_are_printed() {
    assert_eq!(read_json(&document()).unwrap(), br#"{"a":[1,"x"],"b c":true}"#);
    let edited = read_json(&join(&[document(), edits()])).unwrap();
    assert_eq!(edited, br#"{"a":[null,{"a":[1,"x"],"b c":true},"x"]}"#);
}

#[test]
fn the_values_that_grow_most_when_printed_are_not_taken_for_damage() {
    let controls = [&[12, 127][..], &[1; 127]].concat();
    let values: [&[u8]; 4] = [&[4, 2], &[15, 255, 0], &[15, 255, 1, 0], &controls];
    for value in values {
        assert!(read_json(value).is_some() && read_json(&container(2, &[], &[value; 100])).is_some(), "{value:?}");
    }
}

#[test]
fn entries_that_share_a_value_cannot_double_a_document_at_each_level() {
    // Two entries, each an array at offset 10, where the next level starts.
    let level = [2, 0, 0, 0, 2, 10, 0, 2, 10, 0];
    let doubling = |levels: usize| read_json(&[&[2][..], &level.repeat(levels), &[0; 4]].concat());
    assert_eq!((doubling(1).unwrap(), doubling(20)), (b"[[],[]]".to_vec(), None));
}

#[test]
fn edits_cannot_nest_a_document_without_end() {
    let nested = (0..100).fold(vec![4, 0], |inner, _| container(2, &[], &[&inner]));
    let deepened = |times: usize| {
        let edits = (1..=times).map(|time| edit(0, &format!("${}", "[0]".repeat(100 * time)), &nested));
        read_json(&join(&[nested.clone(), edits.collect::<Vec<_>>().concat()])).is_some()
    };
    assert!(deepened(1) && !deepened(2));
}

#[test]
fn bytes_that_no_value_of_the_type_has_are_refused() {
    let cases = [
        (Kind::Decimal { precision: 2, scale: 0 }, vec![0x80 | 99], "99", vec![0x80 | 100]),
        (Kind::Time(2), vec![0x80, 0, 0, 99], "00:00:00.99", vec![0x80, 0, 0, 100]),
        (Kind::Time(0), vec![0x4b, 0x91, 0x05], "-838:59:59", vec![0x80, 0, 60]),
        (Kind::Timestamp(2), vec![0, 0, 0, 1, 99], "1970-01-01 00:00:01.99+00", vec![0, 0, 0, 1, 100]),
        (Kind::DateTime(0), vec![0xfe, 0xf3, 0xff, 0x7e, 0xfb], "9999-12-31 23:59:59", vec![0xfe, 0xf3, 0xff, 0x80, 0]),
        (Kind::Date, vec![0x9f, 0x1f, 0x4e], "9999-12-31", vec![0xbf, 0x1f, 0x4e]),
        (Kind::Vector, sized(4, &[0; 4]), "{0}", sized(4, &[0; 5])),
        (Kind::Inet4, sized(4, &[1; 4]), "1.1.1.1", sized(4, &[1; 5])),
        (Kind::Json, sized(4, b"\x0c\x01a"), r#""a""#, sized(4, b"\x0c\x01\xff")),
    ];
    for (kind, valid, text, invalid) in cases {
        let read = |bytes: &[u8]| {
            let mut out = Vec::new();
            decoder(kind.clone(), "").read_logged(&mut out, &mut Fields(bytes)).ok().map(|_| out)
        };
        assert_eq!([read(&valid), read(&invalid)], [Some(text.into()), None], "{kind:?}");
    }
}

#[test]
fn gtids_that_no_server_gives_are_refused() {
    let parse = |ranges: &str| format!("3e11fa47-71ca-11e1-9e33-c80aa9429562:{ranges}").parse::<GtidSet>().is_ok();
    assert!(parse(&format!("1-9223372036854775807:_{}:1", "a".repeat(31))));
    for ranges in ["0", "3-5:9-1", "9223372036854775808", "", "a b:1", &format!("{}:1", "a".repeat(33))] {
        assert!(!parse(ranges), "{ranges}");
    }
    assert!("3e11:1".parse::<GtidSet>().is_err());
}

#[test]
fn a_payload_cannot_hold_another() {
    let outer = event(kind::PAYLOAD, &[&[0], &event(kind::PAYLOAD, &[&[0]])]);
    assert!(Payload::open(&Event::parse(&outer).unwrap()).unwrap().next().is_err());
}

#[test]
fn a_rotation_cannot_name_an_offset_beyond_its_file() {
    let rotation = |offset: u64| [event(kind::ROTATE, &[&offset.to_le_bytes(), b"binlog.000002"])].into_iter();
    let is_read = |offset| feed(&mut Interpreter::offline(false), rotation(offset));
    assert_eq!([4, 1 << 38, u64::MAX].map(is_read), [true, false, false]);
}

#[test]
fn brackets_and_comments_nest_to_any_depth() {
    let [open, close] = ["(", ")"].map(|bracket| bracket.repeat(20_000));
    let create = format!("{} CREATE TABLE t (a int CHECK {open}a{close}) CHARSET utf8", "/*!".repeat(20_000));
    let alter = format!("ALTER TABLE t ADD b int AS {open}a{close}");
    assert!(ddl::follow(&[vec![0], join(&texts(&[&create, &alter]))].concat()));
}

#[test]
fn a_long_statement_is_not_copied_for_each_of_very_many_tables() {
    let copies = |tables: usize| {
        let names: Vec<_> = (0..tables).map(|number| format!("t{number}")).collect();
        let text = format!("DROP TABLE {} /* {} */", names.join(", "), " ".repeat(100_000));
        let mut interpreter = Interpreter::offline(false);
        assert!(feed(&mut interpreter, [statement(&text)].into_iter()));
        let (batches, _) = interpreter.into_batches();
        let rows = || batches.iter().flat_map(|batch| batch.events()).filter_map(|event| event.after());
        (rows().count(), rows().filter(|row| row.cell(2) == Cell::Value(text.as_bytes())).count())
    };
    assert_eq!([copies(2), copies(1000)], [(2, 2), (1000, 0)]);
}
