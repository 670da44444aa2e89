//! The databases that wakeline reads.

#[cfg(feature = "amp")]
pub mod amp;
mod by_key;
pub mod mysql;
mod pool;
pub mod postgres;
mod selection;
mod socket;
pub mod starter;
mod tls;
mod url;

use std::sync::Arc;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;
use wakeline_actors::source::{LogGauge, Source, Tables};

pub use selection::TableSelection;

use crate::check::Checked;

#[cfg(not(feature = "amp"))]
pub const WITHOUT_AMP: &str = "this wakeline was built without Amp. Build it with the Cargo feature `amp`";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Postgres,
    Mysql,
    /// Known also to a build without Amp, which then says so.
    Amp,
}

impl Kind {
    pub fn of(url: &str) -> Result<Self, &'static str> {
        let scheme = url.trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        // libpq's key=value form has no scheme.
        match scheme.as_deref().filter(|scheme| !scheme.contains('=')) {
            None | Some("postgres" | "postgresql") => Ok(Self::Postgres),
            Some("mysql" | "mariadb") => Ok(Self::Mysql),
            Some("amp" | "amps") => Ok(Self::Amp),
            Some(_) => Err("it must start with postgres://, mysql://, mariadb://, amp:// or amps://"),
        }
    }
}

/// A source's settings, and what the commands do with them. Each kind of source has one implementation.
#[async_trait(?Send)]
pub trait Upstream: Send + Sync {
    /// What the engine reads.
    fn source(self: Arc<Self>) -> Arc<dyn Source>;

    /// Debezium's name for this kind of source.
    fn connector(&self) -> &'static str;

    fn database(&self) -> &str;

    /// Its URL, without any secret.
    fn address(&self) -> String;

    /// Whether its log has rows of [`wakeline_actors::model::Table::statements`].
    fn logs_ddl(&self) -> bool {
        false
    }

    /// Why its state cannot be kept in a sink, if it cannot.
    fn refuses_exactly_once(&self) -> Option<&'static str> {
        None
    }

    fn claim(&self) -> Option<Claim> {
        None
    }

    /// What tells the server that this memo is about from any other, whatever its address.
    fn server_id(&self, _memo: &str) -> Option<String> {
        None
    }

    /// Changes nothing. `reads_tables` says whether snapshots or fetches are on.
    async fn check(&self, reads_tables: bool, has_state: bool) -> Result<Checked, Fault>;

    /// How much log its claim keeps, asked while the engine is not connected.
    async fn gauge(&self) -> Result<Option<LogGauge>, Fault> {
        Ok(None)
    }

    /// Opens its tables for reading, beside the service and without touching its log. `None` if it has none.
    async fn read_tables(&self) -> Result<Option<Readable>, Fault>;

    /// The same source as `wakeline tail` reads it, if that differs. Its leftovers are removed unless a slot is named.
    fn for_tail(&self, _tailing: Tailing) -> Option<Arc<dyn Upstream>> {
        None
    }

    /// What `drop` would remove, beside the engine's state.
    async fn leftovers(&self) -> Result<Vec<String>, Fault> {
        Ok(Vec::new())
    }

    /// Returns what it may not remove, and who can.
    async fn remove_leftovers(&self) -> Result<Option<String>, Fault> {
        Ok(None)
    }
}

pub struct Readable {
    pub tables: Arc<dyn Tables>,
    /// Those that the config asks for, each with why it cannot be captured, if it cannot.
    pub wanted: Vec<(TableName, Option<String>)>,
}

/// What the command line of `wakeline tail` says beyond a source's keys.
#[derive(Clone)]
pub struct Tailing {
    pub names_slot: bool,
    pub names_publication: bool,
    pub creates_slot: bool,
    pub start: Option<u64>,
}

/// What a source occupies on its server, so that no other source can.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// Like "the slot shop on db:5432".
    pub place: String,
    /// If it makes the server keep its log while nobody reads it: the statement that removes it.
    pub removal: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_picks_the_kind_of_source() {
        assert_eq!(Kind::of(" MariaDB://u@h"), Ok(Kind::Mysql));
        assert_eq!(Kind::of("amps://h"), Ok(Kind::Amp));
        for url in ["postgresql://u@h", "user=u", "user=u password=mysql://x"] {
            assert_eq!(Kind::of(url), Ok(Kind::Postgres));
        }
        assert!(Kind::of("jdbc:mysql://h").unwrap_err().contains("mysql://"));
    }
}
