//! What one session's reader, link and snapshots share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::mark::Numbering;
use super::schema::Definition;
use super::schema::describe::Listing;
use super::schema::history::is_shadow;
use super::server::{self, Server};
use super::tables::Floor;
use super::values::Charset;
use super::wire::{Connection, Pool};
use super::{Memory, Settings};

pub struct Shared {
    pub settings: Arc<Settings>,
    pub memory: Arc<Memory>,
    pub pool: Arc<Pool>,
    pub server: Server,
    pub numbering: Numbering,
    /// How far the reader has come, how far every sink has, and where the log was last seen to end.
    pub read: AtomicU64,
    pub confirmed: AtomicU64,
    pub end: AtomicU64,
    pub floor: tokio::sync::Mutex<Floor>,
    /// The server's tables, until the reader takes them.
    pub listing: Mutex<Option<Listing>>,
    /// The tables that are captured where the reader stands.
    pub captured: Mutex<HashMap<TableName, Option<Arc<Definition>>>>,
    pub zero_dates: metrics::Counter,
    charsets: Mutex<HashMap<String, Arc<Charset>>>,
}

impl Shared {
    pub fn new(
        settings: Arc<Settings>,
        memory: Arc<Memory>,
        pool: Arc<Pool>,
        server: Server,
        numbering: Numbering,
    ) -> Self {
        Self {
            zero_dates: metrics::counter!("wakeline_zero_dates_total", "source" => settings.name.clone()),
            settings,
            memory,
            pool,
            server,
            numbering,
            read: AtomicU64::new(0),
            confirmed: AtomicU64::new(0),
            end: AtomicU64::new(0),
            floor: Default::default(),
            listing: Mutex::default(),
            captured: Mutex::default(),
            charsets: Mutex::default(),
        }
    }

    /// Whether its definition is worth knowing: it is captured, or may be renamed to be.
    pub fn follows(&self, table: &TableName) -> bool {
        self.settings.wants(table) || is_shadow(&table.name)
    }

    /// Of a captured table, where the reader stands.
    pub fn definition(&self, table: &TableName) -> Option<Arc<Definition>> {
        self.captured.lock().get(table)?.clone()
    }

    pub async fn log_end(&self, connection: &mut Connection) -> Result<u64, Fault> {
        let end = self.server.log_end(connection, &self.numbering).await?;
        if self.end.fetch_max(end, Relaxed) >> 32 != end >> 32 {
            *self.memory.files.lock() = server::files(connection, &self.numbering).await?;
        }
        Ok(end)
    }

    /// `None` until it has been loaded.
    pub fn known_charset(&self, name: &str) -> Option<Arc<Charset>> {
        Charset::computed(name).map(Arc::new).or_else(|| self.charsets.lock().get(name).cloned())
    }

    pub async fn charset(&self, name: &str) -> Result<Arc<Charset>, Fault> {
        if let Some(charset) = self.known_charset(name) {
            return Ok(charset);
        }
        let charset = Arc::new(Charset::load(&mut *self.pool.get().await?, name).await?);
        self.charsets.lock().insert(name.to_owned(), charset.clone());
        Ok(charset)
    }
}
