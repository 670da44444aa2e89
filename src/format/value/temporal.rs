//! Dates and times in the proleptic Gregorian calendar. Date libraries end before PostgreSQL's range does.

use super::reader::{MICROS_PER_SECOND, Reader};
use super::{Extended, Malformed, require};

const SECONDS_PER_DAY: i32 = 86_400;
pub const MICROS_PER_DAY: i64 = SECONDS_PER_DAY as i64 * MICROS_PER_SECOND;

/// PostgreSQL's last year. Its days still fit 32 bits.
const LAST_YEAR: u64 = 5_874_897;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Date {
    /// As ISO 8601 counts: 0 is 1 BC.
    pub year: i32,
    pub month: u8,
    pub day: u8,
}

/// From 00:00:00 to 24:00:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    pub hour: u8,
    pub minute: u8,
    pub second: u8,
    pub micros: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ZonedTime {
    pub time: Time,
    /// East of UTC.
    pub offset_seconds: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp {
    pub date: Date,
    pub time: Time,
}

#[inline]
pub fn date(text: &[u8]) -> Result<Extended<Date>, Malformed> {
    Extended::parse(text, |reader| read_date(reader)?.with_era(reader))
}

#[inline]
pub fn time(text: &[u8]) -> Result<Time, Malformed> {
    Reader::read_all(text, read_time)
}

/// MySQL's TIME, such as `-838:59:59.5`, in microseconds.
#[inline]
pub fn elapsed(text: &[u8]) -> Result<i64, Malformed> {
    Reader::read_all(text, |reader| {
        let sign = if reader.accept(b"-") { -1 } else { 1 };
        let (hours, _) = reader.number(3)?;
        reader.expect(b":")?;
        let minute = reader.two_digits()?;
        reader.expect(b":")?;
        let rest = Time { hour: 0, minute, second: reader.two_digits()?, micros: reader.micros()? };
        require(minute < 60 && rest.second < 60)?;
        Ok(sign * (hours as i64 * 3600 * MICROS_PER_SECOND + rest.day_micros()))
    })
}

pub fn zoned_time(text: &[u8]) -> Result<ZonedTime, Malformed> {
    Reader::read_all(text, |reader| Ok(ZonedTime { time: read_time(reader)?, offset_seconds: read_offset(reader)? }))
}

#[inline]
pub fn timestamp(text: &[u8]) -> Result<Extended<Timestamp>, Malformed> {
    Extended::parse(text, |reader| read_timestamp(reader, b""))
}

#[inline]
pub fn utc_timestamp(text: &[u8]) -> Result<Extended<Timestamp>, Malformed> {
    Extended::parse(text, |reader| read_timestamp(reader, b"+00"))
}

#[inline]
fn read_timestamp<const N: usize>(reader: &mut Reader, zone: &[u8; N]) -> Result<Timestamp, Malformed> {
    let date = read_date(reader)?;
    reader.expect(b" ")?;
    let time = read_time(reader)?;
    reader.expect(zone)?;
    Ok(Timestamp { date: date.with_era(reader)?, time })
}

/// The era comes last in a cell, so the result is unchecked until [`Date::with_era`].
#[inline]
fn read_date(reader: &mut Reader) -> Result<Date, Malformed> {
    let (year, digits) = reader.number(7)?;
    require(digits >= 4 && (1..=LAST_YEAR).contains(&year))?;
    reader.expect(b"-")?;
    let month = reader.two_digits()?;
    reader.expect(b"-")?;
    Ok(Date { year: year as i32, month, day: reader.two_digits()? })
}

#[inline]
fn read_time(reader: &mut Reader) -> Result<Time, Malformed> {
    let hour = reader.two_digits()?;
    reader.expect(b":")?;
    let minute = reader.two_digits()?;
    reader.expect(b":")?;
    let time = Time { hour, minute, second: reader.two_digits()?, micros: reader.micros()? };
    require(minute < 60 && time.second < 60 && time.day_micros() <= MICROS_PER_DAY)?;
    Ok(time)
}

fn read_offset(reader: &mut Reader) -> Result<i32, Malformed> {
    let sign = if reader.accept(b"-") { -1 } else { reader.expect(b"+").map(|()| 1)? };
    let hours = reader.two_digits()?;
    let mut part = || if reader.accept(b":") { reader.two_digits() } else { Ok(0) };
    let (minute, second) = (part()?, part()?);
    require(hours < 24 && minute < 60 && second < 60)?;
    Ok(sign * Time { hour: hours, minute, second, micros: 0 }.day_seconds())
}

impl Date {
    #[inline]
    fn with_era(self, reader: &mut Reader) -> Result<Self, Malformed> {
        let date = if reader.accept(b" BC") { Self { year: 1 - self.year, ..self } } else { self };
        require(date.exists())?;
        Ok(date)
    }

    #[inline]
    fn days_in_month(self) -> u8 {
        let leap_day = self.month == 2 && self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0);
        [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][usize::from(self.month) - 1] + u8::from(leap_day)
    }

    /// Whether the calendar has this day.
    #[inline]
    pub fn exists(self) -> bool {
        (1..=12).contains(&self.month) && (1..=self.days_in_month()).contains(&self.day)
    }

    /// The inverse of [`Self::epoch_days`], for days since 1970.
    #[inline]
    pub fn from_epoch_days(days: u32) -> Self {
        let (era, day_of_era) = ((days + 719_468) / 146_097, (days + 719_468) % 146_097);
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
        let months = (5 * day_of_year + 2) / 153;
        let (month, day) = ((months + 2) % 12 + 1, day_of_year - (153 * months + 2) / 5 + 1);
        Self { year: (era * 400 + year_of_era + u32::from(month <= 2)) as i32, month: month as u8, day: day as u8 }
    }

    /// Days since 1970-01-01.
    #[inline]
    pub fn epoch_days(self) -> i64 {
        // Years are counted from March, which puts the leap day last and makes month lengths regular.
        const EPOCH: i64 = 719_468;
        let year = i64::from(self.year) - i64::from(self.month <= 2);
        let months = (i64::from(self.month) + 9) % 12;
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        year * 365 + leap_days + (153 * months + 2) / 5 + i64::from(self.day) - 1 - EPOCH
    }
}

impl Time {
    pub fn from_day_seconds(seconds: u32) -> Self {
        Self {
            hour: (seconds / 3600) as u8,
            minute: (seconds / 60 % 60) as u8,
            second: (seconds % 60) as u8,
            micros: 0,
        }
    }

    #[inline]
    fn day_seconds(self) -> i32 {
        i32::from(self.hour) * 3600 + i32::from(self.minute) * 60 + i32::from(self.second)
    }

    /// Microseconds since midnight.
    #[inline]
    pub fn day_micros(self) -> i64 {
        i64::from(self.day_seconds()) * MICROS_PER_SECOND + i64::from(self.micros)
    }
}

impl ZonedTime {
    /// Wraps around midnight. A time that is in UTC already is kept, even 24:00:00.
    pub fn in_utc(self) -> Time {
        if self.offset_seconds == 0 {
            return self.time;
        }
        let seconds = (self.time.day_seconds() - self.offset_seconds).rem_euclid(SECONDS_PER_DAY);
        Time { micros: self.time.micros, ..Time::from_day_seconds(seconds as u32) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn days(text: &str) -> i64 {
        match date(text.as_bytes()) {
            Ok(Extended::Finite(date)) => date.epoch_days(),
            other => panic!("{text} gave {other:?}"),
        }
    }

    /// The inverse of `epoch_days`, by counting off whole years and months.
    fn print_date(epoch_days: i64) -> String {
        const DAYS_PER_400_YEARS: i64 = 146_097;
        let mut left = epoch_days.rem_euclid(DAYS_PER_400_YEARS);
        let mut date = Date { year: 1970 + 400 * epoch_days.div_euclid(DAYS_PER_400_YEARS) as i32, month: 1, day: 1 };
        while left >= date.days_in_month().into() {
            left -= i64::from(date.days_in_month());
            date = Date { year: date.year + i32::from(date.month == 12), month: date.month % 12 + 1, day: 1 };
        }
        let (year, era) = if date.year < 1 { (1 - date.year, " BC") } else { (date.year, "") };
        format!("{year:04}-{:02}-{:02}{era}", date.month, left + 1)
    }

    #[test]
    fn days_are_counted_over_the_whole_range() {
        assert_eq!(days("1970-01-01"), 0);
        assert_eq!(days("2024-02-29"), 19_782);
        assert_eq!(days("0001-12-31 BC"), -719_163);
        assert_eq!(days("4714-11-24 BC"), -2_440_588);
        assert_eq!(days("5874897-12-31"), 2_145_042_905);
    }

    #[test]
    fn day_counts_round_trip() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2_000 {
            for count in [random.i64(-2_440_588..=2_145_042_905), random.i64(-2_440_588..100_000)] {
                assert_eq!(days(&print_date(count)), count);
            }
            let count = random.u32(..100_000);
            assert_eq!(Date::from_epoch_days(count).epoch_days(), i64::from(count));
        }
    }

    #[test]
    fn leap_days_follow_the_era() {
        assert_eq!(days("0001-02-29 BC") + 1, days("0001-03-01 BC"));
        for text in ["0004-02-29 BC", "1900-02-29", "2023-02-29"] {
            assert_eq!(date(text.as_bytes()), Err(Malformed), "{text}");
        }
    }

    #[test]
    fn impossible_values_and_other_styles_are_refused() {
        for text in ["0000-01-01", "2024-00-10", "2024-13-01", "2024-04-31", "5874898-01-01", "03-02-2025"] {
            assert_eq!(date(text.as_bytes()), Err(Malformed), "{text}");
        }
        for text in ["24:00:00.000001", "12:60:00", "12:00:60", "12:00:00.", "12:00:00.1234567", "12:00"] {
            assert_eq!(time(text.as_bytes()), Err(Malformed), "{text}");
        }
        for text in ["2024-02-29 07:44:15+05", "2024-02-29 07:44:15+00:30", "2024-02-29 07:44:15"] {
            assert_eq!(utc_timestamp(text.as_bytes()), Err(Malformed), "{text}");
        }
    }
}
