//! An event's header, and the bodies of the small ones.

use std::borrow::Cow;

use crate::source::mysql::gtid::{Gtid, Sid};
use crate::source::mysql::schema::Dialect;
use crate::source::mysql::server::Server;
use crate::source::mysql::values::inflate;
use crate::source::mysql::wire::{Fields, Garbled};

pub const HEADER_BYTES: usize = 19;

pub mod kind {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE: u8 = 39;
    pub const PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIA_GTID: u8 = 162;
    pub const START_ENCRYPTION: u8 = 164;
    pub const COMPRESSED_QUERY: u8 = 165;

    pub const OPENINGS: [u8; 4] = [GTID, ANONYMOUS_GTID, TAGGED_GTID, MARIA_GTID];
    pub const STATEMENTS: [u8; 3] = [QUERY, LOAD_QUERY, COMPRESSED_QUERY];
    /// Those that change no row: a server's stop, what accompanies a statement, comments, lists of GTIDs, group
    /// replication's, and checkpoints.
    pub const HARMLESS: [u8; 19] =
        [3, ROTATE, 5, 9, 11, 13, 14, 17, HEARTBEAT, 28, 29, 35, 36, 37, HEARTBEAT_V2, 160, 161, 163, START_ENCRYPTION];
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub kind: u8,
    pub seconds: u32,
    pub server: u32,
    pub flags: u16,
    /// Positions. Those of a compressed transaction's events are the whole one's.
    pub start: u64,
    pub end: u64,
    pub body: &'a [u8],
}

impl<'a> Event<'a> {
    /// The server says that a reader which does not know the event may pass over it.
    pub const IGNORABLE: u16 = 0x80;

    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Garbled> {
        let mut fields = Fields(bytes);
        let (seconds, kind, server) = (fields.u32()?, fields.u8()?, fields.u32()?);
        let (length, _end, flags) = (fields.u32()?, fields.u32()?, fields.u16()?);
        let event = Self { kind, seconds, server, flags, start: 0, end: 0, body: fields.0 };
        if length as usize == bytes.len() { Ok(event) } else { Err(Garbled) }
    }
}

pub fn rotation(body: &[u8]) -> Result<(String, u64), Garbled> {
    let mut fields = Fields(body);
    let offset = fields.u64()?;
    Ok((String::from_utf8_lossy(fields.0).into_owned(), offset))
}

/// The event that starts a transaction.
#[derive(Default)]
pub struct Opening {
    pub gtid: Option<Gtid>,
    pub commit_time_us: i64,
    /// No BEGIN follows, though one is meant.
    pub has_begun: bool,
    pub is_xa: bool,
    /// The start of an ALTER that MariaDB logs in two phases, or its rollback.
    pub is_void: bool,
}

impl Opening {
    pub fn parse(event: &Event) -> Result<Self, Garbled> {
        let mut fields = Fields(event.body);
        let mut opening = Self { commit_time_us: i64::from(event.seconds) * 1_000_000, ..Self::default() };
        match event.kind {
            kind::MARIA_GTID => opening.read_maria(&mut fields, event.server)?,
            kind::TAGGED_GTID => opening.read_tagged(&mut fields)?,
            _ => {
                let (_flags, uuid, number) = (fields.u8()?, fields.array()?, fields.u64()?);
                opening.gtid =
                    (event.kind == kind::GTID).then(|| Gtid::Mysql(Sid { uuid, tag: String::new() }, number));
                // A replica adds when its source committed it, which is the time that does not change with a failover.
                if let Ok(here) = fields.bytes(17).and_then(|_| fields.number(7)) {
                    let first = if here >> 55 == 1 { fields.number(7)? } else { here };
                    opening.set_time(if first == 0 { here & !(1 << 55) } else { first });
                }
            }
        }
        if opening.gtid.as_ref().is_none_or(Gtid::is_possible) { Ok(opening) } else { Err(Garbled) }
    }

    fn set_time(&mut self, micros: u64) {
        if micros > 0 {
            self.commit_time_us = micros.cast_signed();
        }
    }

    fn read_maria(&mut self, fields: &mut Fields, server: u32) -> Result<(), Garbled> {
        const STANDALONE: u8 = 1;
        const GROUPED: u8 = 2;
        const PREPARED_XA: u8 = 64;
        const COMPLETED_XA: u8 = 128;
        const ALTER_STARTED_OR_UNDONE: u8 = 2 | 8;
        let (number, domain, flags) = (fields.u64()?, fields.u32()?, fields.u8()?);
        self.gtid = Some(Gtid::Maria { domain, server, number });
        (self.has_begun, self.is_xa) = (flags & STANDALONE == 0, flags & PREPARED_XA != 0);
        fields.bytes(if flags & GROUPED == 0 { 0 } else { 8 })?;
        self.is_void =
            flags & (PREPARED_XA | COMPLETED_XA) == 0 && fields.u8().unwrap_or(0) & ALTER_STARTED_OR_UNDONE != 0;
        Ok(())
    }

    /// A header of three numbers, then fields that each follow their own number.
    fn read_tagged(&mut self, fields: &mut Fields) -> Result<(), Garbled> {
        let (mut sid, mut number) = (Sid { uuid: [0; 16], tag: String::new() }, 0);
        (0..3).try_for_each(|_| variable(fields).map(drop))?;
        loop {
            match variable(fields)? {
                1 => {
                    for byte in &mut sid.uuid {
                        *byte = variable(fields)?.try_into().map_err(|_| Garbled)?;
                    }
                }
                2 => number = variable(fields)? >> 1,
                3 => {
                    let length = variable(fields)? as usize;
                    sid.tag = String::from_utf8_lossy(fields.bytes(length)?).into_owned();
                }
                6 | 7 => self.set_time(variable(fields)?),
                0 | 4 | 5 => drop(variable(fields)?),
                _ => break,
            }
        }
        self.gtid = Some(Gtid::Mysql(sid, number));
        Ok(())
    }
}

/// A number whose first byte ends in a one for each byte that follows.
fn variable(fields: &mut Fields) -> Result<u64, Garbled> {
    match fields.0.first().ok_or(Garbled)?.trailing_ones() as usize + 1 {
        9 => fields.u8().and_then(|_| fields.u64()),
        width => Ok(fields.number(width)? >> width),
    }
}

pub struct Query<'a> {
    pub session: u32,
    /// It failed on the server, after changing something.
    pub has_failed: bool,
    pub text: Cow<'a, [u8]>,
    database: &'a [u8],
    status: &'a [u8],
}

/// The session that ran a statement.
pub struct Circumstances<'a> {
    pub dialect: Dialect,
    pub client_charset: &'a str,
    pub server_charset: Option<&'a str>,
}

impl<'a> Query<'a> {
    #[inline]
    pub fn parse(event: &Event<'a>) -> Result<Self, Garbled> {
        let mut fields = Fields(event.body);
        let (session, _seconds, name_length) = (fields.u32()?, fields.u32()?, fields.u8()?);
        let (error, status_length) = (fields.u16()?, fields.u16()?);
        fields.bytes(if event.kind == kind::LOAD_QUERY { 13 } else { 0 })?;
        let (status, database, _) =
            (fields.bytes(status_length.into())?, fields.bytes(name_length.into())?, fields.u8()?);
        let text = if event.kind == kind::COMPRESSED_QUERY { inflate(fields.0)?.into() } else { fields.0.into() };
        Ok(Self { session, has_failed: error != 0, text, database, status })
    }

    pub fn circumstances<'s>(&self, server: &'s Server) -> Result<Circumstances<'s>, Garbled> {
        let dialect = Dialect { database: String::from_utf8_lossy(self.database).into_owned(), ..server.dialect() };
        let mut found = Circumstances { dialect, client_charset: "", server_charset: None };
        let mut status = Fields(self.status);
        // The two that matter come before any whose length we do not know.
        loop {
            match status.u8() {
                Ok(0 | 3) => drop(status.u32()?),
                Ok(1) => found.dialect.sql_mode = status.u64()?,
                Ok(4) => {
                    found.client_charset = server.charset(status.u16()?.into()).unwrap_or_default();
                    found.server_charset = server.charset(status.u32()? as u64 >> 16);
                }
                Ok(5 | 6) => drop(status.sized(1)?),
                _ => return Ok(found),
            }
        }
    }
}
