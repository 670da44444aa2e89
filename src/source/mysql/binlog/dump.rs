//! One reading of the binlog: its events, checked, each with its position.

use std::sync::Arc;
use std::time::Duration;

use wakeline_actors::Fault;

use super::event::{self, Event, kind};
use crate::source::mysql::gtid::GtidSet;
use crate::source::mysql::mark::{FIRST_OFFSET, Numbering, offset_of};
use crate::source::mysql::server::Server;
use crate::source::mysql::wire::{Connection, Error, Fields, Garbled, is_end, quote_text};

const DUMP: u8 = 0x12;
const DUMP_GTID: u8 = 0x1e;
const STOP_AT_THE_END: u16 = 1;
/// MariaDB 11.4 gives no position to the events within a transaction, so all must come for their lengths to add up.
const SEND_ANNOTATIONS: u16 = 2;
const ARTIFICIAL: u16 = 0x20;
/// The server sends a heartbeat every second.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// Reading may pause for hours, which the server is to sit out.
const SETTINGS: &str = "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', \
    @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, @mariadb_slave_capability = 4, \
    net_write_timeout = 31536000";

pub enum Request<'a> {
    From(u64),
    /// From a position to where the log ends now.
    Rest(u64),
    /// All but these transactions.
    Lacking(&'a GtidSet),
}

pub struct File {
    pub name: Arc<str>,
    /// See [`crate::source::mysql::mark::Mark::stamp`].
    pub stamp: (u32, u32),
    /// The position of its offset 0.
    pub base: u64,
    offset: u64,
    has_checksums: bool,
}

pub struct Dump {
    connection: Connection,
    pub numbering: Numbering,
    pub file: File,
    /// What lies before this was sent only because the request cannot name an offset beyond 4 GiB.
    from: u64,
    pub has_ended: bool,
}

impl Dump {
    /// Returns once the server has named and described its first file. With `past`, that file starts a new numbering.
    pub async fn open(
        mut connection: Connection,
        server: &Server,
        request: Request<'_>,
        numbering: &Numbering,
        past: Option<u64>,
    ) -> Result<Self, Error> {
        connection.rows(SETTINGS).await?;
        let from = ask(&mut connection, server, request, numbering).await?;
        let opening = async {
            let (name, _) = event::rotation(Event::parse(connection.receive().await?.get(1..).ok_or(Garbled)?)?.body)?;
            let numbering = past.map_or(numbering.clone(), |past| Numbering::starting(&name, past));
            let base = numbering.position(&name, 0).map_err(|fault| Error::Broken(fault.message))?;
            let offset = Some(offset_of(from)).filter(|&offset| (1..1 << 32).contains(&offset)).unwrap_or(FIRST_OFFSET);
            let mut file = File::new(name.into(), base, offset);
            match file.take(connection.receive().await?, &numbering) {
                Ok(event) if event.kind == kind::FORMAT_DESCRIPTION => Ok((file, numbering)),
                _ => Err(Error::unexpected("a binlog that does not start with its format")),
            }
        };
        // To find a set of GTIDs, the server may read many files.
        let opened = tokio::time::timeout(4 * SILENCE_LIMIT, opening).await;
        let (file, numbering) =
            opened.map_err(|_| Error::Broken("the server did not start to send its binlog".into()))??;
        Ok(Self { connection, numbering, file, from, has_ended: false })
    }

    pub fn position(&self) -> u64 {
        self.from.max(self.file.base + self.file.offset)
    }

    /// Reads once. It may be cancelled without loss.
    pub async fn fill(&mut self) -> Result<(), Error> {
        self.connection.fill().await
    }

    /// The next event and its file, if all of it has arrived.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(Event<'_>, &File)>, Fault> {
        let lost = |error: Error| Fault::transient(format!("reading the binlog failed: {error}"));
        let Some(packet) = self.connection.buffered().map_err(lost)? else { return Ok(None) };
        if is_end(packet) {
            self.has_ended = true;
            return Ok(None);
        }
        let mut event = self.file.take(packet, &self.numbering)?;
        if event.end <= self.from {
            event.kind = kind::HEARTBEAT;
        }
        Ok(Some((event, &self.file)))
    }
}

/// Returns the position asked for, or 0.
async fn ask(
    connection: &mut Connection,
    server: &Server,
    request: Request<'_>,
    numbering: &Numbering,
) -> Result<u64, Error> {
    // The server ends any other reader that has the same id, so each connection draws its own, far above the usual.
    let mut id = [0; 4];
    openssl::rand::rand_bytes(&mut id).map_err(|error| Error::Broken(error.to_string()))?;
    id[3] |= 0x80;
    let stops = if matches!(request, Request::Rest(_)) { STOP_AT_THE_END } else { 0 };
    let flags = (stops | if server.is_mariadb { SEND_ANNOTATIONS } else { 0 }).to_le_bytes();
    let at = |file: &str, offset: u32| [&offset.to_le_bytes()[..], &flags, &id, file.as_bytes()].concat();
    match request {
        Request::From(position) | Request::Rest(position) => {
            let offset = offset_of(position).try_into().unwrap_or(FIRST_OFFSET as u32);
            connection.command(DUMP, &at(&numbering.file(position), offset)).await?;
            return Ok(position);
        }
        Request::Lacking(gtids) if server.is_mariadb => {
            let state = quote_text(&gtids.to_string());
            connection.rows(&format!("SET @slave_connect_state = {state}, @slave_gtid_strict_mode = 1")).await?;
            connection.command(DUMP, &at("", FIRST_OFFSET as u32)).await?;
        }
        Request::Lacking(gtids) => {
            let (set, no_name) = (gtids.encoded(), [0; 4]);
            let length = (set.len() as u32).to_le_bytes();
            let parts = [&flags[..], &id, &no_name, &FIRST_OFFSET.to_le_bytes(), &length, &set];
            connection.command(DUMP_GTID, &parts.concat()).await?;
        }
    }
    Ok(0)
}

impl File {
    pub fn new(name: Arc<str>, base: u64, offset: u64) -> Self {
        Self { name, stamp: (0, 0), base, offset, has_checksums: false }
    }

    #[inline]
    pub fn take<'a>(&mut self, packet: &'a [u8], numbering: &Numbering) -> Result<Event<'a>, Fault> {
        let bytes = packet.get(1..).unwrap_or_default();
        let mut event = Event::parse(bytes).map_err(|_| self.damaged())?;
        if event.kind == kind::FORMAT_DESCRIPTION {
            self.has_checksums = bytes[bytes.len() - 5] == 1;
            self.stamp = (event.seconds, event.server);
        } else if self.has_checksums {
            let (body, checksum) = event.body.split_last_chunk().ok_or_else(|| self.damaged())?;
            if crc32fast::hash(&bytes[..bytes.len() - 4]) != u32::from_le_bytes(*checksum) {
                return Err(self.damaged());
            }
            event.body = body;
        }
        let (logged_end, length) = (Fields(&bytes[13..]).u32().unwrap_or(0), bytes.len() as u64);
        match event.kind {
            kind::ROTATE => {
                let (name, offset) = event::rotation(event.body).map_err(|_| self.damaged())?;
                let base = numbering.position(&name, offset)? - offset;
                if base < self.base {
                    return Err(Fault::transient(format!("the binlog went back from {} to {name}", self.name)));
                }
                (self.name, self.base, self.offset) = (name.into(), base, offset);
            }
            // It tells how far the server has passed over transactions that we have.
            kind::HEARTBEAT if event.body == self.name.as_bytes() => self.offset = self.offset.max(logged_end.into()),
            kind::HEARTBEAT | kind::HEARTBEAT_V2 => {}
            kind::FORMAT_DESCRIPTION | kind::START_ENCRYPTION if logged_end == 0 => {}
            _ if logged_end == 0 => self.offset += if event.flags & ARTIFICIAL == 0 { length } else { 0 },
            _ => self.offset = widen(logged_end, self.offset),
        }
        if self.offset != offset_of(self.offset) {
            return Err(self.damaged());
        }
        event.end = self.base + self.offset;
        event.start = event.end.saturating_sub(length);
        Ok(event)
    }

    #[cold]
    fn damaged(&self) -> Fault {
        Fault::transient(format!(
            "the event after {}:{} is damaged: its length or checksum is wrong",
            self.name, self.offset
        ))
    }
}

/// An event gives only the low 32 bits of where it ends. It is the first such offset from `previous` on.
#[inline]
fn widen(logged_end: u32, previous: u64) -> u64 {
    previous + u64::from(logged_end.wrapping_sub(previous as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(kind: u8, end: u64, body: &[u8]) -> Vec<u8> {
        let length = (19 + body.len() as u32 + 4).to_le_bytes();
        let event = [&[0; 4][..], &[kind], &[0; 4], &length, &(end as u32).to_le_bytes(), &[0; 2], body].concat();
        [&[0][..], &event, &crc32fast::hash(&event).to_le_bytes()].concat()
    }

    #[test]
    fn offsets_go_on_past_4_gib_and_a_rotation_takes_its_own() {
        let numbering = Numbering::starting("binlog.000007", 0);
        let base = numbering.position("binlog.000007", 0).unwrap();
        let mut file = File { name: "binlog.000007".into(), stamp: (0, 0), base, offset: 4, has_checksums: true };
        for end in (1..=9).map(|step| step * 1_000_000_000) {
            assert_eq!(file.take(&packet(kind::XID, end, &[0; 8]), &numbering).unwrap().end, base + end);
        }
        let heartbeat = packet(kind::HEARTBEAT, 9_000_000_000, b"binlog.000007");
        assert_eq!(file.take(&heartbeat, &numbering).unwrap().end, base + 9_000_000_000);
        let rotation = packet(kind::ROTATE, 9_000_000_044, &[&4u64.to_le_bytes()[..], b"binlog.000008"].concat());
        assert_eq!(file.take(&rotation, &numbering).unwrap().end, numbering.position("binlog.000008", 4).unwrap());

        let mut flipped = packet(kind::XID, 35, &[0; 8]);
        flipped[22] ^= 1;
        assert!(file.take(&flipped, &numbering).err().unwrap().message.contains("checksum"));
    }
}
