//! Larger batches for a distant broker, where one batch a round trip is all that a partition gets.
//!
//! A topic's limit is on the compressed batch, and librdkafka only counts bytes before compression. So records are
//! compressed here on trial, and each counts for twice its share of the result. The trial finds only repeats within
//! 64 KiB, as LZ4 does and every other codec can. Should a batch be refused all the same, nothing overtakes it: its
//! records are sent again through a producer of the topic's own, which is not packed.

use std::cell::RefCell;

use wakeline_actors::format::{Record, Records};
use zstd::bulk::Compressor;

/// How many times an ordinary batch a packed one may be, in records and in bytes before compression.
pub const FACTOR: usize = 5;
const MARGIN: usize = 2;
const BLOCK_BYTES: usize = 64 * 1024;
/// Less is not worth a trial.
const MIN_BYTES: usize = 4 * 1024;
/// A negative level leaves literals as they are.
const LEVEL: i32 = -1;

thread_local! {
    static TRIAL: RefCell<Trial> = RefCell::default();
}

struct Trial {
    compressor: Compressor<'static>,
    plain: Vec<u8>,
    compressed: Vec<u8>,
}

impl Default for Trial {
    fn default() -> Self {
        let compressor = Compressor::new(LEVEL).expect("zstd has that level");
        Self { compressor, plain: Vec::new(), compressed: Vec::with_capacity(2 * BLOCK_BYTES) }
    }
}

/// Lowers the bytes that each record counts for. They are given with their indexes, in the order of one partition.
pub fn discount(records: &Records, mut sizes: &mut [(usize, usize)]) {
    TRIAL.with_borrow_mut(|Trial { compressor, plain, compressed }| {
        while !sizes.is_empty() {
            plain.clear();
            let fills_block = |&(index, _): &(usize, usize)| {
                parts(records, &records.records[index]).for_each(|part| plain.extend_from_slice(part));
                plain.len() >= BLOCK_BYTES
            };
            let count = sizes.iter().position(fills_block).map_or(sizes.len(), |last| last + 1);
            let block = sizes.split_off_mut(..count).expect("they were counted");
            if plain.len() < MIN_BYTES {
                continue;
            }
            let trial = |bytes: &[u8]| compressor.compress_to_buffer(bytes, compressed).unwrap_or(bytes.len());
            let allowance = MARGIN * plain.chunks(BLOCK_BYTES).map(trial).sum::<usize>();
            for (_, bytes) in block {
                *bytes = (*bytes * allowance / plain.len()).clamp(bytes.div_ceil(FACTOR), *bytes);
            }
        }
    });
}

fn parts<'a>(records: &'a Records, record: &'a Record) -> impl Iterator<Item = &'a [u8]> {
    let headers = records.headers[record.headers.clone()].iter();
    let headers = headers.flat_map(|header| [header.name.as_bytes(), records.slice(&header.value)]);
    [&record.key, &record.value].into_iter().flatten().map(|span| records.slice(span)).chain(headers)
}

#[cfg(test)]
mod tests {
    use wakeline_actors::format::Placement;

    use super::*;

    #[test]
    fn only_records_that_compress_count_for_less() {
        let (mut records, mut random) = (Records::default(), fastrand::Rng::with_seed(1));
        for index in 0..3 * 64 {
            // Random hex halves under an entropy coder, which LZ4 has not.
            let byte = |_| [b'a', random.u8(..), random.digit(16) as u8][index / 64];
            records.bytes.extend((0..1024).map(byte));
            let value = Some(index * 1024..records.bytes.len());
            records.records.push(Record { key: None, value, headers: 0..0, placement: Placement::First });
        }
        let mut sizes: Vec<_> = (0..records.records.len()).map(|index| (index, 1060)).collect();
        discount(&records, &mut sizes);
        assert!(sizes.iter().all(|&(index, bytes)| bytes == [1060 / FACTOR, 1060, 1060][index / 64]), "{sizes:?}");
    }
}
