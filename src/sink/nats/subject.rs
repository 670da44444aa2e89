//! Subjects: `<prefix>.<schema>.<table>.<op>`, always four tokens after a prefix of one.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use wakeline_actors::model::{Event, Operation, Table, TableKind, TableName};

use crate::format::labelled::Address;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

/// All but the operation. Two tables never share one, and no name can add a token or a wildcard.
pub fn of_table(prefix: &str, table: &TableName) -> String {
    let schema = if table.schema.is_empty() { "_wakeline" } else { &table.schema };
    format!("{prefix}.{}.{}", utf8_percent_encode(schema, ESCAPED), utf8_percent_encode(&table.name, ESCAPED))
}

/// `as_rows` is for the formats that write a snapshot's row as an insert, and may join a changed key's halves.
pub fn address(prefix: &str, table: &Table, as_rows: bool, joins_key_changes: bool) -> Address {
    let (is_marker, base) = match table.kind {
        TableKind::Transactions => (true, format!("{prefix}.transactions.")),
        _ => (false, of_table(prefix, &table.name) + "."),
    };
    Box::new(move |out, event: Event| {
        let operation = match event.operation() {
            Operation::Snapshot if as_rows => Operation::Insert,
            Operation::Insert if as_rows && joins_key_changes && event.counterpart().is_some() => Operation::Update,
            operation => operation,
        };
        out.extend_from_slice(base.as_bytes());
        out.extend_from_slice(operation.name().as_bytes());
        if is_marker {
            out.extend_from_slice(b".event");
        }
    })
}
