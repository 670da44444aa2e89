//! How typed values are spelled. A format maps each column type once, and gets its JSON and its Avro from that.

use super::cells::{self, Base64, CellWriter, Fault};
use super::json;
use super::value::binary::Hex;
use super::value::scalar;

pub trait Encoding: 'static {
    fn boolean(out: &mut Vec<u8>, value: bool);

    fn integer(out: &mut Vec<u8>, value: i64);

    fn string(out: &mut Vec<u8>, text: &[u8]);

    /// A string of what `write` appends, which must need no escape in JSON.
    fn plain_string(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>));

    fn bytes(out: &mut Vec<u8>, bytes: &[u8]);

    /// The bytes that `hex` spells.
    fn hex_bytes(out: &mut Vec<u8>, hex: Hex);

    fn optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T));

    /// A structure's braces, names and commas, which only JSON has.
    fn punctuation(out: &mut Vec<u8>, text: &str);

    /// Takes integers that fit a `T`.
    fn integer_cells<T: TryFrom<i64> + 'static>() -> CellWriter;

    /// `if_nested` is the fault of a second dimension, where the format allows only one.
    fn array_cells(element: CellWriter, delimiter: u8, optional_items: bool, if_nested: Option<Fault>) -> CellWriter;

    /// An array of items that are encoded already.
    fn array(out: &mut Vec<u8>, items: &[Vec<u8>], optional_items: bool);
}

pub struct Json;

impl Encoding for Json {
    #[inline]
    fn boolean(out: &mut Vec<u8>, value: bool) {
        json::write_boolean(out, value);
    }

    #[inline]
    fn integer(out: &mut Vec<u8>, value: i64) {
        json::write_integer(out, value);
    }

    #[inline]
    fn string(out: &mut Vec<u8>, text: &[u8]) {
        json::write_string(out, text);
    }

    #[inline]
    fn plain_string(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        json::quoted(out, write);
    }

    #[inline]
    fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
        json::quoted(out, |out| Base64::Standard.write(out, bytes));
    }

    #[inline]
    fn hex_bytes(out: &mut Vec<u8>, hex: Hex) {
        json::quoted(out, |out| Base64::Standard.write_hex(out, hex));
    }

    #[inline]
    fn optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
        json::write_optional(out, value, write);
    }

    #[inline]
    fn punctuation(out: &mut Vec<u8>, text: &str) {
        out.extend_from_slice(text.as_bytes());
    }

    fn integer_cells<T: TryFrom<i64> + 'static>() -> CellWriter {
        cells::writer(|out, text| {
            scalar::integer(text)?;
            out.extend_from_slice(text);
            Ok(())
        })
    }

    /// No schema is at odds with a null item: a record that has one gets a schema that allows it.
    fn array_cells(element: CellWriter, delimiter: u8, _optional_items: bool, if_nested: Option<Fault>) -> CellWriter {
        cells::array(element, delimiter, if_nested)
    }

    fn array(out: &mut Vec<u8>, items: &[Vec<u8>], _optional_items: bool) {
        out.push(b'[');
        out.extend(items.join(&b','));
        out.push(b']');
    }
}
