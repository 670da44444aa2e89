//! The Connect type that each column becomes, and how its cells are written.

use wakeline_actors::model::{Column, ValueType};

use super::connect::{Kind, Schema};
use super::{Binary, Options, defaults, java, numbers, times};
use crate::format::cells::{self, Base64, CellWriter, Fault};
use crate::format::json;
use crate::format::value::map::{self, Token};
use crate::format::value::{Scratch, binary, geometry};

/// A Connect type, and the writer of values that fit it.
pub type Mapping = (Schema, CellWriter);

const NESTED_ARRAY: Fault = Fault(
    "holds an array of several dimensions, and its Connect schema declares one; \
     set `include_schema = false`, which carries it",
);
const NOT_ONE_BIT: Fault = Fault(
    "holds no bit, and Debezium makes a boolean of a one-bit column; set `format = \"native\"`, which carries it",
);

pub fn map_column(column: &Column, options: &Options) -> Mapping {
    let (mut schema, mut write) = map_type(&column.value_type, options);
    if let Some(default) = defaults::declared(column, &schema) {
        let mut json = Vec::new();
        schema.default = write(&mut json, default.as_bytes()).ok().and_then(|()| String::from_utf8(json).ok());
    }
    (schema, write)
}

fn map_type(value_type: &ValueType, options: &Options) -> Mapping {
    let data_type = |kind: Kind, name: &str| kind.logical(format!("io.debezium.data.{name}"));
    let named_string = |name| (data_type(Kind::String, name), cells::string());
    match value_type {
        ValueType::Bool => (Kind::Boolean.optional(), cells::boolean()),
        ValueType::Int16 => (Kind::Int16.optional(), cells::integer()),
        ValueType::Int32 => (Kind::Int32.optional(), cells::integer()),
        ValueType::Int64 => (Kind::Int64.optional(), cells::integer()),
        ValueType::Float32 => (Kind::Float.optional(), cells::writer(java::write_float_cell::<f32>)),
        ValueType::Float64 => (Kind::Double.optional(), cells::writer(java::write_float_cell::<f64>)),
        ValueType::Decimal(size) => numbers::decimal(*size, options.decimals),
        ValueType::Money { scale } => numbers::money(*scale, options.decimals),
        ValueType::Text => (Kind::String.optional(), cells::string()),
        ValueType::Uuid => named_string("Uuid"),
        ValueType::Json => named_string("Json"),
        ValueType::Xml => named_string("Xml"),
        ValueType::LabelPath => named_string("Ltree"),
        ValueType::SearchVector => named_string("Tsvector"),
        ValueType::Enum { labels } => {
            (data_type(Kind::String, "Enum").parameter("allowed", labels.join(",")), cells::string())
        }
        ValueType::Bytes => bytes(options.binary),
        ValueType::Bits { length: Some(1), .. } => (Kind::Boolean.optional(), one_bit()),
        ValueType::Bits { length, .. } => {
            (data_type(Kind::Bytes, "Bits").parameter("length", length.unwrap_or(i32::MAX as u32)), bits())
        }
        ValueType::Date => times::date(options.times),
        ValueType::Time { precision } => times::time(*precision, options.times),
        ValueType::TimeTz => times::zoned_time(),
        ValueType::Timestamp { precision } => times::timestamp(*precision, options.times),
        ValueType::TimestampTz { precision } => times::zoned_timestamp(*precision),
        ValueType::Interval => times::interval(),
        ValueType::Map => (data_type(Kind::String, "Json"), map_as_json()),
        ValueType::Point => point(),
        ValueType::Geometry => spatial("Geometry"),
        ValueType::Geography => spatial("Geography"),
        ValueType::Array { element, delimiter } => {
            let (items, write) = map_type(element, options);
            // Debezium declares the items of every other array optional.
            let items = if matches!(**element, ValueType::Enum { .. }) { items.required() } else { items };
            let write = cells::array(write, *delimiter, options.include_schema.then_some(NESTED_ARRAY));
            (Kind::Array(Box::new(items)).optional(), write)
        }
    }
}

fn bytes(mode: Binary) -> Mapping {
    let write = cells::writer(move |out, text| {
        let hex = binary::bytes(text)?;
        match mode {
            Binary::Bytes | Binary::Base64 => Base64::Standard.write_hex_string(out, hex),
            Binary::Base64UrlSafe => Base64::UrlSafe.write_hex_string(out, hex),
            Binary::Hex => json::write_plain_string(out, hex.digits()),
        }
        Ok(())
    });
    (if mode == Binary::Bytes { Kind::Bytes } else { Kind::String }.optional(), write)
}

fn one_bit() -> CellWriter {
    cells::writer(|out, text| {
        let is_set = binary::bits(text)?.next().is_some();
        if text.len() != 1 {
            return Err(NOT_ONE_BIT);
        }
        json::write_boolean(out, is_set);
        Ok(())
    })
}

fn bits() -> CellWriter {
    let mut scratch = Scratch::default();
    cells::writer(move |out, text| {
        scratch.with(|bytes| {
            bytes.extend(binary::bits(text)?);
            Base64::Standard.write_string(out, bytes);
            Ok(())
        })
    })
}

/// A string that holds a JSON object.
fn map_as_json() -> CellWriter {
    let (mut object, mut unescaped) = (Scratch::default(), Scratch::default());
    cells::writer(move |out, text| {
        object.with(|object| {
            object.push(b'{');
            map::visit(text, &mut unescaped, |token| match token {
                Token::Key(key) => {
                    json::write_string(object, key);
                    object.push(b':');
                }
                Token::Value(value) => json::write_optional(object, value, json::write_string),
                Token::Separator => object.push(b','),
            })?;
            object.push(b'}');
            json::write_string(out, object);
            Ok(())
        })
    })
}

fn point() -> Mapping {
    let fields = [
        ("x", Kind::Double.required()),
        ("y", Kind::Double.required()),
        ("wkb", Kind::Bytes.optional()),
        ("srid", Kind::Int32.optional()),
    ];
    let write = cells::parsed(geometry::point, |out, point| {
        out.extend_from_slice(br#"{"x":"#);
        java::write_float(out, point.x);
        out.extend_from_slice(br#","y":"#);
        java::write_float(out, point.y);
        out.extend_from_slice(br#","wkb":"#);
        Base64::Standard.write_string(out, &point.wkb());
        out.extend_from_slice(br#","srid":null}"#);
    });
    (Kind::structure(fields).logical("io.debezium.data.geometry.Point").doc("Geometry (POINT)"), write)
}

fn spatial(name: &'static str) -> Mapping {
    let fields = [("wkb", Kind::Bytes.required()), ("srid", Kind::Int32.optional())];
    let write = cells::writer(|out, text| {
        let geometry = geometry::geometry(text)?;
        out.extend_from_slice(br#"{"wkb":"#);
        Base64::Standard.write_hex_string(out, geometry.ewkb);
        out.extend_from_slice(br#","srid":"#);
        json::write_optional(out, geometry.srid, json::write_integer);
        out.push(b'}');
        Ok(())
    });
    (Kind::structure(fields).logical(format!("io.debezium.data.geometry.{name}")).doc(name), write)
}
