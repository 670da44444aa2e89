//! What a comparison says, to people and as JSON. It shows keys as the sink has them, and no other value.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::Serialize;

use super::record::FOREIGN;
use super::spill::Place;
use crate::wording::counted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mismatch {
    Missing,
    Extra,
    Differing,
}

pub struct Difference {
    pub mismatch: Mismatch,
    pub key: Box<[u8]>,
    /// Indexes into the sink's view of the table.
    pub columns: Vec<usize>,
    /// Of the key's last record.
    pub place: Option<Place>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Equal,
    #[default]
    Unverified,
    Different,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub source: String,
    pub sink: String,
    /// `None` where a whole sink cannot be verified.
    pub table: Option<String>,
    pub topic: Option<String>,
    pub verdict: Verdict,
    pub rows: u64,
    pub records: u64,
    pub missing: u64,
    pub extra: u64,
    pub differing: u64,
    pub undecided: u64,
    /// Rows that have no record, in a topic that need not have all.
    pub unsent: u64,
    /// Rows of which not every column could be compared.
    pub partial: u64,
    /// Keys that differed before the repair, and no longer do.
    pub repaired: u64,
    pub notes: Vec<String>,
    pub keys: Vec<KeyReport>,
}

#[derive(Serialize)]
pub struct KeyReport {
    kind: Mismatch,
    confirmed: bool,
    /// `None` if it is not one of the table's, or could be a hidden value.
    key: Option<Box<serde_json::value::RawValue>>,
    columns: Vec<String>,
    partition: Option<u32>,
    offset: Option<i64>,
}

impl KeyReport {
    /// With `is_disguised`, only a key that a row has is known to be in its disguise.
    pub(super) fn new(difference: &Difference, confirmed: bool, names: &[&str], is_disguised: bool) -> Self {
        let Difference { mismatch, key, columns, place } = difference;
        let is_secret = key[0] == FOREIGN || (is_disguised && *mismatch == Mismatch::Extra);
        Self {
            kind: *mismatch,
            confirmed,
            key: serde_json::from_slice(key).ok().filter(|_| !is_secret),
            columns: columns.iter().map(|&column| names[column].to_owned()).collect(),
            partition: place.map(|place| place.partition),
            offset: place.map(|place| place.offset),
        }
    }
}

impl fmt::Display for KeyReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = format!("{:?}{}", self.kind, if self.confirmed { "" } else { "?" }).to_lowercase();
        write!(f, "{kind:<10} {}", self.key.as_ref().map_or("(key not shown)", |key| key.get()))?;
        if !self.columns.is_empty() {
            write!(f, " in {}", self.columns.join(", "))?;
        }
        match self.partition.zip(self.offset) {
            Some((partition, offset)) => write!(f, " (partition {partition}, offset {offset})"),
            None => Ok(()),
        }
    }
}

impl Report {
    pub fn subject(&self) -> String {
        let table = self.table.as_ref().map(|table| format!("{table} in ")).unwrap_or_default();
        format!("{table}sink {}", self.sink)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<10} {}", format!("{:?}", self.verdict).to_lowercase(), self.subject())?;
        if self.verdict != Verdict::Unverified || self.rows + self.records > 0 {
            write!(f, ": {}, {}", counted(self.rows, "row"), counted(self.records, "record"))?;
        }
        let differences = [self.missing, self.extra, self.differing, self.undecided];
        let counts = differences.into_iter().chain([self.repaired]);
        for (count, name) in counts.zip(["missing", "extra", "differing", "undecided", "repaired"]) {
            if count > 0 {
                write!(f, ", {count} {name}")?;
            }
        }
        self.keys.iter().try_for_each(|key| write!(f, "\n{key}"))?;
        match differences.iter().sum::<u64>() - self.keys.len() as u64 {
            0 => {}
            more => write!(f, "\nand {more} more, which --max-keys lists")?,
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

/// Of one table that is being compared.
#[derive(Default)]
pub struct Progress {
    pub subject: String,
    pub(super) stage: Mutex<String>,
    pub(super) rows: AtomicU64,
    pub(super) records: AtomicU64,
    /// How many offsets the topic spans.
    pub(super) offsets: AtomicU64,
}

impl Progress {
    pub(super) fn enter(&self, stage: impl Into<String>) {
        *self.stage.lock() = stage.into();
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, records, offsets] = [&self.rows, &self.records, &self.offsets].map(|count| count.load(Relaxed));
        let (rows, offsets) = (counted(rows, "row"), counted(offsets, "record"));
        write!(f, "{}: {}; {rows}, {records} of up to {offsets}", self.subject, self.stage.lock())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_of_a_kind_is_singular() {
        let report = super::Report { rows: 1, records: 1, ..Default::default() }.to_string();
        assert!(report.ends_with(": 1 row, 1 record"), "{report}");
    }
}
