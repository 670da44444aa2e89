//! Where a stream keeps its state and its batches.

#[cfg(test)]
mod conformance;
mod memory;
mod rocks;
mod turns;

use std::ops::{Range, RangeInclusive};

use arrow_array::RecordBatch;
pub use memory::{MemoryBatchStore, MemoryStateStore};
pub use rocks::{RocksBatchStore, RocksStateStore, RocksStore};
use serde::{Deserialize, Serialize};
pub(super) use turns::Turn;
pub use turns::Turns;

use super::{BlockRange, Error, Id, Undo};

/// Keeps a stream's place. It is called on Tokio's blocking threads, so it may block.
pub trait StateStore: Send + Sync + 'static {
    /// `None` until the first save.
    fn load(&self) -> Result<Option<State>, Error>;

    /// Replaces the head, removes some watermarks and inserts others: all or nothing, and durably before it returns.
    fn save(&self, head: &Head, remove: &[Id], insert: &[Watermark]) -> Result<(), Error>;

    /// A clone of the one `Turns` that all handles of this store share.
    fn turns(&self) -> Turns;
}

/// Keeps the batches that may yet be deleted. It is called on Tokio's blocking threads, so it may block.
pub trait BatchStore: Send + Sync + 'static {
    /// The batch is durable before this returns. Its id is above all that were appended or pruned before.
    fn append(&self, batch: &StoredBatch) -> Result<(), Error>;

    /// Those of `ids` that have a batch, in rising order.
    fn seek(&self, ids: RangeInclusive<Id>) -> Result<Vec<Id>, Error>;

    fn load(&self, id: Id) -> Result<Option<StoredBatch>, Error>;

    /// Removes the batches up to and including `through`. To do so again changes nothing.
    fn prune(&self, through: Id) -> Result<(), Error>;

    /// Removes the batches of a Delete that is committed. By default they are left for `prune`.
    fn discard(&self, _ids: &[Id]) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub head: Head,
    /// In the order of their ids.
    pub watermarks: Vec<Watermark>,
}

/// All of the state but its watermarks. It stays small, and a store need only serialise it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub(super) query: String,
    #[serde(default)]
    pub(super) label: String,
    /// Arrow IPC, in base64.
    pub(super) schema: String,
    pub(super) next: Id,
    pub(super) committed: Id,
    /// The ids that no undo has named are these, and all from `standing_from` on.
    pub(super) standing: Vec<Range<Id>>,
    pub(super) standing_from: Id,
    /// Those that are not committed.
    pub(super) undos: Vec<Undo>,
    /// Nothing up to and including this id can be undone. It is that of the oldest watermark.
    pub(super) pruned: Option<Id>,
}

impl Head {
    /// Whether no event stands or is owed. Such a state is tied to no query.
    pub fn is_blank(&self) -> bool {
        self.standing.is_empty() && self.standing_from == self.next && self.undos.is_empty() && self.pruned.is_none()
    }

    /// The [`Query::label`](super::Query::label) of the last stream that was opened.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// No event has had this id or a later one.
    pub fn next(&self) -> Id {
        self.next
    }

    /// The consumer has committed the events before this id.
    pub fn committed(&self) -> Id {
        self.committed
    }
}

/// The end of a microbatch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    pub id: Id,
    pub ranges: Vec<BlockRange>,
}

/// An Insert, as it was handed out.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredBatch {
    pub id: Id,
    pub batch: RecordBatch,
    pub ranges: Vec<BlockRange>,
}
