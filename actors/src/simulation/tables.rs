//! Reads of the database's tables, for snapshots.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::time::{sleep, sleep_until};

use super::chance::{dawdle, millis, one_in};
use super::database::{push_row, table_name};
use super::trace::{note, reach};
use super::world::world;
use crate::Fault;
use crate::model::{Batch, Event, RowId, Table, TableName};
use crate::source::{Chunk, Fetched, Plan, Rows, Seam, Selection, Tables, Visibility};

const PARTS: [&str; 2] = ["even", "odd"];
const UNITS: u64 = 64;

pub fn seam_at(position: u64) -> Arc<Seam> {
    Arc::new(Seam { position, token: String::new(), holder: Box::new(()) })
}

impl Visibility for BTreeSet<u64> {
    fn saw(&self, transaction: u64) -> bool {
        self.contains(&transaction)
    }
}

/// Whether to interrupt a snapshot.
fn is_unlucky() -> bool {
    world(|world| {
        let is_unlucky = world.is_stormy && world.setup.mishap_odds.is_some() && one_in(80);
        if is_unlucky {
            world.judge.allow_snapshot(None, None);
        }
        is_unlucky
    })
}

async fn query() -> Result<(), Fault> {
    dawdle().await;
    if is_unlucky() { Err(Fault::transient("a simulated query failed")) } else { Ok(()) }
}

pub struct Reads;

#[async_trait]
impl Tables for Reads {
    async fn fetch(&self, _: &[Event<'_>], _: usize) -> Result<Fetched, Fault> {
        unreachable!("the log carries whole rows")
    }

    async fn log_end(&self) -> Result<u64, Fault> {
        query().await.map(|()| world(|world| world.database.end()))
    }

    async fn seam(&self) -> Result<Arc<Seam>, Fault> {
        reach("a seam while streaming");
        self.log_end().await.map(seam_at)
    }

    async fn settle(&self, _: &TableName, _: &(dyn Fn(String) + Send + Sync)) -> Result<Arc<dyn Visibility>, Fault> {
        reach("a snapshot by key");
        if let Some(last) = world(|world| world.database.committed.iter().map(|done| done.visible_at).max()) {
            sleep_until(last).await;
        }
        Ok(Arc::new(world(|world| world.database.view(None))))
    }

    async fn preview(&self, _: &TableName, _: &str) -> Result<(Arc<Table>, Arc<Table>), Fault> {
        unreachable!("the operator previews nothing")
    }

    async fn plan(&self, selection: &Selection, seam: Option<Arc<Seam>>) -> Result<Option<Arc<dyn Plan>>, Fault> {
        query().await?;
        let seam = seam.map(|seam| seam.position);
        Ok(world(|world| {
            let index = (0..world.setup.tables).find(|&index| table_name(index) == selection.table)?;
            let table = world.database.shape(index, seam.unwrap_or(u64::MAX));
            Some(Arc::new(Layout { index, table, seam }) as Arc<dyn Plan>)
        }))
    }
}

struct Layout {
    index: usize,
    table: Arc<Table>,
    seam: Option<u64>,
}

#[async_trait]
impl Plan for Layout {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn parts(&self) -> Vec<(String, u64)> {
        PARTS.map(|part| (part.to_owned(), UNITS)).into()
    }

    async fn open(&self, part: &str, units: Range<u64>) -> Result<Option<Chunk>, Fault> {
        query().await?;
        let obstructs = if is_unlucky() { sleep(millis(0..5)).boxed() } else { std::future::pending().boxed() };
        Ok(world(|world| {
            let (database, after) = (&world.database, self.seam.unwrap_or(world.database.end()));
            let view = database.view(self.seam);
            let is_inside =
                |(key, _): &(u64, u64)| PARTS[*key as usize % 2] == part && units.contains(&(key / 2 * 16 % UNITS));
            let rows: Vec<_> = database.rows(self.index, &view).into_iter().filter(is_inside).collect();
            note!("a chunk of {} ({part} {units:?}) reads {rows:?} at {after}", self.table.name);
            let rows = Box::new(Unread { table: self.table.clone(), rows });
            let is_current = Arc::ptr_eq(&database.shape(self.index, after), &self.table);
            is_current.then(|| Chunk { after, visibility: Arc::new(view), rows, obstructs })
        }))
    }
}

struct Unread {
    table: Arc<Table>,
    rows: Vec<(u64, u64)>,
}

#[async_trait]
impl Rows for Unread {
    async fn next(&mut self, batch: &mut Batch, ids: &mut Vec<RowId>) -> Result<bool, Fault> {
        query().await?;
        let some = self.rows.drain(..fastrand::usize(1..4).min(self.rows.len()));
        ids.extend(some.map(|(key, stamp)| push_row(batch, &self.table, key, stamp)));
        Ok(!self.rows.is_empty())
    }
}
