//! The state folder: one RocksDB, with small JSON values in one column family and batches in another.
//!
//! Both share a write-ahead log, so a synced checkpoint also makes every earlier write durable. That is why the spool
//! needs no sync of its own: no cursor can be stored ahead of the entries that it relies on.

mod journal;
mod key;
mod writes;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::RwLock;
use rocksdb::{BlockBasedOptions, Cache, ColumnFamily, DB, ErrorKind, Options, ReadOptions, WriteBatch, WriteOptions};
use serde::de::DeserializeOwned;

pub(crate) use journal::{Changes, Journal};
pub(crate) use key::{Key, Kind};
pub(crate) use writes::Writes;

use self::writes::Write;
use crate::Fault;
use crate::model::Batch;

const FORMAT_VERSION: u32 = 1;
const BATCHES: &str = "batches";
const MIB: usize = 1 << 20;

/// A key and its value.
type Entry = (Box<[u8]>, Box<[u8]>);

#[derive(Clone, Copy, PartialEq)]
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

struct Database {
    db: DB,
    folder: PathBuf,
    limits: RwLock<StoreLimits>,
    reclaim_is_due: AtomicBool,
    journals: journal::Journals,
}

#[derive(Clone)]
pub struct Store {
    database: Arc<Database>,
    revoked: Arc<AtomicBool>,
    /// Shared by the leases of one owner, and held for reading by each write.
    writing: Arc<RwLock<()>>,
}

impl Store {
    /// Opens or creates the state.
    pub fn open(folder: &Path, limits: StoreLimits) -> Result<Self, Fault> {
        // A link is followed first, so that its target can be moved aside and is then made anew.
        let folder = &folder.read_link().map_or(folder.to_owned(), |target| folder.with_file_name("").join(target));
        let shown = folder.display();
        // It holds rows, so it is private.
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| {
            Fault::definite(format!(
                "cannot create the state folder {shown}: {error}. Point `state_dir` at a writable folder"
            ))
        })?;
        let (values, batches) = options(limits.memory_budget);
        let families = [(rocksdb::DEFAULT_COLUMN_FAMILY_NAME, values.clone()), (BATCHES, batches)];
        let db = DB::open_cf_with_opts(&values, folder, families).map_err(|error| {
            Fault::definite(if error.as_ref().contains("While lock file") {
                format!("the state folder {shown} is in use by another wakeline. Stop that one first. Two services need a `state_dir` each")
            } else if is_out_of_space(&error) {
                full(folder)
            } else if error.kind() != ErrorKind::IOError || error.as_ref().contains("No such file") {
                damaged(folder, error.as_ref())
            } else {
                format!("cannot open the state folder {shown}: {error}. Check `state_dir`, its permissions and its disk")
            })
        })?;
        let database = Database {
            db,
            folder: folder.to_owned(),
            limits: RwLock::new(limits),
            reclaim_is_due: AtomicBool::new(false),
            journals: Default::default(),
        };
        let store = Self { database: Arc::new(database), revoked: Arc::default(), writing: Arc::default() };
        match store.get::<u32>(&Key::format_version())? {
            Some(FORMAT_VERSION) => {}
            Some(version) => {
                return Err(Fault::definite(format!(
                    "the state in {shown} has format {version}, and this wakeline reads format {FORMAT_VERSION}. \
                     Run the newer wakeline that wrote it"
                )));
            }
            None => {
                let mut writes = Writes::default();
                writes.put(Key::format_version(), &FORMAT_VERSION);
                store.write(writes, Durability::Synced)?;
            }
        }
        Ok(store)
    }

    /// Deletes all that is kept for a source.
    pub fn forget(&self, source: &str) -> Result<(), Fault> {
        self.delete([Key::source(source)])
    }

    /// Deletes all that is kept for one of a source's sinks. False if there is nothing.
    pub fn forget_sink(&self, source: &str, sink: &str) -> Result<bool, Fault> {
        let is_known = !self.keys(&Key::new(source, Kind::Cursor).text(sink))?.is_empty();
        use Kind::*;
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
        ];
        self.delete(kinds.map(|kind| Key::new(source, kind).text(sink))).map(|()| is_known)
    }

    fn delete(&self, prefixes: impl IntoIterator<Item = Key>) -> Result<(), Fault> {
        let mut writes = Writes::default();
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
        // Even opening it read-only would create a missing folder.
        let db = folder.join("CURRENT").exists().then(|| DB::open_for_read_only(&Options::default(), folder, false));
        db.and_then(Result::ok)
            .is_some_and(|db| db.get(Key::new(source, Kind::Memo).0).is_ok_and(|memo| memo.is_some()))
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
        let mut writes = Writes::default();
        writes.put(Key::note(name), note);
        self.write(writes, Durability::Synced)
    }

    pub fn set_limits(&self, limits: StoreLimits) {
        let former = std::mem::replace(&mut *self.database.limits.write(), limits);
        if former.memory_budget != limits.memory_budget {
            // Should this fail, the buffer keeps its size until the next start.
            let size = batch_buffer_bytes(limits.memory_budget).to_string();
            let _ = self.database.db.set_options_cf(self.batches(), &[("write_buffer_size", &size)]);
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
        let outcome = tokio::task::spawn_blocking(move || calls(&store)).await;
        outcome.map_err(|error| Fault::transient(format!("a call to the state store failed: {error}")))?
    }

    pub(crate) async fn apply(&self, writes: Writes, durability: Durability) -> Result<(), Fault> {
        self.run(move |store| store.write(writes, durability)).await
    }

    pub(crate) fn write(&self, writes: Writes, durability: Durability) -> Result<(), Fault> {
        let (mut batch, batches) = (WriteBatch::default(), self.batches());
        for write in &writes.0 {
            match write {
                Write::Put(key, value) => batch.put(&key.0, value),
                Write::Delete(key) => batch.delete(&key.0),
                Write::PutBatch(key, value) => batch.put_cf(batches, &key.0, value),
                Write::DeleteBatch(key) => batch.delete_cf(batches, &key.0),
                Write::DeleteValues(prefix) => batch.delete_range(&prefix.0, &prefix.end()),
                Write::DeleteBatches(prefix) => batch.delete_range_cf(batches, &prefix.0, &prefix.end()),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(durability == Durability::Synced);
        options.disable_wal(durability == Durability::Scratch);
        let _writing = self.writing.read();
        if self.revoked.load(SeqCst) {
            return Err(Fault::transient("a newer generation has taken over"));
        }
        self.database.db.write_opt(batch, &options).map_err(|error| self.fault(error))?;
        self.database.journals.note(&writes);
        Ok(())
    }

    pub(crate) fn journal(&self, source: &str) -> Arc<Journal> {
        self.database.journals.open(Key::source(source))
    }

    /// The values under `prefix` as they are stored, but for those under `left_out`.
    pub(crate) fn values_outside(&self, prefix: &Key, left_out: &Key) -> Result<Vec<(Key, Vec<u8>)>, Fault> {
        let before =
            self.entries(prefix, prefix).take_while(|entry| !matches!(entry, Ok((key, _)) if **key >= *left_out.0));
        let entries = before.chain(self.entries(prefix, &Key(left_out.end())));
        entries.map(|entry| entry.map(|(key, value)| (Key(key.into()), value.into()))).collect()
    }

    /// What [`Writes::put_aside`] has kept.
    pub(crate) fn put_aside(&self, key: &Key) -> Result<Option<(u64, Writes)>, Fault> {
        let bytes = self.database.db.get_pinned_cf(self.batches(), &key.0).map_err(|error| self.fault(error))?;
        let read = |bytes: &[u8]| Writes::read_aside(bytes).ok_or_else(|| self.damaged("a commit cannot be read"));
        bytes.as_deref().map(read).transpose()
    }

    pub(crate) fn has_batch(&self, key: &Key) -> Result<bool, Fault> {
        Ok(self.database.db.get_pinned_cf(self.batches(), &key.0).map_err(|error| self.fault(error))?.is_some())
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Fault> {
        let value = self.database.db.get_pinned(&key.0).map_err(|error| self.fault(error))?;
        value.map(|value| self.parse(&value)).transpose()
    }

    /// The values under `prefix`, in key order, from the key `from` on.
    pub(crate) fn scan_from<T: DeserializeOwned>(
        &self,
        prefix: &Key,
        from: &Key,
    ) -> impl Iterator<Item = Result<T, Fault>> + use<'_, T> {
        self.entries(prefix, from).map(|entry| self.parse(&entry?.1))
    }

    pub(crate) fn scan<T: DeserializeOwned>(&self, prefix: &Key) -> Result<Vec<T>, Fault> {
        self.scan_from(prefix, prefix).collect()
    }

    pub(crate) fn keys(&self, prefix: &Key) -> Result<Vec<Key>, Fault> {
        self.entries(prefix, prefix).map(|entry| Ok(Key(entry?.0.into()))).collect()
    }

    fn entries(&self, prefix: &Key, from: &Key) -> impl Iterator<Item = Result<Entry, Fault>> + use<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(from.0.clone()..prefix.end());
        let entries = self.database.db.iterator_opt(rocksdb::IteratorMode::Start, options);
        entries.map(|entry| entry.map_err(|error| self.fault(error)))
    }

    pub(crate) fn batch(&self, key: &Key) -> Result<Batch, Fault> {
        let bytes = self.database.db.get_pinned_cf(self.batches(), &key.0).map_err(|error| self.fault(error))?;
        bytes.and_then(|bytes| Batch::read_from(&bytes)).ok_or_else(|| self.damaged("a stored batch cannot be read"))
    }

    /// How much more the disk may take, if it says.
    pub(crate) fn room(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.database.folder).ok()?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(self.database.limits.read().min_free_bytes))
    }

    /// Why no more batches may be written, if the disk is nearly full.
    pub(crate) fn lacks_room(&self) -> Option<Fault> {
        (self.room() == Some(0)).then(|| {
            Fault::transient(format!(
                "the disk of {} has less than `min_free_disk` left, so reading has stopped. Free some space",
                self.database.folder.display()
            ))
        })
    }

    /// Gives the space of deleted batches back to the disk soon, which RocksDB by itself does only as more is written.
    pub(crate) fn reclaim(&self) {
        if !self.database.reclaim_is_due.swap(true, SeqCst) {
            let database = Arc::downgrade(&self.database);
            std::thread::spawn(move || {
                // Gathers the requests of many small deletions.
                std::thread::sleep(std::time::Duration::from_secs(2));
                if let Some(database) = database.upgrade() {
                    database.reclaim_is_due.store(false, SeqCst);
                    Self { database, revoked: Arc::default(), writing: Arc::default() }.compact_batches();
                }
            });
        }
    }

    pub(crate) fn compact_batches(&self) {
        self.database.db.compact_range_cf(self.batches(), None::<&[u8]>, None::<&[u8]>);
    }

    fn batches(&self) -> &ColumnFamily {
        self.database.db.cf_handle(BATCHES).expect("opened with the store")
    }

    fn parse<T: DeserializeOwned>(&self, value: &[u8]) -> Result<T, Fault> {
        serde_json::from_slice(value).map_err(|_| self.damaged("a stored value cannot be read"))
    }

    fn fault(&self, error: rocksdb::Error) -> Fault {
        match error.kind() {
            ErrorKind::Corruption => self.damaged(error.as_ref()),
            _ if is_out_of_space(&error) => Fault::transient(full(&self.database.folder)),
            _ => Fault::transient(format!("the state folder {} failed: {error}", self.database.folder.display())),
        }
    }

    fn damaged(&self, how: &str) -> Fault {
        Fault::definite(damaged(&self.database.folder, how))
    }
}

fn damaged(folder: &Path, how: &str) -> String {
    format!(
        "the state in {} is damaged: {how}. With the service stopped, move the folder aside. The next start then resumes \
         where the source was last confirmed, and snapshots the tables again",
        folder.display()
    )
}

fn is_out_of_space(error: &rocksdb::Error) -> bool {
    error.as_ref().contains("No space left")
}

fn full(folder: &Path) -> String {
    format!(
        "the disk of the state folder {} is full. Nothing is lost: free some space beside the folder",
        folder.display()
    )
}

fn batch_buffer_bytes(memory_budget: usize) -> usize {
    (memory_budget / 8).clamp(MIB, 64 * MIB)
}

/// Sized for a few small values and for queues that are written and read once.
fn options(memory_budget: usize) -> (Options, Options) {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(2 * MIB));
    let mut values = Options::default();
    values.create_if_missing(true);
    values.create_missing_column_families(true);
    values.set_block_based_table_factory(&table);
    values.set_compression_type(rocksdb::DBCompressionType::None);
    values.set_write_buffer_size(MIB);
    values.set_max_total_wal_size(32 * MIB as u64);
    values.set_max_open_files(128);
    values.set_log_level(rocksdb::LogLevel::Warn);
    values.set_keep_log_file_num(2);
    values.set_max_log_file_size(MIB);
    values.set_stats_dump_period_sec(0);

    // Blob files keep compaction from copying the batches.
    let mut batches = values.clone();
    batches.set_write_buffer_size(batch_buffer_bytes(memory_budget));
    batches.set_enable_blob_files(true);
    batches.set_min_blob_size(4096);
    (values, batches)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(store: &Store, key: Key, value: u32) -> Result<(), Fault> {
        let mut writes = Writes::default();
        writes.put(key, &value);
        store.write(writes, Durability::Synced)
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
