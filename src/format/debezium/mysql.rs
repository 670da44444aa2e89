//! Where Debezium's MySQL and MariaDB connectors map a column otherwise than its PostgreSQL connector does.

use wakeline_actors::model::{Column, ValueType};

use super::connect::Kind;
use super::converter::Converter;
use super::types::{self, Mapping};
use super::{Options, times};
use crate::format::cells::{self, CellWriter, Fault};
use crate::format::value::{Scratch, binary, geometry, scalar};

const NOT_BOOLEAN: Fault = Fault(
    "holds a number other than 0 and 1, and Debezium makes a boolean of a column that was declared BOOLEAN; \
     set `format = \"native\"`, which carries it",
);

/// `None` where the connectors agree.
pub fn map_column<C: Converter>(column: &Column, options: &Options) -> Option<Mapping> {
    let (name, size) = column.sql_type.split_once('(').unwrap_or((&column.sql_type, ""));
    let choice = |name: &str, labels: &[String]| {
        let allowed: Vec<_> = labels.iter().map(|label| label.replace(',', "\\,")).collect();
        (Kind::String.logical(name).parameter("allowed", allowed.join(",")), cells::string::<C>())
    };
    Some(match (&column.value_type, name) {
        (ValueType::Enum { labels }, _) => choice("io.debezium.data.Enum", labels),
        (_, "set") => choice("io.debezium.data.EnumSet", &members(size)),
        (_, "boolean") => (Kind::Boolean.optional(), boolean::<C>()),
        (_, "year") => (Kind::Int32.logical("io.debezium.time.Year"), C::integer_cells::<i32>()),
        (_, "time") => times::elapsed::<C>(options.times),
        (_, "point") => (types::point_schema(), spatial::<C>(true)),
        (ValueType::Geometry, _) => (types::spatial_schema("Geometry"), spatial::<C>(false)),
        (&ValueType::Bits { length: Some(length @ 2..), .. }, _) => {
            (Kind::Bytes.logical("io.debezium.data.Bits").parameter("length", length), bits::<C>(length))
        }
        (_, "vector") => (
            Kind::Array(Box::new(Kind::Float.required())).logical("io.debezium.data.FloatVector"),
            C::array_cells(C::float_cells(), b',', false, None),
        ),
        _ => return None,
    })
}

/// Of `'a','it''s')`. A member holds no comma.
fn members(list: &str) -> Vec<String> {
    let unquote = |quoted: &str| quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default().replace("''", "'");
    list.trim_suffix(')').split(',').map(unquote).collect()
}

fn boolean<C: Converter>() -> CellWriter {
    cells::writer(|out, text| match scalar::integer(text)? {
        value @ (0 | 1) => {
            C::boolean(out, value == 1);
            Ok(())
        }
        _ => Err(NOT_BOOLEAN),
    })
}

/// Always as many bytes as the column has.
fn bits<C: Converter>(length: u32) -> CellWriter {
    cells::writer(move |out, text| {
        let mut bytes = [0; 8];
        bytes.iter_mut().zip(binary::bits(text)?).for_each(|(place, byte)| *place = byte);
        C::bytes(out, &bytes[..length.div_ceil(8).min(8) as usize]);
        Ok(())
    })
}

/// Plain well-known binary, with the SRID beside it.
fn spatial<C: Converter>(is_point: bool) -> CellWriter {
    let mut scratch = Scratch::default();
    cells::writer(move |out, text| {
        scratch.with(|wkb| {
            let geometry = geometry::geometry(text)?;
            geometry.write_plain_wkb(wkb);
            if is_point {
                types::write_point::<C>(out, geometry::Point::from_wkb(wkb)?, geometry.srid);
            } else {
                types::write_spatial::<C>(out, |out| C::bytes(out, wkb), geometry.srid);
            }
            Ok(())
        })
    })
}
