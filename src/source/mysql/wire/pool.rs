//! The connections of one session, all to the server that it streams from.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wakeline_actors::Fault;

use super::{Connection, Error, Host, Url};

const MAX_IDLE: Duration = Duration::from_secs(10);
/// MariaDB has no UUID.
const IDENTITY: &str = "SELECT /*!80000 @@server_uuid, */ @@server_id, CONNECTION_ID(), @@read_only";

pub struct Pool {
    pub url: Url,
    pub host: Host,
    /// Tells this server from its replicas.
    pub identity: String,
    /// The most recently used comes last and is used next, so that the others age and are closed.
    idle: Mutex<Vec<(Connection, Instant)>>,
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
        Arc::new(Self { url: url.clone(), host: url.hosts[0].clone(), identity: String::new(), idle: Mutex::default() })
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
                let idle = Mutex::new(vec![(connection, Instant::now())]);
                Ok(Arc::new(Self { url: url.clone(), host: host.clone(), identity, idle }))
            };
            match attempt.await {
                Ok(pool) => return Ok(pool),
                Err(fault) => faults.push(fault),
            }
        }
        Err(Fault::of_all(&faults))
    }

    pub async fn get(self: &Arc<Self>) -> Result<Pooled, Fault> {
        let latest = {
            let mut idle = self.idle.lock();
            idle.retain(|(_, since)| since.elapsed() < MAX_IDLE);
            idle.pop()
        };
        let connection = match latest {
            Some((connection, _)) => connection,
            None => self.connect().await?,
        };
        Ok(Pooled(Some(connection), self.clone()))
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

/// Goes back to the pool only if it is idle. Otherwise it is closed, which ends its query, transaction and locks.
pub struct Pooled(Option<Connection>, Arc<Pool>);

impl Deref for Pooled {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.0.as_ref().expect("present until dropped")
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut Connection {
        self.0.as_mut().expect("present until dropped")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take().filter(|connection| connection.is_idle && !connection.holds_something) {
            self.1.idle.lock().push((connection, Instant::now()));
        }
    }
}
