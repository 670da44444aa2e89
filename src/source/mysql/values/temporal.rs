//! Dates and times as the binlog packs them.

use super::write_padded;
use crate::format::iso8601;
use crate::format::value::temporal::{Date, Time};
use crate::source::mysql::wire::{Fields, Garbled};

const LAST_YEAR: i32 = 9999;
const MOST_HOURS: u64 = 838;
const MICROS_PER_SECOND: u32 = 1_000_000;

/// Every date and time but a TIMESTAMP unpacks to this: its fields above 24 bits of microseconds.
#[derive(Clone, Copy)]
pub struct Packed(pub i64);

/// A fraction takes a byte for every two digits. Returns how many, and the microseconds in its unit.
#[inline]
fn fraction_of(digits: u8) -> (usize, i64) {
    [(0, 0), (1, 10_000), (2, 100), (3, 1)][usize::from(digits.min(6).div_ceil(2))]
}

impl Packed {
    /// `width` bytes and then the fraction, big-endian, offset so that they sort as bytes.
    #[inline]
    pub fn read(fields: &mut Fields, width: usize, digits: u8) -> Result<Self, Garbled> {
        let (fraction_bytes, unit) = fraction_of(digits);
        let bits = 8 * (width + fraction_bytes);
        let signed = fields.big_endian(width + fraction_bytes)?.wrapping_sub(1 << (bits - 1)) as i64;
        let (magnitude, fraction_bits) = (signed.unsigned_abs(), 8 * fraction_bytes);
        let micros = (magnitude & ((1 << fraction_bits) - 1)) * unit as u64;
        Ok(Self(signed.signum().wrapping_mul((magnitude >> fraction_bits << 24 | micros) as i64)))
    }

    #[inline]
    pub fn date(self) -> Date {
        let (months, day) = (self.0 >> 46 & 0x1_ffff, self.0 >> 41 & 31);
        Date { year: (months / 13) as i32, month: (months % 13) as u8, day: day as u8 }
    }

    #[inline]
    pub fn time(self) -> Result<Time, Garbled> {
        match (self.0 >> 36 & 31) as u8 {
            hour @ ..24 if self.0 >= 0 && self.date().year <= LAST_YEAR => self.past(hour),
            _ => Err(Garbled),
        }
    }

    /// Its minutes, seconds and fraction, past this hour.
    #[inline]
    fn past(self, hour: u8) -> Result<Time, Garbled> {
        let bits = self.0.unsigned_abs();
        let (minute, second, micros) = ((bits >> 30 & 63) as u8, (bits >> 24 & 63) as u8, (bits & 0xff_ffff) as u32);
        let is_valid = minute < 60 && second < 60 && micros < MICROS_PER_SECOND;
        is_valid.then_some(Time { hour, minute, second, micros }).ok_or(Garbled)
    }

    /// As a TIME, with at least so many digits in its fraction.
    pub fn write_elapsed(self, out: &mut Vec<u8>, least_digits: u8) -> Result<(), Garbled> {
        let hours = Some(self.0.unsigned_abs() >> 36).filter(|&hours| hours <= MOST_HOURS).ok_or(Garbled)?;
        out.extend((self.0 < 0).then_some(b'-'));
        if hours >= 100 {
            write_padded(out, hours / 100, 1);
        }
        iso8601::write_time(out, self.past((hours % 100) as u8)?, least_digits);
        Ok(())
    }
}

#[inline]
pub fn read_date(fields: &mut Fields) -> Result<Date, Garbled> {
    let bits = fields.number(3)?;
    let date = Date { year: (bits >> 9) as i32, month: (bits >> 5 & 15) as u8, day: (bits & 31) as u8 };
    (date.year <= LAST_YEAR && date.month <= 12).then_some(date).ok_or(Garbled)
}

/// MySQL also takes a year, month or day of zero, and on request the 31st of any month.
#[inline]
pub fn is_real(date: Date) -> bool {
    date.year > 0 && date.exists()
}

#[inline]
pub fn write_date_time(out: &mut Vec<u8>, date: Date, time: Time, least_digits: u8) {
    iso8601::write_date(out, date);
    out.push(b' ');
    iso8601::write_time(out, time, least_digits);
}

/// False for the zero timestamp.
#[inline]
pub fn write_timestamp(out: &mut Vec<u8>, fields: &mut Fields, digits: u8) -> Result<bool, Garbled> {
    let ((fraction_bytes, unit), seconds) = (fraction_of(digits), fields.big_endian(4)? as u32);
    let micros = (fields.big_endian(fraction_bytes)? * unit as u64) as u32;
    if micros >= MICROS_PER_SECOND {
        return Err(Garbled);
    } else if seconds == 0 && micros == 0 {
        return Ok(false);
    }
    let time = Time { micros, ..Time::from_day_seconds(seconds % 86_400) };
    write_date_time(out, Date::from_epoch_days(seconds / 86_400), time, 0);
    out.extend_from_slice(b"+00");
    Ok(true)
}
