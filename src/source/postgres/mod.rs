//! The PostgreSQL source: logical replication with pgoutput, on 14 and later.

mod amend;
mod capture;
mod catalog;
mod check;
mod connect;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod lsn;
mod memo;
mod obstacles;
mod passed_over;
mod publication;
mod slot;
mod starter;
mod stream;
mod survey;
mod tables;
mod tailing;
mod timeline;
mod upstream;
mod visibility;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, Operation};
use wakeline_actors::source::{Resume, Session, Source};

pub(super) use starter::starter;
pub use wire::ConnInfo;

use self::lsn::Lsn;
use super::{TableSelection, Tailing};

#[derive(Clone)]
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
    /// It takes over another reader's slot, so a new one would leave a gap.
    pub needs_slot: bool,
    /// Set when `wakeline tail` reads it.
    pub tailing: Option<Tailing>,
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
            needs_slot: false,
            tailing: None,
        }
    }
}

struct Postgres {
    settings: Arc<Settings>,
    /// The server process that streamed to us last.
    reader: AtomicU32,
    lessons: Arc<stream::Lessons>,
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
