//! Values as a query returns them.

use super::{
    Decoder, Written, json, temporal, write_bits, write_float, write_geometry, write_identifier, write_vector,
};
use crate::format::value::scalar;
use crate::format::value::temporal::Date;
use crate::source::mysql::schema::Kind;
use crate::source::mysql::wire::Garbled;

impl Decoder {
    /// What to select for a column, given its quoted name.
    pub fn expression(&self, column: &str) -> String {
        match self.kind {
            // By itself a FLOAT is printed with six digits only.
            Kind::Float | Kind::Double => format!("{column} * 1e0"),
            Kind::Uuid | Kind::Inet4 | Kind::Inet6 => {
                format!("CAST({column} AS BINARY({}))", if self.kind == Kind::Inet4 { 4 } else { 16 })
            }
            _ => column.to_owned(),
        }
    }

    #[inline]
    pub fn read_selected(&self, out: &mut Vec<u8>, text: &[u8]) -> Written {
        let double = || scalar::float::<f64>(text).map_err(|_| Garbled);
        match self.kind {
            // MariaDB's YEAR(2), of which the binlog has all four digits.
            Kind::Year if text.len() == 2 => {
                out.extend_from_slice(if text[0] < b'7' { b"20" } else { b"19" });
                out.extend_from_slice(text);
            }
            Kind::Integer { .. } | Kind::Decimal { .. } | Kind::Year => out.extend_from_slice(without_zerofill(text)),
            Kind::Char(_) | Kind::VarChar(_) | Kind::Text(_) => self.write_string(out, text)?,
            Kind::Enum(_) | Kind::Set(_) => self.charset.write(out, text)?,
            Kind::Float => write_float(out, double()? as f32),
            Kind::Double => write_float(out, double()?),
            Kind::Bit(length) => write_bits(out, text, length),
            Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_) if !temporal::is_real(date(text)?) => {
                return self.no_date(date(text)?);
            }
            Kind::Date | Kind::Time(0) | Kind::DateTime(0) => out.extend_from_slice(text),
            Kind::Time(_) | Kind::DateTime(_) => out.extend_from_slice(without_trailing_zeros(text)),
            Kind::Timestamp(digits) => {
                out.extend_from_slice(if digits == 0 { text } else { without_trailing_zeros(text) });
                out.extend_from_slice(b"+00");
            }
            Kind::Json => json::write_without_spaces(out, str::from_utf8(text).map_err(|_| Garbled)?),
            Kind::Geometry(_) if text.is_empty() => return Ok(false),
            Kind::Geometry(_) => write_geometry(out, text)?,
            Kind::Vector => write_vector(out, text)?,
            Kind::Uuid | Kind::Inet4 | Kind::Inet6 => write_identifier(out, &self.kind, text)?,
        }
        Ok(true)
    }
}

#[inline]
fn without_zerofill(mut text: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = text {
        text = &text[1..];
    }
    text
}

/// Of a text that has a fraction.
#[inline]
fn without_trailing_zeros(mut text: &[u8]) -> &[u8] {
    while let Some(shorter) = text.strip_suffix(b"0") {
        text = shorter;
    }
    text.trim_suffix(b".")
}

#[inline]
fn date(text: &[u8]) -> Result<Date, Garbled> {
    let digits: &[u8; 10] = text.first_chunk().ok_or(Garbled)?;
    let pair = |at: usize| (digits[at] & 15) * 10 + (digits[at + 1] & 15);
    Ok(Date { year: i32::from(pair(0)) * 100 + i32::from(pair(2)), month: pair(5), day: pair(8) })
}
