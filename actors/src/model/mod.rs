//! The change model that every source produces and every format reads.

mod batch;
mod change;
mod codec;
mod event;
mod position;
mod table;

use std::time::Duration;

pub use batch::Batch;
pub use change::{Cell, Change, Operation, Order, Origin, Place, RowId, Transaction};
pub use event::{Event, Row};
pub use position::Position;
pub use table::{Column, ColumnDefault, DecimalSize, Table, TableKind, TableName, ValueType};

use crate::runtime::host;

/// Microseconds since the Unix epoch, the unit of every time in the model.
pub fn now_us() -> i64 {
    host::since_epoch().as_micros() as i64
}

/// Zero for a time that another clock has put in the future.
pub(crate) fn age(time_us: i64) -> Duration {
    Duration::from_micros((now_us() - time_us).max(0) as u64)
}

/// A number above all that came before it, also in earlier runs, since it never falls behind the clock.
pub(crate) fn unique_id() -> u64 {
    host::count_from(now_us() as u64)
}
