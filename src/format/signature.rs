//! What decides the bytes of a table's keys.
//!
//! Signatures are stored, so a change to any word here or in a format's spellings would read as a changed key.

use wakeline_actors::model::{Column, Table, ValueType};

use super::json;

/// Each key column's name and spelling. Two types have one spelling if their equal values are written alike.
pub fn of_key(table: &Table, spelling: impl Fn(&ValueType) -> String) -> String {
    let describe = |column: &Column| {
        format!("{}: {}{}", json::string(&column.name), spelling(&column.value_type), peculiarity(column))
    };
    table.key.iter().map(|&column| describe(&table.columns[column])).collect::<Vec<_>>().join(", ")
}

/// `character(n)` is padded to its length, and a cast of `inet` to text adds the mask.
fn peculiarity(column: &Column) -> String {
    let is_peculiar = ["character(", "inet"].iter().any(|name| column.sql_type.starts_with(name));
    if is_peculiar && !column.sql_type.contains('.') { format!(" of {}", column.sql_type) } else { String::new() }
}

/// Of a decimal or money as a string, which is padded to its scale. Without a scale it is the database's text.
pub fn decimal_string(value_type: &ValueType) -> String {
    match value_type {
        ValueType::Decimal(Some(size)) => format!("decimal string of scale {}", size.scale.max(0)),
        ValueType::Money { scale } => format!("decimal string of scale {scale}"),
        _ => "string".into(),
    }
}
