//! Positions, and what it takes to read on from one.
//!
//! A position is a file's number above its offset. On another server the numbers are shifted past all that went before,
//! so positions only ever rise, and a cursor never needs translating. What carries over between servers is in the
//! [`Mark`] that is stored with each cursor: the GTIDs that lie behind it, and the count that event ids are made of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::gtid::GtidSet;

/// A file ends with the transaction that takes it past 1 GiB, so this allows for one of 255 GiB.
const OFFSET_BITS: u32 = 38;
/// More files than a reader can be ahead of its cursors.
const FILES_BETWEEN_SERVERS: u64 = 4096;
pub const FIRST_OFFSET: u64 = 4;

pub const fn offset_of(position: u64) -> u64 {
    position & ((1 << OFFSET_BITS) - 1)
}

/// How one server's files are named and numbered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Numbering {
    stem: String,
    shift: i64,
}

fn split(file: &str) -> Option<(&str, i64)> {
    let (stem, number) = file.rsplit_once('.')?;
    Some((stem, number.parse::<u32>().ok()?.into()))
}

impl Numbering {
    /// Puts `file` and all after it beyond the position `past`, of another log. 0 keeps the files' own numbers.
    pub fn starting(file: &str, past: u64) -> Self {
        let (stem, number) = split(file).unwrap_or((file, 0));
        let first = match past {
            0 if number < 1 << 24 => number,
            _ => ((past >> OFFSET_BITS) + FILES_BETWEEN_SERVERS) as i64,
        };
        Self { stem: stem.to_owned(), shift: first - number }
    }

    pub fn position(&self, file: &str, offset: u64) -> Result<u64, Fault> {
        let slot =
            split(file).filter(|(stem, _)| *stem == self.stem).and_then(|(_, number)| number.checked_add(self.shift));
        let slot = slot.filter(|slot| (0..1 << (64 - OFFSET_BITS)).contains(slot) && offset == offset_of(offset));
        slot.map(|slot| (slot as u64) << OFFSET_BITS | offset).ok_or_else(|| {
            Fault::transient(format!(
                "the binlog goes on at {file}:{offset}, which does not follow on from {}.*",
                self.stem
            ))
        })
    }

    pub fn file(&self, position: u64) -> String {
        format!("{}.{:06}", self.stem, ((position >> OFFSET_BITS) as i64).saturating_sub(self.shift).max(0))
    }

    /// Of what [`parse_position`] gave.
    pub fn shifted(&self, parsed: u64) -> u64 {
        parsed.wrapping_add_signed(self.shift << OFFSET_BITS)
    }
}

pub fn parse_position(text: &str) -> Result<u64, Fault> {
    let parsed = text.rsplit_once(':').and_then(|(file, offset)| {
        let numbering = Numbering { stem: split(file)?.0.to_owned(), shift: 0 };
        numbering.position(file, offset.parse().ok()?).ok()
    });
    parsed.ok_or_else(|| Fault::definite("a binlog position is a file and an offset, like binlog.000042:157"))
}

/// The server's files as they were last listed.
#[derive(Default)]
pub struct Files {
    pub numbering: Numbering,
    /// Where each ends.
    pub ends: Vec<u64>,
}

impl Files {
    pub fn show(&self, position: u64) -> String {
        format!("{}:{}", self.numbering.file(position), offset_of(position))
    }

    pub fn distance(&self, from: u64, to: u64) -> u64 {
        let file = |position: u64| position >> OFFSET_BITS;
        let whole = self.ends.iter().filter(|&&end| (file(from)..file(to)).contains(&file(end)));
        let bytes = whole.map(|&end| offset_of(end)).sum::<u64>() + offset_of(to);
        if from < to { bytes.saturating_sub(offset_of(from)) } else { 0 }
    }
}

/// A place between two transactions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    pub position: u64,
    pub server: String,
    pub numbering: Numbering,
    /// When and by whom its file was begun, which tells it from a namesake.
    pub stamp: (u32, u32),
    /// Of every transaction before it.
    pub gtids: GtidSet,
    /// Whether the last transaction had one, so that they can be trusted to find this place on another server.
    pub has_gtids: bool,
    /// The next transaction's number in event ids. A replica that has the same transactions gives them the same.
    pub serial: u64,
    /// Up to here this server's log may hold transactions that came from the last one, so it is read by GTID.
    pub overlap_end: u64,
    /// An XA transaction that was prepared before capture began is in the snapshot if it commits before this.
    pub first_settled: u64,
    pub prepared: Vec<Prepared>,
}

/// An XA transaction whose rows wait in the notebook for its outcome.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prepared {
    pub xid: String,
    /// Where it was prepared.
    pub position: u64,
    pub batches: u64,
    /// The first and last run of each part that was rolled back to a savepoint.
    pub undone: Vec<(u32, u32)>,
    /// Changes of it that could not be read.
    pub gaps: Vec<(TableName, String)>,
    /// Its rows were stored, and are not here.
    #[serde(default)]
    pub is_lost: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memo {
    /// Where the last session started. The notebook reaches no further back.
    pub start: Mark,
    /// The config's choice of tables.
    pub selection: String,
    /// By database and table, where its capture began.
    pub captured: BTreeMap<String, BTreeMap<String, u64>>,
}

pub fn to_json(state: &impl Serialize) -> String {
    serde_json::to_string(state).expect("state is plain data")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_rise_past_4_gib_and_onto_another_server() {
        let first = Numbering::starting("binlog.000900", 0);
        let places = [("binlog.000900", 4), ("binlog.000900", 5 << 30), ("binlog.000901", 4)];
        let [start, large, next] = places.map(|(file, offset)| first.position(file, offset).unwrap());
        let second = Numbering::starting("replica-bin.000001", next);
        let promoted = second.position("replica-bin.000001", 4).unwrap();
        assert!([start, large, next, promoted].is_sorted());
        assert_eq!(second.shifted(parse_position("replica-bin.000001:4").unwrap()), promoted);

        let files = Files { numbering: first, ends: vec![large + 100, next + 50] };
        assert_eq!(files.show(large), "binlog.000900:5368709120");
        assert_eq!(
            [files.distance(large, next), files.distance(next, next + 7), files.distance(next, large)],
            [104, 7, 0]
        );
    }
}
