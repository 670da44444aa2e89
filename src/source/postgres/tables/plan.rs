//! A snapshot of one table, in ranges of its pages.
//!
//! Pages need no key, no ordering and no index, and are read sequentially. A row leaves its page only by an update,
//! which the stream carries, or by a rewrite, which gives the table a new file. So a part is named after its file, and
//! each chunk checks, once it holds its lock, that the file and the columns are still those that were planned. That also
//! catches the rewrites after which an older snapshot would find the table empty.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use wakeline_actors::Fault;
use wakeline_actors::model::Table;
use wakeline_actors::source::{Chunk, Plan, Seam, Selection};

use super::copy::CopyRows;
use crate::source::postgres::catalog::{Description, TREE};
use crate::source::postgres::lsn::visible_end;
use crate::source::postgres::slot::{self, begin_read};
use crate::source::postgres::survey::Database;
use crate::source::postgres::visibility::Snapshot;
use crate::source::postgres::wire::{Connection, Error, Pool, code, quote_name};

const WAITER_POLL: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
struct Leaf {
    oid: u32,
    /// Its oid and its file.
    part: String,
    pages: u64,
    /// Lets the planner pass over the other partitions.
    constraint: Option<String>,
}

pub struct TablePlan {
    database: Arc<Database>,
    seam: Option<Arc<Seam>>,
    table: Arc<Table>,
    is_partitioned: bool,
    leaves: Vec<Leaf>,
    shape: String,
    /// Ends in a WHERE clause.
    select: String,
}

/// Differs once the table `$1` is renamed or its columns are altered.
const SHAPE: &str = "(SELECT md5($1::oid::regclass || string_agg(format(' %s %I %s %s', attnum, attname, atttypid, atttypmod), '' ORDER BY attnum))
                     FROM pg_attribute WHERE attrelid = $1::oid AND NOT attisdropped)";

impl TablePlan {
    pub async fn make(
        database: &Arc<Database>,
        selection: &Selection,
        seam: Option<Arc<Seam>>,
    ) -> Result<Option<Self>, Fault> {
        let Some(oid) = database.memo.lock().oid_of(&selection.table) else { return Ok(None) };
        let (mut connection, publication) = (database.pool.get().await?, &database.settings.publication);
        connection.rows(&begin_read(seam.as_ref().map(|seam| &*seam.token))).await?;
        let Some(catalog) = Description::load(&mut connection, oid, publication)
            .await?
            .filter(|found| found.table_name() == selection.table)
        else {
            // The next survey finds it dropped or renamed.
            return Err(Fault::transient("the table has just been dropped or renamed"));
        };
        let table = catalog.to_table(&mut connection).await?;
        let columns = table.columns.iter().map(|column| quote_name(&column.name)).collect::<Vec<_>>().join(", ");
        let row_filter = catalog.row_filter(&mut connection, publication).await?;
        let mut select = format!("SELECT {columns} FROM {} WHERE ({row_filter})", catalog.sql_source());
        if let Some(filter) = &selection.filter {
            // Only one whole expression parses both between brackets and between parentheses.
            let enclosed = [format!("{select} AND (ARRAY[{filter}\n])[1]"), format!("{select} AND ({filter}\n)")];
            for sql in &enclosed {
                match connection.rows_with(&format!("{sql} LIMIT 0"), &[]).await {
                    Err(error @ Error::Server { .. })
                        if !error.is(&[code::LOCK_NOT_AVAILABLE, code::INSUFFICIENT_PRIVILEGE]) =>
                    {
                        return Err(Fault::definite(format!(
                            "the condition does not work on {}: {error}",
                            selection.table
                        )));
                    }
                    outcome => outcome.map_err(|error| explain(database, &table, error))?,
                };
            }
            [_, select] = enclosed;
        }
        let layout = format!(
            "WITH {TREE} SELECT {SHAPE}, coalesce(json_agg(json_build_object(
                'oid', oid::int8, 'part', oid || ':' || relfilenode,
                'pages', coalesce(pg_relation_size(oid), 0) / current_setting('block_size')::int8,
                'constraint', CASE WHEN oid <> $1::oid THEN pg_get_partition_constraintdef(oid) END) ORDER BY oid), '[]')
             FROM tree JOIN pg_class USING (oid) WHERE relkind = 'r' AND $2 IN ('', oid::text)"
        );
        let row = connection.row_with(&layout, &[&oid.to_string(), selection.part.as_deref().unwrap_or("")]).await?;
        connection.rows("COMMIT").await?;
        let (shape, mut leaves): (_, Vec<Leaf>) = (row.get(0)?, row.json(1)?);
        // The size is today's. At least one chunk is opened, so that a rewrite since the seam cannot pass for an empty table.
        leaves.iter_mut().for_each(|leaf| leaf.pages = leaf.pages.max(1));
        Ok(Some(Self {
            database: database.clone(),
            seam,
            table,
            is_partitioned: catalog.is_partitioned,
            leaves,
            shape,
            select,
        }))
    }

    /// Asked on another connection, since the chunk's own snapshot may be older than the change.
    async fn still_holds(&self, connection: &mut Connection, leaf: &Leaf) -> Result<bool, Error> {
        let sql = format!(
            "SELECT {SHAPE} = $2 AND EXISTS (SELECT FROM pg_class WHERE oid = $3::oid AND oid || ':' || relfilenode = $4
                AND (oid = $1::oid OR $1::oid IN (SELECT relid::oid FROM pg_partition_ancestors(oid))))"
        );
        Ok(connection
            .row_with(&sql, &[&self.table.id.to_string(), &self.shape, &leaf.oid.to_string(), &leaf.part])
            .await?
            .flag(0))
    }
}

fn explain(database: &Database, table: &Table, error: Error) -> Fault {
    if error.is(&[code::INSUFFICIENT_PRIVILEGE]) {
        Fault::definite(super::denied(database, &table.name, &error))
    } else {
        error.into()
    }
}

#[async_trait]
impl Plan for TablePlan {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn parts(&self) -> Vec<(String, u64)> {
        self.leaves.iter().map(|leaf| (leaf.part.clone(), leaf.pages)).collect()
    }

    async fn open(&self, part: &str, pages: Range<u64>) -> Result<Option<Chunk>, Fault> {
        let Some(leaf) = self.leaves.iter().find(|leaf| leaf.part == part) else { return Ok(None) };
        let mut select = format!("{} AND ctid >= '({},0)' AND ctid < '({},0)'", self.select, pages.start, pages.end);
        if self.is_partitioned {
            select += &format!(" AND tableoid = {} AND {}", leaf.oid, leaf.constraint.as_deref().unwrap_or("true"));
        }
        let pool = &self.database.pool;
        let mut reader = pool.get_for_long().await?;
        let begin = begin_read(self.seam.as_ref().map(|seam| &*seam.token));
        let lock = format!(
            "{begin}; SET LOCAL statement_timeout = 0; SET LOCAL enable_seqscan = off; {select} LIMIT 0; {}",
            Snapshot::QUERY
        );
        let visibility = match reader.row(&lock).await {
            Err(error) if error.is(&[code::LOCK_NOT_AVAILABLE, code::UNDEFINED_TABLE, code::UNDEFINED_COLUMN]) => {
                return Ok(None);
            }
            row => Arc::new(Snapshot::from_row(&row.map_err(|error| explain(&self.database, &self.table, error))?)?),
        };
        let mut connection = pool.get().await?;
        if !self.still_holds(&mut connection, leaf).await? {
            return Ok(None);
        }
        let after = match &self.seam {
            Some(seam) => seam.position,
            None => visible_end(&mut connection).await?,
        };
        drop(connection);
        // The answer comes only with the first rows, and the wait for those must be able to give way too.
        reader.send_query(&format!("COPY ({select}) TO STDOUT; COMMIT")).await?;
        let obstructs = Box::pin(obstructs(pool.clone(), reader.process_id));
        Ok(Some(Chunk {
            after,
            visibility,
            rows: Box::new(CopyRows::new(reader, self.table.columns.len())),
            obstructs,
        }))
    }
}

/// Resolves once a statement waits for a lock that the reader holds. Everything else would queue behind that statement.
async fn obstructs(pool: Arc<Pool>, reader: u32) {
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND {reader} = ANY(pg_blocking_pids(pid)))"
    );
    loop {
        tokio::time::sleep(WAITER_POLL).await;
        if let Ok(mut connection) = pool.get().await
            && connection.row(&sql).await.is_ok_and(|row| row.flag(0))
        {
            // Closing its socket would not stop a scan that has nothing to send.
            return slot::terminate(&mut connection, reader).await;
        }
    }
}
