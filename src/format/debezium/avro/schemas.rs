//! The Avro schema that Confluent's converter derives from a Connect schema.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::format::avro::schema::{self, Field, Kind, Null, Schema};
use crate::format::debezium::connect;
use crate::format::json;

const CONNECT_TYPES: &str = "org.apache.kafka.connect.data.";
/// What the converter declares for a decimal that has no precision, as money has none.
const DEFAULT_PRECISION: i32 = 64;

pub fn field(name: &str, connect: &connect::Schema) -> Field {
    let field = Field::new(name, convert(connect));
    Field { default: default(connect).or(field.default), ..field }
}

pub fn convert(connect: &connect::Schema) -> Schema {
    let mut schema = Schema::from(kind(connect));
    let default = default(connect);
    if connect.optional {
        schema.null = if default.is_some() { Null::Second } else { Null::First };
    }
    let mut logical_type = match connect.name.as_deref().and_then(|name| name.strip_prefix(CONNECT_TYPES)) {
        Some("Date") => Some("date"),
        Some("Time") => Some("time-millis"),
        Some("Timestamp") => Some("timestamp-millis"),
        _ => None,
    };
    schema.meaning = connect.name.clone();
    let number = |name| connect.parameter_value(name).and_then(|value| value.parse::<i32>().ok());
    if let Some(scale) = number("scale") {
        let precision = number("connect.decimal.precision").unwrap_or(DEFAULT_PRECISION).max(scale);
        schema = schema.meaning(format!("decimal({precision},{scale})"));
        // Avro parsers refuse a negative scale. Connect reads its own parameters.
        if scale >= 0 {
            schema = schema.property("scale", scale).property("precision", precision);
            logical_type = Some("decimal");
        }
    }

    let parameters = connect.parameters.iter().map(|(name, value)| (*name, json::string(value)));
    let properties = [
        ("connect.doc", connect.doc.map(json::string)),
        ("connect.version", connect.version.map(|version| version.to_string())),
        ("connect.parameters", (!connect.parameters.is_empty()).then(|| schema::object(parameters))),
        ("connect.default", default),
        ("connect.name", connect.name.as_deref().map(json::string)),
        ("connect.type", (connect.kind == connect::Kind::Int16).then(|| json::string("int16"))),
        ("logicalType", logical_type.map(json::string)),
    ];
    schema.properties.extend(properties.into_iter().filter_map(|(name, value)| Some((name, value?))));
    schema
}

fn kind(connect: &connect::Schema) -> Kind {
    match &connect.kind {
        connect::Kind::Boolean => Kind::Boolean,
        connect::Kind::Int16 | connect::Kind::Int32 => Kind::Int,
        connect::Kind::Int64 => Kind::Long,
        connect::Kind::Float => Kind::Float,
        connect::Kind::Double => Kind::Double,
        connect::Kind::String => Kind::String,
        connect::Kind::Bytes => Kind::Bytes,
        connect::Kind::Array(items) => Kind::Array(Box::new(convert(items))),
        connect::Kind::Struct(fields) => Kind::Record {
            name: connect.name.clone().expect("Debezium names each of its structs"),
            doc: None,
            fields: fields.iter().map(|(name, schema)| field(name, schema)).collect(),
        },
    }
}

/// Respells Connect's JSON as Avro's, which has a character for each byte and no way to say NaN or an infinity.
fn default(connect: &connect::Schema) -> Option<String> {
    let default = connect.default.as_deref()?;
    match connect.kind {
        connect::Kind::Bytes => {
            let bytes = STANDARD.decode(default.trim_matches('"')).ok()?;
            Some(json::string(&bytes.into_iter().map(char::from).collect::<String>()))
        }
        connect::Kind::Float | connect::Kind::Double if default.starts_with('"') => None,
        _ => Some(default.into()),
    }
}
