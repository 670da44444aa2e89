//! Decimals of any size, and money.

use num_bigint::{BigInt, BigUint, Sign};

use super::reader::Reader;
use super::{Malformed, require};

/// PostgreSQL's limits. They bound the conversion to binary, the one step here that takes more than linear time.
const MOST_WHOLE_DIGITS: usize = 131_072;
const MOST_FRACTION_DIGITS: usize = 16_383;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Numeric<'a> {
    Finite(Decimal<'a>),
    NaN,
    Infinity,
    NegativeInfinity,
}

/// The digits on each side of the point, as text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimal<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
}

/// A decimal times a power of ten.
#[derive(Clone, Debug, PartialEq)]
pub enum Unscaled {
    Small(i128),
    Large(BigInt),
}

#[inline]
pub fn numeric(text: &[u8]) -> Result<Numeric<'_>, Malformed> {
    match text {
        b"NaN" => Ok(Numeric::NaN),
        b"Infinity" => Ok(Numeric::Infinity),
        b"-Infinity" => Ok(Numeric::NegativeInfinity),
        _ => Reader::read_all(text, |reader| {
            let negative = reader.accept(b"-");
            let whole = reader.digits()?;
            let fraction = if reader.accept(b".") { reader.digits()? } else { &[] };
            require(whole.len() <= MOST_WHOLE_DIGITS && fraction.len() <= MOST_FRACTION_DIGITS)?;
            Ok(Numeric::Finite(Decimal { negative, whole, fraction }))
        }),
    }
}

/// An amount in the currency's smallest unit.
pub fn money(text: &[u8]) -> Result<i64, Malformed> {
    Reader::read_all(text, |reader| {
        let sign = if reader.accept(b"-") { -1 } else { 1 };
        reader.expect(b"$")?;
        let mut units = 0i64;
        loop {
            for digit in reader.digits()? {
                let shifted = units.checked_mul(10);
                units = shifted.and_then(|units| units.checked_add(sign * i64::from(digit - b'0'))).ok_or(Malformed)?;
            }
            if !(reader.accept(b",") || reader.accept(b".")) {
                return Ok(units);
            }
        }
    })
}

impl Decimal<'_> {
    /// The least scale, from 0 up, at which the value is whole.
    #[inline]
    pub fn least_scale(self) -> i16 {
        self.fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last as i16 + 1)
    }

    /// The value times 10^`scale`, unless that would lose a digit.
    #[inline]
    pub fn unscaled(self, scale: i16) -> Option<Unscaled> {
        let (places, tens) = (scale.max(0) as usize, scale.min(0).unsigned_abs() as usize);
        let (whole, lost_whole) = self.whole.split_at(self.whole.len().saturating_sub(tens));
        let (fraction, lost_fraction) = self.fraction.split_at(self.fraction.len().min(places));
        if lost_whole.iter().chain(lost_fraction).any(|&digit| digit != b'0') {
            return None;
        }
        let padding = (places - fraction.len()) as u32;
        let digits = whole.iter().chain(fraction).map(|digit| digit - b'0');
        let magnitude = match whole.len() + places {
            0..=19 => (digits.fold(0, |sum, digit| sum * 10 + u64::from(digit)) * 10u64.pow(padding)).into(),
            20..=38 => digits.fold(0, |sum, digit| sum * 10 + i128::from(digit)) * 10i128.pow(padding),
            _ => {
                let magnitude = large(&digits.collect::<Vec<_>>()) * power_of_ten(padding);
                let sign = if self.negative { Sign::Minus } else { Sign::Plus };
                return Some(Unscaled::Large(BigInt::from_biguint(sign, magnitude)));
            }
        };
        Some(Unscaled::Small(if self.negative { -magnitude } else { magnitude }))
    }
}

/// Converts long runs by halves, because num-bigint's own conversion takes quadratic time.
fn large(digits: &[u8]) -> BigUint {
    if digits.len() <= 2_000 {
        return BigUint::from_radix_be(digits, 10).expect("each digit is below ten");
    }
    let (high, low) = digits.split_at(digits.len() / 2);
    large(high) * power_of_ten(low.len() as u32) + large(low)
}

fn power_of_ten(exponent: u32) -> BigUint {
    BigUint::from(5u8).pow(exponent) << exponent
}

impl Unscaled {
    /// Lends the shortest big-endian two's complement, which is how Kafka Connect and Avro hold a decimal.
    #[inline]
    pub fn with_bytes<T>(&self, work: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Small(value) => {
                let sign_bits = (value ^ (value >> 127)).leading_zeros();
                work(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..])
            }
            Self::Large(value) => work(&value.to_signed_bytes_be()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unscaled(text: &str, scale: i16) -> Option<BigInt> {
        let Ok(Numeric::Finite(decimal)) = numeric(text.as_bytes()) else { panic!("{text} is not finite") };
        let bytes = decimal.unscaled(scale)?.with_bytes(<[u8]>::to_vec);
        let value = BigInt::from_signed_bytes_be(&bytes);
        assert_eq!(bytes, value.to_signed_bytes_be(), "{text} is not in its shortest form");
        Some(value)
    }

    #[test]
    fn rescaling_never_loses_a_digit() {
        assert_eq!(unscaled("1.5", 3), Some(1500.into()));
        assert_eq!(unscaled("-1.500", 1), Some((-15).into()));
        assert_eq!(unscaled("1200", -2), Some(12.into()));
        assert_eq!(unscaled("0", -2), Some(0.into()));
        assert_eq!(unscaled("0", 1000), Some(0.into()));
        assert_eq!(unscaled("1.55", 1), None);
        assert_eq!(unscaled("1250", -2), None);
    }

    #[test]
    fn every_length_agrees_with_plain_big_arithmetic() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (1..60).cycle().take(5_000).chain([2_001, 9_999]) {
            let sign = if random.bool() { "-" } else { "" };
            let nines = random.u8(..4) == 0;
            let digits: String = (0..length).map(|_| if nines { '9' } else { random.digit(10) }).collect();
            let (whole, fraction) = digits.split_at(random.usize(1..=length));
            let point = if fraction.is_empty() { "" } else { "." };
            let padding = random.usize(..3);
            let expected = format!("{sign}{digits}{}", "0".repeat(padding)).parse().ok();
            assert_eq!(
                unscaled(&format!("{sign}{whole}{point}{fraction}"), (fraction.len() + padding) as i16),
                expected
            );
        }
    }

    #[test]
    fn the_longest_numeric_is_exact_and_a_longer_one_is_refused() {
        let longest = format!("{}.{}", "9".repeat(MOST_WHOLE_DIGITS), "9".repeat(MOST_FRACTION_DIGITS));
        let expected = BigInt::from(10).pow((MOST_WHOLE_DIGITS + MOST_FRACTION_DIGITS) as u32) - 1;
        assert_eq!(unscaled(&longest, MOST_FRACTION_DIGITS as i16), Some(expected));
        assert_eq!(numeric(format!("9{longest}").as_bytes()), Err(Malformed));
        assert_eq!(numeric(format!("{longest}9").as_bytes()), Err(Malformed));
    }

    #[test]
    fn money_spans_64_bits() {
        assert_eq!(money(b"-$92,233,720,368,547,758.08"), Ok(i64::MIN));
        assert_eq!(money(b"$92,233,720,368,547,758.07"), Ok(i64::MAX));
        assert_eq!(money(b"$92,233,720,368,547,758.08"), Err(Malformed));
        assert_eq!(money("1.234,56 €".as_bytes()), Err(Malformed));
    }
}
