//! What the store needs of the place where its state lies.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use super::{Durability, Key, Writes};
use crate::Fault;

/// Keys and their values, in key order.
pub(crate) type Entries<'a> = Box<dyn Iterator<Item = Result<(Box<[u8]>, Box<[u8]>), Fault>> + 'a>;

/// Bytes that are read where they lie.
pub(crate) type Stored<'a> = Box<dyn Deref<Target = [u8]> + 'a>;

/// RocksDB, or the simulation's disk. Values and batches are separate key spaces. Its calls block.
pub(crate) trait Backend: Send + Sync {
    /// For messages.
    fn folder(&self) -> &Path;

    /// All of the writes or none.
    fn write(&self, writes: &Writes, durability: Durability) -> Result<(), Fault>;

    fn value(&self, key: &Key) -> Result<Option<Vec<u8>>, Fault>;

    /// The values under `prefix`, from the key `from` on.
    fn entries(&self, prefix: &Key, from: &Key) -> Entries<'_>;

    fn batch(&self, key: &Key) -> Result<Option<Stored<'_>>, Fault>;

    fn free_bytes(&self) -> Option<u64>;

    /// Fits its buffers to the process's budget.
    fn resize(&self, _memory_budget: usize) {}

    /// Gives the space of deleted batches back to the disk.
    fn compact_batches(&self) {}

    /// Compacts soon, without blocking.
    fn reclaim(self: Arc<Self>) {}
}

pub(super) fn damaged(folder: &Path, how: &str) -> String {
    format!(
        "the state in {} is damaged: {how}. With the service stopped, move the folder aside. The next start then resumes \
         where the source was last confirmed, and snapshots the tables again",
        folder.display()
    )
}
