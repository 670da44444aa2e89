//! Starts without a stored position: at the log's end, or where the operator says after a gap. No lock holds the
//! catalogue still meanwhile; the log that was written in that time shows whether it moved.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;
use wakeline_actors::source::Seam;

use super::binlog::{Dump, Lookahead, Request};
use super::mark::{Mark, offset_of};
use super::schema::Nature;
use super::schema::describe::{self, Described, Listing};
use super::server;
use super::session::Shared;
use super::stream::{Catalog, describe_all};
use super::tables::{committing, take_seam};
use super::wire::{Connection, Error, Row, code, quote_text};

const ATTEMPTS: u32 = 3;
const XA_PATIENCE: Duration = Duration::from_secs(3);
const COMMIT_PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

pub struct Start {
    pub dump: Dump,
    pub mark: Mark,
    pub catalog: Catalog,
    /// For the tables without a key.
    pub seam: Option<(Arc<Seam>, HashSet<TableName>)>,
}

pub async fn afresh(
    shared: &Arc<Shared>,
    mut catalog: Catalog,
    from: Option<u64>,
    wants_seam: bool,
) -> Result<Start, Fault> {
    let (server, mut connection) = (&shared.server, shared.pool.get().await?);
    let mut attempt = 0;
    loop {
        attempt += 1;
        let earliest = match from {
            Some(position) => position,
            None => shared.log_end(&mut connection).await?,
        };
        let listing = describe::list(&mut connection, server).await?;
        let described = describe_all(shared, catalog.unknown(listing, earliest)).await?;
        let seam = if wants_seam && from.is_none() { seam_of_keyless(shared, &described).await } else { None };
        let position = seam.as_ref().map_or(earliest, |(seam, _)| seam.position);
        let opened = Dump::open(shared.pool.connect().await?, server, Request::From(position), &shared.numbering, None);
        let dump = opened.await.map_err(|error| match error.is(&[code::BINLOG_UNREADABLE]) && from.is_some() {
            true => Fault::gap(format!("the binlog cannot be read from there: {error}")),
            false => error.into(),
        })?;
        let first_settled =
            if seam.is_none() && from.is_none() { outlast_xa(shared, &mut connection).await? } else { 0 };

        let mut lookahead = Lookahead::noting_gtids_from(position);
        let gtids = match server.is_mariadb {
            true => {
                let (file, offset) = (quote_text(&shared.numbering.file(position)), offset_of(position));
                server::gtids(&mut connection, &format!("BINLOG_GTID_POS({file}, {offset})")).await?
            }
            false => {
                outlast_commits(shared, &mut connection).await?;
                server.executed_gtids(&mut connection).await?
            }
        };
        lookahead.catch_up(shared, earliest).await?;
        let has_moved = described.iter().any(|(table, _)| lookahead.changes_after(table, earliest).is_some());
        if has_moved && from.is_none() && attempt < ATTEMPTS {
            continue;
        }
        let mark = Mark {
            position,
            server: shared.pool.identity.clone(),
            numbering: shared.numbering.clone(),
            stamp: dump.file.stamp,
            gtids: if server.is_mariadb { gtids } else { gtids.without(&lookahead.gtids) },
            has_gtids: server.has_gtids(),
            serial: position,
            first_settled,
            ..Mark::default()
        };
        adopt(shared, &mut catalog, described, lookahead, earliest);
        return Ok(Start { dump, mark, catalog, seam });
    }
}

/// After the config's choice of tables has changed.
pub async fn take_in_tables(
    shared: &Shared,
    catalog: &mut Catalog,
    mark: &mut Mark,
    listing: Listing,
) -> Result<(), Fault> {
    let (described, mut lookahead) =
        (describe_all(shared, catalog.unknown(listing, mark.position)).await?, Lookahead::default());
    if !described.is_empty() {
        lookahead.catch_up(shared, mark.position).await?;
        adopt(shared, catalog, described, lookahead, mark.position);
    }
    let was_captured = |table: &TableName| {
        catalog.memo.captured.get(&table.schema).is_some_and(|known| known.contains_key(&table.name))
    };
    for table in catalog.captured().filter(|table| !was_captured(table)) {
        let reason = "an XA transaction was committed that had been prepared before its capture began";
        mark.prepared.iter_mut().for_each(|prepared| prepared.gaps.push((table.clone(), reason.into())));
    }
    Ok(())
}

/// A wanted table is captured from here on, even if its definition has changed since.
fn adopt(
    shared: &Shared,
    catalog: &mut Catalog,
    described: Vec<(TableName, Described)>,
    lookahead: Lookahead,
    position: u64,
) {
    for (table, described) in &described {
        if matches!(described, Described::Table(_)) && shared.settings.wants(table) && !table.name.is_empty() {
            catalog.history.define(table, position, None);
        }
    }
    catalog.adopt(described, lookahead, position);
}

/// If it cannot be had now, each of these tables gets one of its own later.
async fn seam_of_keyless(
    shared: &Shared,
    described: &[(TableName, Described)],
) -> Option<(Arc<Seam>, HashSet<TableName>)> {
    let is_keyless = |described: &Described| matches!(described, Described::Table(table) if table.nature == Nature::Plain && !table.columns.is_empty() && table.key().is_empty());
    let keyless = described.iter().filter(|(table, described)| is_keyless(described) && shared.settings.wants(table));
    let keyless: Vec<_> = keyless.map(|(table, _)| table.clone()).collect();
    if keyless.is_empty() {
        return None;
    }
    Some((take_seam(shared, &keyless).await.ok()?, keyless.into_iter().collect()))
}

/// A GTID joins `gtid_executed` only some time after it is logged.
async fn outlast_commits(shared: &Shared, connection: &mut Connection) -> Result<(), Fault> {
    if !shared.server.has_gtids() {
        return Ok(());
    }
    let (began, mut commits) = (Instant::now(), committing(connection, &shared.server).await?.unwrap_or_default());
    while let Some((first, _)) = commits.first() {
        if began.elapsed() > COMMIT_PATIENCE {
            return Err(Fault::transient(format!(
                "the transaction {first} has been committing for {:.0?}",
                began.elapsed()
            )));
        }
        tokio::time::sleep(POLL).await;
        let under_way = committing(connection, &shared.server).await?.unwrap_or_default();
        commits.retain(|commit| under_way.contains(commit));
    }
    Ok(())
}

/// Gives the XA transactions that are prepared now a moment to end, since their rows lie before the start. Returns
/// where the log ends then.
async fn outlast_xa(shared: &Shared, connection: &mut Connection) -> Result<u64, Fault> {
    let list = async |connection: &mut Connection| {
        let rows = connection.rows_unless("XA RECOVER", &[code::PRIVILEGE_DENIED, code::XA_FAILED]).await?;
        Ok::<Vec<_>, Error>(rows.unwrap_or_default().into_iter().map(|Row(values)| values).collect())
    };
    let (began, mut prepared) = (Instant::now(), list(connection).await?);
    while !prepared.is_empty() && began.elapsed() < XA_PATIENCE {
        tokio::time::sleep(POLL).await;
        let still = list(connection).await?;
        prepared.retain(|xid| still.contains(xid));
    }
    shared.log_end(connection).await
}
