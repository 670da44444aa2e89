//! Dates and times in ISO 8601's extended format.

use super::json;
use super::value::temporal::{Date, Time, Timestamp};

#[inline]
fn two_digits(value: u8) -> [u8; 2] {
    [b'0' + value / 10, b'0' + value % 10]
}

/// A year outside 0000 to 9999 has a sign, as in Java and JavaScript.
#[inline]
pub fn write_date(out: &mut Vec<u8>, date: Date) {
    let year = date.year.unsigned_abs();
    if !(0..=9999).contains(&date.year) {
        out.push(if date.year < 0 { b'-' } else { b'+' });
        if year > 9999 {
            json::write_integer(out, year / 10_000);
        }
    }
    let [[y0, y1], [y2, y3], [m0, m1], [d0, d1]] =
        [(year / 100 % 100) as u8, (year % 100) as u8, date.month, date.day].map(two_digits);
    out.extend_from_slice(&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]);
}

/// The fraction has `least_digits`, or as many more as it needs.
#[inline]
pub fn write_time(out: &mut Vec<u8>, time: Time, least_digits: u8) {
    let [[h0, h1], [m0, m1], [s0, s1]] = [time.hour, time.minute, time.second].map(two_digits);
    let [[f0, f1], [f2, f3], [f4, f5]] =
        [time.micros / 10_000, time.micros / 100 % 100, time.micros % 100].map(|part| two_digits(part as u8));
    let fraction = [f0, f1, f2, f3, f4, f5];
    let mut digits = fraction.len();
    while digits > usize::from(least_digits) && fraction[digits - 1] == b'0' {
        digits -= 1;
    }
    let end = out.len() + "00:00:00".len() + if digits == 0 { 0 } else { 1 + digits };
    out.extend_from_slice(&[h0, h1, b':', m0, m1, b':', s0, s1, b'.', f0, f1, f2, f3, f4, f5]);
    out.truncate(end);
}

#[inline]
pub fn write_timestamp(out: &mut Vec<u8>, timestamp: Timestamp, least_digits: u8) {
    write_date(out, timestamp.date);
    out.push(b'T');
    write_time(out, timestamp.time, least_digits);
}

/// `+05:30`, or `+05:41:16` for the few zones that have seconds.
pub fn write_offset(out: &mut Vec<u8>, offset_seconds: i32) {
    let offset = Time::from_day_seconds(offset_seconds.unsigned_abs());
    out.push(if offset_seconds < 0 { b'-' } else { b'+' });
    write_time(out, offset, 0);
    if offset.second == 0 {
        out.truncate(out.len() - ":00".len());
    }
}
