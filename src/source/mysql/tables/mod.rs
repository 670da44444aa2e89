//! Reads of the tables themselves.

mod floor;
mod key;
mod layout;
mod plan;
mod rows;
mod seam;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, Event, Table, TableName, ValueType};
use wakeline_actors::source::{Fetched, Plan, Seam, Selection, Tables, Visibility};

pub use floor::{Floor, committing};
pub use seam::take as take_seam;

use self::floor::Before;
use super::mark::Numbering;
use super::schema::describe::{Described, describe, list};
use super::schema::statement::{Ddl, Statement};
use super::schema::{Cursor, Definition, Dialect, alter};
use super::server::Server;
use super::session::Shared;
use super::wire::{Pool, hex, quote_name, quote_text};
use super::{Settings, obstacles};
use crate::source::{Readable, by_key};

pub struct Reads {
    pub shared: Arc<Shared>,
    pub in_first_seam: HashSet<TableName>,
}

/// With no reader of the log beside it.
pub async fn open(settings: Arc<Settings>) -> Result<Readable, Fault> {
    let pool = Pool::open(&settings.url).await?;
    let mut connection = pool.get().await?;
    let server = Server::ask(&mut connection).await?;
    let numbering = Numbering::starting(&server.status(&mut connection).await?.text(0), 0);
    let names = list(&mut connection, &server).await?.into_iter().map(|(table, _)| table);
    let wanted: Vec<_> = names.filter(|table| !table.name.is_empty() && settings.wants(table)).collect();
    let shared = Arc::new(Shared::new(settings, Arc::default(), pool.clone(), server, numbering));
    shared.captured.lock().extend(wanted.iter().map(|table| (table.clone(), None)));
    let tables = Arc::new(Reads { shared, in_first_seam: HashSet::new() });
    Ok(Readable { tables, wanted: wanted.into_iter().map(|table| (table, None)).collect() })
}

fn literal(column: &Column, cell: &str) -> String {
    match column.value_type {
        ValueType::Int16 | ValueType::Int32 | ValueType::Int64 | ValueType::UInt64 | ValueType::Decimal(_) => {
            cell.into()
        }
        ValueType::Bytes => format!("x'{}'", &cell["\\x".len()..]),
        ValueType::TimestampTz { .. } => quote_text(cell.trim_end_matches("+00")),
        // A filter may not hold what looks like a comment that the server runs.
        _ if cell.contains("/*") => format!("_utf8mb4 x'{}'", hex(cell.as_bytes())),
        _ => quote_text(cell),
    }
}

/// As it is now. `None` if it is gone.
async fn definition(shared: &Shared, table: &TableName) -> Result<Option<Definition>, Fault> {
    match describe(&mut *shared.pool.get().await?, &shared.server, table).await? {
        Described::Table(mut definition) => {
            shared.definition(table).inspect(|logged| definition.remember(logged));
            Ok(Some(definition))
        }
        other => {
            obstacles::refusal(&shared.settings, table, &other).map_or(Ok(None), |reason| Err(Fault::definite(reason)))
        }
    }
}

#[async_trait]
impl Tables for Reads {
    /// The reader yields whole rows or none.
    async fn fetch(&self, events: &[Event<'_>], _max_bytes: usize) -> Result<Fetched, Fault> {
        Ok(Fetched::Rows(vec![Vec::new(); events.len()]))
    }

    async fn log_end(&self) -> Result<u64, Fault> {
        self.shared.log_end(&mut *self.shared.pool.get().await?).await
    }

    async fn describe(&self, tables: &[&TableName]) -> Result<Vec<Arc<Table>>, Fault> {
        Ok(tables.iter().filter_map(|table| Some(Arc::new(self.shared.definition(table)?.table(table)))).collect())
    }

    async fn seam(&self) -> Result<Arc<Seam>, Fault> {
        let tables: Vec<_> = self.shared.captured.lock().keys().cloned().collect();
        seam::take(&self.shared, &tables).await
    }

    async fn seam_for(&self, table: &TableName) -> Result<Arc<Seam>, Fault> {
        seam::take(&self.shared, std::slice::from_ref(table)).await
    }

    fn is_in_first_seam(&self, table: &TableName) -> bool {
        self.in_first_seam.contains(table)
    }

    async fn settle(
        &self,
        _table: &TableName,
        waiting: &(dyn Fn(String) + Send + Sync),
    ) -> Result<Arc<dyn Visibility>, Fault> {
        let read = match self.shared.read.load(Relaxed) {
            // The reader is another process, which may have come as far as the log goes.
            0 => self.log_end().await?,
            read => read,
        };
        Ok(Arc::new(Before(floor::reach(&self.shared, read, waiting).await?)))
    }

    async fn preview(&self, table: &TableName, statements: &str) -> Result<(Arc<Table>, Arc<Table>), Fault> {
        let now = definition(&self.shared, table).await?.ok_or_else(|| Fault::definite(format!("{table} is gone")))?;
        let dialect = Dialect { database: table.schema.clone(), ..self.shared.server.dialect() };
        let unknown =
            |reason| Fault::definite(format!("cannot tell what the statements would make of {table}: {reason}"));
        let all = Statement::parse_all(statements, &dialect).into_iter().flatten();
        let mut then = None;
        for statement in all.filter(|statement| statement.subjects(&dialect).contains(table)) {
            let is_in_place = statement.subjects(&dialect).iter().all(|subject| subject == table);
            then = Some(match statement {
                Ddl::Alter { rest, .. } if is_in_place => {
                    alter(then.as_ref().unwrap_or(&now), Cursor(&rest), &dialect, None).map_err(unknown)?
                }
                _ => return Err(unknown("only ALTER TABLE can be judged, and these create, rename or drop it")),
            });
        }
        let then = then.ok_or_else(|| unknown("none of them alters it"))?;
        Ok((Arc::new(now.table(table)), Arc::new(then.table(table))))
    }

    fn condition(&self, table: &Table, keys: &[Vec<String>]) -> Option<String> {
        by_key::condition(table, keys, quote_name, literal)
    }

    async fn plan(&self, selection: &Selection, seam: Option<Arc<Seam>>) -> Result<Option<Arc<dyn Plan>>, Fault> {
        if !self.shared.captured.lock().contains_key(&selection.table) {
            return Ok(None);
        }
        let Some(definition) = definition(&self.shared, &selection.table).await? else { return Ok(None) };
        Ok(Some(Arc::new(plan::Snapshot::new(self.shared.clone(), selection, definition, seam).await?)))
    }
}
