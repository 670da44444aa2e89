use std::fmt;
use std::str::FromStr;

use wakeline_actors::Fault;

use super::wire::{Connection, Error};

/// A place in the write-ahead log, written as PostgreSQL writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let half = |half| u32::from_str_radix(half, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)));
        lsn.ok_or_else(|| Fault::definite(format!("{text:?} is not a PostgreSQL position. Write it like 16/B374D848")))
    }
}

/// How far the log can be read now.
pub const READABLE_END: &str = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";

/// A position behind every commit that is visible now, and that the stream will reach.
///
/// An asynchronous commit is visible before it is flushed, so that is the insert position. Unflushed records that are
/// not commits can wait many seconds for a flush, so a transaction id is taken, whose commit brings one about.
pub async fn visible_end(connection: &mut Connection) -> Result<u64, Error> {
    let sql = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE (
                   SELECT CASE WHEN pg_current_wal_flush_lsn() >= inserted THEN inserted
                               WHEN pg_current_xact_id() IS NOT NULL THEN inserted END
                   FROM pg_current_wal_insert_lsn() inserted) END";
    Ok(connection.row(sql).await?.get::<Lsn>(0)?.0)
}
