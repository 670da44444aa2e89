/// The partition that Java's client picks for a key: MurmurHash2 with Kafka's seed, less its sign bit.
#[inline]
pub fn partition(key: &[u8], partitions: u32) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ mixed >> 24).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    ((hash ^ hash >> 15) & 0x7fff_ffff) % partitions
}
