//! Cuts a table into ranges of its key.
//!
//! Unit n is the keys above bound n, up to and including bound n + 1. The server alone compares keys, so the ranges
//! cover every row once whatever the collation, and a row changes its unit only with an event. Integer keys that lie
//! close together are cut by arithmetic. Otherwise each bound is found when it is first needed, by skipping rows from the
//! one before, and the job's notes keep those that edge its unread ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::source::mysql::schema::{ColumnDefinition, Kind};
use crate::source::mysql::wire::{Row, hex, quote_name, quote_text};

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
    pub unit_rows: u64,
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

pub struct Key(pub Vec<ColumnDefinition>);

impl Key {
    pub fn order(&self) -> String {
        self.0.iter().map(|column| quote_name(&column.name)).collect::<Vec<_>>().join(", ")
    }

    /// An ENUM sorts by its number, but would be compared with a string as text.
    pub fn selection(&self) -> String {
        let select = |column: &ColumnDefinition| match column.kind {
            Kind::Enum(_) | Kind::Set(_) | Kind::Bit(_) | Kind::Year => {
                format!("CAST({} AS UNSIGNED)", quote_name(&column.name))
            }
            Kind::Float | Kind::Double => format!("{} * 1e0", quote_name(&column.name)),
            _ => quote_name(&column.name),
        };
        self.0.iter().map(select).collect::<Vec<_>>().join(", ")
    }

    /// Of a row of [`Self::selection`].
    pub fn bound(&self, row: &Row) -> Bound {
        let literal = |(place, column): (usize, &ColumnDefinition)| match column.kind {
            Kind::Char(_) | Kind::VarChar(_) | Kind::Text(_) => {
                format!("_{} x'{}'", column.charset, hex(row.bytes(place).unwrap_or_default()))
            }
            Kind::Date
            | Kind::Time(_)
            | Kind::DateTime(_)
            | Kind::Timestamp(_)
            | Kind::Uuid
            | Kind::Inet4
            | Kind::Inet6 => quote_text(&row.text(place)),
            Kind::Float | Kind::Double if !row.text(place).contains('e') => format!("{}e0", row.text(place)),
            _ => row.text(place),
        };
        Bound::Key(self.0.iter().enumerate().map(literal).collect())
    }

    /// Spelled out, since the servers do not use an index to compare rows of values.
    pub fn condition(&self, range: &Range<Bound>) -> String {
        let compare = |literals: &[String], beyond: &str, last: &str| {
            self.0.iter().zip(literals).rev().fold(String::new(), |rest, (column, literal)| match rest.is_empty() {
                true => comparison(column, last, literal),
                false => {
                    let (name, first) = (quote_name(&column.name), comparison(column, beyond, literal));
                    format!("({first} OR {name} = {literal} AND {rest})")
                }
            })
        };
        match (&range.start, &range.end) {
            (Bound::End, _) | (_, Bound::Start) => "FALSE".into(),
            (Bound::Start, Bound::End) => "TRUE".into(),
            (Bound::Start, Bound::Key(upper)) => compare(upper, "<", "<="),
            (Bound::Key(lower), Bound::End) => compare(lower, ">", ">"),
            (Bound::Key(lower), Bound::Key(upper)) => {
                format!("{} AND {}", compare(lower, ">", ">"), compare(upper, "<", "<="))
            }
        }
    }
}

/// An index serves an ENUM only for equality, so a range of it is written as a list.
fn comparison(column: &ColumnDefinition, operator: &str, literal: &str) -> String {
    let name = quote_name(&column.name);
    let (Kind::Enum(labels), Ok(number)) = (&column.kind, literal.parse::<usize>()) else {
        return format!("{name} {operator} {literal}");
    };
    let numbers = match operator {
        ">" => number + 1..labels.texts.len() + 1,
        "<" => 0..number,
        _ => 0..number + 1,
    };
    match numbers.is_empty() {
        true => "FALSE".into(),
        false => format!("{name} IN ({})", numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(", ")),
    }
}
