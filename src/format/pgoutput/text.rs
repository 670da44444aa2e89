//! Lines for people. Control characters are escaped, so no value can pass for a line or act on the terminal.

use std::fmt::{self, Display, Write};

use wakeline_actors::model::{Cell, Row, Table};

use super::{Message, append, columns, lsn, timestamp};

pub fn write(out: &mut Vec<u8>, table: &Table, message: Message) {
    let (schema, name, id) = (printable(&table.name.schema), printable(&table.name.name), table.id);
    let mut change = |verb: &str, old: Option<Row>, new: Option<Row>| {
        append(out, format_args!("{verb} {schema}.{name} (ID: {id})"));
        for (heading, row) in [("Old", old), ("New", new)] {
            if let Some(row) = row {
                append(out, format_args!("\n  {heading} values:"));
                write_values(out, table, row);
            }
        }
    };
    match message {
        Message::Insert(new) => change("INSERT into", None, Some(new)),
        Message::Update(old, new) => change("UPDATE", old, Some(new)),
        Message::Delete(old) => change("DELETE from", Some(old), None),
        Message::Truncate => change("TRUNCATE", None, None),
        Message::Begin(it) => {
            append(out, format_args!("BEGIN [LSN: {}, XID: {}, Time: {}]", lsn(it), it.id, timestamp(it)))
        }
        Message::Commit(it) => append(out, format_args!("COMMIT [LSN: {}, Time: {}]", lsn(it), timestamp(it))),
        Message::Relation => {
            append(out, format_args!("RELATION [{schema}.{name} (ID: {id})]\n  Columns:"));
            for (name, type_id, flags) in columns(table) {
                append(out, format_args!("\n    - {} (type_id: {type_id}, flags: {flags})", printable(name)));
            }
        }
        Message::Side(kind, row) => {
            out.extend(kind.to_uppercase().bytes());
            write_values(out, table, row);
        }
    }
}

fn write_values(out: &mut Vec<u8>, table: &Table, row: Row) {
    for (index, column) in table.columns.iter().enumerate() {
        let value = match row.cell(index) {
            Cell::Value(text) => String::from_utf8_lossy(text),
            Cell::Null => "NULL".into(),
            Cell::Absent => continue,
        };
        append(out, format_args!("\n    {}: {}", printable(&column.name), printable(&value)));
    }
}

fn printable(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|it| if it.is_control() { it.escape_default().fmt(f) } else { f.write_char(it) })
    })
}
