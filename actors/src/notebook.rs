//! A source's own corner of the store, for what it must remember of its log.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Fault;
use crate::model::Batch;
use crate::store::{Durability, Key, Kind, Store, Writes};

/// What is written here before a [`crate::source::LogItem`] is yielded is durable before any cursor passes that item.
///
/// A note is named by a path of parts that hold no zero byte.
#[derive(Clone)]
pub struct Notebook {
    store: Store,
    source: String,
}

impl std::fmt::Debug for Notebook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the notebook of {}", self.source)
    }
}

/// Changes that take effect together, in order.
pub struct Edits {
    notebook: Notebook,
    writes: Writes,
    frees_batches: bool,
}

impl Notebook {
    pub fn new(store: &Store, source: &str) -> Self {
        Self { store: store.clone(), source: source.to_owned() }
    }

    pub fn edit(&self) -> Edits {
        Edits { notebook: self.clone(), writes: Writes::default(), frees_batches: false }
    }

    /// The values at and below `path`, in the order of their paths.
    pub async fn values<T: DeserializeOwned + Send + 'static>(&self, path: &[&str]) -> Result<Vec<T>, Fault> {
        let key = self.key(path);
        self.store.run(move |store| store.scan(&key)).await
    }

    pub async fn batch(&self, path: &[&str]) -> Result<Batch, Fault> {
        let key = self.key(path);
        self.store.run(move |store| store.batch(&key)).await
    }

    /// Batches stay behind when the values move to another node, or outlast the state folder.
    pub async fn has_batch(&self, path: &[&str]) -> Result<bool, Fault> {
        let key = self.key(path);
        self.store.run(move |store| store.has_batch(&key)).await
    }

    /// Why no more batches may be written, if the disk is nearly full.
    pub fn lacks_room(&self) -> Option<Fault> {
        self.store.lacks_room()
    }

    fn key(&self, path: &[&str]) -> Key {
        path.iter().fold(Key::new(&self.source, Kind::Note), |key, part| key.text(part))
    }
}

impl Edits {
    pub fn put(&mut self, path: &[&str], value: &impl Serialize) {
        self.writes.put(self.notebook.key(path), value);
    }

    pub fn put_batch(&mut self, path: &[&str], batch: &Batch) {
        self.writes.put_batch(self.notebook.key(path), batch);
    }

    pub fn remove_value(&mut self, path: &[&str]) {
        self.writes.delete(self.notebook.key(path));
    }

    pub fn remove_batch(&mut self, path: &[&str]) {
        self.writes.delete_batch(self.notebook.key(path));
        self.frees_batches = true;
    }

    /// Writes what was gathered, and starts afresh.
    pub async fn save(&mut self) -> Result<(), Fault> {
        if !self.writes.is_empty() {
            self.notebook.store.apply(std::mem::take(&mut self.writes), Durability::Logged).await?;
        }
        if std::mem::take(&mut self.frees_batches) {
            self.notebook.store.reclaim();
        }
        Ok(())
    }
}
