use serde::Serialize;

use super::Key;
use crate::model::Batch;

#[derive(Clone)]
pub(super) enum Write {
    Put(Key, Vec<u8>),
    Delete(Key),
    PutBatch(Key, Vec<u8>),
    DeleteBatch(Key),
    DeleteValues(Key),
    DeleteBatches(Key),
}

/// Changes to the store that take effect together, in order.
#[derive(Clone, Default)]
pub(crate) struct Writes(pub(super) Vec<Write>);

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    pub fn put(&mut self, key: Key, value: &impl Serialize) {
        self.0.push(Write::Put(key, serde_json::to_vec(value).expect("state is plain data")));
    }

    /// Takes the value as it is stored.
    pub fn set(&mut self, key: Key, value: Option<Vec<u8>>) {
        self.0.push(match value {
            Some(value) => Write::Put(key, value),
            None => Write::Delete(key),
        });
    }

    /// The single values that it puts or deletes.
    pub fn values(&self) -> impl Iterator<Item = (&Key, Option<&[u8]>)> {
        self.0.iter().filter_map(|write| match write {
            Write::Put(key, value) => Some((key, Some(&value[..]))),
            Write::Delete(key) => Some((key, None)),
            _ => None,
        })
    }

    /// Keeps other writes for later, among the batches: the id, then each one's kind, key and value.
    pub fn put_aside(&mut self, key: Key, id: u64, writes: &Self) {
        let mut bytes = id.to_le_bytes().to_vec();
        for write in &writes.0 {
            let (kind, key, value) = match write {
                Write::Put(key, value) => (0, key, &value[..]),
                Write::Delete(key) => (1, key, &[][..]),
                Write::PutBatch(key, value) => (2, key, &value[..]),
                Write::DeleteBatch(key) => (3, key, &[][..]),
                Write::DeleteValues(key) => (4, key, &[][..]),
                Write::DeleteBatches(key) => (5, key, &[][..]),
            };
            bytes.push(kind);
            for part in [&key.0[..], value] {
                bytes.extend((part.len() as u64).to_le_bytes());
                bytes.extend(part);
            }
        }
        self.0.push(Write::PutBatch(key, bytes));
    }

    pub(super) fn read_aside(bytes: &[u8]) -> Option<(u64, Self)> {
        fn part(rest: &mut &[u8]) -> Option<Vec<u8>> {
            let length = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
            Some(rest.split_off(..usize::try_from(length).ok()?)?.to_vec())
        }
        let ((id, mut rest), mut writes) = (bytes.split_first_chunk()?, Self::default());
        while let Some(kind) = rest.split_off_first() {
            let (key, value) = (Key(part(&mut rest)?), part(&mut rest)?);
            writes.0.push(match kind {
                0 => Write::Put(key, value),
                1 => Write::Delete(key),
                2 => Write::PutBatch(key, value),
                3 => Write::DeleteBatch(key),
                4 => Write::DeleteValues(key),
                5 => Write::DeleteBatches(key),
                _ => return None,
            });
        }
        Some((u64::from_le_bytes(*id), writes))
    }

    pub fn delete(&mut self, key: Key) {
        self.0.push(Write::Delete(key));
    }

    pub fn put_batch(&mut self, key: Key, batch: &Batch) {
        let mut bytes = Vec::new();
        batch.write_to(&mut bytes);
        self.0.push(Write::PutBatch(key, bytes));
    }

    pub fn delete_batch(&mut self, key: Key) {
        self.0.push(Write::DeleteBatch(key));
    }

    pub fn delete_values(&mut self, prefix: Key) {
        self.0.push(Write::DeleteValues(prefix));
    }

    pub fn delete_batches(&mut self, prefix: Key) {
        self.0.push(Write::DeleteBatches(prefix));
    }
}
