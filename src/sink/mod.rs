//! Where changes are delivered.

pub mod feldera;
pub mod file;
pub mod http;
mod job;
pub mod kafka;
mod lines;
pub mod nats;
pub mod stdout;

use wakeline_actors::Fault;

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Fault> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Fault::transient(format!("a call to the sink failed: {error}")))?
}
