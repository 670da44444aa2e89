//! Cuts the server's bytes into packets, which are read in place.

use tokio::io::AsyncRead;

use super::Error;
use crate::source::socket::read_arrived;

const READ_BYTES: usize = 128 * 1024;
const HEADER_BYTES: usize = 4;
/// A part of this length is continued by the next.
pub const FULL_PART: usize = 0xff_ffff;
/// MySQL's own limit, and a little for the framing.
pub const MAX_PACKET_BYTES: usize = (1 << 30) + (1 << 20);

#[derive(Default)]
pub struct Packets {
    buffer: Vec<u8>,
    start: usize,
    /// Of the last part that was read.
    pub sequence: u8,
}

impl Packets {
    #[inline]
    fn part_length(&self, at: usize) -> Option<usize> {
        let header = self.buffer.get(at..)?.first_chunk()?;
        Some(u32::from_le_bytes(*header) as usize & FULL_PART)
    }

    /// Where the next packet's last part starts and ends, if all of it has arrived.
    #[inline]
    fn last_part(&self) -> Option<(usize, usize)> {
        let mut at = self.start;
        loop {
            let length = self.part_length(at)?;
            let end = at + HEADER_BYTES + length;
            if length < FULL_PART {
                return (end <= self.buffer.len()).then_some((at, end));
            }
            at = end;
        }
    }

    #[inline]
    pub fn has_next(&self) -> bool {
        self.last_part().is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.buffer.len()
    }

    #[inline]
    pub fn next(&mut self) -> Option<&[u8]> {
        let (last, end) = self.last_part()?;
        self.sequence = self.buffer[last + 3];
        let first = std::mem::replace(&mut self.start, end);
        if last == first {
            return Some(&self.buffer[first + HEADER_BYTES..end]);
        }
        // Joins the parts by moving each over the headers before it.
        let mut joined = first;
        for part in (first..=last).step_by(HEADER_BYTES + FULL_PART) {
            let body = part + HEADER_BYTES..end.min(part + HEADER_BYTES + FULL_PART);
            self.buffer.copy_within(body.clone(), joined);
            joined += body.len();
        }
        Some(&self.buffer[first..joined])
    }

    /// Reads what has arrived. It may be cancelled without loss.
    pub async fn fill(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> Result<(), Error> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let length = self.buffer.len();
        if length > MAX_PACKET_BYTES {
            return Err(Error::unexpected("a packet of over 1 GiB"));
        }
        // It grows with what has really arrived, not with what a header claims, and shrinks after a large row.
        if self.buffer.capacity() > 8 * (length + READ_BYTES) {
            self.buffer.shrink_to(length + READ_BYTES);
        }
        if self.buffer.capacity() < length + READ_BYTES / 2 {
            self.buffer.reserve_exact(READ_BYTES.max(length / 2));
        }
        match read_arrived(socket, &mut self.buffer).await? {
            0 => Err(Error::Broken("the server closed the connection".into())),
            _ => Ok(()),
        }
    }
}

/// The bytes ended too soon, or are not what their type allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Garbled;

/// Reads a packet's fields. Numbers are little-endian unless the name says otherwise.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Garbled> {
        self.0.split_off(..count).ok_or(Garbled)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Garbled> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Garbled)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Garbled> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Garbled> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Garbled> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Garbled> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn number(&mut self, width: usize) -> Result<u64, Garbled> {
        Ok(self.bytes(width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    #[inline]
    pub fn big_endian(&mut self, width: usize) -> Result<u64, Garbled> {
        Ok(self.bytes(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// A number whose first byte says how long it is.
    #[inline]
    pub fn packed(&mut self) -> Result<u64, Garbled> {
        match self.u8()? {
            small @ ..=250 => Ok(small.into()),
            252 => self.number(2),
            253 => self.number(3),
            254 => self.u64(),
            _ => Err(Garbled),
        }
    }

    /// Bytes behind a length of this width.
    #[inline]
    pub fn sized(&mut self, width: usize) -> Result<&'a [u8], Garbled> {
        let length = self.number(width)?;
        self.bytes(length as usize)
    }

    /// Bytes behind their packed length.
    #[inline]
    pub fn counted(&mut self) -> Result<&'a [u8], Garbled> {
        let length = self.packed()?;
        self.bytes(length as usize)
    }

    /// A value of a result's row.
    #[inline]
    pub fn nullable(&mut self) -> Result<Option<&'a [u8]>, Garbled> {
        match self.0.strip_prefix(&[251]) {
            Some(rest) => {
                self.0 = rest;
                Ok(None)
            }
            None => self.counted().map(Some),
        }
    }

    pub fn terminated(&mut self) -> Result<&'a [u8], Garbled> {
        let text = self.bytes(memchr::memchr(0, self.0).ok_or(Garbled)? + 1)?;
        Ok(&text[..text.len() - 1])
    }
}
