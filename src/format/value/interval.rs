//! Intervals, in the three parts that PostgreSQL keeps apart.

use super::reader::{MICROS_PER_SECOND, Reader};
use super::{Extended, Malformed, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

pub fn interval(text: &[u8]) -> Result<Extended<Interval>, Malformed> {
    Extended::parse(text, |reader| {
        reader.expect(b"P")?;
        require(!reader.is_empty())?;
        let [years, months, days] = read_parts(reader, *b"YMD")?;
        let [hours, minutes, micros] = if reader.accept(b"T") { read_parts(reader, *b"HMS")? } else { [0; 3] };
        let micros = (hours * 60 + minutes) * 60 * i128::from(MICROS_PER_SECOND) + micros;
        match ((years * 12 + months).try_into(), days.try_into(), micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
            _ => Err(Malformed),
        }
    })
}

/// The amount of each unit, which come in this order or not at all. Seconds are returned as microseconds.
fn read_parts(reader: &mut Reader, units: [u8; 3]) -> Result<[i128; 3], Malformed> {
    let mut amounts = [0; 3];
    let mut unread = units.iter().zip(&mut amounts);
    while reader.peek().is_some_and(|next| next != b'T') {
        let sign = if reader.accept(b"-") { -1 } else { 1 };
        let whole = i128::from(reader.number(19)?.0);
        let micros = i128::from(reader.micros()?);
        let unit = reader.byte()?;
        require(micros == 0 || unit == b'S')?;
        let (_, amount) = unread.find(|(expected, _)| **expected == unit).ok_or(Malformed)?;
        *amount = sign * if unit == b'S' { whole * i128::from(MICROS_PER_SECOND) + micros } else { whole };
    }
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_has_its_own_sign() {
        for (text, months, days, micros) in [
            ("PT0S", 0, 0, 0),
            ("PT-0.5S", 0, 0, -500_000),
            ("P1M", 1, 0, 0),
            ("PT1M", 0, 0, 60_000_000),
            ("P-1Y-2M3DT-4H-5M-6.000007S", -14, 3, -14_706_000_007),
            ("P178956970Y7M2147483647DT2562047788H54.775807S", i32::MAX, i32::MAX, i64::MAX),
            ("P-178956970Y-8M-2147483648DT-2562047788H-54.775808S", i32::MIN, i32::MIN, i64::MIN),
        ] {
            assert_eq!(interval(text.as_bytes()), Ok(Extended::Finite(Interval { months, days, micros })), "{text}");
        }
    }

    #[test]
    fn other_styles_and_overflow_are_refused() {
        for text in ["", "P", "1 day", "P1D1Y", "P1D1D", "P1.5D", "P1S", "PT1HT", "P178956971Y", "PT2562047789H"] {
            assert_eq!(interval(text.as_bytes()), Err(Malformed), "{text}");
        }
    }
}
