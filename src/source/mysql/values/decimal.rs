//! MySQL's packed decimals: groups of nine digits in four bytes, big-endian, with every bit flipped if negative.

use super::write_padded;
use crate::source::mysql::wire::{Fields, Garbled};

/// By the number of digits in a group.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
const GROUP_LIMITS: [u64; 10] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

#[inline]
pub fn write(out: &mut Vec<u8>, fields: &mut Fields, precision: u8, scale: u8) -> Result<(), Garbled> {
    let (whole, scale) = (usize::from(precision.checked_sub(scale).ok_or(Garbled)?), usize::from(scale));
    let is_negative = fields.0.first().ok_or(Garbled)? & 0x80 == 0;
    let (mut is_first, mut is_zero) = (true, true);
    let mut group = |digits: usize| {
        let bits = 8 * GROUP_BYTES[digits];
        let sign = if std::mem::take(&mut is_first) { 1 << (bits - 1) } else { 0 };
        let value = fields.big_endian(bits / 8)? ^ sign ^ if is_negative { (1 << bits) - 1 } else { 0 };
        is_zero &= value == 0;
        if value < GROUP_LIMITS[digits] { Ok(value) } else { Err(Garbled) }
    };
    let sizes = |digits: usize| std::iter::repeat_n(9, digits / 9).chain(Some(digits % 9).filter(|&rest| rest > 0));

    out.extend(is_negative.then_some(b'-'));
    let start = out.len();
    for digits in sizes(whole).rev() {
        match group(digits)? {
            0 if out.len() == start => {}
            value => write_padded(out, value, if out.len() == start { 0 } else { digits }),
        }
    }
    out.extend((out.len() == start).then_some(b'0'));
    out.extend((scale > 0).then_some(b'.'));
    for digits in sizes(scale) {
        write_padded(out, group(digits)?, digits);
    }
    if is_negative && is_zero {
        out.remove(start - 1);
    }
    Ok(())
}
