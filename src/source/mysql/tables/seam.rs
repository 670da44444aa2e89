//! A view that holds exactly the transactions before a position, which a table without a key needs.
//!
//! MariaDB gives one. On MySQL a view is exact if the log stood still while it was opened. Failing that, the tables are
//! locked for reading for that moment, which waits no more than a second.

use std::sync::Arc;

use tokio::sync::Mutex;
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;
use wakeline_actors::source::Seam;

use super::floor::{begin_on_mariadb, begin_view};
use crate::source::mysql::session::Shared;
use crate::source::mysql::wire::{Pooled, code, is_table, quote_table};

/// No other session can join it, so its tables are read one after another.
pub struct View {
    /// `None` once a read has been given up.
    pub connection: Option<Pooled>,
    /// Those that it has read, whose definitions it keeps from changing until it ends.
    pub tables: Vec<TableName>,
}

pub fn view_of(seam: &Seam) -> Option<Arc<Mutex<View>>> {
    seam.holder.downcast_ref().cloned()
}

pub async fn take(shared: &Shared, tables: &[TableName]) -> Result<Arc<Seam>, Fault> {
    let mut connection = shared.pool.get().await?;
    for table in tables {
        let sql = format!(
            "SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine)
             WHERE {} AND transactions = 'NO'",
            is_table(table)
        );
        if !connection.rows(&sql).await?.is_empty() {
            return Err(Fault::definite(format!(
                "{table} has neither a key nor transactions, so no snapshot of it can be exact. Run: ALTER TABLE {} ENGINE = InnoDB;",
                quote_table(table)
            )));
        }
    }
    let position = match shared.server.is_mariadb {
        true => begin_on_mariadb(shared, &mut connection).await?,
        false => begin_on_mysql(shared, &mut connection, tables).await?,
    };
    let view = Arc::new(Mutex::new(View { connection: Some(connection), tables: Vec::new() }));
    Ok(Arc::new(Seam { position, token: String::new(), holder: Box::new(view) }))
}

async fn begin_on_mysql(shared: &Shared, connection: &mut Pooled, tables: &[TableName]) -> Result<u64, Fault> {
    for _ in 0..3 {
        let Ok(floor) = shared.floor.lock().await.raise(shared, connection).await else { break };
        begin_view(connection).await?;
        if shared.log_end(connection).await? == floor {
            return Ok(floor);
        }
    }
    let (mut locker, names) = (shared.pool.get().await?, tables.iter().map(quote_table).collect::<Vec<_>>());
    locker.holds_something = true;
    locker.rows(&format!("LOCK TABLES {} READ", names.join(" READ, "))).await.map_err(|error| match error {
        _ if error.is(&[code::LOCK_TIMEOUT]) => Fault::transient(
            "a table without a key needs a moment's lock, and a transaction that wrote to it is still open",
        ),
        _ => error.into(),
    })?;
    begin_view(connection).await?;
    let position = shared.log_end(&mut locker).await?;
    locker.rows("UNLOCK TABLES").await?;
    locker.holds_something = false;
    Ok(position)
}
