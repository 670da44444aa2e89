//! A PostgreSQL source as the commands see it.

use std::sync::Arc;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::source::{LogGauge, Source};

use super::catalog::Inventory;
use super::memo::{Memo, TableMemo};
use super::slot::{self, Slot};
use super::survey::Database;
use super::tables::TableReads;
use super::wire::{Connection, Pool, code, quote_name};
use super::{Postgres, Settings, capture, check};
use crate::check::Checked;
use crate::source::{Claim, Readable, Tailing, Upstream};

#[async_trait(?Send)]
impl Upstream for Settings {
    fn source(self: Arc<Self>) -> Arc<dyn Source> {
        Arc::new(Postgres { settings: self, reader: Default::default(), lessons: Arc::default() })
    }

    fn connector(&self) -> &'static str {
        "postgresql"
    }

    fn database(&self) -> &str {
        &self.conninfo.database
    }

    fn address(&self) -> String {
        format!("postgres://{}@{}/{}", self.conninfo.user, self.hosts(), self.conninfo.database)
    }

    fn claim(&self) -> Option<Claim> {
        let removal = format!("SELECT pg_drop_replication_slot('{}');", self.slot);
        Some(Claim { place: format!("the slot {} on {}", self.slot, self.hosts()), removal: Some(removal) })
    }

    fn server_id(&self, memo: &str) -> Option<String> {
        Memo::parse(memo).ok().map(|memo| memo.server.system_id)
    }

    async fn check(&self, reads_tables: bool, has_state: bool) -> Result<Checked, Fault> {
        check::check(self, reads_tables, has_state).await
    }

    async fn gauge(&self) -> Result<Option<LogGauge>, Fault> {
        let mut connection = Pool::open(&self.conninfo).await?.get().await?;
        Ok(Some(slot::gauge(&mut connection, &self.slot).await?))
    }

    async fn read_tables(&self) -> Result<Option<Readable>, Fault> {
        let (pool, inventory) = self.inspect().await?;
        let (capture, mut memo) = (capture::plan(self, &inventory), Memo::default());
        memo.tables.extend(capture.usable().map(|table| (table.oid, TableMemo::named(table.name()))));
        let refused = capture.refused.iter().map(|refusal| (refusal.table.clone(), Some(refusal.describe())));
        let wanted = capture.usable().map(|table| (table.name(), None)).chain(refused).collect();
        Ok(Some(Readable { tables: Arc::new(TableReads(Database::new(Arc::new(self.clone()), pool, memo))), wanted }))
    }

    fn for_tail(&self, tailing: Tailing) -> Option<Arc<dyn Upstream>> {
        Some(Arc::new(self.tailed(tailing)))
    }

    async fn leftovers(&self) -> Result<Vec<String>, Fault> {
        let pool = Pool::open(&self.conninfo).await?;
        let (has_slot, has_publication) = self.find_leftovers(&mut *pool.get().await?).await?;
        let slot = has_slot.then(|| format!("the slot {} on {}", self.slot, pool.host));
        let publication = has_publication.then(|| format!("the publication {} on {}", self.publication, pool.host));
        Ok(slot.into_iter().chain(publication).collect())
    }

    async fn remove_leftovers(&self) -> Result<Option<String>, Fault> {
        let mut connection = Pool::open(&self.conninfo).await?.get().await?;
        let (has_slot, has_publication) = self.find_leftovers(&mut connection).await?;
        if has_slot {
            slot::drop_slot(&mut connection, &self.slot).await?;
        }
        let sql = format!("DROP PUBLICATION {};", quote_name(&self.publication));
        match if has_publication { connection.rows(&sql).await.err() } else { None } {
            Some(error) if error.is(&[code::INSUFFICIENT_PRIVILEGE, code::READ_ONLY]) => {
                Ok(Some(format!("the publication. As its owner, run: {sql}")))
            }
            error => error.map_or(Ok(None), |error| Err(error.into())),
        }
    }
}

impl Settings {
    /// For a command that has no session.
    pub(super) async fn inspect(&self) -> Result<(Arc<Pool>, Inventory), Fault> {
        let pool = Pool::open(&self.conninfo).await?;
        let inventory = Inventory::load(&mut *pool.get().await?, &self.publication).await?;
        Ok((pool, inventory))
    }

    fn hosts(&self) -> String {
        self.conninfo.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }

    /// Whether the slot exists, and a publication of ours: one that someone else made stays.
    async fn find_leftovers(&self, connection: &mut Connection) -> Result<(bool, bool), Fault> {
        let has_slot = Slot::find_idle(connection, &self.slot, |_| false).await?.is_some();
        let inventory = Inventory::load(connection, &self.publication).await?;
        Ok((has_slot, inventory.publication.is_some() && self.manages(&inventory)))
    }
}
