//! Booleans, integers and floats.

use std::str::FromStr;

use super::reader::Reader;
use super::{Malformed, require};

#[inline]
pub fn boolean(text: &[u8]) -> Result<bool, Malformed> {
    match text {
        b"t" => Ok(true),
        b"f" => Ok(false),
        _ => Err(Malformed),
    }
}

/// Refuses leading zeros, so text that passes is also a JSON number.
#[inline]
pub fn integer(text: &[u8]) -> Result<i64, Malformed> {
    Reader::read_all(text, |reader| {
        let negative = reader.accept(b"-");
        let leading_zero = reader.peek() == Some(b'0');
        let (magnitude, digits) = reader.number(19)?;
        require(digits == 1 || !leading_zero)?;
        if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }.ok_or(Malformed)
    })
}

/// With leading zeros.
#[inline]
pub fn write_padded(out: &mut Vec<u8>, value: u64, width: usize) {
    if width == 2 && value < 100 {
        return out.extend_from_slice(&[b'0' + value as u8 / 10, b'0' + value as u8 % 10]);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

#[inline]
pub fn unsigned(text: &[u8]) -> Result<u64, Malformed> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Malformed)
}

/// The nearest `f32` or `f64`. Also reads the form of a decimal.
#[inline]
pub fn float<F: FromStr>(text: &[u8]) -> Result<F, Malformed> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Malformed)
}

/// How a float is written. Both finite forms are also JSON numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FloatForm<'a> {
    Plain { whole: &'a [u8], fraction: &'a [u8] },
    Scientific,
    NotFinite,
}

/// Checks a float's text without converting it.
#[inline]
pub fn float_form(text: &[u8]) -> Result<FloatForm<'_>, Malformed> {
    if matches!(text, b"NaN" | b"Infinity" | b"-Infinity") {
        return Ok(FloatForm::NotFinite);
    }
    Reader::read_all(text, |reader| {
        reader.accept(b"-");
        let whole = if reader.accept(b"0") { b"0" } else { reader.digits()? };
        let fraction = if reader.accept(b".") { reader.digits()? } else { &[] };
        if !reader.accept(b"e") {
            return Ok(FloatForm::Plain { whole, fraction });
        }
        let _signed = reader.accept(b"+") || reader.accept(b"-");
        reader.digits().map(|_| FloatForm::Scientific)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_span_64_bits_and_no_more() {
        assert_eq!(integer(b"-9223372036854775808"), Ok(i64::MIN));
        assert_eq!(integer(b"9223372036854775807"), Ok(i64::MAX));
        assert_eq!(integer(b"0"), Ok(0));
        for text in ["", "-", "+1", "01", "1.0", "9223372036854775808", "-9223372036854775809", "18446744073709551617"]
        {
            assert_eq!(integer(text.as_bytes()), Err(Malformed), "{text}");
        }
    }

    #[test]
    fn only_json_numbers_pass_as_finite_floats() {
        assert_eq!(float_form(b"-0"), Ok(FloatForm::Plain { whole: b"0", fraction: b"" }));
        assert_eq!(float_form(b"12.5"), Ok(FloatForm::Plain { whole: b"12", fraction: b"5" }));
        assert_eq!(float_form(b"1.5e+300"), Ok(FloatForm::Scientific));
        for text in ["", ".5", "1.", "01", "1e", "+1", "inf", "1e+-3"] {
            assert_eq!(float_form(text.as_bytes()), Err(Malformed), "{text}");
        }
    }
}
