//! Numbers and bytes in the forms that cells have.

use std::fmt::Display;
use std::io::Write;

pub fn write_text(out: &mut Vec<u8>, value: impl Display) {
    write!(out, "{value}").expect("a vector takes all that is written");
}

/// `prefix` and two digits for each byte.
#[inline]
pub fn write_hex(out: &mut Vec<u8>, prefix: &[u8; 2], bytes: &[u8]) {
    out.extend_from_slice(prefix);
    crate::format::value::binary::write_hex(out, bytes);
}

pub fn write_float(out: &mut Vec<u8>, value: impl zmij::Float) {
    out.extend_from_slice(match zmij::Buffer::new().format(value) {
        "inf" => b"Infinity",
        "-inf" => b"-Infinity",
        text => text.as_bytes(),
    });
}

/// Divides the integer that stands from `start` on by 10^`scale`. It keeps digits beyond the declared precision.
pub fn apply_scale(out: &mut Vec<u8>, start: usize, scale: i8) {
    let (first, places) = (start + usize::from(out[start] == b'-'), usize::from(scale.unsigned_abs()));
    if scale > 0 {
        let missing = (places + 1).saturating_sub(out.len() - first);
        out.splice(first..first, std::iter::repeat_n(b'0', missing));
        out.insert(out.len() - places, b'.');
    } else if out[first] != b'0' {
        out.resize(out.len() + places, b'0');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_point_goes_where_the_scale_says() {
        for (unscaled, scale, expected) in [
            ("5", 0, "5"),
            ("-5", 2, "-0.05"),
            ("150", 2, "1.50"),
            ("15", 2, "0.15"),
            ("0", 1, "0.0"),
            ("-12", -2, "-1200"),
            ("0", -2, "0"),
        ] {
            let mut out = format!("x{unscaled}").into_bytes();
            apply_scale(&mut out, 1, scale);
            assert_eq!(str::from_utf8(&out[1..]).unwrap(), expected);
        }
    }
}
