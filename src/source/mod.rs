//! The databases that wakeline reads.

#[cfg(feature = "amp")]
pub mod amp;
pub mod postgres;
mod selection;

use std::sync::Arc;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::source::{LogGauge, Source};

pub use selection::TableSelection;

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

    fn claim(&self) -> Option<Claim> {
        None
    }

    /// What tells the server that this memo is about from any other, whatever its address.
    fn server_id(&self, _memo: &str) -> Option<String> {
        None
    }

    /// Changes nothing. `reads_tables` says whether snapshots or fetches are on.
    async fn check(&self, reads_tables: bool, has_state: bool) -> Result<Vec<Finding>, Fault>;

    /// How much log its claim keeps, asked while the engine is not connected.
    async fn gauge(&self) -> Result<Option<LogGauge>, Fault> {
        Ok(None)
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

/// What a source occupies on its server, so that no other source can.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// Like "the slot shop on db:5432".
    pub place: String,
    /// If it makes the server keep its log while nobody reads it: the statement that removes it.
    pub removal: Option<String>,
}

/// What `check` found out, and the exact statement or setting that mends it.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub text: String,
}

impl Finding {
    pub fn usable(place: impl std::fmt::Display, outcome: Result<(), Fault>) -> Self {
        match outcome {
            Ok(()) => Severity::Ok.finding(format!("{place} can be used")),
            Err(fault) => Severity::Error.finding(fault.message),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Ok,
    Note,
    Warning,
    Error,
}

impl Severity {
    pub fn finding(self, text: impl Into<String>) -> Finding {
        Finding { severity: self, text: text.into() }
    }
}
