//! Reads a record in the native format, as `docs/formats.md` describes it.

use std::collections::HashMap;

use serde::Deserialize;
use wakeline_services::Record;

use crate::tables::{Row, Table};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Snapshot,
    #[serde(skip)]
    Tombstone,
    /// Nothing that the tellers do explains it, or it cannot be read.
    #[serde(skip)]
    Unexpected,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub partition: i32,
    pub offset: i64,
    pub at_ms: i64,
    /// 0, which no row has, if it cannot be read.
    pub key: i64,
    pub id: String,
    pub operation: Operation,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    event_id: String,
    operation_type: Operation,
    #[serde(borrow)]
    before_image: Option<HashMap<&'a str, i64>>,
    after_image: Option<HashMap<&'a str, i64>>,
}

impl Event {
    pub fn read(table: Table, record: &Record) -> Self {
        let tombstone = Self {
            partition: record.partition,
            offset: record.offset,
            at_ms: record.timestamp_ms.unwrap_or(0),
            key: key_of(record.key.as_deref()).unwrap_or(0),
            id: String::new(),
            operation: Operation::Tombstone,
            before: None,
            after: None,
        };
        let Some(value) = &record.value else { return tombstone };
        let Ok(envelope) = serde_json::from_slice::<Envelope>(value) else {
            return Self { operation: Operation::Unexpected, id: String::from_utf8_lossy(value).into(), ..tombstone };
        };
        // A row that lacks a column comes out short, and so equals no true row.
        let row =
            |image: HashMap<&str, i64>| table.columns().iter().filter_map(|name| image.get(name).copied()).collect();
        let (before, after) = (envelope.before_image.map(row), envelope.after_image.map(row));
        Self { id: envelope.event_id, operation: envelope.operation_type, before, after, ..tombstone }
    }
}

pub fn key_of(key: Option<&[u8]>) -> Option<i64> {
    #[derive(Deserialize)]
    struct Key {
        id: i64,
    }
    serde_json::from_slice::<Key>(key?).ok().map(|key| key.id)
}
