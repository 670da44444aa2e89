//! Lets a reader follow what is written to one source's values.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Key, Kind, Writes};

/// The latest value of each key that was written, or `None` if it was deleted.
pub(crate) type Changes = BTreeMap<Key, Option<Vec<u8>>>;

/// A write shows here whole, and before its writer hears of its success. The spool and deleted ranges do not show.
pub(crate) struct Journal {
    prefix: Key,
    spool: Key,
    changes: Mutex<Changes>,
}

impl Journal {
    /// What it would show of these.
    pub fn select<'a>(&'a self, writes: &'a Writes) -> impl Iterator<Item = (Key, Option<Vec<u8>>)> + 'a {
        let own = writes.values().filter(|(key, _)| key.is_under(&self.prefix) && !key.is_under(&self.spool));
        own.map(|(key, value)| (key.clone(), value.map(<[u8]>::to_vec)))
    }

    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.changes.lock())
    }
}

#[derive(Default)]
pub(super) struct Journals(Mutex<Vec<Weak<Journal>>>);

impl Journals {
    pub fn open(&self, source: &str) -> Arc<Journal> {
        let (prefix, spool) = (Key::source(source), Key::new(source, Kind::Spool));
        let (journal, mut journals) = (Arc::new(Journal { prefix, spool, changes: Mutex::default() }), self.0.lock());
        journals.retain(|journal| journal.strong_count() > 0);
        journals.push(Arc::downgrade(&journal));
        journal
    }

    pub fn note(&self, writes: &Writes) {
        for journal in self.0.lock().iter().filter_map(Weak::upgrade) {
            journal.changes.lock().extend(journal.select(writes));
        }
    }
}
