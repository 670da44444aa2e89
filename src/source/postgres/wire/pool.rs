//! The SQL connections of one session, all to the host that it streams from.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wakeline_actors::Fault;

use super::{ConnInfo, Connection, Host, Mode, Provider};

const SHORT_QUERIES_AT_ONCE: usize = 3;
const MAX_IDLE: Duration = Duration::from_secs(5);

pub struct Pool {
    pub info: ConnInfo,
    pub host: Host,
    pub version: u32,
    pub provider: Provider,
    /// The most recently used comes last and is used next, so that the others age and are closed.
    idle: Mutex<Vec<(Connection, Instant)>>,
    short_queries: Arc<Semaphore>,
}

impl Pool {
    pub async fn open(info: &ConnInfo) -> Result<Arc<Self>, Fault> {
        let (mut connection, host) = Connection::to_any(info, Mode::Sql).await?;
        let provider = Provider::of(&mut connection).await?;
        let short_queries = Arc::new(Semaphore::new(SHORT_QUERIES_AT_ONCE));
        let version = connection.version;
        Ok(Arc::new(Self {
            info: info.clone(),
            host,
            version,
            provider,
            idle: Mutex::new(vec![(connection, Instant::now())]),
            short_queries,
        }))
    }

    /// For short queries. Whoever holds one must not ask for another.
    pub async fn get(self: &Arc<Self>) -> Result<Pooled, Fault> {
        let permit = self.short_queries.clone().acquire_owned().await.ok();
        let mut pooled = self.get_for_long().await?;
        pooled.permit = permit;
        Ok(pooled)
    }

    /// Does not wait its turn: the caller limits how many it takes.
    pub async fn get_for_long(self: &Arc<Self>) -> Result<Pooled, Fault> {
        let idle = {
            let mut idle = self.idle.lock();
            let latest = idle.pop();
            idle.retain(|(_, since)| since.elapsed() < MAX_IDLE);
            latest
        };
        let connection = match idle {
            Some((connection, _)) => connection,
            None => Connection::to(&self.info, &self.host, Mode::Sql, Provider::SelfHosted).await?,
        };
        Ok(Pooled { connection: Some(connection), pool: self.clone(), permit: None })
    }

    pub async fn replication(&self) -> Result<Connection, Fault> {
        Connection::to(&self.info, &self.host, Mode::Replication, self.provider).await
    }
}

/// Goes back to the pool only if it is idle. Otherwise it is closed, which ends its query, transaction and locks.
pub struct Pooled {
    connection: Option<Connection>,
    pool: Arc<Pool>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Deref for Pooled {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("present until dropped")
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("present until dropped")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|connection| connection.is_idle) {
            self.pool.idle.lock().push((connection, Instant::now()));
        }
    }
}
