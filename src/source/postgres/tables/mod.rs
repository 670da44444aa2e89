//! Reads of the tables themselves: snapshots, and values that the log left out.

mod alter;
pub(super) mod copy;
mod fetch;
mod plan;
mod preview;

use std::sync::Arc;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::model::{Event, Table, TableName, now_us};
use wakeline_actors::source::{Fetched, Plan, Seam, Selection, Tables, Visibility};

use super::catalog::{Description, quote_table};
use super::slot::{self, Lifetime};
use super::survey::Database;
use super::wire::{Error, quote_name, quote_text};
use super::{lsn, visibility};

pub struct TableReads(pub Arc<Database>);

#[async_trait]
impl Tables for TableReads {
    async fn fetch(&self, events: &[Event<'_>], max_bytes: usize) -> Result<Fetched, Fault> {
        fetch::fetch(&self.0, events, max_bytes).await
    }

    async fn log_end(&self) -> Result<u64, Fault> {
        Ok(lsn::visible_end(&mut *self.0.pool.get().await?).await?)
    }

    async fn describe(&self, tables: &[&TableName]) -> Result<Vec<Arc<Table>>, Fault> {
        let oids: Vec<_> = tables.iter().filter_map(|table| self.0.memo.lock().oid_of(table)).collect();
        Description::tables(&mut *self.0.pool.get().await?, &oids, &self.0.settings.publication).await
    }

    /// Only creating a slot ties a snapshot to an exact position, so one is made for the moment.
    async fn seam(&self) -> Result<Arc<Seam>, Fault> {
        let (pool, name) = (&self.0.pool, format!("wakeline_seam_{}", now_us()));
        let (_, seam) = slot::create(pool, &mut pool.replication().await?, &name, Lifetime::Temporary, true).await?;
        Ok(seam.expect("a seam was asked for"))
    }

    async fn settle(
        &self,
        table: &TableName,
        waiting: &(dyn Fn(String) + Send + Sync),
    ) -> Result<Arc<dyn Visibility>, Fault> {
        let oid = self.0.memo.lock().oid_of(table).unwrap_or(0);
        Ok(Arc::new(visibility::settle(&self.0.pool, oid, &self.0.settings.publication, waiting).await?))
    }

    async fn preview(&self, table: &TableName, statements: &str) -> Result<(Arc<Table>, Arc<Table>), Fault> {
        preview::preview(&self.0, table, statements).await
    }

    fn condition(&self, table: &Table, keys: &[Vec<String>]) -> Option<String> {
        crate::source::by_key::condition(table, keys, quote_name, |_, cell| quote_text(cell))
    }

    async fn plan(&self, selection: &Selection, seam: Option<Arc<Seam>>) -> Result<Option<Arc<dyn Plan>>, Fault> {
        Ok(plan::TablePlan::make(&self.0, selection, seam).await?.map(|plan| Arc::new(plan) as Arc<dyn Plan>))
    }
}

/// What lets a role read a table whole, once `error` has said that it may not.
fn denied(database: &Database, table: &TableName, error: &Error) -> String {
    let role = quote_name(&database.pool.info.user);
    // A missing grant has the same code.
    if error.to_string().contains("row-level security") {
        return format!("{error}. Run: ALTER ROLE {role} BYPASSRLS;");
    }
    format!("{error}. Run: {}", super::check::grants(&role, &quote_name(&table.schema), &quote_table(table)))
}
