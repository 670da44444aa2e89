//! The SQL that finds a bound of a table's key, and the rows between two.

use std::ops::Range;

use super::layout::Bound;
use crate::source::mysql::schema::{ColumnDefinition, Kind};
use crate::source::mysql::wire::{Row, hex, quote_name, quote_text};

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
