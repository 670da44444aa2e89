//! The function that writes a column's cells, and those of them that several formats use.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;

use super::encoding::Encoding;
use super::value::array::{self, Token};
use super::value::binary::Hex;
use super::value::decimal::Unscaled;
use super::value::temporal::{self, Timestamp};
use super::value::{Extended, Malformed, Scratch, decimal, map, scalar};
use super::{iso8601, json};

/// Why a cell cannot be written, and the remedy. It follows the column's name in the message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault(pub &'static str);

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self(
            "holds text that is not in its type's form; pass the event with `wakeline skip`, \
             and report the column's type as a bug",
        )
    }
}

/// Appends the value of a cell that is not null.
pub type CellWriter = Box<dyn FnMut(&mut Vec<u8>, &[u8]) -> Result<(), Fault>>;

pub fn writer(write: impl FnMut(&mut Vec<u8>, &[u8]) -> Result<(), Fault> + 'static) -> CellWriter {
    Box::new(write)
}

/// Joins a parser to a writer that takes every value.
pub fn parsed<T>(
    parse: impl Fn(&[u8]) -> Result<T, Malformed> + 'static,
    write: impl Fn(&mut Vec<u8>, T) + 'static,
) -> CellWriter {
    writer(move |out, text| {
        write(out, parse(text)?);
        Ok(())
    })
}

/// Appends a map's cell as a JSON object.
pub fn write_object(out: &mut Vec<u8>, text: &[u8], scratch: &mut Scratch) -> Result<(), Fault> {
    out.push(b'{');
    map::visit(text, scratch, |token| match token {
        map::Token::Key(key) => {
            json::write_string(out, key);
            out.push(b':');
        }
        map::Token::Value(value) => json::write_optional(out, value, json::write_string),
        map::Token::Separator => out.push(b','),
    })?;
    out.push(b'}');
    Ok(())
}

pub fn boolean<E: Encoding>() -> CellWriter {
    parsed(scalar::boolean, E::boolean)
}

pub fn string<E: Encoding>() -> CellWriter {
    writer(|out, text| {
        E::string(out, text);
        Ok(())
    })
}

/// A date or timestamp as a string: what `write` makes of it, or `infinity` or `-infinity`.
pub fn extended_string<E: Encoding, T>(
    parse: impl Fn(&[u8]) -> Result<Extended<T>, Malformed> + 'static,
    write: impl Fn(&mut Vec<u8>, T) + 'static,
) -> CellWriter {
    parsed(parse, move |out, value| match value {
        Extended::Finite(value) => E::plain_string(out, |out| write(out, value)),
        Extended::Infinity => E::string(out, b"infinity"),
        Extended::NegativeInfinity => E::string(out, b"-infinity"),
    })
}

/// A timestamp as ISO 8601 that ends in `Z`.
pub fn utc_string<E: Encoding>(
    parse: impl Fn(&[u8]) -> Result<Extended<Timestamp>, Malformed> + 'static,
    least_digits: u8,
) -> CellWriter {
    extended_string::<E, _>(parse, move |out, timestamp| {
        iso8601::write_timestamp(out, timestamp, least_digits);
        out.push(b'Z');
    })
}

/// A date as days since 1970. The least and the greatest int32, which no date reaches, stand for the infinities.
pub fn epoch_days<E: Encoding>() -> CellWriter {
    parsed(temporal::date, |out, date| match date {
        Extended::Finite(date) => E::integer(out, date.epoch_days()),
        Extended::Infinity => E::integer(out, i32::MAX.into()),
        Extended::NegativeInfinity => E::integer(out, i32::MIN.into()),
    })
}

/// The least and the greatest int64 stand for the infinities, so no finite value may take them.
pub fn extended_int64<E: Encoding, T>(
    parse: impl Fn(&[u8]) -> Result<Extended<T>, Malformed> + 'static,
    count: impl Fn(T) -> Result<i128, Fault> + 'static,
    overflow: Fault,
) -> CellWriter {
    writer(move |out, text| {
        let count = match parse(text)? {
            Extended::Finite(value) => i64::try_from(count(value)?)
                .ok()
                .filter(|count| ![i64::MIN, i64::MAX].contains(count))
                .ok_or(overflow)?,
            Extended::Infinity => i64::MAX,
            Extended::NegativeInfinity => i64::MIN,
        };
        E::integer(out, count);
        Ok(())
    })
}

/// Money as the bytes of a decimal's unscaled value.
pub fn money_units<E: Encoding>() -> CellWriter {
    parsed(decimal::money, |out, units| Unscaled::Small(units.into()).with_bytes(|bytes| E::bytes(out, bytes)))
}

/// Money as a string that holds a plain decimal.
pub fn money_string<E: Encoding>(scale: u8) -> CellWriter {
    parsed(decimal::money, move |out, units| E::plain_string(out, |out| write_scaled(out, units, scale)))
}

/// Appends `units` ÷ 10^`scale` as a plain decimal.
pub fn write_scaled(out: &mut Vec<u8>, units: i64, scale: u8) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(units.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    if units < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Nested JSON arrays. `if_nested` is the fault of a second dimension, where there may be only one.
pub fn array(mut element: CellWriter, delimiter: u8, if_nested: Option<Fault>) -> CellWriter {
    let mut scratch = Scratch::default();
    writer(move |out, text| {
        array::visit(text, delimiter, &mut scratch, |token| {
            match token {
                Token::Open { depth } => match if_nested {
                    Some(fault) if depth > 1 => return Err(fault),
                    _ => out.push(b'['),
                },
                Token::Separator => out.push(b','),
                Token::Close => out.push(b']'),
                Token::Null => out.extend_from_slice(b"null"),
                Token::Element(text) => element(out, text)?,
            }
            Ok(())
        })
    })
}

#[derive(Clone, Copy)]
pub enum Base64 {
    Standard,
    UrlSafe,
}

impl Base64 {
    /// Appends the bytes that `hex` spells, without holding them all at once.
    pub fn write_hex(self, out: &mut Vec<u8>, hex: Hex) {
        // A multiple of three, so that only the last chunk is padded.
        let mut buffer = [0; 768];
        for chunk in hex.chunks(buffer.len()) {
            let bytes = &mut buffer[..chunk.decode().len()];
            bytes.iter_mut().zip(chunk.decode()).for_each(|(place, byte)| *place = byte);
            self.write(out, bytes);
        }
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>, bytes: &[u8]) {
        static STANDARD: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));
        static URL_SAFE: LazyLock<Simd> = LazyLock::new(|| Simd::url_safe(PAD));
        let engine = match self {
            Self::Standard => &*STANDARD,
            Self::UrlSafe => &*URL_SAFE,
        };
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        engine.encode_slice(bytes, &mut out[start..]).expect("room for the padded text was just made");
    }
}
