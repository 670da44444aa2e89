//! The state: small JSON values and batches, kept in RocksDB.
//!
//! A synced checkpoint also makes every earlier write durable. That is why the spool needs no sync of its own: no
//! cursor can be stored ahead of the entries that it relies on.

mod backend;
mod journal;
mod key;
#[cfg(test)]
pub(crate) mod memory;
mod rocks;
mod writes;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::RwLock;
use serde::de::DeserializeOwned;

pub(crate) use backend::Backend;
pub(crate) use journal::{Changes, Journal};
pub(crate) use key::{Key, Kind};
pub(crate) use writes::Writes;

use self::rocks::Rocks;
use crate::Fault;
use crate::model::Batch;
use crate::runtime::host;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Durability {
    Synced,
    /// Durable by the next synced write.
    Logged,
    /// For what a restart discards anyway.
    Scratch,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct StoreLimits {
    /// The whole process's, of which the write buffers take a quarter.
    pub memory_budget: usize,
    /// Batches are no longer written once the disk has less.
    pub min_free_bytes: u64,
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    limits: Arc<RwLock<StoreLimits>>,
    journals: Arc<journal::Journals>,
    revoked: Arc<AtomicBool>,
    /// Shared by the leases of one owner, and held for reading by each write.
    writing: Arc<RwLock<()>>,
}

impl Store {
    /// Opens or creates the state.
    pub fn open(folder: &Path, limits: StoreLimits) -> Result<Self, Fault> {
        Self::on(Arc::new(Rocks::open(folder, limits.memory_budget)?), limits)
    }

    pub(crate) fn on(backend: Arc<dyn Backend>, limits: StoreLimits) -> Result<Self, Fault> {
        let limits = Arc::new(RwLock::new(limits));
        let store =
            Self { backend, limits, journals: Arc::default(), revoked: Arc::default(), writing: Arc::default() };
        let shown = store.backend.folder().display();
        match store.get::<u32>(&Key::format_version())? {
            Some(FORMAT_VERSION) => {}
            Some(version) => {
                return Err(Fault::definite(format!(
                    "the state in {shown} has format {version}, and this wakeline reads format {FORMAT_VERSION}. \
                     Run the newer wakeline that wrote it"
                )));
            }
            None => store.put(Key::format_version(), &FORMAT_VERSION, Durability::Synced)?,
        }
        Ok(store)
    }

    /// Deletes all that is kept for a source.
    pub fn forget(&self, source: &str) -> Result<(), Fault> {
        self.delete([Key::source(source)], Writes::default())
    }

    /// Deletes what is kept for one of a source's sinks. False if there is nothing.
    ///
    /// The ids of its last commits stay, with that of one in doubt. Should it return, its copy of the state would
    /// otherwise pass for newer than the store, and replace it.
    pub fn forget_sink(&self, source: &str, sink: &str) -> Result<bool, Fault> {
        let is_known = !self.keys(&Key::new(source, Kind::Cursor).text(sink))?.is_empty();
        use Kind::*;
        let (key, mut writes) = (|kind| Key::new(source, kind).text(sink), Writes::default());
        if let Some((in_doubt, _)) = self.put_aside(&key(Pending))? {
            let known: Vec<u64> = self.get(&key(Commit))?.unwrap_or_default();
            writes.put(key(Commit), &[known, vec![in_doubt]].concat());
        }
        let kinds = [
            Cursor,
            Standing,
            KnownTable,
            Snapshot,
            Announcement,
            Partitions,
            Skipped,
            Spool,
            Witness,
            Bookmark,
            Marks,
            Lost,
            Provisional,
            Pending,
        ];
        self.delete(kinds.map(key), writes).map(|()| is_known)
    }

    fn delete(&self, prefixes: impl IntoIterator<Item = Key>, mut writes: Writes) -> Result<(), Fault> {
        for prefix in prefixes {
            writes.delete_values(prefix.clone());
            writes.delete_batches(prefix);
        }
        self.write(writes, Durability::Synced)?;
        self.compact_batches();
        Ok(())
    }

    /// Whether the folder holds state for the source. It changes nothing, and works beside a running service.
    pub fn knows(folder: &Path, source: &str) -> bool {
        Rocks::has_value(folder, &Key::new(source, Kind::Memo))
    }

    /// What the source last asked to have remembered.
    pub fn memo(&self, source: &str) -> Result<Option<String>, Fault> {
        self.get(&Key::new(source, Kind::Memo))
    }

    /// What the program has kept under this name.
    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Fault> {
        self.get(&Key::note(name))
    }

    pub fn keep_note(&self, name: &str, note: &impl serde::Serialize) -> Result<(), Fault> {
        self.put(Key::note(name), note, Durability::Synced)
    }

    pub fn set_limits(&self, limits: StoreLimits) {
        let former = std::mem::replace(&mut *self.limits.write(), limits);
        if former.memory_budget != limits.memory_budget {
            self.backend.resize(limits.memory_budget);
        }
    }

    /// A handle whose leases wait only for each other.
    pub(crate) fn for_owner(&self) -> Self {
        Self { writing: Arc::default(), ..self.clone() }
    }

    /// A handle that can be revoked, for one generation.
    pub(crate) fn lease(&self) -> Self {
        Self { revoked: Arc::default(), ..self.clone() }
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, SeqCst);
    }

    /// Returns once no write that began under a revoked lease is still under way.
    pub(crate) async fn wait_for_revoked(&self) -> Result<(), Fault> {
        self.run(|store| {
            drop(store.writing.write());
            Ok(())
        })
        .await
    }

    /// Runs store calls off the actors' thread.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&Store) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let store = self.clone();
        let outcome = host::run_blocking(move || calls(&store)).await;
        outcome.map_err(|error| Fault::transient(format!("a call to the state store failed: {error}")))?
    }

    pub(crate) async fn apply(&self, writes: Writes, durability: Durability) -> Result<(), Fault> {
        self.run(move |store| store.write(writes, durability)).await
    }

    pub(crate) fn write(&self, writes: Writes, durability: Durability) -> Result<(), Fault> {
        let _writing = self.writing.read();
        if self.revoked.load(SeqCst) {
            return Err(Fault::transient("a newer generation has taken over"));
        }
        self.backend.write(&writes, durability)?;
        self.journals.note(&writes);
        Ok(())
    }

    pub(crate) fn put(&self, key: Key, value: &impl serde::Serialize, durability: Durability) -> Result<(), Fault> {
        let mut writes = Writes::default();
        writes.put(key, value);
        self.write(writes, durability)
    }

    pub(crate) fn journal(&self, source: &str) -> Arc<Journal> {
        self.journals.open(source)
    }

    /// The values under `prefix` as they are stored, but for those under `left_out`.
    pub(crate) fn values_outside(&self, prefix: &Key, left_out: &Key) -> Result<Vec<(Key, Vec<u8>)>, Fault> {
        let before = self
            .backend
            .entries(prefix, prefix)
            .take_while(|entry| !matches!(entry, Ok((key, _)) if **key >= *left_out.0));
        let entries = before.chain(self.backend.entries(prefix, &Key(left_out.end())));
        entries.map(|entry| entry.map(|(key, value)| (Key(key.into()), value.into()))).collect()
    }

    /// What [`Writes::put_aside`] has kept.
    pub(crate) fn put_aside(&self, key: &Key) -> Result<Option<(u64, Writes)>, Fault> {
        let bytes = self.backend.batch(key)?;
        let read = |bytes: &[u8]| Writes::read_aside(bytes).ok_or_else(|| self.damaged("a commit cannot be read"));
        bytes.map(|bytes| read(&bytes)).transpose()
    }

    pub(crate) fn has_batch(&self, key: &Key) -> Result<bool, Fault> {
        Ok(self.backend.batch(key)?.is_some())
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Fault> {
        self.backend.value(key)?.map(|value| self.parse(&value)).transpose()
    }

    /// The values under `prefix`, in key order, from the key `from` on.
    pub(crate) fn scan_from<T: DeserializeOwned>(
        &self,
        prefix: &Key,
        from: &Key,
    ) -> impl Iterator<Item = Result<T, Fault>> + use<'_, T> {
        self.backend.entries(prefix, from).map(|entry| self.parse(&entry?.1))
    }

    pub(crate) fn scan<T: DeserializeOwned>(&self, prefix: &Key) -> Result<Vec<T>, Fault> {
        self.scan_from(prefix, prefix).collect()
    }

    pub(crate) fn keys(&self, prefix: &Key) -> Result<Vec<Key>, Fault> {
        self.backend.entries(prefix, prefix).map(|entry| Ok(Key(entry?.0.into()))).collect()
    }

    pub(crate) fn batch(&self, key: &Key) -> Result<Batch, Fault> {
        self.backend
            .batch(key)?
            .and_then(|bytes| Batch::read_from(&bytes))
            .ok_or_else(|| self.damaged("a stored batch cannot be read"))
    }

    /// How much more the disk may take, if it says.
    pub(crate) fn room(&self) -> Option<u64> {
        Some(self.backend.free_bytes()?.saturating_sub(self.limits.read().min_free_bytes))
    }

    /// Why no more batches may be written, if the disk is nearly full.
    pub(crate) fn lacks_room(&self) -> Option<Fault> {
        (self.room() == Some(0)).then(|| {
            Fault::transient(format!(
                "the disk of {} has less than `min_free_disk` left, so reading has stopped. Free some space",
                self.backend.folder().display()
            ))
        })
    }

    /// Gives the space of deleted batches back to the disk soon, which RocksDB by itself does only as more is written.
    pub(crate) fn reclaim(&self) {
        self.backend.clone().reclaim();
    }

    pub(crate) fn compact_batches(&self) {
        self.backend.compact_batches();
    }

    fn parse<T: DeserializeOwned>(&self, value: &[u8]) -> Result<T, Fault> {
        serde_json::from_slice(value).map_err(|_| self.damaged("a stored value cannot be read"))
    }

    fn damaged(&self, how: &str) -> Fault {
        Fault::definite(backend::damaged(self.backend.folder(), how))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(store: &Store, key: Key, value: u32) -> Result<(), Fault> {
        store.put(key, &value, Durability::Synced)
    }

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        put(&Store::open(folder.path(), StoreLimits::default()).unwrap(), Key::format_version(), FORMAT_VERSION + 1)
            .unwrap();
        let fault = Store::open(folder.path(), StoreLimits::default()).err().unwrap();
        assert!(fault.message.contains("Run the newer wakeline"), "{fault}");
    }

    #[test]
    fn a_revoked_lease_writes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), StoreLimits::default()).unwrap();
        let (old, new, key) = (store.lease(), store.lease(), Key::new("shop", Kind::Memo));
        old.revoke();
        put(&new, key.clone(), 2).unwrap();
        assert!(put(&old, key.clone(), 1).is_err());
        assert_eq!(store.get(&key).unwrap(), Some(2));
    }

    #[test]
    fn a_forgotten_sink_leaves_only_the_ids_of_its_commits() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), StoreLimits::default()).unwrap();
        let (key, mut writes) = (|kind| Key::new("shop", kind).text("a"), Writes::default());
        writes.put(key(Kind::Cursor), &0);
        writes.put(key(Kind::Commit), &[1]);
        writes.put_aside(key(Kind::Pending), 2, &writes.clone());
        store.write(writes, Durability::Synced).unwrap();
        assert!(store.forget_sink("shop", "a").unwrap());
        assert!(!store.has_batch(&key(Kind::Pending)).unwrap());
        assert_eq!(store.scan::<Vec<u64>>(&Key::source("shop")).unwrap(), [[1, 2]]);
    }

    #[test]
    fn forgetting_a_source_spares_one_whose_name_starts_alike() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), StoreLimits::default()).unwrap();
        let cursors = |source| Key::new(source, Kind::Cursor);
        put(&store, cursors("shop").text("a"), 1).unwrap();
        put(&store, cursors("shop2").text("a"), 2).unwrap();
        store.forget("shop").unwrap();
        assert_eq!(["shop", "shop2"].map(|source| store.scan::<u32>(&cursors(source)).unwrap()), [vec![], vec![2]]);
    }
}
