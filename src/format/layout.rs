//! What the feldera and pgoutput formats share. Both can say in one event that an update changed the key.

use wakeline_actors::format::{Encoder, Records, Undeliverable};
use wakeline_actors::model::{Event, Operation, Row, Table, ValueType};

use super::signature;

/// What the sink makes of records.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub writes_keys: bool,
    /// A changed key's delete and insert are written as one update, which no batch's end can then split.
    /// That needs both halves, in one order.
    pub joins_key_changes: bool,
}

impl Layout {
    pub(super) fn key_signature(self, table: &Table, spelling: impl Fn(&ValueType) -> String) -> String {
        if self.writes_keys { signature::of_key(table, spelling) } else { String::new() }
    }
}

/// Of a value that is written as the database's text.
pub(super) fn text_spelling(value_type: &ValueType) -> String {
    format!("text of {}", super::native::types::spelling(value_type))
}

pub(super) enum Change<'a> {
    Insert(Row<'a>),
    Update(Option<Row<'a>>, Row<'a>),
    Delete(Row<'a>),
    /// It has no row, or its other half speaks for it.
    None,
}

impl<'a> Change<'a> {
    #[inline]
    pub fn of(event: Event<'a>, joins_key_changes: bool) -> Self {
        match (event.before(), event.after(), event.counterpart().filter(|_| joins_key_changes)) {
            (old, Some(new), None) if event.operation() == Operation::Update => Self::Update(old, new),
            (_, Some(new), None) => Self::Insert(new),
            (_, Some(new), old) => Self::Update(old, new),
            (Some(old), None, None) => Self::Delete(old),
            _ => Self::None,
        }
    }
}

/// For a table whose events are left out.
pub struct Silent;

impl Encoder for Silent {
    fn encode(&mut self, _event: Event<'_>, _out: &mut Records) -> Result<(), Undeliverable> {
        Ok(())
    }
}
