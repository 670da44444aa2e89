//! The change model that every source produces and every format reads.

mod batch;
mod codec;
mod position;
mod table;

pub use batch::{Batch, Cell, Change, Event, Operation, Origin, Row, RowId, Transaction};
pub use position::Position;
pub use table::{Column, DecimalSize, Table, TableKind, TableName, ValueType};

/// Microseconds since the Unix epoch, the unit of every time in the model.
pub fn now_us() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64)
}
