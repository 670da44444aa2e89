//! The PostgreSQL source: logical replication with pgoutput, on 14 and later.

mod capture;
mod catalog;
pub mod check;
mod connect;
mod lsn;
mod memo;
mod obstacles;
mod slot;
mod stream;
mod survey;
mod tables;
mod visibility;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, Operation};
use wakeline_actors::source::{Resume, Session, Source};

pub use wire::ConnInfo;

use self::catalog::Inventory;
use self::lsn::Lsn;
use self::slot::Slot;
use self::wire::{Pool, quote_name};
use super::TableSelection;

pub struct Settings {
    /// The source's name in the config.
    pub name: String,
    pub conninfo: ConnInfo,
    pub slot: String,
    pub publication: String,
    pub tables: TableSelection,
    pub skip_operations: Vec<Operation>,
    /// Sets REPLICA IDENTITY FULL on the captured tables.
    pub full_identity: bool,
    pub messages: bool,
    pub failover: bool,
    pub pacing: bool,
}

impl Settings {
    pub fn new(name: &str, conninfo: ConnInfo) -> Self {
        let slot = format!("wakeline_{}", name.to_lowercase().replace('-', "_"));
        Self {
            name: name.to_owned(),
            conninfo,
            publication: slot.clone(),
            slot,
            tables: TableSelection::default(),
            skip_operations: Vec::new(),
            full_identity: false,
            messages: false,
            failover: true,
            pacing: true,
        }
    }
}

pub struct Postgres {
    settings: Arc<Settings>,
    /// The server process that streamed to us last.
    reader: AtomicU32,
    lessons: Arc<stream::Lessons>,
}

impl Postgres {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, reader: AtomicU32::new(0), lessons: Arc::default() }
    }
}

#[async_trait]
impl Source for Postgres {
    async fn connect(&self, resume: Resume) -> Result<Session, Fault> {
        connect::connect(self, resume).await
    }

    fn widens(&self, from: &Column, to: &Column) -> bool {
        catalog::widens(from, to)
    }

    fn show_position(&self, position: u64) -> String {
        Lsn(position).to_string()
    }

    fn parse_position(&self, text: &str) -> Result<u64, Fault> {
        text.parse().map(|Lsn(position)| position)
    }
}

/// What `drop` would remove from the server.
pub struct Leftovers<'a> {
    settings: &'a Settings,
    pool: Arc<Pool>,
    has_slot: bool,
    /// One that someone else made stays.
    has_publication: bool,
}

impl<'a> Leftovers<'a> {
    pub async fn find(settings: &'a Settings) -> Result<Self, Fault> {
        let pool = Pool::open(&settings.conninfo).await?;
        let mut connection = pool.get().await?;
        let has_slot = Slot::find_idle(&mut connection, &settings.slot, 0).await?.is_some();
        let inventory = Inventory::load(&mut connection, &settings.publication).await?;
        let has_publication = inventory.publication.is_some() && settings.manages(&inventory);
        Ok(Self { settings, pool, has_slot, has_publication })
    }

    pub fn describe(&self) -> Vec<String> {
        let (Settings { slot, publication, .. }, host) = (self.settings, &self.pool.host);
        let slot = self.has_slot.then(|| format!("the slot {slot} on {host}"));
        slot.into_iter()
            .chain(self.has_publication.then(|| format!("the publication {publication} on {host}")))
            .collect()
    }

    /// Returns the statement that is left for the publication's owner, if that is not us.
    pub async fn remove(self) -> Result<Option<String>, Fault> {
        let mut connection = self.pool.get().await?;
        if self.has_slot {
            slot::drop_slot(&mut connection, &self.settings.slot).await?;
        }
        let sql = format!("DROP PUBLICATION {};", quote_name(&self.settings.publication));
        match if self.has_publication { connection.rows(&sql).await.err() } else { None } {
            Some(error) if error.is(&[wire::code::INSUFFICIENT_PRIVILEGE, wire::code::READ_ONLY]) => Ok(Some(sql)),
            error => error.map_or(Ok(None), |error| Err(error.into())),
        }
    }
}
