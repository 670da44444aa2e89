use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{BatchStore, Head, State, StateStore, StoredBatch, Turns, Watermark};
use crate::amp::{Error, Id};

/// Lasts as long as the process. Its clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryStateStore(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    head: Option<Head>,
    watermarks: BTreeMap<Id, Watermark>,
    turns: Turns,
}

impl StateStore for MemoryStateStore {
    fn load(&self) -> Result<Option<State>, Error> {
        let Contents { head, watermarks, .. } = &*self.0.lock();
        Ok(head.clone().map(|head| State { head, watermarks: watermarks.values().cloned().collect() }))
    }

    fn save(&self, head: &Head, remove: &[Id], insert: &[Watermark]) -> Result<(), Error> {
        let mut contents = self.0.lock();
        contents.head = Some(head.clone());
        for id in remove {
            contents.watermarks.remove(id);
        }
        contents.watermarks.extend(insert.iter().map(|watermark| (watermark.id, watermark.clone())));
        Ok(())
    }

    fn turns(&self) -> Turns {
        self.0.lock().turns.clone()
    }
}

/// Lasts as long as the process, and holds every retained row in memory. Its clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryBatchStore(Arc<Mutex<BTreeMap<Id, StoredBatch>>>);

impl BatchStore for MemoryBatchStore {
    fn append(&self, batch: &StoredBatch) -> Result<(), Error> {
        self.0.lock().insert(batch.id, batch.clone());
        Ok(())
    }

    fn seek(&self, ids: RangeInclusive<Id>) -> Result<Vec<Id>, Error> {
        Ok(self.0.lock().range(ids.start()..).map(|(&id, _)| id).take_while(|id| ids.contains(id)).collect())
    }

    fn load(&self, id: Id) -> Result<Option<StoredBatch>, Error> {
        Ok(self.0.lock().get(&id).cloned())
    }

    fn prune(&self, through: Id) -> Result<(), Error> {
        self.0.lock().extract_if(..=through, |_, _| true).for_each(drop);
        Ok(())
    }

    fn discard(&self, ids: &[Id]) -> Result<(), Error> {
        let mut batches = self.0.lock();
        ids.iter().for_each(|id| drop(batches.remove(id)));
        Ok(())
    }
}
