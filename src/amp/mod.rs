//! Change data capture from [Amp](https://github.com/edgeandnode/amp)'s streaming SQL, safe against reorganisations.
//!
//! A chain can take blocks back, and on the wire that shows only as a block range that starts too early. Three layers
//! turn it into something that a consumer can apply. Each is a [`Stream`](futures_util::Stream) that a [`Query`] opens.
//!
//! | Layer | Yields | Keeps |
//! |---|---|---|
//! | [`ProtocolStream`] | Validated batches, watermarks and reorganisations | Nothing |
//! | [`TransactionalStream`] | `Data`, `Undo` and `Watermark`, with ids and commit handles | A [`StateStore`] |
//! | [`CdcStream`] | `Insert`, and `Delete` with the original rows | That, and a [`BatchStore`] |
//!
//! ```no_run
//! use futures_util::TryStreamExt;
//! use wakeline::amp::{CdcEvent, Client, Error, RocksStore};
//!
//! # async fn count() -> Result<(), Error> {
//! let store = RocksStore::open("amp-state")?;
//! let query = Client::new("amp://localhost:1602")?.query("SELECT * FROM eth.logs");
//! let stream = query.cdc(store.state(), store.batches()).await?;
//! stream
//!     .for_each(async |event| {
//!         match event {
//!             CdcEvent::Insert { batch, .. } => println!("+{}", batch.num_rows()),
//!             CdcEvent::Delete { mut batches, .. } => {
//!                 while let Some(original) = batches.try_next().await? {
//!                     println!("-{}", original.batch.num_rows());
//!                 }
//!             }
//!         }
//!         Ok(())
//!     })
//!     .await
//! # }
//! ```
//!
//! The streams need a Tokio runtime, and may be polled under a timeout or in `select!` without losing an event. An error
//! ends a stream. If it [is transient](Error::is_transient), open a new one on the same stores.

mod cdc;
mod client;
mod error;
mod ledger;
mod protocol;
mod range;
mod store;
mod transactional;

pub use arrow_array;
pub use arrow_schema;
pub use cdc::{CdcEvent, CdcStream, DeletedBatches};
pub use client::{Client, DEFAULT_RETENTION, Query};
pub use error::{Error, Violation};
pub use protocol::{ProtocolEvent, ProtocolStream};
pub use range::{BlockHash, BlockRange, Invalidation};
pub use store::{
    BatchStore, Head, MemoryBatchStore, MemoryStateStore, RocksBatchStore, RocksStateStore, RocksStore, State,
    StateStore, StoredBatch, Turns, Watermark,
};
pub use transactional::{Cause, Commit, Progress, TransactionEvent, TransactionalStream, Undo};

/// Names an event. Ids rise, may skip, and are never given to another event, even after a crash.
pub type Id = u64;

/// Implements `Stream` for a type by its field `events`.
macro_rules! stream_of {
    ($stream:ty, $item:ty) => {
        impl futures_util::Stream for $stream {
            type Item = Result<$item, $crate::amp::Error>;

            fn poll_next(
                mut self: std::pin::Pin<&mut Self>,
                context: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Option<Self::Item>> {
                self.events.as_mut().poll_next(context)
            }
        }
    };
}
use stream_of;

/// Runs calls to the stores off the runtime's threads. They finish even if the caller is dropped, so no lock is ever
/// held by a future that nobody polls.
pub(crate) async fn blocking<T: Send + 'static>(
    calls: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(calls).await.map_err(Error::store)?
}
