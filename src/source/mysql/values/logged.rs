//! Values as a row event holds them.

use std::io::Read;

use super::temporal::{self, Packed};
use super::{
    Decoder, MAX_CELL_BYTES, Uncarried, Written, decimal, json, json_diff, write_bits, write_float, write_geometry,
    write_identifier, write_vector,
};
use crate::format::iso8601;
use crate::format::json::write_integer;
use crate::source::mysql::schema::{Kind, Labels};
use crate::source::mysql::wire::{Fields, Garbled};

impl Decoder {
    #[inline]
    pub fn read_logged(&self, out: &mut Vec<u8>, fields: &mut Fields) -> Written {
        match self.kind {
            Kind::Integer { bytes, unsigned: true } => write_integer(out, fields.number(bytes.into())?),
            Kind::Integer { bytes, unsigned: false } => {
                let unused = 64 - 8 * bytes;
                write_integer(out, (fields.number(bytes.into())? << unused).cast_signed() >> unused);
            }
            Kind::Char(_) | Kind::VarChar(_) | Kind::Text(_) => match fields.sized(self.width)? {
                [0, plain @ ..] if self.is_compressed => self.write_string(out, plain)?,
                packed @ [_, ..] if self.is_compressed => self.write_string(out, &inflate(packed)?)?,
                bytes => self.write_string(out, bytes)?,
            },
            Kind::Float => write_float(out, f32::from_bits(fields.u32()?)),
            Kind::Double => write_float(out, f64::from_bits(fields.u64()?)),
            Kind::Decimal { precision, scale } => decimal::write(out, fields, precision, scale)?,
            Kind::Bit(length) => write_bits(out, fields.bytes(length.div_ceil(8).into())?, length),
            Kind::Year => {
                write_integer(out, Some(fields.u8()?).filter(|&year| year > 0).map_or(0, |year| 1900 + u16::from(year)))
            }
            Kind::Date => {
                let date = temporal::read_date(fields)?;
                if !temporal::is_real(date) {
                    return self.no_date(date);
                }
                iso8601::write_date(out, date);
            }
            Kind::DateTime(digits) => {
                let packed = Packed::read(fields, 5, digits)?;
                let (date, time) = (packed.date(), packed.time()?);
                if !temporal::is_real(date) {
                    return self.no_date(date);
                }
                temporal::write_date_time(out, date, time, 0);
            }
            Kind::Timestamp(digits) => return Ok(temporal::write_timestamp(out, fields, digits)?),
            Kind::Time(digits) => Packed::read(fields, 3, digits)?.write_elapsed(out, 0)?,
            // Zero is what a value outside the list became.
            Kind::Enum(ref labels) => match fields.number(self.width)? {
                0 => {}
                number => write_label(out, labels, number as usize - 1)?,
            },
            Kind::Set(ref labels) => {
                let (members, start) = (fields.number(self.width)?, out.len());
                for index in (0..64).filter(|index| members >> index & 1 == 1) {
                    out.extend((out.len() > start).then_some(b','));
                    write_label(out, labels, index)?;
                }
            }
            Kind::Json => json::write(out, fields.sized(self.width)?)?,
            Kind::Geometry(_) => match fields.sized(self.width)? {
                // What a NOT NULL column is given when it is added.
                [] => return Ok(false),
                bytes => write_geometry(out, bytes)?,
            },
            Kind::Vector => write_vector(out, fields.sized(self.width)?)?,
            Kind::Uuid | Kind::Inet4 | Kind::Inet6 => write_identifier(out, &self.kind, fields.sized(self.width)?)?,
        }
        Ok(true)
    }

    pub fn is_json(&self) -> bool {
        self.kind == Kind::Json
    }

    /// `old` starts at the column's value in the row before.
    pub fn read_edited(&self, out: &mut Vec<u8>, fields: &mut Fields, mut old: Fields) -> Written {
        let start = out.len();
        json_diff::apply(out, old.sized(self.width)?, Fields(fields.sized(self.width)?))?;
        super::within_limit(out, start).map(|()| true)
    }
}

fn write_label(out: &mut Vec<u8>, labels: &Labels, index: usize) -> Result<(), Uncarried> {
    if labels.doubtful.contains(&index) {
        return Err(Uncarried::DOUBTFUL_LABEL);
    }
    out.extend_from_slice(
        labels.texts.get(index).ok_or(Uncarried("holds a label that it is not known to have"))?.as_bytes(),
    );
    Ok(())
}

/// MariaDB's compressed events and columns: a byte of flags, the length, and the deflated bytes.
pub fn inflate(packed: &[u8]) -> Result<Vec<u8>, Garbled> {
    const IS_RAW: u8 = 8;
    let mut fields = Fields(packed);
    let flags = fields.u8()?;
    let (length, mut bytes) = (fields.big_endian((flags & 7).into())?.min(MAX_CELL_BYTES as u64), Vec::new());
    let outcome = match flags & IS_RAW {
        0 => flate2::bufread::ZlibDecoder::new(fields.0).take(length + 1).read_to_end(&mut bytes),
        _ => flate2::bufread::DeflateDecoder::new(fields.0).take(length + 1).read_to_end(&mut bytes),
    };
    if outcome.is_ok_and(|read| read as u64 == length) { Ok(bytes) } else { Err(Garbled) }
}
