use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use arrow_array::RecordBatch;
use serde_json::{Value, json};

use super::NETWORK;

const FIRST_BLOCK: u64 = 100;
const FIRST_PARENT: Hash = [0xee; 32];

pub type Hash = [u8; 32];

#[derive(Clone)]
pub struct Block {
    pub number: u64,
    pub hash: Hash,
    pub parent: Hash,
    pub timestamp: u64,
    pub rows: RecordBatch,
}

/// A block's number, and its hash in hex.
pub type Cursor = (u64, String);

#[derive(Default)]
pub struct Chain {
    canonical: Vec<Block>,
    /// Of every block that was ever mined.
    parents: HashMap<String, String>,
}

impl Chain {
    pub fn blocks(&self) -> &[Block] {
        &self.canonical
    }

    pub fn push(&mut self, rows: impl FnOnce(u64, Hash) -> RecordBatch) {
        let (number, mut hash) = (FIRST_BLOCK + self.canonical.len() as u64, [0; 32]);
        fastrand::Rng::with_seed(self.parents.len() as u64).fill(&mut hash);
        let parent = self.canonical.last().map_or(FIRST_PARENT, |block| block.hash);
        self.parents.insert(hex(&hash), hex(&parent));
        let timestamp = UNIX_EPOCH.elapsed().unwrap().as_secs();
        self.canonical.push(Block { number, hash, parent, timestamp, rows: rows(number, hash) });
    }

    pub fn take_back(&mut self, depth: usize) {
        self.canonical.truncate(self.canonical.len() - depth);
    }

    /// From the block behind the cursor; from the lowest orphan of its fork; or, if that cannot be told, from its number.
    pub fn behind(&self, cursor: Option<&Cursor>, remembers_orphans: bool) -> &[Block] {
        let Some((number, hash)) = cursor else { return &self.canonical };
        let (mut length, mut hash) = ((number + 1).saturating_sub(FIRST_BLOCK) as usize, hash);
        while length > 0 && self.canonical.get(length - 1).is_none_or(|block| hex(&block.hash) != *hash) {
            length -= 1;
            match self.parents.get(hash).filter(|_| remembers_orphans) {
                Some(parent) => hash = parent,
                None => break,
            }
        }
        self.canonical.get(length..).unwrap_or_default()
    }
}

pub fn metadata(blocks: &[Block], is_complete: bool) -> Value {
    let (first, last) = (&blocks[0], &blocks[blocks.len() - 1]);
    let range = json!({
        "network": NETWORK,
        "numbers": { "start": first.number, "end": last.number },
        "hash": hex(&last.hash),
        "prev_hash": hex(&first.parent),
        "timestamp": last.timestamp,
    });
    json!({ "ranges": [range], "ranges_complete": is_complete })
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold("0x".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}
