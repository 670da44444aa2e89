//! Up to where in the log every transaction can be seen.
//!
//! The server writes a transaction to its binlog, where we may read it, before other sessions can see it; waiting for a
//! semi-synchronous replica can make that last. MariaDB tells the position of a consistent snapshot. On MySQL the log's
//! end is noted, then the commits that are under way, and once those are over all before that end is visible.

use std::time::{Duration, Instant};

use wakeline_actors::Fault;
use wakeline_actors::source::Visibility;

use crate::source::mysql::server::Server;
use crate::source::mysql::session::Shared;
use crate::source::mysql::wire::{Connection, Error, Pooled, code};

const POLL: Duration = Duration::from_millis(10);
const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// A transaction's id is its position.
pub struct Before(pub u64);

impl Visibility for Before {
    fn saw(&self, transaction: u64) -> bool {
        transaction < self.0
    }
}

#[derive(Default)]
pub struct Floor {
    position: u64,
    watch: Option<Watch>,
}

struct Watch {
    end: u64,
    since: Instant,
    commits: Vec<String>,
}

impl Floor {
    /// Raises it as far as one look allows, and returns it.
    pub async fn raise(&mut self, shared: &Shared, connection: &mut Pooled) -> Result<u64, Fault> {
        if shared.server.is_mariadb {
            self.position = self.position.max(begin_on_mariadb(shared, connection).await?);
            end_view(connection).await?;
            return Ok(self.position);
        }
        let end = shared.log_end(connection).await?;
        let (now, under_way) = (Instant::now(), committing(connection, &shared.server).await?.ok_or_else(|| {
            Fault::definite("without GTIDs, a snapshot must see which sessions are committing. `wakeline check` prints the GRANT")
        })?);
        let watch = match self.watch.take() {
            Some(mut watch) if !under_way.is_empty() => {
                // A session whose statement is younger than the watch has gone on to another commit.
                let age = watch.since.elapsed().as_secs();
                watch.commits.retain(|name| {
                    under_way.iter().any(|(other, seconds)| other == name && seconds.saturating_add(2) > age)
                });
                watch
            }
            _ => Watch { end, since: now, commits: under_way.into_iter().map(|(name, _)| name).collect() },
        };
        if watch.commits.is_empty() {
            self.position = self.position.max(watch.end);
        } else {
            self.watch = Some(watch);
        }
        Ok(self.position)
    }
}

/// Waits until all before `target` is visible, and returns the floor.
pub async fn reach(shared: &Shared, target: u64, waiting: &(dyn Fn(String) + Send + Sync)) -> Result<u64, Fault> {
    for round in 1u32.. {
        let mut floor = shared.floor.lock().await;
        if floor.position >= target || floor.raise(shared, &mut shared.pool.get().await?).await? >= target {
            return Ok(floor.position);
        }
        let commits = floor.watch.as_ref().map(|watch| watch.commits.join(", "));
        drop(floor);
        waiting(format!(
            "a commit to become visible{}",
            commits.map(|names| format!(" ({names})")).unwrap_or_default()
        ));
        tokio::time::sleep(POLL * round.min(25)).await;
    }
    unreachable!("it would take decades")
}

/// MySQL's commits that may be in the binlog but not yet visible, each with its statement's age in seconds.
/// `None` if the user may not see them.
pub async fn committing(connection: &mut Connection, server: &Server) -> Result<Option<Vec<(String, u64)>>, Error> {
    if server.has_gtids() {
        let owned = connection.row("SELECT @@global.gtid_owned").await?.text(0);
        let parts = owned.split(',').filter_map(|part| part.trim().split_once(':'));
        let each = parts.flat_map(|(uuid, ids)| ids.split(':').map(move |id| (format!("{uuid}:{id}"), u64::MAX)));
        return Ok(Some(each.collect()));
    }
    // Without the PROCESS privilege the first list is silently cut down to our own sessions, but InnoDB's says so.
    let may_list = connection.rows_unless("SELECT 1 FROM information_schema.innodb_cmp LIMIT 1", &code::DENIED).await?;
    let (list, prefix) = match may_list {
        Some(_) => ("information_schema.processlist", ""),
        None if server.variable("performance_schema") == "ON" => ("performance_schema.threads", "processlist_"),
        None => return Ok(None),
    };
    let sql = format!(
        "SELECT {prefix}id, {prefix}time FROM {list} WHERE {prefix}id <> CONNECTION_ID()
         AND ({prefix}state LIKE '%commit%' OR {prefix}state LIKE '%semi-sync ACK from%' OR {prefix}info LIKE 'XA COMMIT%')"
    );
    let rows = connection.rows_unless(&sql, &code::DENIED).await?;
    Ok(rows.map(|rows| {
        rows.iter().map(|row| (format!("session {}", row.text(0)), row.get(1).unwrap_or(u64::MAX))).collect()
    }))
}

pub async fn begin_view(connection: &mut Connection) -> Result<(), Error> {
    connection.holds_something = true;
    connection.rows(BEGIN).await.map(drop)
}

pub async fn end_view(connection: &mut Connection) -> Result<(), Error> {
    connection.rows("COMMIT").await?;
    connection.holds_something = false;
    Ok(())
}

/// Returns the position that the view stands at.
pub async fn begin_on_mariadb(shared: &Shared, connection: &mut Connection) -> Result<u64, Fault> {
    begin_view(connection).await?;
    let rows = connection.rows("SHOW SESSION STATUS LIKE 'Binlog_snapshot_%'").await?;
    let [file, offset] = &rows[..] else { return Err(Error::unexpected("no position for its snapshot").into()) };
    shared.numbering.position(&file.text(1), offset.get(1)?)
}
