//! How each type is written in the native format.

use wakeline_actors::model::ValueType;

use crate::format::cells::{self, Base64, CellWriter};
use crate::format::value::scalar::{self, FloatForm};
use crate::format::value::{Malformed, binary, decimal, interval, temporal};
use crate::format::{iso8601, json};

pub fn writer(value_type: &ValueType) -> CellWriter {
    match value_type {
        ValueType::Bool => cells::boolean(),
        ValueType::Int16 | ValueType::Int32 | ValueType::Int64 => cells::integer(),
        ValueType::Float32 | ValueType::Float64 => cells::writer(|out, text| {
            match scalar::float_form(text)? {
                FloatForm::Plain { .. } | FloatForm::Scientific => out.extend_from_slice(text),
                FloatForm::NotFinite => json::write_plain_string(out, text),
            }
            Ok(())
        }),
        ValueType::Decimal(_) => verbatim(|text| decimal::numeric(text).map(drop)),
        ValueType::Money { scale } => cells::money_string(*scale),
        ValueType::Json => cells::writer(|out, text| {
            // The database has checked the document.
            json::write_document(out, text);
            Ok(())
        }),
        ValueType::Bytes => cells::writer(|out, text| {
            Base64::Standard.write_hex_string(out, binary::bytes(text)?);
            Ok(())
        }),
        ValueType::Date => cells::extended_string(temporal::date, iso8601::write_date),
        ValueType::Time { .. } => verbatim(|text| temporal::time(text).map(drop)),
        ValueType::TimeTz => cells::parsed(temporal::zoned_time, |out, zoned| {
            json::quoted(out, |out| {
                iso8601::write_time(out, zoned.time, 0);
                iso8601::write_offset(out, zoned.offset_seconds);
            });
        }),
        ValueType::Timestamp { .. } => {
            cells::extended_string(temporal::timestamp, |out, timestamp| iso8601::write_timestamp(out, timestamp, 0))
        }
        ValueType::TimestampTz { .. } => cells::utc_string(temporal::utc_timestamp, 0),
        ValueType::Interval => verbatim(|text| interval::interval(text).map(drop)),
        ValueType::Array { element, delimiter } => cells::array(writer(element), *delimiter, None),
        ValueType::Text
        | ValueType::Uuid
        | ValueType::Xml
        | ValueType::Enum { .. }
        | ValueType::Bits { .. }
        | ValueType::Map
        | ValueType::Point
        | ValueType::Geometry
        | ValueType::Geography
        | ValueType::LabelPath
        | ValueType::SearchVector => cells::string(),
    }
}

/// The cell itself as a string. Text that passes `check` needs no escape.
fn verbatim(check: impl Fn(&[u8]) -> Result<(), Malformed> + 'static) -> CellWriter {
    cells::writer(move |out, text| {
        check(text)?;
        json::write_plain_string(out, text);
        Ok(())
    })
}
