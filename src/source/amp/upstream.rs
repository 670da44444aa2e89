//! An Amp source as the commands see it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use wakeline_actors::Fault;
use wakeline_actors::source::Source;

use super::{Amp, Settings, table};
use crate::amp::RocksStore;
use crate::check::{Checked, Severity};
use crate::source::{Readable, Upstream};
use crate::wording::counted;

/// A query that cannot be streamed is refused only once it runs, and one that can may stay silent.
const TRIAL: Duration = Duration::from_secs(2);

#[async_trait(?Send)]
impl Upstream for Settings {
    fn source(self: Arc<Self>) -> Arc<dyn Source> {
        Arc::new(Amp { settings: self, backlog: Default::default() })
    }

    fn refuses_exactly_once(&self) -> Option<&'static str> {
        Some(
            "an Amp source cannot be exactly-once: it undoes a reorganisation from rows that only its state folder has",
        )
    }

    fn connector(&self) -> &'static str {
        "amp"
    }

    fn database(&self) -> &str {
        &self.name
    }

    fn address(&self) -> String {
        self.client.address()
    }

    async fn check(&self, _reads_tables: bool, has_state: bool) -> Result<Checked, Fault> {
        let fault = |error| self.fault(error);
        let head = RocksStore::peek(&self.folder).map_err(fault)?;
        match &head {
            None if has_state => return Err(self.lost_state()),
            None => {}
            Some(head) => head.check_query(&self.query).map_err(fault)?,
        }
        self.check_memo(None, head.as_ref())?;
        let mut stream = self.client.query(&self.query).protocol(&[]).await.map_err(fault)?;
        head.map(|head| head.check_columns(stream.schema())).transpose().map_err(fault)?;
        let table = table::describe(self, stream.schema())?;
        if let Ok(first) = tokio::time::timeout(TRIAL, stream.try_next()).await {
            first.map_err(fault)?;
        }
        let mut findings = vec![Severity::Ok.finding(format!(
            "{} streams the query's {}",
            self.address(),
            counted(table.columns.len(), "column")
        ))];
        if self.client.exposes_token() {
            findings.push(Severity::Warning.finding("`token` crosses the network unencrypted. Use amps://"));
        }
        if self.key.is_empty() {
            findings.push(Severity::Note.finding("without `key`, a consumer must match a delete by its whole row"));
        }
        Ok(Checked { findings, tables: vec![table] })
    }

    async fn read_tables(&self) -> Result<Option<Readable>, Fault> {
        Ok(None)
    }

    async fn leftovers(&self) -> Result<Vec<String>, Fault> {
        let kept =
            format!("its place in the chain, and the rows kept for reorganisations, in {}", self.folder.display());
        Ok(Vec::from_iter(self.folder.exists().then_some(kept)))
    }

    async fn remove_leftovers(&self) -> Result<Option<String>, Fault> {
        match std::fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(Fault::definite(format!("cannot remove {}: {error}", self.folder.display())))
            }
            _ => Ok(None),
        }
    }
}
