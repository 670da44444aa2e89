//! Lets a reader follow what is written to one source's values.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Key, Writes};

/// The latest value of each key that was written, or `None` if it was deleted.
pub(crate) type Changes = BTreeMap<Key, Option<Vec<u8>>>;

/// A write shows here whole, and before its writer hears of its success. Deleted ranges do not show.
pub(crate) struct Journal {
    prefix: Key,
    changes: Mutex<Changes>,
}

impl Journal {
    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.changes.lock())
    }
}

#[derive(Default)]
pub(super) struct Journals(Mutex<Vec<Weak<Journal>>>);

impl Journals {
    pub fn open(&self, prefix: Key) -> Arc<Journal> {
        let (journal, mut journals) = (Arc::new(Journal { prefix, changes: Mutex::default() }), self.0.lock());
        journals.retain(|journal| journal.strong_count() > 0);
        journals.push(Arc::downgrade(&journal));
        journal
    }

    pub fn note(&self, writes: &Writes) {
        for journal in self.0.lock().iter().filter_map(Weak::upgrade) {
            let own = writes.values().filter(|(key, _)| key.is_under(&journal.prefix));
            journal.changes.lock().extend(own.map(|(key, value)| (key.clone(), value.map(<[u8]>::to_vec))));
        }
    }
}
