//! Rows in the shape of Amp's EVM `logs` table: token transfers, with three topics and 32 bytes of data.

use std::sync::Arc;

use arrow_array::builder::FixedSizeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{UInt32Type, UInt64Type};
use arrow_array::{
    ArrayRef, BinaryArray, FixedSizeBinaryArray, RecordBatch, TimestampNanosecondArray, UInt32Array, UInt64Array,
};

use super::chain::{Hash, hex};

/// What tells one log from every other, on any fork.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Log {
    pub block_num: u64,
    pub log_index: u32,
    pub block_hash: String,
}

pub fn logs_in(batch: &RecordBatch) -> Vec<Log> {
    let log = |row| Log {
        block_num: batch["block_num"].as_primitive::<UInt64Type>().value(row),
        log_index: batch["log_index"].as_primitive::<UInt32Type>().value(row),
        block_hash: hex(batch["block_hash"].as_fixed_size_binary().value(row)),
    };
    (0..batch.num_rows()).map(log).collect()
}

pub fn batch(number: u64, hash: Hash, rows: usize) -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(u64::from_le_bytes(*hash.first_chunk().unwrap()));
    let mut noise = |width: usize| {
        let mut bytes = vec![0; width * rows];
        random.fill(&mut bytes);
        bytes
    };
    let fixed = |width: usize, bytes: Vec<u8>| -> ArrayRef {
        let mut builder = FixedSizeBinaryBuilder::with_capacity(rows, width as i32);
        bytes.chunks(width).for_each(|value| builder.append_value(value).unwrap());
        Arc::new(builder.finish())
    };
    let numbers: ArrayRef = Arc::new(UInt64Array::from(vec![number; rows]));
    let time = TimestampNanosecondArray::from(vec![(1_767_225_600 + 12 * number as i64) * 1_000_000_000; rows]);
    let columns: [(_, ArrayRef, _); _] = [
        ("_block_num", numbers.clone(), false),
        ("block_hash", fixed(32, hash.repeat(rows)), false),
        ("block_num", numbers, false),
        ("timestamp", Arc::new(time.with_timezone("+00:00")), false),
        ("tx_hash", fixed(32, noise(32)), false),
        ("tx_index", Arc::new(UInt32Array::from_iter_values((0..rows as u32).map(|row| row / 3))), false),
        ("log_index", Arc::new(UInt32Array::from_iter_values(0..rows as u32)), false),
        ("address", fixed(20, noise(20)), false),
        ("topic0", fixed(32, noise(32)), true),
        ("topic1", fixed(32, noise(32)), true),
        ("topic2", fixed(32, noise(32)), true),
        ("topic3", Arc::new(FixedSizeBinaryArray::new_null(32, rows)), true),
        ("data", Arc::new(BinaryArray::from_iter_values(noise(32).chunks(32))), false),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}
