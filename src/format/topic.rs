//! Which topic a table goes to.

use std::collections::BTreeMap;

use wakeline_actors::model::TableName;

pub const MAX_LENGTH: usize = 249;

/// `<prefix>.<schema>.<table>`, unless `overrides` names another for `schema.table`.
pub fn name(prefix: &str, overrides: &BTreeMap<String, String>, table: &TableName) -> String {
    overrides.get(&table.to_string()).cloned().unwrap_or_else(|| sanitize(&format!("{prefix}.{table}")))
}

/// Turns each UTF-16 unit that Kafka refuses into `_`, as Debezium does.
pub fn sanitize(name: &str) -> String {
    let allowed = |character: &char| character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-');
    name.encode_utf16().map(|unit| char::from_u32(unit.into()).filter(allowed).unwrap_or('_')).collect()
}

pub fn is_valid(name: &str) -> bool {
    sanitize(name) == name && !matches!(name, "" | "." | "..") && name.len() <= MAX_LENGTH
}
