//! The SQL connections of one session, all to the host that it streams from.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use wakeline_actors::Fault;

use super::{ConnInfo, Connection, Host, Mode, Provider};
use crate::source::pool::{Idle, Lent, Reusable};

const SHORT_QUERIES_AT_ONCE: usize = 3;
const MAX_IDLE: Duration = Duration::from_secs(5);

pub struct Pool {
    pub info: ConnInfo,
    pub host: Host,
    pub version: u32,
    pub provider: Provider,
    idle: Idle<Connection>,
    short_queries: Arc<Semaphore>,
}

impl Pool {
    pub async fn open(info: &ConnInfo) -> Result<Arc<Self>, Fault> {
        let (mut connection, host) = Connection::to_any(info).await?;
        let provider = Provider::of(&mut connection).await?;
        let short_queries = Arc::new(Semaphore::new(SHORT_QUERIES_AT_ONCE));
        let version = connection.version;
        Ok(Arc::new(Self { info: info.clone(), host, version, provider, idle: Idle::new([connection]), short_queries }))
    }

    /// For short queries. Whoever holds one must not ask for another.
    pub async fn get(&self) -> Result<Pooled, Fault> {
        let permit = self.short_queries.clone().acquire_owned().await.ok();
        let mut pooled = self.get_for_long().await?;
        pooled.permit = permit;
        Ok(pooled)
    }

    /// Does not wait its turn: the caller limits how many it takes.
    pub async fn get_for_long(&self) -> Result<Pooled, Fault> {
        let latest = self.idle.take();
        self.idle.close_older_than(MAX_IDLE);
        let connection = match latest {
            Some(connection) => connection,
            None => Connection::to(&self.info, &self.host, Mode::Sql, Provider::SelfHosted).await?,
        };
        Ok(self.idle.lend(connection))
    }

    pub async fn replication(&self) -> Result<Connection, Fault> {
        Connection::to(&self.info, &self.host, Mode::Replication, self.provider).await
    }
}

pub type Pooled = Lent<Connection>;

impl Reusable for Connection {
    fn is_reusable(&self) -> bool {
        self.is_idle
    }
}
