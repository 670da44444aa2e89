//! A column's values as cells. The binlog's bytes and a query's text end in the same writers, so they give equal cells.

mod charset;
mod decimal;
mod json;
mod json_diff;
mod logged;
mod selected;
mod temporal;

use std::io::Write;
use std::sync::Arc;

pub use charset::Charset;
pub use logged::inflate;

use super::schema::{BINARY, ColumnDefinition, Kind};
use super::wire::Garbled;
use crate::format::json::write_integer;
use crate::format::value::binary::write_hex;
use crate::format::value::scalar::write_padded;
use crate::format::value::temporal::Date;

/// The longest value that a cell takes. Bytes are written in hex, so theirs is half of it.
const MAX_CELL_BYTES: usize = 1 << 30;

/// Why a value cannot be turned into a cell. It follows the column's name in the message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Uncarried(pub &'static str);

impl Uncarried {
    pub const DOUBTFUL_LABEL: Self =
        Self("holds a label with a `?` that may stand for another character. Set binlog_row_metadata=FULL");
    pub const TOO_LARGE_ROWS: Self = Self("is in an event whose rows take over 3 GiB as text");
    const TOO_LARGE: Self = Self("holds a value of over 1 GiB as text");
}

impl From<Garbled> for Uncarried {
    fn from(_: Garbled) -> Self {
        Self("holds bytes that do not fit its type")
    }
}

/// False for a date that no calendar has, which becomes a null.
type Written = Result<bool, Uncarried>;

/// Reads one column.
pub struct Decoder {
    kind: Kind,
    charset: Arc<Charset>,
    is_binary: bool,
    /// In the binlog: how wide a string's length is, or a label's number.
    pub width: usize,
    /// MariaDB's COMPRESSED columns.
    pub is_compressed: bool,
    pub is_key: bool,
}

impl Decoder {
    pub fn new(column: &ColumnDefinition, charset: Arc<Charset>) -> Self {
        Self {
            kind: column.kind.clone(),
            charset,
            is_binary: column.charset == BINARY,
            width: 0,
            is_compressed: false,
            is_key: false,
        }
    }

    /// For a date that no calendar has. In a key only the zero date may be the null, or two rows would share it.
    #[cold]
    fn no_date(&self, date: Date) -> Written {
        if self.is_key && (date.year, date.month, date.day) != (0, 0, 0) {
            return Err(Uncarried("is part of the key, and holds a date that no calendar has"));
        }
        Ok(false)
    }

    #[inline]
    fn write_string(&self, out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Uncarried> {
        let start = out.len();
        if !self.is_binary {
            self.charset.write(out, bytes)?;
        } else if bytes.len() < MAX_CELL_BYTES / 2 {
            out.extend_from_slice(b"\\x");
            write_hex(out, bytes);
            // The binlog leaves out the zeros that pad a BINARY.
            if let Kind::Char(length) = self.kind {
                out.resize(out.len().max(start + 2 + 2 * length as usize), b'0');
            }
        } else {
            return Err(Uncarried::TOO_LARGE);
        }
        within_limit(out, start)
    }
}

fn within_limit(out: &[u8], start: usize) -> Result<(), Uncarried> {
    if out.len() - start > MAX_CELL_BYTES { Err(Uncarried::TOO_LARGE) } else { Ok(()) }
}

/// A SQL float is never NaN or infinite, but a vector's can be.
#[inline]
fn write_float(out: &mut Vec<u8>, value: impl zmij::Float) {
    out.extend_from_slice(match zmij::Buffer::new().format(value) {
        "inf" => b"Infinity",
        "-inf" => b"-Infinity",
        text => text.trim_suffix(".0").as_bytes(),
    });
}

fn write_bits(out: &mut Vec<u8>, bytes: &[u8], length: u8) {
    let number = bytes.iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte));
    out.extend((0..length).rev().map(|bit| b'0' + (number >> bit & 1) as u8));
}

/// The server keeps an SRID in front of well-known binary; a cell has it inside.
fn write_geometry(out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Uncarried> {
    let (&[a, b, c, d, order, e, f, g, h], rest) = bytes.split_first_chunk().ok_or(Garbled)?;
    if rest.len() >= MAX_CELL_BYTES / 2 - 9 {
        return Err(Uncarried::TOO_LARGE);
    }
    match ([a, b, c, d], order) {
        ([0, 0, 0, 0], _) => write_hex(out, &[order, e, f, g, h]),
        (_, 0) => write_hex(out, &[order, e | 0x20, f, g, h, d, c, b, a]),
        _ => write_hex(out, &[order, e, f, g, h | 0x20, a, b, c, d]),
    }
    write_hex(out, rest);
    Ok(())
}

fn write_vector(out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Uncarried> {
    let (start, (elements, [])) = (out.len(), bytes.as_chunks()) else { return Err(Garbled.into()) };
    out.push(b'{');
    for (index, &element) in elements.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_float(out, f32::from_le_bytes(element));
    }
    out.push(b'}');
    within_limit(out, start)
}

/// Of MariaDB's UUID, INET4 and INET6, whose trailing zeros the binlog leaves out.
fn write_identifier(out: &mut Vec<u8>, kind: &Kind, bytes: &[u8]) -> Result<(), Garbled> {
    let mut whole = [0; 16];
    whole[..if *kind == Kind::Inet4 { 4 } else { 16 }].get_mut(..bytes.len()).ok_or(Garbled)?.copy_from_slice(bytes);
    match kind {
        Kind::Inet6 => write!(out, "{}", std::net::Ipv6Addr::from(whole)).map_err(|_| Garbled)?,
        Kind::Inet4 => (0..4).for_each(|index| {
            out.extend((index > 0).then_some(b'.'));
            write_integer(out, whole[index]);
        }),
        _ => [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().for_each(|group| {
            out.extend((group.start > 0).then_some(b'-'));
            write_hex(out, &whole[group]);
        }),
    }
    Ok(())
}
