//! The MySQL and MariaDB source: a replica's view of the row binlog, on MySQL 8.0 and MariaDB 10.11 and later.

mod binlog;
mod check;
mod connect;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod gtid;
mod link;
mod mark;
mod obstacles;
mod overview;
mod schema;
mod server;
mod session;
mod start;
mod starter;
mod stream;
mod tables;
mod upstream;
mod values;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, Table, TableName};
use wakeline_actors::source::{Resume, Session, Source};

pub use mark::parse_position;
pub(super) use starter::starter;
pub use wire::Url;

use self::mark::Files;
use self::schema::describe::SYSTEM_DATABASES;
use self::schema::history::is_shadow;
use super::TableSelection;

#[derive(Clone)]
pub struct Settings {
    /// The source's name in the config.
    pub name: String,
    pub url: Url,
    pub tables: TableSelection,
    /// Where to start with empty state, as [`parse_position`] gives it.
    pub start_at: Option<u64>,
}

impl Settings {
    /// A migration's shadow table is captured only if `tables` names it without a wildcard.
    fn wants(&self, table: &TableName) -> bool {
        let is_in_reach = match self.tables.is_explicit() || self.url.database.is_empty() {
            true => !SYSTEM_DATABASES.contains(&&*table.schema),
            false => table.schema == self.url.database,
        };
        is_in_reach && self.tables.matches(table) && (!is_shadow(&table.name) || self.tables.names(table))
    }
}

type MadeBy = (Arc<Table>, String);

/// What the engine asks about outside a session.
#[derive(Default)]
struct Memory {
    files: Mutex<Files>,
    /// Each table's last few shapes, with the statements that made them.
    statements: Mutex<HashMap<TableName, Vec<MadeBy>>>,
}

struct Mysql {
    settings: Arc<Settings>,
    memory: Arc<Memory>,
}

#[async_trait]
impl Source for Mysql {
    async fn connect(&self, resume: Resume) -> Result<Session, Fault> {
        connect::connect(self, resume).await
    }

    fn widens(&self, from: &Column, to: &Column) -> bool {
        schema::widens(from, to)
    }

    fn show_position(&self, position: u64) -> String {
        self.memory.files.lock().show(position)
    }

    fn parse_position(&self, text: &str) -> Result<u64, Fault> {
        mark::parse_position(text)
    }

    fn distance(&self, from: u64, to: u64) -> u64 {
        self.memory.files.lock().distance(from, to)
    }

    fn moves_columns(&self) -> bool {
        true
    }

    fn statement_behind(&self, table: &Table) -> Option<String> {
        let statements = self.memory.statements.lock();
        Some(statements.get(&table.name)?.iter().rfind(|(shape, _)| shape.same_shape(table))?.1.clone())
    }
}
