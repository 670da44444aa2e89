//! The Connect type that each column becomes, and how its cells are written.

use wakeline_actors::model::{Column, DecimalSize, Table, ValueType};

use super::connect::{Kind, Schema};
use super::converter::Converter;
use super::{Binary, Decimals, Options, defaults, mysql, numbers, times};
use crate::format::cells::{self, Base64, CellWriter, Fault};
use crate::format::encoding::Json;
use crate::format::value::{Scratch, binary, geometry};
use crate::format::{json, signature};

/// A Connect type, and the writer of values that fit it.
pub type Mapping = (Schema, CellWriter);

const NESTED_ARRAY: Fault = Fault(
    "holds an array of several dimensions, and its Connect schema declares one; \
     set `include_schema = false`, which carries it",
);
const NOT_ONE_BIT: Fault = Fault(
    "holds no bit, and Debezium makes a boolean of a one-bit column; set `format = \"native\"`, which carries it",
);

/// Optional, and with its default.
pub fn column_schema(column: &Column, options: &Options) -> Schema {
    let (mut schema, mut write) = map_column::<Json>(column, options);
    if let Some(default) = defaults::declared(column, &schema, options) {
        let mut json = Vec::new();
        schema.default = write(&mut json, default.as_bytes()).ok().and_then(|()| String::from_utf8(json).ok());
    }
    schema
}

pub fn map_column<C: Converter>(column: &Column, options: &Options) -> Mapping {
    let peculiar = options.is_mysql.then(|| mysql::map_column::<C>(column, options)).flatten();
    peculiar.unwrap_or_else(|| map_type::<C>(&column.value_type, options))
}

fn map_type<C: Converter>(value_type: &ValueType, options: &Options) -> Mapping {
    let data_type = |kind: Kind, name: &str| kind.logical(format!("io.debezium.data.{name}"));
    let named_string = |name| (data_type(Kind::String, name), cells::string::<C>());
    match value_type {
        ValueType::Bool => (Kind::Boolean.optional(), cells::boolean::<C>()),
        ValueType::Int16 => (Kind::Int16.optional(), C::integer_cells::<i16>()),
        ValueType::Int32 => (Kind::Int32.optional(), C::integer_cells::<i32>()),
        ValueType::Int64 => (Kind::Int64.optional(), C::integer_cells::<i64>()),
        ValueType::UInt64 if options.is_mysql => numbers::unsigned::<C>(options),
        ValueType::UInt64 => numbers::decimal::<C>(Some(DecimalSize::UINT64), options.decimals),
        ValueType::Float32 => (Kind::Float.optional(), C::float_cells()),
        ValueType::Float64 => (Kind::Double.optional(), C::double_cells()),
        ValueType::Decimal(size) => numbers::decimal::<C>(*size, options.decimals),
        ValueType::Money { scale } => numbers::money::<C>(*scale, options.decimals),
        ValueType::Text => (Kind::String.optional(), cells::string::<C>()),
        ValueType::Uuid => named_string("Uuid"),
        ValueType::Json => named_string("Json"),
        ValueType::Xml => named_string("Xml"),
        ValueType::LabelPath => named_string("Ltree"),
        ValueType::SearchVector => named_string("Tsvector"),
        ValueType::Enum { labels } => {
            (data_type(Kind::String, "Enum").parameter("allowed", labels.join(",")), cells::string::<C>())
        }
        ValueType::Bytes => bytes::<C>(options.binary),
        ValueType::Bits { length: Some(1), .. } => (Kind::Boolean.optional(), one_bit::<C>()),
        ValueType::Bits { length, .. } => {
            (data_type(Kind::Bytes, "Bits").parameter("length", length.unwrap_or(i32::MAX as u32)), bits::<C>())
        }
        ValueType::Date => times::date::<C>(options.times),
        ValueType::Time { precision } => times::time::<C>(*precision, options.times),
        ValueType::TimeTz => times::zoned_time::<C>(),
        ValueType::Timestamp { precision } => times::timestamp::<C>(*precision, options.times),
        ValueType::TimestampTz { precision } => times::zoned_timestamp::<C>(*precision),
        ValueType::Interval => times::interval::<C>(),
        ValueType::Map => (data_type(Kind::String, "Json"), map_as_json::<C>()),
        ValueType::Point => (point_schema(), cells::parsed(geometry::point, |out, at| write_point::<C>(out, at, None))),
        ValueType::Geometry => spatial::<C>("Geometry"),
        ValueType::Geography => spatial::<C>("Geography"),
        ValueType::Array { element, delimiter } => {
            let (items, write) = map_type::<C>(element, options);
            // Debezium declares the items of every other array optional.
            let items = if matches!(**element, ValueType::Enum { .. }) { items.required() } else { items };
            let write =
                C::array_cells(write, *delimiter, items.optional, options.include_schema.then_some(NESTED_ARRAY));
            (Kind::Array(Box::new(items)).optional(), write)
        }
    }
}

fn bytes<C: Converter>(mode: Binary) -> Mapping {
    let write = cells::writer(move |out, text| {
        let hex = binary::bytes(text)?;
        match mode {
            Binary::Bytes => C::hex_bytes(out, hex),
            Binary::Base64 => C::plain_string(out, |out| Base64::Standard.write_hex(out, hex)),
            Binary::Base64UrlSafe => C::plain_string(out, |out| Base64::UrlSafe.write_hex(out, hex)),
            Binary::Hex => C::plain_string(out, |out| out.extend_from_slice(hex.digits())),
        }
        Ok(())
    });
    (if mode == Binary::Bytes { Kind::Bytes } else { Kind::String }.optional(), write)
}

fn one_bit<C: Converter>() -> CellWriter {
    cells::writer(|out, text| {
        let is_set = binary::bits(text)?.next().is_some();
        if text.len() != 1 {
            return Err(NOT_ONE_BIT);
        }
        C::boolean(out, is_set);
        Ok(())
    })
}

fn bits<C: Converter>() -> CellWriter {
    let mut scratch = Scratch::default();
    cells::writer(move |out, text| {
        scratch.with(|bytes| {
            bytes.extend(binary::bits(text)?);
            C::bytes(out, bytes);
            Ok(())
        })
    })
}

/// A string that holds a JSON object.
fn map_as_json<C: Converter>() -> CellWriter {
    let (mut object, mut unescaped) = (Scratch::default(), Scratch::default());
    cells::writer(move |out, text| {
        object.with(|object| {
            cells::write_object(object, text, &mut unescaped)?;
            C::string(out, object);
            Ok(())
        })
    })
}

pub fn point_schema() -> Schema {
    let fields = [
        ("x", Kind::Double.required()),
        ("y", Kind::Double.required()),
        ("wkb", Kind::Bytes.optional()),
        ("srid", Kind::Int32.optional()),
    ];
    Kind::structure(fields).logical("io.debezium.data.geometry.Point").doc("Geometry (POINT)")
}

pub fn write_point<C: Converter>(out: &mut Vec<u8>, point: geometry::Point, srid: Option<i32>) {
    C::punctuation(out, r#"{"x":"#);
    C::double(out, point.x);
    C::punctuation(out, r#","y":"#);
    C::double(out, point.y);
    C::punctuation(out, r#","wkb":"#);
    C::optional(out, Some(point.wkb()), |out, wkb| C::bytes(out, &wkb));
    end_with_srid::<C>(out, srid);
}

pub fn spatial_schema(name: &'static str) -> Schema {
    let fields = [("wkb", Kind::Bytes.required()), ("srid", Kind::Int32.optional())];
    Kind::structure(fields).logical(format!("io.debezium.data.geometry.{name}")).doc(name)
}

fn spatial<C: Converter>(name: &'static str) -> Mapping {
    let write = cells::writer(|out, text| {
        let geometry = geometry::geometry(text)?;
        write_spatial::<C>(out, |out| C::hex_bytes(out, geometry.ewkb), geometry.srid);
        Ok(())
    });
    (spatial_schema(name), write)
}

pub fn write_spatial<C: Converter>(out: &mut Vec<u8>, write_wkb: impl FnOnce(&mut Vec<u8>), srid: Option<i32>) {
    C::punctuation(out, r#"{"wkb":"#);
    write_wkb(out);
    end_with_srid::<C>(out, srid);
}

fn end_with_srid<C: Converter>(out: &mut Vec<u8>, srid: Option<i32>) {
    C::punctuation(out, r#","srid":"#);
    C::optional(out, srid.map(i64::from), C::integer);
    C::punctuation(out, "}");
}

pub fn key_spellings(table: &Table, options: &Options) -> String {
    let peculiar = table.key.iter().map(|&column| &table.columns[column]).filter(|_| options.is_mysql);
    let peculiar = peculiar.filter_map(|column| Some((column, mysql::map_column::<Json>(column, options)?.0)));
    // Labels are strings whatever their list, unless the schema is sent along.
    let note = |(column, schema): (&Column, Schema)| match schema.kind {
        Kind::String if schema.parameter_value("allowed").is_some() => String::new(),
        _ => format!("; {} as {}", json::string(&column.name), schema.name.as_deref().unwrap_or("boolean")),
    };
    signature::of_key(table, |value_type| spelling(value_type, options)) + &peculiar.map(note).collect::<String>()
}

/// For [`signature::of_key`]. It shares a word with the native format only where the bytes are the same.
fn spelling(value_type: &ValueType, options: &Options) -> String {
    let schema = map_type::<Json>(value_type, options).0;
    // Without its package, since Connect's and Debezium's types of one name count in the same unit.
    let name = schema.name.as_deref().and_then(|name| name.rsplit('.').next());
    let spelling = match (value_type, &schema.kind) {
        (ValueType::Array { element, .. }, _) => return format!("array of {}", spelling(element, options)),
        (ValueType::Decimal(_) | ValueType::Money { .. }, _) if options.decimals == Decimals::String => {
            return signature::decimal_string(value_type);
        }
        (ValueType::TimestampTz { precision }, _) => return format!("ZonedTimestamp of precision {precision}"),
        (ValueType::Bits { length: Some(length @ 2..), varying: false }, _) => return format!("Bits of {length}"),
        (ValueType::Bytes, _) => match options.binary {
            Binary::Bytes | Binary::Base64 => "base64",
            Binary::Base64UrlSafe => "URL-safe base64",
            Binary::Hex => "hex",
        },
        (ValueType::Map, _) => "map in a Java string",
        (ValueType::Date | ValueType::Time { .. } | ValueType::TimeTz | ValueType::Timestamp { .. }, _)
        | (ValueType::Interval, _)
        | (_, Kind::Bytes | Kind::Struct(_) | Kind::Array(_)) => name.unwrap_or_default(),
        (_, Kind::Boolean) => "boolean",
        (_, Kind::Int16 | Kind::Int32 | Kind::Int64) => "integer",
        (_, Kind::Float) => "Java float",
        (_, Kind::Double) => "Java double",
        (_, Kind::String) => "Java string",
    };
    schema.parameter_value("scale").map_or_else(|| spelling.into(), |scale| format!("{spelling} of scale {scale}"))
}
