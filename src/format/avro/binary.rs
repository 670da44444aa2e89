//! Avro's binary encoding, appended to a buffer.

use crate::format::cells::{self, CellWriter, Fault};
use crate::format::encoding::Encoding;
use crate::format::value::array::{self, Token};
use crate::format::value::binary::Hex;
use crate::format::value::{Malformed, Scratch, scalar};

/// A union's index, as it is encoded.
pub const FIRST_BRANCH: u8 = 0;
pub const SECOND_BRANCH: u8 = 2;
const END_OF_ARRAY: u8 = 0;

const NESTED_ARRAY: Fault = Fault(
    "holds an array of several dimensions, and its Avro schema declares one; set `encoding = \"json\"`, \
     which carries it",
);
const NULL_ITEM: Fault = Fault(
    "holds an array with a null item, and Debezium declares an enum array's items required; \
     set `format = \"native\"` or `encoding = \"json\"`, which carry it",
);

/// Also an `int`, a length or a count.
#[inline]
pub fn write_long(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Also a `string`.
#[inline]
pub fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// A string on its own, for the constant parts of a record.
pub fn string(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    write_bytes(&mut out, text.as_bytes());
    out
}

/// A length or count that is known only after what it precedes. Most take the one byte that is kept for them.
pub struct Prefix(usize);

impl Prefix {
    #[inline]
    pub fn reserve(out: &mut Vec<u8>) -> Self {
        out.push(0);
        Self(out.len() - 1)
    }

    /// Returns the length of the string, which now ends the buffer.
    #[inline]
    pub fn end_string(self, out: &mut Vec<u8>) -> usize {
        let length = out.len() - self.0 - 1;
        self.fill(out, length);
        length
    }

    #[inline]
    pub fn end_array(self, out: &mut Vec<u8>, items: usize) {
        // A count of zero is itself the end.
        if items > 0 {
            self.fill(out, items);
            out.push(END_OF_ARRAY);
        }
    }

    #[inline]
    fn fill(self, out: &mut Vec<u8>, value: usize) {
        let end = out.len();
        if value < 64 {
            out[self.0] = 2 * value as u8;
        } else {
            write_long(out, value as i64);
            let width = out.len() - end;
            out[self.0] = out.remove(end);
            out[self.0 + 1..].rotate_right(width - 1);
        }
    }
}

pub fn float_cells() -> CellWriter {
    cells::parsed(scalar::float::<f32>, |out, value| out.extend_from_slice(&value.to_le_bytes()))
}

pub fn double_cells() -> CellWriter {
    cells::parsed(scalar::float, write_double)
}

#[inline]
pub fn write_double(out: &mut Vec<u8>, value: f64) {
    out.extend_from_slice(&value.to_le_bytes());
}

/// In what it writes, an optional value is a union that starts with null.
pub struct Avro;

impl Encoding for Avro {
    #[inline]
    fn boolean(out: &mut Vec<u8>, value: bool) {
        out.push(value.into());
    }

    #[inline]
    fn integer(out: &mut Vec<u8>, value: i64) {
        write_long(out, value);
    }

    #[inline]
    fn string(out: &mut Vec<u8>, text: &[u8]) {
        write_bytes(out, text);
    }

    #[inline]
    fn plain_string(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let length = Prefix::reserve(out);
        write(out);
        length.end_string(out);
    }

    #[inline]
    fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
        write_bytes(out, bytes);
    }

    #[inline]
    fn hex_bytes(out: &mut Vec<u8>, hex: Hex) {
        write_long(out, hex.decode().len() as i64);
        out.extend(hex.decode());
    }

    #[inline]
    fn optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
        out.push(if value.is_some() { SECOND_BRANCH } else { FIRST_BRANCH });
        if let Some(value) = value {
            write(out, value);
        }
    }

    #[inline]
    fn punctuation(_out: &mut Vec<u8>, _text: &str) {}

    fn integer_cells<T: TryFrom<i64> + 'static>() -> CellWriter {
        cells::writer(|out, text| {
            let value = scalar::integer(text)?;
            T::try_from(value).map_err(|_| Malformed)?;
            write_long(out, value);
            Ok(())
        })
    }

    fn array_cells(
        mut element: CellWriter,
        delimiter: u8,
        optional_items: bool,
        if_nested: Option<Fault>,
    ) -> CellWriter {
        let mut scratch = Scratch::default();
        cells::writer(move |out, text| {
            let (count, mut items) = (Prefix::reserve(out), 0);
            array::visit(text, delimiter, &mut scratch, |token| {
                match token {
                    Token::Open { depth: 1 } | Token::Separator | Token::Close => return Ok(()),
                    Token::Open { .. } => return Err(if_nested.unwrap_or(NESTED_ARRAY)),
                    Token::Null if optional_items => out.push(FIRST_BRANCH),
                    Token::Null => return Err(NULL_ITEM),
                    Token::Element(text) => {
                        if optional_items {
                            out.push(SECOND_BRANCH);
                        }
                        element(out, text)?;
                    }
                }
                items += 1;
                Ok(())
            })?;
            count.end_array(out, items);
            Ok(())
        })
    }

    fn array(out: &mut Vec<u8>, items: &[Vec<u8>], optional_items: bool) {
        let count = Prefix::reserve(out);
        for item in items {
            out.extend(optional_items.then_some(SECOND_BRANCH).iter().chain(item));
        }
        count.end_array(out, items.len());
    }
}
