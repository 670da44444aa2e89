//! Where changes are delivered.

pub mod feldera;
pub mod file;
pub mod http;
mod job;
pub mod kafka;
mod lines;
pub mod nats;
pub mod stdout;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::format::Format;
use wakeline_actors::model::TableName;
use wakeline_actors::sink::Sink;

use crate::check::{Finding, TableKey};
use crate::format::layout::Layout;
use crate::format::topic::Topics;

/// A sink's settings, and what the config and the commands do with them. Each kind of sink has one implementation.
#[async_trait(?Send)]
pub trait Downstream {
    /// What the engine writes to, and `format` with whatever this sink needs around it.
    /// `rows` is given if the format writes a snapshot's row as an insert, and a changed key as an update.
    fn sink(&self, format: Box<dyn Format>, rows: Option<Layout>) -> (Box<dyn Sink>, Box<dyn Format>);

    /// Changes nothing. `tables` are the source's, as its rules shape them.
    async fn check(&self, tables: &[TableKey]) -> Result<Vec<Finding>, Fault>;

    /// Names each table's topic.
    fn namer(&self, topics: Topics) -> Namer {
        Box::new(move |table| topics.name(table))
    }

    fn takes(&self, _table: &TableName) -> bool {
        true
    }

    /// Whether a record's key is delivered with it.
    fn has_keys(&self) -> bool {
        false
    }

    /// Whether records of different keys may part ways, and are routed and filtered by key and headers.
    fn has_partitions(&self) -> bool {
        false
    }
}

pub type Namer = Box<dyn Fn(&TableName) -> String + Send + Sync>;

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Fault> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Fault::transient(format!("a call to the sink failed: {error}")))?
}
