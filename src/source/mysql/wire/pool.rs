//! The connections of one session, all to the server that it streams from.

use std::sync::Arc;
use std::time::Duration;

use wakeline_actors::Fault;

use super::{Connection, Error, Host, Url};
use crate::source::pool::{Idle, Lent, Reusable};

const MAX_IDLE: Duration = Duration::from_secs(10);
/// MariaDB has no UUID.
const IDENTITY: &str = "SELECT /*!80000 @@server_uuid, */ @@server_id, CONNECTION_ID(), @@read_only";

pub struct Pool {
    pub url: Url,
    pub host: Host,
    /// Tells this server from its replicas.
    pub identity: String,
    idle: Idle<Connection>,
}

/// Also says whether it is read-only.
async fn identify(connection: &mut Connection) -> Result<(String, bool), Error> {
    let row = connection.row(IDENTITY).await?;
    connection.id = row.get(row.0.len().saturating_sub(2))?;
    Ok((row.text(0), !["0", "OFF"].contains(&&*row.text(row.0.len() - 1))))
}

impl Pool {
    #[cfg(any(test, fuzzing))]
    pub fn unconnected(url: &Url) -> Arc<Self> {
        Arc::new(Self { url: url.clone(), host: url.hosts[0].clone(), identity: String::new(), idle: Idle::new([]) })
    }

    /// Among several hosts it takes the first that is not read-only.
    pub async fn open(url: &Url) -> Result<Arc<Self>, Fault> {
        let mut faults = Vec::new();
        for host in &url.hosts {
            let attempt = async {
                let mut connection = Connection::to(url, host).await?;
                let (identity, is_read_only) = identify(&mut connection).await?;
                if is_read_only && url.hosts.len() > 1 {
                    return Err(Fault::transient(format!("{host} is read-only, so it is not the primary")));
                }
                let idle = Idle::new([connection]);
                Ok(Arc::new(Self { url: url.clone(), host: host.clone(), identity, idle }))
            };
            match attempt.await {
                Ok(pool) => return Ok(pool),
                Err(fault) => faults.push(fault),
            }
        }
        Err(Fault::of_all(&faults))
    }

    pub async fn get(&self) -> Result<Pooled, Fault> {
        self.idle.close_older_than(MAX_IDLE);
        let connection = match self.idle.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        Ok(self.idle.lend(connection))
    }

    /// One that never goes back to the pool.
    pub async fn connect(&self) -> Result<Connection, Fault> {
        let mut connection = Connection::to(&self.url, &self.host).await?;
        if identify(&mut connection).await?.0 != self.identity {
            return Err(Fault::transient(format!("{} now leads to another server", self.host)));
        }
        Ok(connection)
    }
}

pub type Pooled = Lent<Connection>;

impl Reusable for Connection {
    fn is_reusable(&self) -> bool {
        self.is_idle && !self.holds_something
    }
}
