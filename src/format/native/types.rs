//! How each type is written in the native format's JSON.

use wakeline_actors::model::ValueType;

use crate::format::cells::{self, CellWriter, Fault};
use crate::format::encoding::{Encoding, Json};
use crate::format::value::scalar::{self, FloatForm};
use crate::format::value::{binary, decimal, interval, temporal};
use crate::format::{iso8601, json, signature};

/// A pattern for the types whose cells are written as they are, as strings, in JSON and in Avro.
macro_rules! plain_text {
    () => {
        ValueType::Text
            | ValueType::Xml
            | ValueType::Enum { .. }
            | ValueType::Bits { .. }
            | ValueType::Map
            | ValueType::Point
            | ValueType::Geometry
            | ValueType::Geography
            | ValueType::LabelPath
            | ValueType::SearchVector
    };
}
pub(super) use plain_text;

pub fn writer(value_type: &ValueType) -> CellWriter {
    match value_type {
        ValueType::Bool => cells::boolean::<Json>(),
        ValueType::Int16 | ValueType::Int32 | ValueType::Int64 => Json::integer_cells::<i64>(),
        ValueType::UInt64 => cells::parsed(scalar::unsigned, json::write_integer),
        ValueType::Float32 | ValueType::Float64 => cells::writer(|out, text| {
            match scalar::float_form(text)? {
                FloatForm::Plain { .. } | FloatForm::Scientific => out.extend_from_slice(text),
                FloatForm::NotFinite => json::write_plain_string(out, text),
            }
            Ok(())
        }),
        ValueType::Decimal(_) => verbatim::<Json, _>(|text| decimal::numeric(text).map(drop)),
        ValueType::Money { scale } => cells::money_string::<Json>(*scale),
        ValueType::Json => cells::writer(|out, text| {
            // The database has checked the document.
            json::write_document(out, text);
            Ok(())
        }),
        ValueType::Bytes => cells::writer(|out, text| {
            Json::hex_bytes(out, binary::bytes(text)?);
            Ok(())
        }),
        ValueType::Date => cells::extended_string::<Json, _>(temporal::date, iso8601::write_date),
        ValueType::Time { .. } => verbatim::<Json, _>(|text| temporal::time(text).map(drop)),
        ValueType::TimeTz => zoned_time::<Json>(),
        ValueType::Timestamp { .. } => cells::extended_string::<Json, _>(temporal::timestamp, |out, timestamp| {
            iso8601::write_timestamp(out, timestamp, 0)
        }),
        ValueType::TimestampTz { .. } => cells::utc_string::<Json>(temporal::utc_timestamp, 0),
        ValueType::Interval => verbatim::<Json, _>(|text| interval::interval(text).map(drop)),
        ValueType::Array { element, delimiter } => cells::array(writer(element), *delimiter, None),
        ValueType::Uuid | plain_text!() => cells::string::<Json>(),
    }
}

/// The cell itself as a string. Text that passes `check` needs no escape.
pub fn verbatim<E: Encoding, F: Into<Fault>>(check: impl Fn(&[u8]) -> Result<(), F> + 'static) -> CellWriter {
    cells::writer(move |out, text| {
        check(text).map_err(Into::<Fault>::into)?;
        E::plain_string(out, |out| out.extend_from_slice(text));
        Ok(())
    })
}

pub fn zoned_time<E: Encoding>() -> CellWriter {
    cells::parsed(temporal::zoned_time, |out, zoned| {
        E::plain_string(out, |out| {
            iso8601::write_time(out, zoned.time, 0);
            iso8601::write_offset(out, zoned.offset_seconds);
        });
    })
}

/// For [`signature::of_key`].
pub fn spelling(value_type: &ValueType) -> String {
    let spelling = match value_type {
        ValueType::Bool => "boolean",
        ValueType::Int16 | ValueType::Int32 | ValueType::Int64 | ValueType::UInt64 => "integer",
        ValueType::Float32 => "float",
        ValueType::Float64 => "double",
        ValueType::Decimal(_) | ValueType::Money { .. } => return signature::decimal_string(value_type),
        ValueType::Json => "document",
        ValueType::Bytes => "base64",
        ValueType::Date => "ISO date",
        ValueType::TimeTz => "ISO zoned time",
        ValueType::Timestamp { .. } => "ISO timestamp",
        ValueType::TimestampTz { .. } => "ISO UTC timestamp",
        ValueType::Bits { length: Some(length), varying: false } => return format!("string of {length} bits"),
        ValueType::Array { element, .. } => return format!("array of {}", spelling(element)),
        ValueType::Time { .. } | ValueType::Interval | ValueType::Uuid | plain_text!() => "string",
    };
    spelling.into()
}
