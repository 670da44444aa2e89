use serde::Serialize;

use super::Key;
use crate::model::Batch;

pub(super) enum Write {
    Put(Key, Vec<u8>),
    Delete(Key),
    PutBatch(Key, Vec<u8>),
    DeleteBatch(Key),
    DeleteValues(Key),
    DeleteBatches(Key),
}

/// Changes to the store that take effect together, in order.
#[derive(Default)]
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
