//! Arrow's counts of time as text. Date libraries end long before a 64-bit count does.

use arrow_schema::TimeUnit;

use super::numbers::{apply_scale, write_text};
use crate::format::json::write_integer;
use crate::format::value::scalar::write_padded;
use crate::format::value::temporal::Date;

const SECONDS_PER_DAY: i64 = 86_400;

/// The digits of a second that a unit counts.
pub fn digits(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

pub fn write_date(out: &mut Vec<u8>, epoch_days: i64) {
    let era = write_day(out, epoch_days);
    out.extend_from_slice(era);
}

/// In a cell's form, or in ISO 8601 for nanoseconds, which reach only from 1677 to 2262.
pub fn write_timestamp(out: &mut Vec<u8>, count: i64, unit: TimeUnit, is_utc: bool) {
    let (per_day, is_iso) = (SECONDS_PER_DAY * 10i64.pow(digits(unit)), unit == TimeUnit::Nanosecond);
    let era = write_day(out, count.div_euclid(per_day));
    out.push(if is_iso { b'T' } else { b' ' });
    write_time(out, count.rem_euclid(per_day), unit);
    if is_utc {
        out.extend_from_slice(if is_iso { b"Z" } else { b"+00" });
    }
    out.extend_from_slice(era);
}

/// A count that is no time of day is written as it is, so that the format refuses it.
pub fn write_time(out: &mut Vec<u8>, count: i64, unit: TimeUnit) {
    let per_second = 10u64.pow(digits(unit));
    let (seconds, fraction) = (count.unsigned_abs() / per_second, count.unsigned_abs() % per_second);
    if count < 0 {
        out.push(b'-');
    }
    write_padded(out, seconds / 3600, 2);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        write_padded(out, part, 2);
    }
    if fraction != 0 {
        out.push(b'.');
        write_padded(out, fraction, digits(unit) as usize);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// ISO 8601 with a sign on each part: `P14M-3DT1.5S`.
pub fn write_interval(out: &mut Vec<u8>, months: i32, days: i32, count: i64, unit: TimeUnit) {
    out.push(b'P');
    for (amount, letter) in [(months, 'M'), (days, 'D')].into_iter().filter(|part| part.0 != 0) {
        write_text(out, format_args!("{amount}{letter}"));
    }
    if count != 0 || (months, days) == (0, 0) {
        out.push(b'T');
        let start = out.len();
        write_integer(out, count);
        apply_scale(out, start, digits(unit) as i8);
        if unit != TimeUnit::Second {
            while out.pop_if(|digit| *digit == b'0').is_some() {}
            out.pop_if(|point| *point == b'.');
        }
        out.push(b'S');
    }
}

/// Returns the era, which comes last in a cell.
fn write_day(out: &mut Vec<u8>, epoch_days: i64) -> &'static [u8] {
    // The calendar repeats every 400 years.
    const DAYS_PER_CYCLE: i64 = 146_097;
    let date = Date::from_epoch_days(epoch_days.rem_euclid(DAYS_PER_CYCLE) as u32);
    let year = epoch_days.div_euclid(DAYS_PER_CYCLE) * 400 + i64::from(date.year);
    write_padded(out, (if year > 0 { year } else { 1 - year }) as u64, 4);
    for part in [date.month, date.day] {
        out.push(b'-');
        write_padded(out, part.into(), 2);
    }
    if year > 0 { b"" } else { b" BC" }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::value::{Extended, temporal};

    #[test]
    fn the_formats_read_back_the_count_that_was_written() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..20_000 {
            let (micros, mut out) = (random.i64(..) >> random.u32(..24), Vec::new());
            write_timestamp(&mut out, micros, TimeUnit::Microsecond, true);
            let Ok(Extended::Finite(read)) = temporal::utc_timestamp(&out) else { panic!("{}", out.escape_ascii()) };
            let per_day = temporal::MICROS_PER_DAY;
            assert_eq!(
                (read.date.epoch_days(), read.time.day_micros()),
                (micros.div_euclid(per_day), micros.rem_euclid(per_day))
            );
        }
    }

    #[test]
    fn an_interval_keeps_its_parts_and_their_signs() {
        for (months, days, count, unit, expected) in [
            (0, 0, 0, TimeUnit::Nanosecond, "PT0S"),
            (0, 0, 100, TimeUnit::Second, "PT100S"),
            (0, 0, 10_000, TimeUnit::Millisecond, "PT10S"),
            (14, 0, 0, TimeUnit::Second, "P14M"),
            (1, -3, -1, TimeUnit::Nanosecond, "P1M-3DT-0.000000001S"),
        ] {
            let mut out = Vec::new();
            write_interval(&mut out, months, days, count, unit);
            assert_eq!(str::from_utf8(&out).unwrap(), expected);
        }
    }
}
