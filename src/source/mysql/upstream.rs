//! A MySQL or MariaDB source as the commands see it.

use std::sync::Arc;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::source::Source;

use super::{Mysql, Settings, check, tables};
use crate::check::Checked;
use crate::source::{Readable, Tailing, Upstream};

#[async_trait(?Send)]
impl Upstream for Settings {
    fn source(self: Arc<Self>) -> Arc<dyn Source> {
        Arc::new(Mysql { settings: self, memory: Arc::default() })
    }

    fn connector(&self) -> &'static str {
        self.url.scheme
    }

    fn logs_ddl(&self) -> bool {
        true
    }

    fn database(&self) -> &str {
        &self.url.database
    }

    fn address(&self) -> String {
        self.url.without_secrets.clone()
    }

    async fn check(&self, reads_tables: bool, has_state: bool) -> Result<Checked, Fault> {
        check::check(self, reads_tables, has_state).await
    }

    async fn read_tables(&self) -> Result<Option<Readable>, Fault> {
        tables::open(Arc::new(self.clone())).await.map(Some)
    }

    fn for_tail(&self, tailing: Tailing) -> Option<Arc<dyn Upstream>> {
        Some(Arc::new(Self { url: self.url.clone().or_password_from_env(), start_at: tailing.start, ..self.clone() }))
    }
}
