//! What every store must do. Each check is given a way to open the same store again.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::{ArrayRef, DictionaryArray, UInt64Array};

use super::*;
use crate::amp::Cause;
use crate::amp::range::tests::range;

/// Around the places where the order of bytes could differ from that of numbers.
const IDS: [Id; 6] = [0, 1, 255, 256, 1 << 40, Id::MAX];

fn batch(id: Id) -> StoredBatch {
    let labels: DictionaryArray<Int8Type> = [Some("a"), None, Some("a")].into_iter().collect();
    let columns: [(_, ArrayRef); 2] = [("id", Arc::new(UInt64Array::from(vec![id; 3]))), ("label", Arc::new(labels))];
    let batch = RecordBatch::try_from_iter(columns).unwrap().slice(1, 2);
    StoredBatch { id, batch, ranges: vec![range(id..=id, 1, 2)] }
}

fn state_is_kept<S: StateStore>(open: impl Fn() -> S) {
    assert_eq!(open().load().unwrap(), None);
    let watermarks = IDS.map(|id| Watermark { id, ranges: vec![range(id..=id, 1, 2)] });
    let undos = vec![Undo { id: 9, cause: Cause::Rewind, invalidate: vec![1..=2, 5..=8] }];
    let head = Head { query: "SELECT 1".into(), next: 10, standing: vec![0..1, 3..4], undos, ..Head::default() };
    open().save(&Head::default(), &[], &watermarks[..4]).unwrap();
    open().save(&head, &[0, 256, 77], &watermarks[4..]).unwrap();
    let watermarks = [1, 2, 4, 5].map(|index| watermarks[index].clone()).to_vec();
    assert_eq!(open().load().unwrap(), Some(State { head, watermarks }));
}

fn only_the_latest_turn_writes<S: StateStore>(open: impl Fn() -> S) {
    let stores = [open(), open()];
    let turns = stores.each_ref().map(|store| store.turns().take());
    assert_eq!(turns.map(|turn| turn.write(|| Ok(())).is_ok()), [false, true]);
}

fn batches_are_found_and_loaded<B: BatchStore>(open: impl Fn() -> B) {
    IDS.iter().for_each(|&id| open().append(&batch(id)).unwrap());
    let store = open();
    assert_eq!(store.seek(0..=Id::MAX).unwrap(), IDS);
    assert_eq!(store.seek(1..=256).unwrap(), [1, 255, 256]);
    assert!(store.seek(2..=254).unwrap().is_empty());
    assert!(store.seek(RangeInclusive::new(256, 1)).unwrap().is_empty());
    IDS.iter().for_each(|&id| assert_eq!(store.load(id).unwrap(), Some(batch(id))));
    assert_eq!(store.load(2).unwrap(), None);
}

fn pruning_is_inclusive_and_idempotent<B: BatchStore>(open: impl Fn() -> B) {
    let store = open();
    IDS.iter().for_each(|&id| store.append(&batch(id)).unwrap());
    for (through, gone) in [(0, 1), (255, 3), (255, 3), (1, 3), (300, 4)] {
        store.prune(through).unwrap();
        assert_eq!(store.seek(0..=Id::MAX).unwrap(), IDS[gone..]);
        assert_eq!(store.load(IDS[gone - 1]).unwrap(), None);
    }
    drop(store);
    assert_eq!(open().seek(0..=Id::MAX).unwrap(), IDS[4..]);
    open().prune(Id::MAX).unwrap();
    assert!(open().seek(0..=Id::MAX).unwrap().is_empty());
}

fn only_the_named_batches_are_discarded<B: BatchStore>(open: impl Fn() -> B) {
    IDS.iter().for_each(|&id| open().append(&batch(id)).unwrap());
    open().discard(&[1, 2, 256]).unwrap();
    assert_eq!(open().seek(0..=Id::MAX).unwrap(), [0, 255, 1 << 40, Id::MAX]);
    assert_eq!(open().load(256).unwrap(), None);
}

macro_rules! for_both_kinds {
    ($($check:ident: $memory:ty, $part:ident;)*) => {$(
        mod $check {
            use super::*;

            #[test]
            fn in_memory() {
                let store = <$memory>::default();
                $check(|| store.clone());
            }

            #[test]
            fn on_rocksdb() {
                let folder = tempfile::tempdir().unwrap();
                $check(|| RocksStore::open(&folder).unwrap().$part());
            }
        }
    )*};
}

for_both_kinds! {
    state_is_kept: MemoryStateStore, state;
    only_the_latest_turn_writes: MemoryStateStore, state;
    batches_are_found_and_loaded: MemoryBatchStore, batches;
    pruning_is_inclusive_and_idempotent: MemoryBatchStore, batches;
    only_the_named_batches_are_discarded: MemoryBatchStore, batches;
}
