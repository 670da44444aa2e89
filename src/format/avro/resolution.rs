//! Whether a reader's field gets the values that were written, unchanged.

use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};

use super::schema::{Field, Kind, Null, Schema};

/// Why `field` cannot be read from a row that was written with `written`.
pub fn obstacle(field: &Field, written: &[Field]) -> Option<String> {
    let Some(Field { schema: writer, .. }) = written.iter().find(|other| other.name == field.name) else {
        return field.default.is_none().then(|| "an Avro reader requires it, and the rows do not have it".into());
    };
    let reader = &field.schema;
    if reader == writer || (resolves(reader, writer) && keeps_values(reader, writer)) {
        None
    } else if reader.null == Null::Never && writer.null != Null::Never {
        Some("an Avro reader requires a value, and the rows may hold null".into())
    } else {
        Some(format!("an Avro reader of {} cannot read {}", describe(reader), describe(writer)))
    }
}

/// `Partial` means that some values would fail.
fn resolves(reader: &Schema, writer: &Schema) -> bool {
    match [reader, writer].map(|schema| apache_avro::Schema::parse_str(&schema.to_json())) {
        [Ok(reader), Ok(writer)] => matches!(SchemaCompatibility::can_read(&writer, &reader), Ok(Compatibility::Full)),
        _ => false,
    }
}

/// Avro itself would read days as microseconds, text as a decimal's bytes, and a long as the nearest float.
fn keeps_values(reader: &Schema, writer: &Schema) -> bool {
    match (&reader.kind, &writer.kind) {
        (Kind::Array(reader), Kind::Array(writer)) => keeps_values(reader, writer),
        // A library may turn a logical type into a value that it no longer takes for a string.
        (Kind::String, Kind::String) if reader.meaning.is_none() => !writer.is_logical(),
        _ if reader.meaning != writer.meaning => false,
        (Kind::Long | Kind::Double, Kind::Int) | (Kind::Double, Kind::Float) => true,
        (reader, writer) => reader == writer,
    }
}

fn describe(schema: &Schema) -> String {
    match &schema.kind {
        Kind::Array(items) => format!("an array of {}", describe(items)),
        kind => schema.meaning.clone().unwrap_or_else(|| kind.name().into()),
    }
}
