//! The replication slot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wakeline_actors::Fault;
use wakeline_actors::source::{LogGauge, Seam};

use super::Settings;
use super::lsn::{Lsn, READABLE_END};
use super::visibility::HOLDERS;
use super::wire::{Connection, Error, Pool, code, quote_name, quote_text};

/// How long a reader that has just gone may take to let go of the slot.
const RELEASE_WAIT: Duration = Duration::from_secs(5);

impl Settings {
    pub fn missing_slot(&self) -> String {
        format!("`start_at` is \"slot\", and there is no slot {} to take over. Check `slot` and `url`", self.slot)
    }
}

pub struct Slot {
    pub confirmed: u64,
    pub is_lost: bool,
    pub reader: Option<u32>,
    fails_over: bool,
}

impl Slot {
    pub async fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>, Fault> {
        let conflicting = if connection.version >= 16 { "conflicting" } else { "false" };
        let failover =
            if connection.version >= 17 { "failover, synced AND pg_is_in_recovery()" } else { "false, false" };
        let sql = format!(
            "SELECT plugin = 'pgoutput' AND database = current_database() AND NOT two_phase, confirmed_flush_lsn,
                    wal_status = 'lost' OR {conflicting} OR restart_lsn IS NULL AND NOT active, active_pid, {failover}
             FROM pg_replication_slots WHERE slot_name = $1"
        );
        let Some(row) = connection.rows_with(&sql, &[name]).await?.pop() else { return Ok(None) };
        if !row.flag(0) {
            return Err(Fault::definite(format!(
                "the slot {name} exists, but is not a pgoutput slot of this database without two_phase. Give the source another `slot`"
            )));
        }
        if row.flag(5) {
            return Err(Fault::transient(format!(
                "the slot {name} is this standby's copy of a failover slot, which can be read only after a promotion. Point `url` at the primary"
            )));
        }
        Ok(Some(Self {
            confirmed: row.optional::<Lsn>(1)?.map_or(0, |lsn| lsn.0),
            is_lost: row.flag(2),
            reader: row.optional(3)?,
            fails_over: row.flag(4),
        }))
    }

    /// Brings a slot that was adopted, upgraded or made on a standby into line with the config.
    pub async fn set_failover(&self, replication: &mut Connection, name: &str, wanted: bool) -> Result<(), Error> {
        if replication.version >= 17 && !replication.is_standby && self.fails_over != wanted {
            replication.rows(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER {wanted})", quote_name(name))).await?;
        }
        Ok(())
    }

    /// The slot once nobody reads it. A reader whose process `is_stale` is ended.
    pub async fn find_idle(
        connection: &mut Connection,
        name: &str,
        is_stale: impl Fn(u32) -> bool,
    ) -> Result<Option<Self>, Fault> {
        let began = Instant::now();
        loop {
            match Self::find(connection, name).await? {
                Some(Self { reader: Some(pid), .. }) if began.elapsed() > RELEASE_WAIT => {
                    return Err(Fault::transient(format!(
                        "the slot {name} is being read by another client (server process {pid}). Stop that one, or give this source its own `slot`"
                    )));
                }
                Some(Self { reader: Some(pid), .. }) if is_stale(pid) => terminate(connection, pid).await,
                Some(Self { reader: Some(_), .. }) => {}
                idle => return Ok(idle),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Failing to is no fault: the process then ends by its own time-out.
pub async fn terminate(connection: &mut Connection, pid: u32) {
    let _ = connection.rows(&format!("SELECT pg_terminate_backend({pid})")).await;
}

pub async fn gauge(connection: &mut Connection, name: &str) -> Result<LogGauge, Error> {
    let sql = format!(
        "SELECT {READABLE_END}, (SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = $1),
                nullif(pg_size_bytes(current_setting('max_slot_wal_keep_size')), -1)"
    );
    let row = connection.row_with(&sql, &[name]).await?;
    let (Lsn(end), restart) = (row.get(0)?, row.optional::<Lsn>(1)?);
    let retained_bytes = restart.map_or(0, |restart| end.saturating_sub(restart.0));
    Ok(LogGauge { end, retained_bytes, retention_limit: row.optional(2)? })
}

pub async fn drop_slot(connection: &mut Connection, name: &str) -> Result<(), Error> {
    connection.rows_with("SELECT pg_drop_replication_slot($1)", &[name]).await.map(drop)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Permanent {
        failover: bool,
    },
    /// Ends with its connection.
    Temporary,
}

/// Creates a slot. Returns where it starts, and a seam there if one is wanted.
pub async fn create(
    pool: &Arc<Pool>,
    replication: &mut Connection,
    name: &str,
    lifetime: Lifetime,
    wants_seam: bool,
) -> Result<(u64, Option<Arc<Seam>>), Fault> {
    let options = match (replication.version, wants_seam) {
        (..17, true) => "EXPORT_SNAPSHOT".to_owned(),
        (..17, false) => "NOEXPORT_SNAPSHOT".to_owned(),
        _ => format!(
            "(SNAPSHOT '{}', FAILOVER {})",
            if wants_seam { "export" } else { "nothing" },
            lifetime == Lifetime::Permanent { failover: true } && !replication.is_standby
        ),
    };
    let temporary = if lifetime == Lifetime::Temporary { "TEMPORARY" } else { "" };
    // It waits for every open transaction. Timing out on the server leaves no slot and no process behind.
    replication.rows("SET lock_timeout = '5s'").await?;
    let created = replication
        .row(&format!("CREATE_REPLICATION_SLOT {} {temporary} LOGICAL pgoutput {options}", quote_name(name)))
        .await;
    let row = match created {
        Ok(row) => row,
        Err(error) => {
            return Err(explain_failure(pool, replication, error)
                .await
                .context(format!("cannot create the slot {name}")));
        }
    };
    let position = row.get::<Lsn>(1)?.0;
    if !wants_seam {
        return Ok((position, None));
    }
    // The exported snapshot dies with the connection's next command, so another transaction takes it over.
    let mut holder = pool.get_for_long().await?;
    let token = holder
        .row(&format!("{}; SELECT pg_export_snapshot()", begin_read(Some(&row.get::<String>(2)?))))
        .await?
        .get(0)?;
    Ok((position, Some(Arc::new(Seam { position, token, holder: Box::new(holder) }))))
}

pub fn begin_read(snapshot: Option<&str>) -> String {
    let import = snapshot.map(|token| format!("; SET TRANSACTION SNAPSHOT {}", quote_text(token)));
    format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY{}", import.unwrap_or_default())
}

async fn explain_failure(pool: &Arc<Pool>, replication: &Connection, error: Error) -> Fault {
    if error.is(&[code::LIMIT_EXCEEDED]) {
        return Fault::transient(format!("{error}. Drop a slot that is not used, or raise max_replication_slots"));
    }
    let Ok(mut connection) = pool.get().await else { return error.into() };
    if error.is(&[code::LOCK_NOT_AVAILABLE]) {
        let holders =
            connection.rows(&format!("{HOLDERS} ORDER BY age(transactionid) DESC LIMIT 1")).await.unwrap_or_default();
        let holder = holders.first().and_then(|row| row.get::<String>(0).ok()).unwrap_or("an open transaction".into());
        return Fault::transient(format!("it must wait for {holder} to end. Commit it or roll it back"));
    }
    if matches!(error, Error::Broken(_)) {
        // It would wait on without us, and keep the log meanwhile.
        terminate(&mut connection, replication.process_id).await;
        if replication.is_standby {
            return Fault::transient(
                "a standby must wait for the primary's open transactions, and for a record of them. \
                 End any that are long, and run on the primary: SELECT pg_log_standby_snapshot();",
            );
        }
    }
    error.into()
}
