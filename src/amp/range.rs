//! Block ranges, and what it means when one comes after another.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Violation;
use crate::format::value::binary::Hex;

/// Written as `0x` and 64 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct BlockHash(pub [u8; 32]);

/// The blocks of one network that a microbatch covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockRange {
    pub network: String,
    pub numbers: RangeInclusive<u64>,
    /// Of the last block.
    pub hash: BlockHash,
    /// Of the block before the first.
    pub prev_hash: Option<BlockHash>,
    /// Of the last block, in seconds since 1970.
    pub timestamp: Option<u64>,
}

/// Blocks that the chain has taken back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invalidation {
    pub network: String,
    pub numbers: RangeInclusive<u64>,
}

impl BlockRange {
    pub fn start(&self) -> u64 {
        *self.numbers.start()
    }

    pub fn end(&self) -> u64 {
        *self.numbers.end()
    }

    fn parent(&self) -> Option<BlockHash> {
        self.prev_hash.filter(|hash| *hash != BlockHash::default())
    }

    fn is_same(&self, other: &Self) -> bool {
        self.numbers == other.numbers && self.hash == other.hash && self.parent() == other.parent()
    }

    pub(super) fn starts_after(&self, other: &Self) -> bool {
        other.end().checked_add(1) == Some(self.start())
    }

    pub(super) fn is_child_of(&self, other: &Self) -> bool {
        self.starts_after(other) && self.prev_hash == Some(other.hash)
    }

    pub(super) fn invalidation(&self, previous_end: u64) -> Invalidation {
        Invalidation { network: self.network.clone(), numbers: self.start()..=self.end().max(previous_end) }
    }
}

pub(super) fn of_network<'a>(ranges: &'a [BlockRange], network: &str) -> Option<&'a BlockRange> {
    ranges.iter().find(|range| range.network == network)
}

pub(super) fn are_same(previous: &[BlockRange], incoming: &[BlockRange]) -> bool {
    incoming.iter().all(|range| of_network(previous, &range.network).is_some_and(|other| range.is_same(other)))
}

/// The value of the `amp-resume` header.
pub(super) fn cursor(ranges: &[BlockRange]) -> String {
    let entry = |range: &BlockRange| serde_json::json!({ "number": range.end(), "hash": range.hash });
    serde_json::json!(ranges.iter().map(|range| (&range.network, entry(range))).collect::<BTreeMap<_, _>>()).to_string()
}

/// Checks that `incoming` may come after `previous`, and returns the blocks that it takes back.
pub(super) fn compare(previous: &[BlockRange], incoming: &[BlockRange]) -> Result<Vec<Invalidation>, Violation> {
    if !previous.is_empty() && previous.len() != incoming.len() {
        return Err(Violation::NetworksChanged);
    }
    let mut invalidation = Vec::new();
    for (index, range) in incoming.iter().enumerate() {
        let (network, start) = (range.network.clone(), range.start());
        if range.numbers.is_empty() || (start == 0) != range.parent().is_none() {
            return Err(Violation::InvalidRange { network, start });
        }
        if of_network(&incoming[..index], &network).is_some() {
            return Err(Violation::NetworksChanged);
        }
        match of_network(previous, &network) {
            None if previous.is_empty() => {}
            None => return Err(Violation::NetworksChanged),
            Some(last) if range.is_same(last) || range.is_child_of(last) => {}
            Some(last) if range.starts_after(last) => return Err(Violation::HashMismatch { network, block: start }),
            Some(last) if start > last.end() => {
                return Err(Violation::Gap { network, expected: last.end() + 1, found: start });
            }
            Some(last) if range.prev_hash == Some(last.hash) => return Err(Violation::InvalidReorg { network, start }),
            Some(last) => invalidation.push(range.invalidation(last.end())),
        }
    }
    Ok(invalidation)
}

impl fmt::Display for BlockHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0x")?;
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BlockHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for BlockHash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for BlockHash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let hex = Hex::new(text.trim_prefix("0x").as_bytes()).ok();
        let bytes = hex.and_then(|hex| hex.decode().collect::<Vec<_>>().try_into().ok());
        bytes.map(Self).ok_or_else(|| serde::de::Error::custom("a block's hash has 64 hex digits"))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A hash of 0 is the one before the first block.
    pub fn range(numbers: RangeInclusive<u64>, parent: u8, hash: u8) -> BlockRange {
        let (hash, prev_hash) = (BlockHash([hash; 32]), Some(BlockHash([parent; 32])));
        BlockRange { network: "net".into(), numbers, hash, prev_hash, timestamp: None }
    }

    #[test]
    fn each_way_of_following_a_range_is_told_apart() {
        let (last, network) = (range(10..=12, 9, 12), || "net".to_owned());
        let taken_back = |numbers| Ok(vec![Invalidation { network: network(), numbers }]);
        for (next, expected) in [
            (BlockRange { timestamp: Some(1), ..last.clone() }, Ok(vec![])),
            (range(13..=13, 12, 13), Ok(vec![])),
            (range(13..=13, 99, 13), Err(Violation::HashMismatch { network: network(), block: 13 })),
            (range(14..=14, 13, 14), Err(Violation::Gap { network: network(), expected: 13, found: 14 })),
            (range(12..=13, 12, 13), Err(Violation::InvalidReorg { network: network(), start: 12 })),
            (range(11..=11, 10, 99), taken_back(11..=12)),
            (range(10..=12, 9, 99), taken_back(10..=12)),
            (range(0..=20, 0, 99), taken_back(0..=20)),
            (BlockRange { prev_hash: None, ..range(0..=1, 0, 99) }, taken_back(0..=12)),
            (range(0..=20, 1, 99), Err(Violation::InvalidRange { network: network(), start: 0 })),
            (range(13..=13, 0, 13), Err(Violation::InvalidRange { network: network(), start: 13 })),
            (
                range(RangeInclusive::new(13, 12), 12, 13),
                Err(Violation::InvalidRange { network: network(), start: 13 }),
            ),
            (BlockRange { network: "other".into(), ..last.clone() }, Err(Violation::NetworksChanged)),
        ] {
            assert_eq!(compare(std::slice::from_ref(&last), std::slice::from_ref(&next)), expected, "{next:?}");
        }
    }

    #[test]
    fn networks_are_followed_each_on_its_own() {
        let other = |range| BlockRange { network: "other".into(), ..range };
        let previous = [range(1..=2, 1, 2), other(range(7..=8, 6, 8))];
        let invalidation = compare(&previous, &[other(range(8..=9, 7, 99)), range(3..=3, 2, 3)]).unwrap();
        assert_eq!(invalidation, [Invalidation { network: "other".into(), numbers: 8..=9 }]);
        assert_eq!(compare(&previous, &previous[..1]), Err(Violation::NetworksChanged));
        assert_eq!(compare(&[], &[range(1..=2, 1, 2), range(1..=2, 1, 2)]), Err(Violation::NetworksChanged));
    }

    #[test]
    fn the_cursor_names_the_last_block() {
        let expected = serde_json::json!({ "net": { "number": 12, "hash": format!("0x{}", "ab".repeat(32)) } });
        assert_eq!(serde_json::from_str::<serde_json::Value>(&cursor(&[range(10..=12, 9, 0xab)])).unwrap(), expected);
    }
}
