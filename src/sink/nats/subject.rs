//! Subjects: `<prefix>.<schema>.<table>.<op>`, always four tokens after a prefix of one.

use wakeline_actors::model::{Event, Operation, Table, TableKind};

use crate::format::labelled::Address;
use crate::format::layout::Layout;
use crate::format::topic;

/// `rows` is for the formats that write a snapshot's row as an insert, and may join a changed key's halves.
pub fn address(prefix: &str, table: &Table, rows: Option<Layout>) -> Address {
    let (as_rows, joins_key_changes) = (rows.is_some(), rows.is_some_and(|layout| layout.joins_key_changes));
    let (is_marker, base) = match table.kind {
        TableKind::Transactions => (true, format!("{prefix}.transactions.")),
        _ => (false, topic::escaped(prefix, &table.name) + "."),
    };
    Box::new(move |out, event: Event| {
        let operation = match event.operation() {
            Operation::Snapshot if as_rows => Operation::Insert,
            Operation::Insert if joins_key_changes && event.counterpart().is_some() => Operation::Update,
            operation => operation,
        };
        out.extend_from_slice(base.as_bytes());
        out.extend_from_slice(operation.name().as_bytes());
        if is_marker {
            out.extend_from_slice(b".event");
        }
    })
}
