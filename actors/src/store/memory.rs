//! State in memory that knows how durable each write is, so that a crash can take what RocksDB could lose.

use std::collections::BTreeMap;

pub(crate) use super::backend::{Entries, Stored};
use super::writes::Write;
use super::{Durability, Key, Writes};
use crate::model::Batch;

/// The state at one moment.
#[derive(Clone, Default)]
pub(crate) struct Image {
    values: BTreeMap<Key, Vec<u8>>,
    batches: BTreeMap<Key, Vec<u8>>,
}

impl Image {
    fn apply(&mut self, writes: &Writes) {
        for write in &writes.0 {
            match write {
                Write::Put(key, value) => drop(self.values.insert(key.clone(), value.clone())),
                Write::Delete(key) => drop(self.values.remove(key)),
                Write::PutBatch(key, value) => drop(self.batches.insert(key.clone(), value.clone())),
                Write::DeleteBatch(key) => drop(self.batches.remove(key)),
                Write::DeleteValues(prefix) => self.values.retain(|key, _| !key.is_under(prefix)),
                Write::DeleteBatches(prefix) => self.batches.retain(|key, _| !key.is_under(prefix)),
            }
        }
    }

    pub fn value(&self, key: &Key) -> Option<Vec<u8>> {
        self.values.get(key).cloned()
    }

    pub fn entries(&self, prefix: &Key, from: &Key) -> Entries<'static> {
        let entries = self.values.range(from.clone()..Key(prefix.end()));
        Box::new(entries.map(|(key, value)| Ok((key.0[..].into(), value[..].into()))).collect::<Vec<_>>().into_iter())
    }

    pub fn batch(&self, key: &Key) -> Option<Stored<'static>> {
        Some(Box::new(self.batches.get(key)?.clone()))
    }

    pub fn batches(&self, prefix: &Key) -> impl Iterator<Item = Batch> + use<'_> {
        self.batches.range(prefix.clone()..Key(prefix.end())).filter_map(|(_, bytes)| Batch::read_from(bytes))
    }
}

#[derive(Default)]
pub(crate) struct Memory {
    /// What a read sees.
    pub live: Image,
    /// What no crash can take.
    pub synced: Image,
    /// The state after the last crash, and every write since.
    base: Image,
    history: Vec<(Writes, Durability)>,
    /// How much of the history is in `synced`.
    synced_writes: usize,
}

impl Memory {
    pub fn write(&mut self, writes: Writes, durability: Durability) {
        self.live.apply(&writes);
        self.history.push((writes, durability));
        if durability == Durability::Synced {
            let since = std::mem::replace(&mut self.synced_writes, self.history.len());
            let logged = self.history[since..].iter().filter(|(_, durability)| *durability != Durability::Scratch);
            logged.for_each(|(writes, _)| self.synced.apply(writes));
        }
    }

    /// A power cut keeps the log up to some write at or after the last sync, and a kill keeps it all. Scratch writes
    /// last only as far as a flush happened to reach.
    pub fn crash(&mut self, is_power_cut: bool, random: &mut fastrand::Rng) {
        let (mut image, history) = (std::mem::take(&mut self.base), std::mem::take(&mut self.history));
        let kept = if is_power_cut { random.usize(self.synced_writes..=history.len()) } else { history.len() };
        let flushed = random.usize(..=kept);
        for (index, (writes, durability)) in history[..kept].iter().enumerate() {
            if index < flushed || *durability != Durability::Scratch {
                image.apply(writes);
            }
        }
        *self = Self { live: image.clone(), synced: image.clone(), base: image, ..Self::default() };
    }
}

impl std::fmt::Debug for Writes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let show = |key: &Key| key.to_text().replace('\0', "/");
        self.0.iter().try_for_each(|write| match write {
            Write::Put(key, value) => write!(f, "\n    put {} {:.160}", show(key), String::from_utf8_lossy(value)),
            Write::PutBatch(key, _) => write!(f, "\n    put the batch {}", show(key)),
            Write::Delete(key) | Write::DeleteValues(key) => write!(f, "\n    delete {}", show(key)),
            Write::DeleteBatch(key) | Write::DeleteBatches(key) => write!(f, "\n    delete the batches {}", show(key)),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_crash_takes_only_what_was_not_durable() {
        use Durability::{Logged, Scratch, Synced};
        let outcomes = |is_power_cut| -> BTreeSet<String> {
            let outcome = |seed| {
                let (mut memory, names) = (Memory::default(), ["a", "b", "c", "d", "e"]);
                for (name, durability) in names.into_iter().zip([Logged, Scratch, Synced, Logged, Logged]) {
                    let mut writes = Writes::default();
                    writes.put(Key::source(name), &0);
                    memory.write(writes, durability);
                }
                memory.crash(is_power_cut, &mut fastrand::Rng::with_seed(seed));
                names.into_iter().filter(|name| memory.live.value(&Key::source(name)).is_some()).collect()
            };
            (0..100).map(outcome).collect()
        };
        assert_eq!(Vec::from_iter(outcomes(false)), ["abcde", "acde"]);
        assert_eq!(Vec::from_iter(outcomes(true)), ["abc", "abcd", "abcde", "ac", "acd", "acde"]);
    }
}
