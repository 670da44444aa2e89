//! Cuts a table into ranges of its key.
//!
//! Unit n is the keys above bound n, up to and including bound n + 1. The server alone compares keys, so the ranges
//! cover every row once whatever the collation, and a row changes its unit only with an event. Integer keys that lie
//! close together are cut by arithmetic. Otherwise each bound is found when it is first needed, by skipping rows from the
//! one before, and the job's notes keep those that edge its unread ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

const UNIT_BYTES: u64 = 16 * 1024;
const MAX_UNIT_ROWS: u64 = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bound {
    Start,
    /// A literal for each of the key's columns.
    Key(Vec<String>),
    End,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// Of the key's columns, types and collations, which decide its order.
    pub signature: u32,
    unit_rows: u64,
    /// The least and the greatest key, as text, if it is cut by arithmetic.
    dense: Option<(String, String)>,
    /// Where each part ends. One is added whenever the rows outlast the estimate.
    ends: Vec<u64>,
    bounds: BTreeMap<u64, Bound>,
}

impl Layout {
    /// `rows` and `row_bytes` are the server's estimates. `extremes` are those of a key that is one integer.
    pub fn new(signature: u32, rows: u64, row_bytes: u64, extremes: Option<(i128, i128)>) -> Self {
        let unit_rows = (UNIT_BYTES / row_bytes.max(1)).clamp(1, MAX_UNIT_ROWS);
        let dense = extremes.filter(|(least, most)| most - least < 8 * i128::from(rows) + 10_000);
        let length =
            dense.map_or(rows + rows / 8 + 16 * unit_rows, |(least, most)| (most - least) as u64) / unit_rows + 1;
        let dense = dense.map(|(least, most)| (least.to_string(), most.to_string()));
        Self { signature, unit_rows, dense, ends: vec![length], bounds: [(0, Bound::Start)].into() }
    }

    /// For a table that is read in one piece.
    pub fn whole() -> Self {
        let bounds = [(0, Bound::Start), (1, Bound::End)].into();
        Self { signature: 0, unit_rows: 1, dense: None, ends: vec![1], bounds }
    }

    /// Each part's name and units. Names sort as the parts do.
    pub fn parts(&self) -> impl Iterator<Item = (String, Range<u64>)> {
        let starts = std::iter::once(0).chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| (format!("{:08x} from {start:016x}", self.signature), start..end))
    }

    /// Counts a part's units from the table's start.
    pub fn in_table(&self, part: &str, units: &Range<u64>) -> Option<Range<u64>> {
        let (_, whole) = self.parts().find(|(name, _)| name == part)?;
        Some(whole.start + units.start..whole.start + units.end)
    }

    pub fn for_notes(&self, unread: &[(&String, &Range<u64>)]) -> Self {
        let ranges = unread.iter().filter_map(|(part, units)| self.in_table(part, units));
        let edges = ranges.flat_map(|units| [units.start, units.end]).chain([0]);
        let bounds = edges.filter_map(|edge| Some((edge, self.bounds.get(&edge)?.clone()))).collect();
        Self { bounds, dense: self.dense.clone(), ends: self.ends.clone(), ..*self }
    }

    /// The bound, or else the known ones around it and how many rows lie between the first of them and it.
    pub fn bound(&self, unit: u64) -> Result<Bound, (Range<Bound>, u64)> {
        if let Some((Ok(least), Ok(most))) =
            self.dense.as_ref().map(|(least, most)| (least.parse::<i128>(), most.parse()))
        {
            let key = (least - 1 + i128::from(unit * self.unit_rows)).min(most);
            return Ok(if unit == 0 { Bound::Start } else { Bound::Key(vec![key.to_string()]) });
        }
        let (&before, lower) = self.bounds.range(..=unit).next_back().unwrap_or((&0, &Bound::Start));
        if before == unit || *lower == Bound::End {
            return Ok(lower.clone());
        }
        let upper = self.bounds.range(unit..).next().map_or(Bound::End, |(_, upper)| upper.clone());
        Err((lower.clone()..upper, (unit - before) * self.unit_rows))
    }

    pub fn set_bound(&mut self, unit: u64, bound: Bound) {
        if self.dense.is_none() {
            if bound != Bound::End && self.ends.last() == Some(&unit) {
                self.ends.push(unit * 4);
            }
            self.bounds.insert(unit, bound);
        }
    }
}
