//! The Avro type that each column becomes in the native format, and how its cells are written.

use wakeline_actors::model::{DecimalSize, ValueType};

use crate::format::avro::binary::{self, Avro};
use crate::format::avro::schema::{Kind, Schema};
use crate::format::cells::{self, CellWriter, Fault};
use crate::format::encoding::Encoding;
use crate::format::native::types::{plain_text, verbatim, zoned_time};
use crate::format::value::decimal::{self, Numeric};
use crate::format::value::temporal::{self, MICROS_PER_DAY, Timestamp};
use crate::format::value::{self, Extended, Malformed, interval};

/// Of the 64-bit count that money is.
const MONEY_DIGITS: u32 = 19;

const NOT_FINITE: Fault =
    Fault("holds NaN, which an Avro decimal cannot carry; set `encoding = \"json\"`, which carries it");
const BEYOND_SCALE: Fault = Fault(
    "holds more decimal places than its type declares, which an Avro decimal cannot carry; \
     set `encoding = \"json\"`, which carries it",
);
const TIMESTAMP_OVERFLOW: Fault = Fault(
    "holds a timestamp too far from 1970 for a 64-bit count of microseconds; \
     set `encoding = \"json\"`, which carries it",
);

pub fn map(value_type: &ValueType) -> (Schema, CellWriter) {
    let string_of = |meaning| Schema::from(Kind::String).meaning(meaning);
    match value_type {
        ValueType::Bool => (Kind::Boolean.into(), cells::boolean::<Avro>()),
        ValueType::Int16 | ValueType::Int32 => (Kind::Int.into(), Avro::integer_cells::<i32>()),
        ValueType::Int64 => (Kind::Long.into(), Avro::integer_cells::<i64>()),
        ValueType::UInt64 => sized_decimal(DecimalSize::UINT64),
        ValueType::Float32 => (Kind::Float.into(), binary::float_cells()),
        ValueType::Float64 => (Kind::Double.into(), binary::double_cells()),
        ValueType::Decimal(Some(size)) => sized_decimal(*size),
        // No one scale would fit every value.
        ValueType::Decimal(None) => {
            (string_of("decimal text"), verbatim::<Avro, _>(|text| decimal::numeric(text).map(drop)))
        }
        &ValueType::Money { scale } => (decimal_type(MONEY_DIGITS, scale.into()), cells::money_units::<Avro>()),
        ValueType::Uuid => (Kind::String.logical("uuid"), cells::string::<Avro>()),
        ValueType::Json => (string_of("JSON text"), cells::string::<Avro>()),
        ValueType::Bytes => (Kind::Bytes.into(), cells::writer(write_bytes)),
        ValueType::Date => (Kind::Int.logical("date"), cells::epoch_days::<Avro>()),
        // Always microseconds, so that a change of precision changes no schema.
        ValueType::Time { .. } => (
            Kind::Long.logical("time-micros"),
            cells::parsed(temporal::time, |out, time| binary::write_long(out, time.day_micros())),
        ),
        ValueType::Timestamp { .. } => (Kind::Long.logical("local-timestamp-micros"), micros(temporal::timestamp)),
        ValueType::TimestampTz { .. } => (Kind::Long.logical("timestamp-micros"), micros(temporal::utc_timestamp)),
        ValueType::TimeTz => (string_of("zoned time text"), zoned_time::<Avro>()),
        // Avro's duration has no sign and no microseconds.
        ValueType::Interval => {
            (string_of("interval text"), verbatim::<Avro, _>(|text| interval::interval(text).map(drop)))
        }
        ValueType::Array { element, delimiter } => {
            let (items, write) = map(element);
            (Schema::array(items.optional()), Avro::array_cells(write, *delimiter, true, None))
        }
        // An Avro enum would make a new label a change that old readers fail on.
        plain_text!() => (Kind::String.into(), cells::string::<Avro>()),
    }
}

fn write_bytes(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
    Avro::hex_bytes(out, value::binary::bytes(text)?);
    Ok(())
}

/// Avro has no negative scale, so those tens become digits.
fn sized_decimal(size: DecimalSize) -> (Schema, CellWriter) {
    let scale = size.scale.max(0);
    let write = cells::writer(move |out, text| {
        let Numeric::Finite(decimal) = decimal::numeric(text)? else { return Err(NOT_FINITE) };
        decimal.unscaled(scale).ok_or(BEYOND_SCALE)?.with_bytes(|bytes| binary::write_bytes(out, bytes));
        Ok(())
    });
    let precision = u32::from(size.precision) + u32::from(size.scale.min(0).unsigned_abs());
    (decimal_type(precision, scale.unsigned_abs().into()), write)
}

fn decimal_type(precision: u32, scale: u32) -> Schema {
    let precision = precision.max(scale);
    let decimal = Kind::Bytes.logical("decimal").property("precision", precision).property("scale", scale);
    decimal.meaning(format!("decimal({precision},{scale})"))
}

fn micros(parse: impl Fn(&[u8]) -> Result<Extended<Timestamp>, Malformed> + 'static) -> CellWriter {
    let count = |Timestamp { date, time }| {
        Ok(i128::from(date.epoch_days()) * i128::from(MICROS_PER_DAY) + i128::from(time.day_micros()))
    };
    cells::extended_int64::<Avro, _>(parse, count, TIMESTAMP_OVERFLOW)
}
