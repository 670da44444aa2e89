//! Both stores in one RocksDB. A key is a letter for its kind and an id.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use parking_lot::Mutex;
use rocksdb::{BlockBasedOptions, Cache, DB, ErrorKind, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BatchStore, Head, State, StateStore, StoredBatch, Turns, Watermark};
use crate::amp::{Error, Id};

const FORMAT_VERSION: u32 = 1;
const MIB: usize = 1 << 20;

const VERSION: u8 = b'v';
const HEAD: u8 = b'h';
const WATERMARK: u8 = b'w';
/// A batch's rows, as an Arrow IPC stream. All other values are JSON.
const ROWS: u8 = b'b';
/// A batch's ranges, which also let it be found without reading its rows.
const RANGES: u8 = b'r';

/// The databases that this process has open.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<Database>>> = Mutex::new(BTreeMap::new());

/// A folder that holds the state and the batches of one stream.
#[derive(Clone)]
pub struct RocksStore {
    database: Arc<Database>,
}

/// The [`StateStore`] of a [`RocksStore`].
#[derive(Clone)]
pub struct RocksStateStore(RocksStore);

/// The [`BatchStore`] of a [`RocksStore`].
#[derive(Clone)]
pub struct RocksBatchStore(RocksStore);

struct Database {
    db: DB,
    turns: Turns,
    /// Spares a prune the walk over what earlier ones deleted.
    unpruned_from: AtomicU64,
    /// Comes after `db`, so that it is dropped once that has closed.
    _folder: OpenFolder,
}

struct OpenFolder(PathBuf);

impl Drop for OpenFolder {
    fn drop(&mut self) {
        OPEN.lock().remove(&self.0);
    }
}

impl RocksStore {
    /// Opens or creates the store, and refuses one of a newer format or one that another process has open.
    /// If this process has it open already, the two handles share it.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let failed = |error: &dyn std::fmt::Display| Error::Store(format!("cannot open {}: {error}", folder.display()));
        // It holds rows, so it is private.
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| failed(&error))?;
        let path = folder.canonicalize().map_err(|error| failed(&error))?;
        let database = loop {
            let mut open = OPEN.lock();
            match open.get(&path).map(Weak::upgrade) {
                Some(Some(database)) => break database,
                // It is closing.
                Some(None) => drop(open),
                None => {
                    let db = DB::open(&options(), &path).map_err(|error| failure(&path, &error))?;
                    let (turns, unpruned_from, _folder) =
                        (Turns::default(), AtomicU64::new(0), OpenFolder(path.clone()));
                    let database = Arc::new(Database { db, turns, unpruned_from, _folder });
                    open.insert(path, Arc::downgrade(&database));
                    break database;
                }
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        let store = Self { database };
        if check_version(&store.database.db, folder)?.is_none() {
            let mut writes = WriteBatch::default();
            writes.put(key(VERSION, 0), json(&FORMAT_VERSION)?);
            store.write(writes, true)?;
        }
        Ok(store)
    }

    /// The head in that folder, if there is one. It changes nothing, and works beside a running stream.
    pub fn peek(folder: &Path) -> Result<Option<Head>, Error> {
        if !folder.join("CURRENT").exists() {
            return Ok(None);
        }
        let db = DB::open_for_read_only(&options(), folder, false).map_err(|error| failure(folder, &error))?;
        check_version(&db, folder)?;
        get(&db, HEAD, 0)
    }

    pub fn state(&self) -> RocksStateStore {
        RocksStateStore(self.clone())
    }

    pub fn batches(&self) -> RocksBatchStore {
        RocksBatchStore(self.clone())
    }

    fn write(&self, writes: WriteBatch, sync: bool) -> Result<(), Error> {
        let (db, mut options) = (&self.database.db, WriteOptions::default());
        options.set_sync(sync);
        db.write_opt(writes, &options).map_err(|error| failure(db.path(), &error))
    }

    fn scan<T>(
        &self,
        kind: u8,
        ids: RangeInclusive<Id>,
        read: impl Fn(Id, &[u8]) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (db, mut options) = (&self.database.db, ReadOptions::default());
        options.set_iterate_range(key(kind, *ids.start())..[key(kind, *ids.end()), vec![0]].concat());
        let entries = db.iterator_opt(IteratorMode::Start, options).map(|entry| {
            let (key, value) = entry.map_err(|error| failure(db.path(), &error))?;
            key.last_chunk().and_then(|id| read(Id::from_be_bytes(*id), &value)).ok_or_else(|| unreadable(db))
        });
        entries.collect()
    }
}

impl StateStore for RocksStateStore {
    fn load(&self) -> Result<Option<State>, Error> {
        let Some(head) = get(&self.0.database.db, HEAD, 0)? else { return Ok(None) };
        let watermarks = self.0.scan(WATERMARK, 0..=Id::MAX, |_, value| serde_json::from_slice(value).ok())?;
        Ok(Some(State { head, watermarks }))
    }

    fn save(&self, head: &Head, remove: &[Id], insert: &[Watermark]) -> Result<(), Error> {
        let mut writes = WriteBatch::default();
        writes.put(key(HEAD, 0), json(head)?);
        remove.iter().for_each(|&id| writes.delete(key(WATERMARK, id)));
        for watermark in insert {
            writes.put(key(WATERMARK, watermark.id), json(watermark)?);
        }
        self.0.write(writes, true)
    }

    fn turns(&self) -> Turns {
        self.0.database.turns.clone()
    }
}

impl BatchStore for RocksBatchStore {
    fn append(&self, StoredBatch { id, batch, ranges }: &StoredBatch) -> Result<(), Error> {
        let mut rows = StreamWriter::try_new(Vec::new(), batch.schema_ref()).map_err(Error::store)?;
        rows.write(batch).map_err(Error::store)?;
        let mut writes = WriteBatch::default();
        writes.put(key(RANGES, *id), json(ranges)?);
        writes.put(key(ROWS, *id), rows.get_ref());
        drop(rows);
        self.0.write(writes, true)
    }

    fn seek(&self, ids: RangeInclusive<Id>) -> Result<Vec<Id>, Error> {
        self.0.scan(RANGES, ids, |id, _| Some(id))
    }

    fn load(&self, id: Id) -> Result<Option<StoredBatch>, Error> {
        let db = &self.0.database.db;
        let rows = db.get_pinned(key(ROWS, id)).map_err(|error| failure(db.path(), &error))?;
        let Some((rows, ranges)) = rows.zip(get(db, RANGES, id)?) else { return Ok(None) };
        let batch = StreamReader::try_new(&rows[..], None).ok().and_then(|mut reader| reader.next()?.ok());
        Ok(Some(StoredBatch { id, batch: batch.ok_or_else(|| unreadable(db))?, ranges }))
    }

    fn prune(&self, through: Id) -> Result<(), Error> {
        let unpruned_from = &self.0.database.unpruned_from;
        let ids = self.seek(unpruned_from.load(Relaxed)..=through)?;
        let Some(&last) = ids.last() else { return Ok(()) };
        self.discard(&ids)?;
        unpruned_from.store(last, Relaxed);
        Ok(())
    }

    fn discard(&self, ids: &[Id]) -> Result<(), Error> {
        let mut writes = WriteBatch::default();
        ids.iter().flat_map(|&id| [key(RANGES, id), key(ROWS, id)]).for_each(|key| writes.delete(key));
        self.0.write(writes, false)
    }
}

fn key(kind: u8, id: Id) -> Vec<u8> {
    [&[kind][..], &id.to_be_bytes()].concat()
}

fn json(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(Error::store)
}

fn get<T: DeserializeOwned>(db: &DB, kind: u8, id: Id) -> Result<Option<T>, Error> {
    let value = db.get_pinned(key(kind, id)).map_err(|error| failure(db.path(), &error))?;
    value.map(|value| serde_json::from_slice(&value).map_err(|_| unreadable(db))).transpose()
}

fn check_version(db: &DB, folder: &Path) -> Result<Option<u32>, Error> {
    match get(db, VERSION, 0)? {
        Some(version) if version != FORMAT_VERSION => Err(Error::UnusableStore(format!(
            "the state in {} has format {version}, and this wakeline reads format {FORMAT_VERSION}. \
             Run the newer wakeline that wrote it",
            folder.display()
        ))),
        version => Ok(version),
    }
}

fn failure(folder: &Path, error: &rocksdb::Error) -> Error {
    match error.kind() {
        ErrorKind::Corruption => Error::UnusableStore(format!("the state in {} is damaged: {error}", folder.display())),
        _ => Error::Store(format!("{}: {error}", folder.display())),
    }
}

fn unreadable(db: &DB) -> Error {
    Error::UnusableStore(format!("the state in {} is damaged: a value cannot be read", db.path().display()))
}

/// Sized for large values that are written once and seldom read.
fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(MIB));
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(rocksdb::DBCompressionType::None);
    options.set_write_buffer_size(8 * MIB);
    // Blob files keep compaction from copying the batches.
    options.set_enable_blob_files(true);
    options.set_min_blob_size(4096);
    options.set_max_open_files(64);
    options.set_log_level(rocksdb::LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        RocksStore::open(&folder).unwrap().database.db.put(key(VERSION, 0), "2").unwrap();
        for error in [RocksStore::open(&folder).err().unwrap(), RocksStore::peek(folder.path()).unwrap_err()] {
            assert!(error.to_string().contains("Run the newer wakeline") && !error.is_transient(), "{error}");
        }
    }
}
