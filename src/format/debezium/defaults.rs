//! The defaults that Debezium declares. With `include_schema` they are part of a key's bytes.

use wakeline_actors::model::{Column, ColumnDefault, ValueType};

use super::Options;
use super::connect::{Kind, Schema};

/// In a cell's form. Debezium leaves out the defaults of some types, and puts a zero in place of a call.
pub fn declared<'a>(column: &'a Column, schema: &Schema, options: &Options) -> Option<&'a str> {
    use ValueType::*;
    let is_plain_text =
        || ["text", "bpchar", "character"].contains(&column.sql_type.split([' ', '(']).next().unwrap_or(""));
    if options.is_mysql {
        return match (column.default.as_ref()?, &column.value_type) {
            (ColumnDefault::Constant(cell), _) => Some(cell),
            (ColumnDefault::Call, Timestamp { .. }) => Some("1970-01-01 00:00:00"),
            (ColumnDefault::Call, TimestampTz { .. }) => Some("1970-01-01 00:00:00+00"),
            (ColumnDefault::Call, _) => None,
        };
    }
    let zero = match column.value_type {
        _ if matches!(schema.kind, Kind::Struct(_)) || column.sql_type == "oid" => return None,
        Enum { .. } => None,
        // Only a built-in type's name has no schema, so this is a domain or an extension's type.
        _ if column.sql_type.contains('.') => return None,
        Bool => Some("f"),
        Int16 | Int32 | Int64 | UInt64 | Float32 | Float64 | Decimal(_) | Bits { .. } => Some("0"),
        Text if is_plain_text() => Some(""),
        Xml => Some(""),
        Json => Some("{}"),
        Uuid => Some("00000000-0000-0000-0000-000000000000"),
        Date => Some("1970-01-01"),
        Time { .. } => Some("00:00:00"),
        Timestamp { .. } => Some("1970-01-01 00:00:00"),
        TimestampTz { .. } => Some("1970-01-01 00:00:00+00"),
        Interval => Some("PT0S"),
        _ => return None,
    };
    match column.default.as_ref()? {
        ColumnDefault::Constant(cell) => Some(cell),
        ColumnDefault::Call => zero,
    }
}
