//! How each type is written for Feldera's default JSON flavour. Where that agrees with the native format, it is shared.

use wakeline_actors::model::ValueType;

use crate::format::cells::{self, CellWriter, Fault};
use crate::format::encoding::Json;
use crate::format::native::types::verbatim;
use crate::format::value::decimal::{self, Numeric};
use crate::format::value::scalar::{self, FloatForm};
use crate::format::value::temporal::{self, Date};
use crate::format::value::{Extended, Scratch, binary};
use crate::format::{iso8601, json, native};

const NOT_FINITE: Fault = Fault("holds NaN or an infinity, which Feldera's numbers lack; set `values = \"text\"`");
const OUT_OF_RANGE: Fault =
    Fault("is infinite or outside the years 1 to 9999, which Feldera's dates lack; set `values = \"text\"`");
const END_OF_DAY: Fault = Fault("holds the time 24:00:00, which Feldera's times lack; set `values = \"text\"`");

pub fn writer(value_type: &ValueType) -> CellWriter {
    match value_type {
        ValueType::Float32 | ValueType::Float64 => cells::writer(|out, text| {
            (scalar::float_form(text)? != FloatForm::NotFinite).ok_or(NOT_FINITE)?;
            out.extend_from_slice(text);
            Ok(())
        }),
        ValueType::Decimal(_) => {
            verbatim::<Json, _>(|text| matches!(decimal::numeric(text)?, Numeric::Finite(_)).ok_or(NOT_FINITE))
        }
        ValueType::Date => verbatim::<Json, _>(|text| in_range(temporal::date(text)?, |date| *date).map(drop)),
        ValueType::Time { .. } => verbatim::<Json, _>(|text| (temporal::time(text)?.hour < 24).ok_or(END_OF_DAY)),
        ValueType::Timestamp { .. } => {
            verbatim::<Json, _>(|text| in_range(temporal::timestamp(text)?, |at| at.date).map(drop))
        }
        ValueType::TimestampTz { .. } => cells::writer(|out, text| {
            let timestamp = in_range(temporal::utc_timestamp(text)?, |at| at.date)?;
            json::quoted(out, |out| {
                iso8601::write_timestamp(out, timestamp, 0);
                out.push(b'Z');
            });
            Ok(())
        }),
        ValueType::Bytes => cells::writer(|out, text| {
            out.push(b'[');
            for (index, byte) in binary::bytes(text)?.decode().enumerate() {
                out.extend((index > 0).then_some(b','));
                json::write_integer(out, byte);
            }
            out.push(b']');
            Ok(())
        }),
        ValueType::Map => {
            let mut scratch = Scratch::default();
            cells::writer(move |out, text| cells::write_object(out, text, &mut scratch))
        }
        ValueType::Array { element, delimiter } => cells::array(writer(element), *delimiter, None),
        _ => native::types::writer(value_type),
    }
}

/// For a key's signature.
pub fn spelling(value_type: &ValueType) -> String {
    match value_type {
        ValueType::Bytes => "byte array".into(),
        ValueType::Map => "object".into(),
        ValueType::Array { element, .. } => format!("array of {}", spelling(element)),
        _ => native::types::spelling(value_type),
    }
}

#[inline]
fn in_range<T>(value: Extended<T>, date: impl Fn(&T) -> Date) -> Result<T, Fault> {
    match value {
        Extended::Finite(value) if (1..=9999).contains(&date(&value).year) => Ok(value),
        _ => Err(OUT_OF_RANGE),
    }
}
