//! The steps that the parsers are made of.

use super::{Malformed, require};

pub(super) const MICROS_PER_SECOND: i64 = 1_000_000;

/// The part of a cell that has not been read yet.
pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Runs `read`, which must use up the text.
    #[inline]
    pub fn read_all<T, E: From<Malformed>>(
        text: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut reader = Self(text);
        let value = read(&mut reader)?;
        require(reader.is_empty())?;
        Ok(value)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn peek(&self) -> Option<u8> {
        self.0.first().copied()
    }

    /// Passes `literal` if it comes next.
    #[inline]
    pub fn accept<const N: usize>(&mut self, literal: &[u8; N]) -> bool {
        match self.0.split_first_chunk() {
            Some((next, rest)) if next == literal => {
                self.0 = rest;
                true
            }
            _ => false,
        }
    }

    #[inline]
    pub fn expect<const N: usize>(&mut self, literal: &[u8; N]) -> Result<(), Malformed> {
        require(self.accept(literal))
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    #[inline]
    pub fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self.0.iter().position(|&byte| !wanted(byte)).unwrap_or(self.0.len());
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    /// One or more digits.
    #[inline]
    pub fn digits(&mut self) -> Result<&'a [u8], Malformed> {
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        require(!digits.is_empty())?;
        Ok(digits)
    }

    /// A number of 1 to `most_digits` digits, and how many it had. Up to 19 cannot overflow.
    #[inline]
    pub fn number(&mut self, most_digits: usize) -> Result<(u64, usize), Malformed> {
        let (mut number, mut count) = (0u64, 0);
        while let Some(digit) = self.0.get(count).filter(|byte| byte.is_ascii_digit()) {
            number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
            count += 1;
        }
        require((1..=most_digits).contains(&count))?;
        self.0 = &self.0[count..];
        Ok((number, count))
    }

    #[inline]
    pub fn two_digits(&mut self) -> Result<u8, Malformed> {
        let (digits, rest) = self.0.split_first_chunk::<2>().ok_or(Malformed)?;
        let [tens, ones] = digits.map(|digit| digit.wrapping_sub(b'0'));
        require(tens < 10 && ones < 10)?;
        self.0 = rest;
        Ok(tens * 10 + ones)
    }

    /// The fraction of a second, such as `.25`, or 0 if none comes next.
    #[inline]
    pub fn micros(&mut self) -> Result<u32, Malformed> {
        if !self.accept(b".") {
            return Ok(0);
        }
        let (fraction, count) = self.number(6)?;
        Ok(fraction as u32 * [100_000, 10_000, 1_000, 100, 10, 1][count - 1])
    }

    /// The rest of a string whose opening quote has been read. Only one with backslashes is copied, to `unescaped`.
    #[inline]
    pub fn quoted<'b>(&mut self, unescaped: &'b mut Vec<u8>) -> Result<&'b [u8], Malformed>
    where
        'a: 'b,
    {
        unescaped.clear();
        loop {
            let (run, rest) = self.0.split_at(memchr::memchr2(b'"', b'\\', self.0).ok_or(Malformed)?);
            self.0 = rest;
            let closed = self.byte()? == b'"';
            if closed && unescaped.is_empty() {
                return Ok(run);
            }
            unescaped.extend_from_slice(run);
            if closed {
                return Ok(unescaped);
            }
            unescaped.push(self.byte()?);
        }
    }
}
