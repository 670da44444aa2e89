//! A compressed transaction, inflated one event at a time.

use std::io::{Cursor, Read};

use super::event::{Event, HEADER_BYTES, kind};
use crate::source::mysql::wire::{Fields, Garbled, MAX_PACKET_BYTES};

const COMPRESSION: u64 = 2;
const ZSTD: u64 = 0;
const UNCOMPRESSED: u64 = 255;

pub struct Payload {
    events: Box<dyn Read + Send>,
    current: Vec<u8>,
    start: u64,
    end: u64,
}

impl Payload {
    pub fn open(event: &Event) -> Result<Self, Garbled> {
        let (mut fields, mut compression) = (Fields(event.body), UNCOMPRESSED);
        while let field @ 1.. = fields.packed()? {
            let mut value = Fields(fields.counted()?);
            if field == COMPRESSION {
                compression = value.packed()?;
            }
        }
        let bytes = Cursor::new(fields.0.to_vec());
        let events: Box<dyn Read + Send> = match compression {
            ZSTD => Box::new(zstd::Decoder::with_buffer(bytes).map_err(|_| Garbled)?),
            UNCOMPRESSED => Box::new(bytes),
            _ => return Err(Garbled),
        };
        Ok(Self { events, current: Vec::new(), start: event.start, end: event.end })
    }

    pub fn next(&mut self) -> Result<Option<Event<'_>>, Garbled> {
        self.current.clear();
        if self.read(HEADER_BYTES)? == 0 {
            return Ok(None);
        }
        let length = Fields(self.current.get(9..).ok_or(Garbled)?).u32()? as usize;
        self.read(length.min(MAX_PACKET_BYTES).saturating_sub(HEADER_BYTES))?;
        let event = Event { start: self.start, end: self.end, ..Event::parse(&self.current)? };
        // The reader would leave this one for it, and one that holds itself would never end.
        if event.kind == kind::PAYLOAD { Err(Garbled) } else { Ok(Some(event)) }
    }

    fn read(&mut self, count: usize) -> Result<usize, Garbled> {
        self.events.by_ref().take(count as u64).read_to_end(&mut self.current).map_err(|_| Garbled)
    }
}
