//! Single values: binary JSON with its partial updates, and what a query returns.

use std::sync::Arc;

use super::{counted, sized};
use crate::fuzzing::{assert_json, join, split};
use crate::source::mysql::schema::{BINARY, ColumnDefinition, Kind};
use crate::source::mysql::values::{Charset, Decoder};
use crate::source::mysql::wire::Fields;

pub(super) fn decoder(kind: Kind, charset: &str) -> Decoder {
    let mut decoder = Decoder::new(&ColumnDefinition::new("v".into(), kind, charset.into()), Arc::new(Charset::Utf8));
    decoder.width = 4;
    decoder
}

/// A document, then any edits to it. Gives the new document's text.
pub fn read_json(input: &[u8]) -> Option<Vec<u8>> {
    let (decoder, mut parts, mut out) = (decoder(Kind::Json, ""), split(input), Vec::new());
    let (document, edits) = (sized(4, parts.next()?), parts.collect::<Vec<_>>().concat());
    let written = match edits.is_empty() {
        true => decoder.read_logged(&mut out, &mut Fields(&document)),
        false => decoder.read_edited(&mut out, &mut Fields(&sized(4, &edits)), Fields(&document)),
    };
    written.ok().map(|_| out)
}

pub fn json(input: &[u8]) -> bool {
    read_json(input).inspect(|text| assert_json(text)).is_some()
}

/// An object if it has keys. Each value starts with its type, as a document does.
pub fn container(width: usize, keys: &[&str], values: &[&[u8]]) -> Vec<u8> {
    let number = |value: usize| value.to_le_bytes()[..width].to_vec();
    let start = 2 * width + keys.len() * (width + 2) + values.len() * (width + 1);
    let (mut entries, mut rest) = (Vec::new(), Vec::new());
    for key in keys {
        entries.extend([number(start + rest.len()), (key.len() as u16).to_le_bytes().into()].concat());
        rest.extend(key.bytes());
    }
    for value in values {
        entries.push(value[0]);
        if let [4..=6, low, ..] = **value {
            entries.extend(number(low.into()));
        } else {
            entries.extend(number(start + rest.len()));
            rest.extend(&value[1..]);
        }
    }
    let kind = 2 * u8::from(keys.is_empty()) + u8::from(width == 4);
    [vec![kind], number(values.len()), number(start + rest.len()), entries, rest].concat()
}

/// `{"a":[1,"x"],"b c":true}`
pub fn document() -> Vec<u8> {
    container(2, &["a", "b c"], &[&container(2, &[], &[&[5, 1], b"\x0c\x01x"]), &[4, 1]])
}

/// 0 replaces, 1 inserts and 2 removes.
pub fn edit(operation: u8, path: &str, value: &[u8]) -> Vec<u8> {
    [vec![operation], counted(path.as_bytes()), if operation == 2 { Vec::new() } else { counted(value) }].concat()
}

/// They fit [`document`].
pub fn edits() -> Vec<u8> {
    let edits = [edit(0, "$.a[last-1][0]", &[4, 0]), edit(1, "$.a[1]", &document()), edit(2, r#"$."b c""#, &[])];
    edits.concat()
}

pub fn json_samples() -> Vec<Vec<u8>> {
    let double = [&[11][..], &1.25e-20f64.to_le_bytes()].concat();
    let date_time = [&[15, 12, 8][..], &[0xce, 4, 0, 0x8f, 0xd3, 0xba, 0xb2, 0x19]].concat();
    let scalars: [&[u8]; 6] =
        [&double, &date_time, &[9; 9], &[15, 246, 4, 4, 2, 0x81, 5], b"\x0f\xfc\x02hi", "\x0c\x04\"\né".as_bytes()];
    let nested = (0..30).fold(document(), |inner, _| container(2, &[], &[&inner, &[4, 0]]));
    vec![document(), container(4, &[], &scalars), nested, join(&[document(), edits()])]
}

const SELECTED: [(Kind, &[u8]); 12] = [
    (Kind::Year, b"69"),
    (Kind::Decimal { precision: 6, scale: 2 }, b"0001.50"),
    (Kind::Char(4), b"\xff"),
    (Kind::Float, b"1.5e10"),
    (Kind::Bit(10), b"\x02\x03"),
    (Kind::Date, b"2024-02-29"),
    (Kind::Timestamp(3), b"2024-02-29 13:14:15.100"),
    (Kind::Time(2), b"-838:59:59.00"),
    (Kind::Json, br#"{"a": "b \" c"}"#),
    (Kind::Geometry(String::new()), b"\xe6\x10\0\0\x01\x07\0\0\0\0\0\0\0"),
    (Kind::Vector, b"\0\0\xc0\x3f"),
    (Kind::Inet4, b"\x0a\0\0\x01"),
];

pub fn selected_samples() -> Vec<Vec<u8>> {
    (0..).zip(SELECTED).map(|(choice, (_, text))| [&[choice], text].concat()).collect()
}

/// The first byte chooses the type.
pub fn selected(input: &[u8]) -> bool {
    let Some((&choice, text)) = input.split_first() else { return false };
    let kind = SELECTED[usize::from(choice) % SELECTED.len()].0.clone();
    decoder(kind, BINARY).read_selected(&mut Vec::new(), text).is_ok()
}
