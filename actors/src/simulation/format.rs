//! A format whose records the simulation can read back.

use std::fmt;
use std::sync::Arc;

use super::database::{NO_KEY, table_index};
use crate::format::{Encoder, Format, Placement, Record, Records, Undeliverable};
use crate::model::{Cell, Event, Operation, Table};

/// What one record says.
#[derive(Clone, PartialEq)]
pub struct Delivery {
    pub id: String,
    pub operation: Operation,
    /// `None` for a side stream.
    pub table: Option<usize>,
    /// [`NO_KEY`] if it has none. For a gap in one table, that table.
    pub key: u64,
    pub stamp: u64,
    pub is_synthetic: bool,
}

impl Delivery {
    pub fn of(event: Event<'_>) -> Self {
        let (table, position) = (table_index(event.table()), event.position());
        let number = |column| match event.keyed_row().filter(|_| table.is_some())?.cell(column) {
            Cell::Value(text) => std::str::from_utf8(text).ok()?.parse().ok(),
            _ => None,
        };
        let gapped = || match event.after().filter(|_| event.operation() == Operation::Gap)?.cell(1) {
            Cell::Value(&[.., digit]) => Some((digit - b'0').into()),
            _ => None,
        };
        Self {
            id: event.id(),
            operation: event.operation(),
            table,
            key: number(0).or_else(gapped).unwrap_or(NO_KEY),
            stamp: number(1).unwrap_or(position.offset),
            is_synthetic: event.transaction().synthetic,
        }
    }

    pub fn is_same_change(&self, other: &Self) -> bool {
        self.stamp == other.stamp && (self.operation, self.table, self.key) == (other.operation, other.table, other.key)
    }

    /// For a gap, its table. `None` if it is in the whole log.
    pub fn gapped(&self) -> Option<usize> {
        (self.key != NO_KEY).then_some(self.key as usize)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.operation as u8, self.table.map_or(u8::MAX, |table| table as u8), self.is_synthetic.into()]);
        [self.key, self.stamp].iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()));
        out.extend_from_slice(self.id.as_bytes());
    }

    pub fn read(records: &Records, record: &Record) -> Self {
        let bytes = records.slice(record.value.as_ref().expect("it writes no tombstones"));
        let number = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().expect("it was written whole"));
        Self {
            id: String::from_utf8_lossy(&bytes[19..]).into_owned(),
            operation: Operation::ALL[bytes[0] as usize],
            table: (bytes[1] != u8::MAX).then_some(bytes[1].into()),
            key: number(3),
            stamp: number(11),
            is_synthetic: bytes[2] == 1,
        }
    }

    pub fn read_all(records: &Records) -> Vec<Self> {
        records.records.iter().map(|record| Self::read(records, record)).collect()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = self.operation.name();
        match self.table {
            Some(table) if self.key == NO_KEY => write!(f, "{operation} t{table} at {}", self.stamp),
            None if self.key != NO_KEY => write!(f, "{operation} t{}", self.key),
            Some(table) => write!(f, "{operation} t{table}[{}]={}", self.key, self.stamp),
            None => write!(f, "{operation} {}", self.id.trim_start_matches('0')),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Plain {
    pub marks_transactions: bool,
}

impl Format for Plain {
    fn encoder(&self, _: &Arc<Table>, _: &[u32]) -> Box<dyn Encoder> {
        Box::new(*self)
    }

    fn key_signature(&self, _: &Table) -> String {
        String::new()
    }

    fn marks_transactions(&self) -> bool {
        self.marks_transactions
    }
}

impl Encoder for Plain {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let start = out.bytes.len();
        Delivery::of(event).write(&mut out.bytes);
        let value = Some(start..out.bytes.len());
        out.records.push(Record { key: None, value, headers: 0..0, placement: Placement::ByKey });
        Ok(())
    }
}
