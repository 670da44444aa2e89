//! From a type's oid and modifier to what its values hold.

use std::collections::HashMap;

use serde::Deserialize;
use wakeline_actors::model::{DecimalSize, ValueType};

use crate::source::postgres::wire::{Connection, Error, array};

pub type TypeId = (u32, i32);

/// As a column of the change model has it.
pub fn number((oid, modifier): TypeId) -> u64 {
    u64::from(oid) << 32 | u64::from(modifier as u32)
}

#[derive(Default, Deserialize)]
struct PgType {
    oid: u32,
    name: String,
    /// `pg_catalog`, or the extension that it belongs to.
    home: Option<String>,
    domain_over: Option<TypeId>,
    element: Option<u32>,
    delimiter: u8,
    labels: Option<Vec<String>>,
}

const TYPES: &str = "
    WITH RECURSIVE wanted(oid) AS (
        SELECT unnest($1::oid[])
        UNION SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type JOIN wanted USING (oid))
    SELECT json_agg(json_build_object(
        'oid', t.oid::int8, 'name', t.typname, 'delimiter', ascii(t.typdelim::text),
        'home', CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN 'pg_catalog' ELSE (
            SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
            WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e') END,
        'domain_over', CASE WHEN t.typtype = 'd' THEN json_build_array(t.typbasetype::int8, t.typtypmod) END,
        'element', (SELECT e.oid::int8 FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid),
        'labels', CASE WHEN t.typtype = 'e' THEN
            ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) END)),
        (SELECT json_agg(coalesce(format_type(known.oid, modifier), '') ORDER BY n)
         FROM unnest($1::oid[], $2::int4[]) WITH ORDINALITY asked(id, modifier, n) LEFT JOIN pg_type known ON known.oid = id)
    FROM pg_type t JOIN wanted USING (oid)";

/// Each type's SQL name and value type. One that the catalogue no longer has is nameless, and text or its entry
/// of `base_types`.
pub async fn resolve(
    connection: &mut Connection,
    ids: &[TypeId],
    base_types: &HashMap<u32, String>,
) -> Result<Vec<(String, ValueType)>, Error> {
    let (oids, modifiers) = (array(ids.iter().map(|id| Some(id.0))), array(ids.iter().map(|id| Some(id.1))));
    let row = connection.row_prepared(TYPES, &[&oids, &modifiers]).await?;
    let mut types: HashMap<_, _> =
        row.json::<Option<Vec<PgType>>>(0)?.into_iter().flatten().map(|found| (found.oid, found)).collect();
    for (&oid, name) in ids.iter().filter_map(|id| base_types.get_key_value(&id.0)) {
        types.entry(oid).or_insert_with(|| PgType {
            name: name.clone(),
            home: Some("pg_catalog".into()),
            ..PgType::default()
        });
    }
    let names = row.json::<Option<Vec<String>>>(1)?.unwrap_or_default();
    Ok(names.into_iter().zip(ids).map(|(name, &id)| (name, value_type(&types, id, connection.money_scale))).collect())
}

fn value_type(types: &HashMap<u32, PgType>, (oid, modifier): TypeId, money_scale: u8) -> ValueType {
    let Some(found) = types.get(&oid) else { return ValueType::Text };
    if let Some((base, own_modifier)) = found.domain_over {
        return value_type(types, (base, if modifier < 0 { own_modifier } else { modifier }), money_scale);
    }
    if let Some(element) = found.element {
        let delimiter = types.get(&element).map_or(b',', |element| element.delimiter);
        return ValueType::Array { element: Box::new(value_type(types, (element, modifier), money_scale)), delimiter };
    }
    if let Some(labels) = &found.labels {
        return ValueType::Enum { labels: labels.clone() };
    }
    let precision = u8::try_from(modifier).unwrap_or(6);
    match (found.home.as_deref().unwrap_or_default(), found.name.as_str()) {
        ("pg_catalog", name) => match name {
            "bool" => ValueType::Bool,
            "int2" => ValueType::Int16,
            "int4" => ValueType::Int32,
            "int8" | "oid" => ValueType::Int64,
            "float4" => ValueType::Float32,
            "float8" => ValueType::Float64,
            "numeric" => ValueType::Decimal(decimal_size(modifier)),
            "money" => ValueType::Money { scale: money_scale },
            "uuid" => ValueType::Uuid,
            "json" | "jsonb" => ValueType::Json,
            "xml" => ValueType::Xml,
            "bytea" => ValueType::Bytes,
            "bit" | "varbit" => ValueType::Bits { length: u32::try_from(modifier).ok(), varying: name == "varbit" },
            "date" => ValueType::Date,
            "time" => ValueType::Time { precision },
            "timetz" => ValueType::TimeTz,
            "timestamp" => ValueType::Timestamp { precision },
            "timestamptz" => ValueType::TimestampTz { precision },
            "interval" => ValueType::Interval,
            "point" => ValueType::Point,
            "tsvector" => ValueType::SearchVector,
            _ => ValueType::Text,
        },
        ("hstore", "hstore") => ValueType::Map,
        ("ltree", "ltree") => ValueType::LabelPath,
        ("postgis", "geometry") => ValueType::Geometry,
        ("postgis", "geography") => ValueType::Geography,
        _ => ValueType::Text,
    }
}

/// Past a four-byte header, the precision is in the upper half and the scale is a signed number in the low 11 bits.
fn decimal_size(modifier: i32) -> Option<DecimalSize> {
    let packed = modifier.checked_sub(4).filter(|packed| *packed >= 0)?;
    Some(DecimalSize { precision: (packed >> 16) as u16, scale: (((packed & 0x7ff) ^ 1024) - 1024) as i16 })
}
