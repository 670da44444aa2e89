//! Which transactions a read sees. PostgreSQL streams a commit before other sessions can see it, and synchronous
//! replication can stretch that moment without limit.

use std::sync::Arc;
use std::time::Duration;

use wakeline_actors::Fault;
use wakeline_actors::source::Visibility;

use super::wire::{Connection, Error, Pool, Row, array};

const POLL: Duration = Duration::from_millis(100);

pub struct Snapshot {
    oldest_running: u64,
    next: u64,
    running: Vec<u64>,
    /// A standby does not list what is running.
    pub on_standby: bool,
}

impl Snapshot {
    pub const QUERY: &str = "SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s), pg_is_in_recovery(),
        to_json(ARRAY(SELECT x::text::bigint FROM pg_snapshot_xip(s) x)) FROM pg_current_snapshot() s";

    pub fn from_row(row: &Row) -> Result<Self, Error> {
        Ok(Self { oldest_running: row.get(0)?, next: row.get(1)?, on_standby: row.flag(2), running: row.json(3)? })
    }

    pub async fn take(connection: &mut Connection) -> Result<Self, Error> {
        Self::from_row(&connection.row(Self::QUERY).await?)
    }

    /// Whether a transaction that the log has shown to be committed can be seen from now on.
    pub fn shows_streamed(&self, transaction: u64) -> bool {
        // A standby decodes only what it has replayed.
        self.on_standby || self.saw(transaction)
    }

    /// The log's ids have 32 bits, and wrap.
    fn widen(&self, transaction: u64) -> u64 {
        self.next.saturating_add_signed(((transaction as u32).wrapping_sub(self.next as u32) as i32).into())
    }
}

impl Visibility for Snapshot {
    fn saw(&self, transaction: u64) -> bool {
        let id = self.widen(transaction);
        id < self.oldest_running || (!self.on_standby && id < self.next && !self.running.contains(&id))
    }
}

/// Waits out two kinds of transaction. Those that hold a write lock on the table may have been streamed already without
/// being visible. Those that were open when it was published may have changed it without that being streamed.
pub async fn settle(
    pool: &Arc<Pool>,
    table: u32,
    publication: &str,
    waiting: &(dyn Fn(String) + Send + Sync),
) -> Result<Snapshot, Fault> {
    let published = "SELECT r.xmin FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
                     WHERE prrelid = $1::oid AND pubname = $2";
    let writers = format!(
        "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
         SELECT DISTINCT own.transactionid FROM locks own JOIN locks held USING (virtualtransaction)
         WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock' AND held.locktype = 'relation'
           AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
           AND (held.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                AND (held.relation = $1::oid OR $1::oid IN (SELECT relid::oid FROM pg_partition_ancestors(held.relation)))
                OR age(own.transactionid) > age(({published})))"
    );
    let parameters = [&*table.to_string(), publication];
    let mut connection = pool.get().await?;
    let ids: Vec<String> = connection.rows_with(&writers, &parameters).await?.iter().map(|row| row.get(0)).collect::<Result<_, _>>()?;
    let published_by = connection.rows_with(published, &parameters).await?.first().map(|row| row.get::<u64>(0)).transpose()?;
    drop(connection);

    let holders = format!("{HOLDERS} AND transactionid::text = ANY($1::text[])");
    loop {
        let mut connection = pool.get().await?;
        let holder = connection.rows_with(&holders, &[&array(ids.iter().map(Some))]).await?.first().map(|row| row.get(0)).transpose()?;
        let snapshot = Snapshot::take(&mut connection).await?;
        drop(connection);
        let primary_is_busy = |id: u64| snapshot.on_standby && !snapshot.saw(id) && snapshot.widen(id) < snapshot.next;
        match holder {
            Some(holder) => waiting(holder),
            None if published_by.is_some_and(primary_is_busy) => waiting("transactions on the primary".into()),
            None => return Ok(snapshot),
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Names the transactions that have written something and not ended.
pub const HOLDERS: &str = "SELECT coalesce('the transaction of pid ' || pid, 'the prepared transaction ' || quote_literal(gid), 'a transaction')
    FROM pg_locks LEFT JOIN pg_prepared_xacts ON transaction = transactionid
    WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_across_the_wrap() {
        let epoch = 1 << 32;
        let snapshot = Snapshot { oldest_running: epoch - 5, next: epoch + 10, running: vec![epoch - 5, epoch + 4], on_standby: false };
        let saw = [u32::MAX - 9, u32::MAX - 4, u32::MAX, 4, 9, 10].map(|id| snapshot.saw(id.into()));
        assert_eq!(saw, [true, false, true, false, true, false]);
        assert!(!Snapshot { on_standby: true, ..snapshot }.saw(9));
    }
}
