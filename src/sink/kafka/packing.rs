//! Larger batches for a distant broker, where one batch a round trip is all that a partition gets.
//!
//! A topic's limit is on the compressed batch, and librdkafka only counts bytes before compression. So records are
//! compressed here on trial, with LZ4, and each counts for a little more than its share of the result. gzip and zstd do
//! at least as well. Should a batch be refused all the same, nothing overtakes it: its records are sent again through a
//! producer of the topic's own, which is not packed.

use lz4_flex::block::{compress_into, get_maximum_output_size};
use wakeline_actors::format::{Record, Records};

/// How many times an ordinary batch a packed one may be, in records and in bytes before compression.
pub const FACTOR: usize = 6;
/// The most that librdkafka's LZ4 looks at together.
const MAX_BLOCK_BYTES: usize = 64 * 1024;
/// Less is not worth a trial.
const MIN_BYTES: usize = 4 * 1024;
/// What a record's own fields add, which the trial leaves out.
const FRAMING_BYTES: usize = 16;

/// Lowers the bytes that each record counts for. They are given with their indexes, in the order of one partition.
pub fn discount(records: &Records, mut sizes: &mut [(usize, usize)], batch_bytes: usize) {
    // A batch may end within a block, and hold the part of it that compresses worst. Its limit has a tenth to spare.
    let block_bytes = (batch_bytes / 16).clamp(MIN_BYTES, MAX_BLOCK_BYTES);
    let (mut plain, mut compressed) = (Vec::new(), vec![0; get_maximum_output_size(block_bytes)]);
    while !sizes.is_empty() {
        plain.clear();
        let fills_block = |&(index, _): &(usize, usize)| {
            parts(records, &records.records[index]).for_each(|part| plain.extend_from_slice(part));
            plain.len() >= block_bytes
        };
        let count = sizes.iter().position(fills_block).map_or(sizes.len(), |last| last + 1);
        let block = sizes.split_off_mut(..count).expect("they were counted");
        if plain.len() < MIN_BYTES {
            continue;
        }
        let trial = |bytes: &[u8]| compress_into(bytes, &mut compressed).unwrap_or(bytes.len());
        let allowance = plain.chunks(block_bytes).map(trial).sum::<usize>() * 11 / 10;
        for (index, bytes) in block {
            let own_bytes: usize = parts(records, &records.records[*index]).map(<[u8]>::len).sum();
            *bytes = (own_bytes * allowance / plain.len() + FRAMING_BYTES).clamp(bytes.div_ceil(FACTOR), *bytes);
        }
    }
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
        for index in 0..2 * 64 {
            let byte = |_| [b'a', random.u8(..)][index / 64];
            records.bytes.extend((0..1024).map(byte));
            let value = Some(index * 1024..records.bytes.len());
            records.records.push(Record { key: None, value, headers: 0..0, placement: Placement::First });
        }
        let mut sizes: Vec<_> = (0..records.records.len()).map(|index| (index, 1060)).collect();
        discount(&records, &mut sizes, 1 << 20);
        assert!(
            sizes.iter().all(|&(index, bytes)| bytes == [1060usize.div_ceil(FACTOR), 1060][index / 64]),
            "{sizes:?}"
        );
    }
}
