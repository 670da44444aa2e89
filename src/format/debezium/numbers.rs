//! Decimals and money under each setting of `decimals`.

use wakeline_actors::model::{DecimalSize, ValueType};

use super::connect::{Kind, Schema};
use super::types::Mapping;
use super::{Decimals, java};
use crate::format::cells::{self, Base64, CellWriter, Fault};
use crate::format::json;
use crate::format::value::decimal::{self, Decimal, Numeric, Unscaled};
use crate::format::value::{Scratch, scalar};

const NOT_FINITE: Fault =
    Fault("holds NaN or an infinity, which `decimals = \"precise\"` cannot carry; set `decimals = \"string\"`");
const BEYOND_SCALE: Fault = Fault(
    "holds more decimal places than its type declares, which `decimals = \"precise\"` cannot carry; \
     set `decimals = \"string\"`",
);
const BEYOND_DOUBLE: Fault =
    Fault("holds a number too large for `decimals = \"double\"`; set `decimals = \"string\"`, which carries it");

pub fn decimal(size: Option<DecimalSize>, mode: Decimals) -> Mapping {
    match (mode, size) {
        (Decimals::Precise, Some(DecimalSize { precision, scale })) => (
            fixed_scale(scale).parameter("connect.decimal.precision", precision),
            cells::writer(move |out, text| write_at_scale(out, finite(text)?, scale)),
        ),
        (Decimals::Precise, None) => (variable_scale(), cells::writer(write_with_scale)),
        (Decimals::String, _) => (Kind::String.optional(), cells::writer(write_as_string)),
        (Decimals::Double, _) => (Kind::Double.optional(), cells::writer(write_as_double)),
    }
}

pub fn money(scale: u8, mode: Decimals) -> Mapping {
    match mode {
        Decimals::Precise => (
            fixed_scale(scale.into()),
            cells::parsed(decimal::money, |out, units| write_unscaled(out, &Unscaled::Small(units.into()))),
        ),
        Decimals::String => (Kind::String.optional(), cells::money_string(scale)),
        Decimals::Double => {
            // Dividing a float by the scale would round twice.
            let mut scratch = Scratch::default();
            let write = cells::writer(move |out, text| {
                scratch.with(|plain| {
                    cells::write_scaled(plain, decimal::money(text)?, scale);
                    write_as_double(out, plain)
                })
            });
            (Kind::Double.optional(), write)
        }
    }
}

/// Connect writes its own Decimal type as a plain number in a header. `None` for any other type.
pub fn in_header(value_type: &ValueType, mode: Decimals) -> Option<CellWriter> {
    match (mode, value_type) {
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
fn write_unscaled(out: &mut Vec<u8>, unscaled: &Unscaled) {
    unscaled.with_bytes(|bytes| Base64::Standard.write_string(out, bytes));
}

#[inline]
fn write_at_scale(out: &mut Vec<u8>, decimal: Decimal, scale: i16) -> Result<(), Fault> {
    write_unscaled(out, &decimal.unscaled(scale).ok_or(BEYOND_SCALE)?);
    Ok(())
}

/// Drops the fraction's trailing zeros, as Debezium does.
fn write_with_scale(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
    let decimal = finite(text)?;
    let scale = decimal.least_scale();
    out.extend_from_slice(br#"{"scale":"#);
    json::write_integer(out, scale);
    out.extend_from_slice(br#","value":"#);
    write_at_scale(out, decimal, scale)?;
    out.push(b'}');
    Ok(())
}

fn write_as_string(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
    let spelling = match decimal::numeric(text)? {
        Numeric::Finite(_) => text,
        Numeric::NaN => b"NAN",
        Numeric::Infinity => b"POSITIVE_INFINITY",
        Numeric::NegativeInfinity => b"NEGATIVE_INFINITY",
    };
    json::write_plain_string(out, spelling);
    Ok(())
}

fn write_as_double(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Fault> {
    let is_finite = matches!(decimal::numeric(text)?, Numeric::Finite(_));
    let nearest: f64 = scalar::float(text)?;
    if is_finite && nearest.is_infinite() {
        return Err(BEYOND_DOUBLE);
    }
    java::write_float(out, nearest);
    Ok(())
}
