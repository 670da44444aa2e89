//! Whether the server's log still continues from where we left it.

use super::lsn::{Lsn, READABLE_END};
use super::memo::ServerIdentity;
use super::wire::{Connection, Error};

/// Who the server is, and how far its log can be read.
pub async fn identify(replication: &mut Connection, host: String) -> Result<(ServerIdentity, u64), Error> {
    let row = replication.row("IDENTIFY_SYSTEM").await?;
    let server = ServerIdentity {
        system_id: row.get(0)?,
        timeline: row.get(1)?,
        standby: replication.is_standby.then_some(host),
    };
    Ok((server, replication.row(&format!("SELECT {READABLE_END}")).await?.get::<Lsn>(0)?.0))
}

/// Why this server's log is not a continuation of the one that was read up to `furthest`.
pub async fn divergence(
    replication: &mut Connection,
    host: &str,
    known: &ServerIdentity,
    now: &ServerIdentity,
    furthest: u64,
) -> Result<Option<String>, Error> {
    if known.system_id != now.system_id {
        return Ok(Some(format!(
            "this is another server (system {}, and the state is from {})",
            now.system_id, known.system_id
        )));
    }
    if known.timeline == now.timeline || known.standby.as_deref() == Some(host) {
        return Ok(None);
    }
    let history = match now.timeline {
        1 => String::new(),
        timeline => replication.row(&format!("TIMELINE_HISTORY {timeline}")).await?.get(1)?,
    };
    let branch_point = history.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        (fields.next()?.parse() == Ok(known.timeline)).then(|| fields.next()?.parse::<Lsn>().ok())?
    });
    Ok(match branch_point {
        Some(Lsn(branched)) if branched >= furthest => None,
        Some(branched) => Some(format!(
            "the server left timeline {} at {branched}, but that timeline was read up to {}: the sinks may hold changes that it has lost",
            known.timeline,
            Lsn(furthest)
        )),
        None => Some(format!(
            "the server is on timeline {}, which does not descend from timeline {}",
            now.timeline, known.timeline
        )),
    })
}
