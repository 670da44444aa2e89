//! Bytes written in hex, and bit strings.

use super::{Malformed, require};

/// An even number of hex digits, in either case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hex<'a>(&'a [u8]);

#[inline]
pub fn bytes(text: &[u8]) -> Result<Hex<'_>, Malformed> {
    Hex::new(text.strip_prefix(b"\\x").ok_or(Malformed)?)
}

impl<'a> Hex<'a> {
    #[inline]
    pub fn new(digits: &'a [u8]) -> Result<Self, Malformed> {
        // Without an early exit the check is vectorised.
        let is_hex = |digit: u8| (digit.wrapping_sub(b'0') < 10) | ((digit | 0x20).wrapping_sub(b'a') < 6);
        require(digits.len().is_multiple_of(2) && digits.iter().fold(true, |all, &digit| all & is_hex(digit)))?;
        Ok(Self(digits))
    }

    pub fn digits(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn decode(self) -> impl ExactSizeIterator<Item = u8> {
        self.0.as_chunks().0.iter().map(|&pair| {
            let digits = u16::from_le_bytes(pair);
            let nibbles = (digits & 0x0f0f) + 9 * ((digits >> 6) & 0x0101);
            (nibbles << 4 | nibbles >> 8) as u8
        })
    }

    /// Pieces of `length` bytes each, but for the last.
    pub fn chunks(self, length: usize) -> impl Iterator<Item = Self> {
        self.0.chunks(2 * length).map(Self)
    }
}

/// A bit string as a number: its least significant byte first, and no zero bytes at the other end.
pub fn bits(text: &[u8]) -> Result<impl Iterator<Item = u8>, Malformed> {
    require(text.iter().all(|bit| matches!(bit, b'0' | b'1')))?;
    let significant = &text[memchr::memchr(b'1', text).unwrap_or(text.len())..];
    Ok(significant.rchunks(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1)))
}

/// Without a table or a branch, a loop over it is vectorised.
#[inline]
pub fn hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 })
}

#[inline]
pub fn write_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    out[start..].as_chunks_mut().0.iter_mut().zip(bytes).for_each(|(place, &byte)| *place = hex_digits(byte));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_decodes_in_both_cases() {
        let lower: String = (0..=255u8).map(|byte| format!("{byte:02x}")).collect();
        for digits in [lower.to_uppercase(), lower] {
            assert!(Hex::new(digits.as_bytes()).unwrap().decode().eq(0..=255));
        }
    }

    #[test]
    fn the_escape_form_and_broken_hex_are_refused() {
        for text in ["", "00ff", r"\000\377", r"\x0", r"\x0g", r"\x:0", r"\x@0"] {
            assert_eq!(bytes(text.as_bytes()), Err(Malformed), "{text}");
        }
    }
}
