//! The state folder: one RocksDB, with values in one column family and batches in another. Both share a write-ahead log.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rocksdb::{BlockBasedOptions, Cache, ColumnFamily, DB, ErrorKind, Options, ReadOptions, WriteBatch, WriteOptions};

use super::backend::{Backend, Entries, Stored, damaged};
use super::writes::Write;
use super::{Durability, Key, Writes};
use crate::Fault;

const BATCHES: &str = "batches";
const MIB: usize = 1 << 20;

pub(super) struct Rocks {
    db: DB,
    folder: PathBuf,
    reclaim_is_due: AtomicBool,
}

impl Rocks {
    pub fn open(folder: &Path, memory_budget: usize) -> Result<Self, Fault> {
        // A link is followed first, so that its target can be moved aside and is then made anew.
        let folder = &folder.read_link().map_or(folder.to_owned(), |target| folder.with_file_name("").join(target));
        let shown = folder.display();
        // It holds rows, so it is private.
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| {
            Fault::definite(format!(
                "cannot create the state folder {shown}: {error}. Point `state_dir` at a writable folder"
            ))
        })?;
        let (values, batches) = options(memory_budget);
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
        Ok(Self { db, folder: folder.to_owned(), reclaim_is_due: AtomicBool::new(false) })
    }

    /// Changes nothing, and works beside a running service.
    pub fn has_value(folder: &Path, key: &Key) -> bool {
        // Even opening it read-only would create a missing folder.
        let db = folder.join("CURRENT").exists().then(|| DB::open_for_read_only(&Options::default(), folder, false));
        db.and_then(Result::ok).is_some_and(|db| db.get(&key.0).is_ok_and(|value| value.is_some()))
    }

    fn batches(&self) -> &ColumnFamily {
        self.db.cf_handle(BATCHES).expect("opened with the store")
    }

    fn fault(&self, error: rocksdb::Error) -> Fault {
        match error.kind() {
            ErrorKind::Corruption => Fault::definite(damaged(&self.folder, error.as_ref())),
            _ if is_out_of_space(&error) => Fault::transient(full(&self.folder)),
            _ => Fault::transient(format!("the state folder {} failed: {error}", self.folder.display())),
        }
    }
}

impl Backend for Rocks {
    fn folder(&self) -> &Path {
        &self.folder
    }

    fn write(&self, writes: &Writes, durability: Durability) -> Result<(), Fault> {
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
        self.db.write_opt(batch, &options).map_err(|error| self.fault(error))
    }

    fn value(&self, key: &Key) -> Result<Option<Vec<u8>>, Fault> {
        self.db.get(&key.0).map_err(|error| self.fault(error))
    }

    fn entries(&self, prefix: &Key, from: &Key) -> Entries<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(from.0.clone()..prefix.end());
        let entries = self.db.iterator_opt(rocksdb::IteratorMode::Start, options);
        Box::new(entries.map(|entry| entry.map_err(|error| self.fault(error))))
    }

    fn batch(&self, key: &Key) -> Result<Option<Stored<'_>>, Fault> {
        let bytes = self.db.get_pinned_cf(self.batches(), &key.0).map_err(|error| self.fault(error))?;
        Ok(bytes.map(|bytes| Box::new(bytes) as Stored))
    }

    fn free_bytes(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.folder).ok()?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn resize(&self, memory_budget: usize) {
        // Should this fail, the buffer keeps its size until the next start.
        let size = batch_buffer_bytes(memory_budget).to_string();
        let _ = self.db.set_options_cf(self.batches(), &[("write_buffer_size", &size)]);
    }

    fn compact_batches(&self) {
        self.db.compact_range_cf(self.batches(), None::<&[u8]>, None::<&[u8]>);
    }

    fn reclaim(self: Arc<Self>) {
        if !self.reclaim_is_due.swap(true, SeqCst) {
            let rocks = Arc::downgrade(&self);
            std::thread::spawn(move || {
                // Gathers the requests of many small deletions.
                std::thread::sleep(std::time::Duration::from_secs(2));
                if let Some(rocks) = rocks.upgrade() {
                    rocks.reclaim_is_due.store(false, SeqCst);
                    rocks.compact_batches();
                }
            });
        }
    }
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
