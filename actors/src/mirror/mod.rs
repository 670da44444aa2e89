//! The copy of a source's stored values that an exactly-once sink keeps, and commits together with its records.
//!
//! A commit holds the values as they were at one moment, with what its own records change: the cursor, the snapshots'
//! progress, the spool. Those last writes reach the store only after the sink has committed. They are put aside
//! beforehand, so a start either finds the sink's last commit in the store, or can complete it, or knows that the store
//! is behind and replaces it with the copy (`recall`). The copy holds no rows. It says how to get those of a lost spool
//! again (`rewind`), and the source is not confirmed past the place that this needs.

mod recall;
mod rewind;

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use recall::{Recalled, catch_up, recall};
pub(crate) use rewind::{Mark, Marks, Rewind, lost_tables};

use crate::model::unique_id;
use crate::sink::{KeptChanges, KeptState, Transactions};
use crate::snapshotter::Job;
use crate::source::Selection;
use crate::store::{Changes, Journal, Key, Kind, Store, Writes};
use crate::{Fault, SourceSpec};

const FORMAT_VERSION: u32 = 1;
/// No key of the store lacks a zero byte.
const HEAD: &str = "head";

/// Describes a commit. Its JSON is part of the state format.
#[derive(Serialize, Deserialize)]
struct Head {
    format: u32,
    source: String,
    sink: String,
    /// Above that of every earlier commit of any of the source's sinks.
    id: u64,
    /// What it changes in the store. Another sink's copy may be newer and still lack that.
    writes: KeptChanges,
    /// For each sink, by name.
    rewinds: BTreeMap<String, Rewind>,
}

impl Head {
    fn change(&self) -> (String, Option<String>) {
        (HEAD.into(), Some(serde_json::to_string(self).expect("plain data")))
    }
}

/// Commits an empty state, which then outranks what any state folder still has of the source.
pub async fn empty_copy(transactions: &dyn Transactions, source: &str, sink: &str) -> Result<(), Fault> {
    let mut state = transactions.recall().await?;
    let last = state.remove(HEAD).and_then(|head| serde_json::from_str::<Head>(&head).ok());
    let (id, source, sink) = (unique_id().max(last.map_or(0, |last| last.id + 1)), source.into(), sink.into());
    let head = Head { format: FORMAT_VERSION, source, sink, id, writes: Vec::new(), rewinds: BTreeMap::new() };
    transactions.stage(state.into_keys().map(|name| (name, None)).chain([head.change()]).collect()).await?;
    transactions.commit().await
}

/// Knows what one sink's copy lacks.
pub(crate) struct Mirror {
    source: String,
    sink: String,
    is_shaped: bool,
    journal: Arc<Journal>,
    /// Of the values that the copy has, or will have with `unsent`.
    digests: HashMap<Key, u64>,
    unsent: Changes,
}

impl Mirror {
    /// Blocks.
    fn new(store: &Store, spec: &SourceSpec, sink: usize, kept: &KeptState) -> Result<Self, Fault> {
        let kept = kept.iter().filter(|(key, _)| *key != HEAD);
        let mut mirror = Self {
            source: spec.name.clone(),
            sink: spec.sinks[sink].name.clone(),
            is_shaped: spec.shaping.is_some(),
            journal: store.journal(&spec.name),
            digests: kept.map(|(key, value)| (Key::from_text(key), digest(value.as_bytes()))).collect(),
            unsent: Changes::new(),
        };
        let mut all: Changes = mirror.digests.keys().map(|key| (key.clone(), None)).collect();
        let (values, spool) = (Key::source(&spec.name), Key::new(&spec.name, Kind::Spool));
        all.extend(store.values_outside(&values, &spool)?.into_iter().map(|(key, value)| (key, Some(value))));
        mirror.add(all);
        Ok(mirror)
    }

    fn add(&mut self, changes: Changes) {
        for (key, value) in self.without_hidden(changes) {
            let digest = value.as_deref().map(digest);
            let former = match digest {
                Some(digest) => self.digests.insert(key.clone(), digest),
                None => self.digests.remove(&key),
            };
            if former != digest {
                self.unsent.insert(key, value);
            }
        }
    }

    /// A snapshot whose progress or condition may show a hidden column's values goes into the copy as one of the whole
    /// table, which has not begun.
    fn without_hidden(&self, mut changes: Changes) -> Changes {
        let snapshots = Key::new(&self.source, Kind::Snapshot);
        for value in changes.iter_mut().filter(|(key, _)| key.is_under(&snapshots)).flat_map(|(_, value)| value) {
            let Ok(job) = serde_json::from_slice::<Job>(value) else { continue };
            if (job.notes_are_hidden && job.notes.is_some()) || (self.is_shaped && job.selection.filter.is_some()) {
                let whole = Job::new(job.id, Selection::whole(&job.selection.table), job.truncate);
                *value = serde_json::to_vec(&whole).expect("plain data");
            }
        }
        changes
    }

    /// Another sink's having committed does not count, or two would answer each other for ever.
    pub fn is_behind(&mut self) -> bool {
        self.add(self.journal.take());
        let commits = Key::new(&self.source, Kind::Commit);
        self.unsent.keys().any(|key| !key.is_under(&commits))
    }

    /// Adds to `writes` that the store has had this commit, and returns what the sink is to commit.
    pub fn commit(&mut self, id: u64, writes: &mut Writes, rewinds: BTreeMap<String, Rewind>) -> KeptChanges {
        writes.put(Key::new(&self.source, Kind::Commit).text(&self.sink), &[id]);
        let mut own = self.without_hidden(self.journal.select(writes).collect());
        self.add(self.journal.take());
        self.add(own.clone());
        // They may be too many for one record, and nothing depends on them.
        let skipped = Key::new(&self.source, Kind::Skipped);
        own.retain(|key, _| !key.is_under(&skipped));
        let (source, sink) = (self.source.clone(), self.sink.clone());
        let head = Head { format: FORMAT_VERSION, source, sink, id, writes: as_text(own), rewinds };
        let mut changes = as_text(std::mem::take(&mut self.unsent));
        changes.push(head.change());
        changes
    }
}

/// Where the writes of a commit wait for its outcome.
pub(crate) fn pending_key(spec: &SourceSpec, sink: usize) -> Key {
    Key::new(&spec.name, Kind::Pending).text(&spec.sinks[sink].name)
}

fn digest(value: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn as_text(changes: Changes) -> KeptChanges {
    let text = |value: Vec<u8>| String::from_utf8(value).expect("values are JSON");
    changes.into_iter().map(|(key, value)| (key.to_text(), value.map(text))).collect()
}
