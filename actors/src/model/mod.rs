//! The change model that every source produces and every format reads.

mod batch;
mod codec;
mod position;
mod table;

pub use batch::{Batch, Cell, Change, Event, Operation, Order, Origin, Place, Row, RowId, Transaction};
pub use position::Position;
pub use table::{Column, ColumnDefault, DecimalSize, Table, TableKind, TableName, ValueType};

/// Microseconds since the Unix epoch, the unit of every time in the model.
pub fn now_us() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64)
}

/// A number above all that came before it, also in earlier runs, since it never falls behind the clock.
pub(crate) fn unique_id() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_max(now_us() as u64, Relaxed);
    LAST.fetch_add(1, Relaxed)
}
