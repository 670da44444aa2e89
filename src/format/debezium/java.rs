//! Where Java spells JSON in its own way. A key's bytes choose its partition, so an equal value is not enough.

use std::fmt::UpperExp;
use std::io::Write;
use std::str::FromStr;

use crate::format::cells::Fault;
use crate::format::json;
use crate::format::value::scalar::{self, FloatForm};

pub trait Float: zmij::Float + FromStr + UpperExp + Into<f64> + Copy {}
impl Float for f32 {}
impl Float for f64 {}

/// A float's cell already has the shortest digits, so from 0.001 to 10^7, where Java uses no exponent, it is copied.
pub fn write_float_cell<F: Float>(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
    match scalar::float_form(text)? {
        FloatForm::Plain { whole, fraction }
            if whole.len() <= 7 && !(whole == b"0" && fraction.starts_with(b"000")) =>
        {
            out.extend_from_slice(text);
            if fraction.is_empty() {
                out.extend_from_slice(b".0");
            }
        }
        _ => write_float(out, scalar::float::<F>(text)?),
    }
    Ok(())
}

/// As `Double.toString` and `Float.toString` of Java 19 and later. Jackson quotes what is not finite.
pub fn write_float<F: Float>(out: &mut Vec<u8>, value: F) {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        let infinity = if wide < 0.0 { "-Infinity" } else { "Infinity" };
        return json::write_plain_string(out, if wide.is_nan() { "NaN" } else { infinity }.as_bytes());
    }
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format_finite(value);
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return out.extend_from_slice(shortest.as_bytes());
    }

    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let significant = mantissa.trim_start_matches(['-', '0', '.']);
    let (first, rest) = significant.trim_end_matches(['0', '.']).split_at(1);
    if rest.is_empty() {
        // Java always prints two digits, and takes the nearest two: 4.9E-324, not 5.0E-324.
        return write!(out, "{value:.1E}").expect("a vector takes any write");
    }
    let (point, lead) = (mantissa.find('.').unwrap_or(mantissa.len()), mantissa.len() - significant.len());
    let shift = point as i32 - lead as i32 - i32::from(lead < point);
    if wide < 0.0 {
        out.push(b'-');
    }
    out.extend(first.bytes().chain(*b".").chain(rest.bytes().filter(|&byte| byte != b'.')).chain(*b"E"));
    json::write_integer(out, exponent.parse().unwrap_or(0) + shift);
}

/// Respells the JSON from `start` on as Jackson does, which escapes each character beyond U+FFFF as two surrogates.
#[inline]
pub fn escape_supplementary_characters(out: &mut Vec<u8>, start: usize) {
    if out[start..].iter().fold(0, |greatest, &byte| byte.max(greatest)) >= FIRST_OF_FOUR_BYTES {
        respell(out, start);
    }
}

const FIRST_OF_FOUR_BYTES: u8 = 0xf0;

/// Appends the new spelling and then removes the old, to need no second buffer.
#[cold]
fn respell(out: &mut Vec<u8>, start: usize) {
    let (mut next, end) = (start, out.len());
    while next < end {
        let four_bytes = out[next..end].first_chunk::<4>().filter(|bytes| bytes[0] >= FIRST_OF_FOUR_BYTES);
        match four_bytes.and_then(|bytes| str::from_utf8(bytes).ok()?.chars().next()) {
            Some(character) => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(out, "\\u{unit:04X}").expect("a vector takes any write");
                }
                next += 4;
            }
            None => {
                out.push(out[next]);
                next += 1;
            }
        }
    }
    out.drain(start..end);
}
