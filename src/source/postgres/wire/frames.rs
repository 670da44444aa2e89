//! Cuts the server's bytes into messages, which are read in place.

use tokio::io::AsyncRead;

use super::Error;
use crate::source::socket::read_arrived;

const READ_BYTES: usize = 128 * 1024;
const HEADER_BYTES: usize = 5;
/// PostgreSQL's own limit, and a little for the framing.
const MAX_MESSAGE_BYTES: usize = (1 << 30) + 1024;

#[derive(Default)]
pub struct Frames {
    buffer: Vec<u8>,
    start: usize,
}

impl Frames {
    /// The next message's tag and body, if all of it has arrived.
    #[inline]
    pub fn next(&mut self) -> Option<(u8, &[u8])> {
        let (start, length) = (self.start, self.next_length()?);
        let frame = self.buffer.get(start..start + length)?;
        self.start += length;
        Some((frame[0], &frame[HEADER_BYTES..]))
    }

    pub fn has_next(&self) -> bool {
        self.next_length().is_some_and(|length| self.start + length <= self.buffer.len())
    }

    #[inline]
    fn next_length(&self) -> Option<usize> {
        let length = self.buffer.get(self.start + 1..self.start + HEADER_BYTES)?;
        Some((u32::from_be_bytes(length.try_into().ok()?) as usize + 1).max(HEADER_BYTES))
    }

    /// Reads what has arrived and returns how many bytes came. It may be cancelled without loss.
    pub async fn fill(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> Result<usize, Error> {
        let length = self.next_length().unwrap_or(0);
        if length > MAX_MESSAGE_BYTES {
            return Err(Error::unexpected("a message of over 1 GiB"));
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        // It grows with what has really arrived, not with what a header claims, and shrinks after a large row.
        let wanted = length.min(2 * self.buffer.len()).max(self.buffer.len() + READ_BYTES / 2).max(READ_BYTES);
        if self.buffer.capacity() > 8 * wanted.max(length) {
            self.buffer.shrink_to(wanted);
        }
        self.buffer.reserve_exact(wanted - self.buffer.len());
        match read_arrived(socket, &mut self.buffer).await? {
            0 => Err(Error::Broken("the server closed the connection".into())),
            count => Ok(count),
        }
    }
}

/// Reads a message's fields, and fails where it ends too soon.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..count).ok_or_else(truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (head, rest) = self.0.split_first_chunk().ok_or_else(truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Error> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes behind their length, or `None` for a null.
    #[inline]
    pub fn counted(&mut self) -> Result<Option<&'a [u8]>, Error> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.bytes(length as usize).map(Some),
        }
    }

    pub fn text(&mut self) -> Result<String, Error> {
        let text = self.bytes(memchr::memchr(0, self.0).ok_or_else(truncated)? + 1)?;
        Ok(String::from_utf8_lossy(&text[..text.len() - 1]).into_owned())
    }
}

#[cold]
fn truncated() -> Error {
    Error::unexpected("a message that ends too soon")
}
