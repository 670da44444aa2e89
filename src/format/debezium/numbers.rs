//! Decimals and money under each setting of `decimals`.

use wakeline_actors::model::{DecimalSize, ValueType};

use super::connect::{Kind, Schema};
use super::converter::Converter;
use super::types::Mapping;
use super::{BigintUnsigned, Decimals, Options};
use crate::format::cells::{self, CellWriter, Fault};
use crate::format::json;
use crate::format::value::decimal::{self, Decimal, Numeric};
use crate::format::value::{Scratch, scalar};

const NOT_FINITE: Fault =
    Fault("holds NaN or an infinity, which `decimals = \"precise\"` cannot carry; set `decimals = \"string\"`");
const BEYOND_SCALE: Fault = Fault(
    "holds more decimal places than its type declares, which `decimals = \"precise\"` cannot carry; \
     set `decimals = \"string\"`",
);
const BEYOND_DOUBLE: Fault =
    Fault("holds a number too large for `decimals = \"double\"`; set `decimals = \"string\"`, which carries it");

const BEYOND_LONG: Fault = Fault(
    "holds a number above 2^63-1, and its schema says int64; set `bigint_unsigned = \"precise\"`, which carries it",
);

pub fn unsigned<C: Converter>(options: &Options) -> Mapping {
    if options.bigint_unsigned == BigintUnsigned::Precise {
        return (fixed_scale(0), cells::writer(|out, text| write_at_scale::<C>(out, finite(text)?, 0)));
    }
    let is_typed = C::IS_TYPED || options.include_schema;
    let write = cells::writer(move |out, text| {
        let number = scalar::unsigned(text)?;
        match i64::try_from(number) {
            Ok(long) => C::integer(out, long),
            Err(_) if is_typed => return Err(BEYOND_LONG),
            Err(_) => json::write_integer(out, number),
        }
        Ok(())
    });
    (Kind::Int64.optional(), write)
}

pub fn decimal<C: Converter>(size: Option<DecimalSize>, mode: Decimals) -> Mapping {
    match (mode, size) {
        (Decimals::Precise, Some(DecimalSize { precision, scale })) => (
            fixed_scale(scale).parameter("connect.decimal.precision", precision),
            cells::writer(move |out, text| write_at_scale::<C>(out, finite(text)?, scale)),
        ),
        (Decimals::Precise, None) => (variable_scale(), cells::writer(write_with_scale::<C>)),
        (Decimals::String, _) => (Kind::String.optional(), cells::writer(write_as_string::<C>)),
        (Decimals::Double, _) => (Kind::Double.optional(), cells::writer(write_as_double::<C>)),
    }
}

pub fn money<C: Converter>(scale: u8, mode: Decimals) -> Mapping {
    match mode {
        Decimals::Precise => (fixed_scale(scale.into()), cells::money_units::<C>()),
        Decimals::String => (Kind::String.optional(), cells::money_string::<C>(scale)),
        Decimals::Double => {
            // Dividing a float by the scale would round twice.
            let mut scratch = Scratch::default();
            let write = cells::writer(move |out, text| {
                scratch.with(|plain| {
                    cells::write_scaled(plain, decimal::money(text)?, scale);
                    write_as_double::<C>(out, plain)
                })
            });
            (Kind::Double.optional(), write)
        }
    }
}

/// Connect writes its own Decimal type as a plain number in a header. `None` for any other type.
pub fn in_header(value_type: &ValueType, options: &Options) -> Option<CellWriter> {
    match (options.decimals, value_type) {
        (_, ValueType::UInt64) => Some(cells::parsed(scalar::unsigned, json::write_integer)),
        (Decimals::Precise, ValueType::Decimal(Some(_))) => {
            Some(cells::writer(|out, text| finite(text).map(|_| out.extend_from_slice(text))))
        }
        (Decimals::Precise, &ValueType::Money { scale }) => {
            Some(cells::parsed(decimal::money, move |out, units| cells::write_scaled(out, units, scale)))
        }
        _ => None,
    }
}

fn fixed_scale(scale: i16) -> Schema {
    Kind::Bytes.logical("org.apache.kafka.connect.data.Decimal").parameter("scale", scale)
}

fn variable_scale() -> Schema {
    let fields = [("scale", Kind::Int32.required()), ("value", Kind::Bytes.required())];
    Kind::structure(fields).logical("io.debezium.data.VariableScaleDecimal").doc("Variable scaled decimal")
}

#[inline]
fn finite(text: &[u8]) -> Result<Decimal<'_>, Fault> {
    match decimal::numeric(text)? {
        Numeric::Finite(decimal) => Ok(decimal),
        _ => Err(NOT_FINITE),
    }
}

#[inline]
fn write_at_scale<C: Converter>(out: &mut Vec<u8>, decimal: Decimal, scale: i16) -> Result<(), Fault> {
    decimal.unscaled(scale).ok_or(BEYOND_SCALE)?.with_bytes(|bytes| C::bytes(out, bytes));
    Ok(())
}

/// Drops the fraction's trailing zeros, as Debezium does.
fn write_with_scale<C: Converter>(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
    let decimal = finite(text)?;
    let scale = decimal.least_scale();
    C::punctuation(out, r#"{"scale":"#);
    C::integer(out, scale.into());
    C::punctuation(out, r#","value":"#);
    write_at_scale::<C>(out, decimal, scale)?;
    C::punctuation(out, "}");
    Ok(())
}

fn write_as_string<C: Converter>(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
    let spelling = match decimal::numeric(text)? {
        Numeric::Finite(_) => text,
        Numeric::NaN => b"NAN",
        Numeric::Infinity => b"POSITIVE_INFINITY",
        Numeric::NegativeInfinity => b"NEGATIVE_INFINITY",
    };
    C::plain_string(out, |out| out.extend_from_slice(spelling));
    Ok(())
}

fn write_as_double<C: Converter>(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
    let is_finite = matches!(decimal::numeric(text)?, Numeric::Finite(_));
    let nearest: f64 = scalar::float(text)?;
    if is_finite && nearest.is_infinite() {
        return Err(BEYOND_DOUBLE);
    }
    C::double(out, nearest);
    Ok(())
}
