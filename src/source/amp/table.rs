//! A query's Arrow schema as a table.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, DecimalSize, Table, TableKind, ValueType};

use super::{Settings, times};

pub(super) fn describe(settings: &Settings, schema: &Schema) -> Result<Table, Fault> {
    let columns: Vec<_> = schema.fields().iter().map(|field| column(field)).collect::<Result<_, _>>()?;
    let mut places = HashMap::new();
    for (place, Column { name, .. }) in columns.iter().enumerate() {
        if places.insert(name, place).is_some() {
            return Err(Fault::definite(format!("the query has two columns named {name:?}. Rename one with AS")));
        }
    }
    let place = |name: &String| {
        places.get(name).copied().ok_or_else(|| {
            let names: Vec<_> = columns.iter().map(|column| &column.name).collect();
            Fault::definite(format!("`key` names {name:?}, and the query's columns are {names:?}"))
        })
    };
    Ok(Table {
        name: settings.table.clone(),
        kind: TableKind::Rows,
        id: 0,
        version: 0,
        key: settings.key.iter().map(place).collect::<Result<_, _>>()?,
        columns,
        whole_before: true,
        is_dropped: false,
    })
}

fn column(field: &Field) -> Result<Column, Fault> {
    let (name, data_type) = (field.name(), field.data_type());
    let value_type = value_type(data_type).ok_or_else(|| {
        Fault::definite(format!(
            "the column {name:?} has the type {data_type}, which wakeline cannot carry. Cast it in `query`"
        ))
    })?;
    // From the stored form of the type, which unlike Arrow's name for it stays the same across upgrades.
    let type_id = crc32fast::hash(serde_json::json!(value_type).to_string().as_bytes()).into();
    Ok(Column { type_id, nullable: field.is_nullable(), ..Column::new(name, data_type.to_string(), value_type) })
}

/// The type that holds every value unchanged. `None` for those that [`super::cells`] cannot read.
pub(super) fn value_type(data_type: &DataType) -> Option<ValueType> {
    use DataType::*;
    let precision = |unit: &TimeUnit| times::digits(*unit) as u8;
    Some(match data_type {
        Boolean => ValueType::Bool,
        Int8 | Int16 | UInt8 => ValueType::Int16,
        Int32 | UInt16 => ValueType::Int32,
        Int64 | UInt32 => ValueType::Int64,
        UInt64 => ValueType::UInt64,
        Float16 | Float32 => ValueType::Float32,
        Float64 => ValueType::Float64,
        &(Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale)) => {
            ValueType::Decimal(Some(DecimalSize { precision: digits.into(), scale: scale.into() }))
        }
        Binary | LargeBinary | BinaryView => ValueType::Bytes,
        Null | Utf8 | LargeUtf8 | Utf8View | FixedSizeBinary(_) => ValueType::Text,
        // The engine's times end at microseconds, so these are ISO 8601 text.
        Timestamp(TimeUnit::Nanosecond, _) | Time64(TimeUnit::Nanosecond) | Duration(_) | Interval(_) => {
            ValueType::Text
        }
        Timestamp(unit, Some(_)) => ValueType::TimestampTz { precision: precision(unit) },
        Timestamp(unit, None) => ValueType::Timestamp { precision: precision(unit) },
        Date32 => ValueType::Date,
        // Nothing holds it to whole days.
        Date64 => ValueType::Timestamp { precision: 3 },
        Time32(unit) | Time64(unit) => ValueType::Time { precision: precision(unit) },
        Dictionary(_, values) => value_type(values)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => match value_type(item.data_type())? {
            ValueType::Json | ValueType::Array { .. } => ValueType::Json,
            element => ValueType::Array { element: Box::new(element), delimiter: b',' },
        },
        Struct(fields) => {
            fields.iter().try_fold(ValueType::Json, |json, field| value_type(field.data_type()).map(|_| json))?
        }
        ListView(_) | LargeListView(_) | Union(..) | RunEndEncoded(..) => return None,
    })
}
