//! A binlog's reader owes the server no answer, and the server keeps nothing for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::source::{Link, LogGauge, Survey};

use super::schema::describe;
use super::session::Shared;

pub struct MysqlLink {
    pub shared: Arc<Shared>,
    pub first_survey: Survey,
}

#[async_trait]
impl Link for MysqlLink {
    async fn keep_alive(&self) -> Fault {
        std::future::pending().await
    }

    async fn confirm(&self, position: u64) -> Result<(), Fault> {
        self.shared.confirmed.store(position, Relaxed);
        Ok(())
    }

    async fn finish(&self) {}

    /// What the sinks still need counts as retained, so that a blocked one spools before the server purges it.
    async fn gauge(&self) -> Result<LogGauge, Fault> {
        let shared = &self.shared;
        let end = shared.log_end(&mut *shared.pool.get().await?).await?;
        let retained_bytes = shared.memory.files.lock().distance(shared.confirmed.load(Relaxed), end);
        Ok(LogGauge { end, retained_bytes, retention_limit: None })
    }

    /// Only the reader knows from where in the log a table exists, so it is the one to report it.
    async fn survey(&self) -> Result<Survey, Fault> {
        let listing = describe::list(&mut *self.shared.pool.get().await?, &self.shared.server).await?;
        *self.shared.listing.lock() = Some(listing);
        Ok(self.first_survey.clone())
    }
}
