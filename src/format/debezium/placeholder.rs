//! What stands in a new row for a large value that the log left out because it did not change.

use wakeline_actors::model::{Table, ValueType};

use super::connect::{Kind, Schema};
use super::converter::Converter;
use crate::format::cells::{CellWriter, Fault};

const TEXT: &str = "__debezium_unavailable_value";
/// The version 3 UUID of the text.
const TEXT_AS_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

const NONE_FOR_DECIMAL: Fault = Fault(
    "was left out of the log, and a placeholder would read as a number; set `decimals = \"string\"`, which has one, \
     or REPLICA IDENTITY FULL on the table for later changes",
);
const NONE_FOR_TYPE: Fault = Fault(
    "was left out of the log, and its type has no placeholder; set `format = \"native\"`, which leaves the column out, \
     or REPLICA IDENTITY FULL on the table for later changes",
);

/// By column, encoded.
pub struct Placeholders(Vec<Result<Vec<u8>, Fault>>);

impl Placeholders {
    pub fn new<C: Converter>(table: &Table, schemas: &[Schema]) -> Self {
        let columns = table.columns.iter().zip(schemas);
        Self(columns.map(|(column, schema)| placeholder::<C>(&column.value_type, schema)).collect())
    }

    pub fn get(&self, column: usize) -> Result<Option<&[u8]>, Fault> {
        self.0[column].as_deref().map(Some).map_err(|fault| *fault)
    }
}

/// A type has one if Debezium's consumers know it, or if they could not take it for a real value.
fn placeholder<C: Converter>(value_type: &ValueType, schema: &Schema) -> Result<Vec<u8>, Fault> {
    let mut out = Vec::new();
    match (value_type, &schema.kind) {
        (ValueType::Map, _) => C::string(&mut out, format!(r#"{{"{TEXT}":"{TEXT}"}}"#).as_bytes()),
        (ValueType::Uuid, _) => C::string(&mut out, TEXT_AS_UUID.as_bytes()),
        (_, Kind::String) => C::string(&mut out, TEXT.as_bytes()),
        (ValueType::Bytes, _) => C::bytes(&mut out, TEXT.as_bytes()),
        (ValueType::Geometry | ValueType::Geography, _) => {
            super::types::write_spatial::<C>(&mut out, |out| C::bytes(out, TEXT.as_bytes()), None);
        }
        (ValueType::Decimal(_) | ValueType::Money { .. }, _) => return Err(NONE_FOR_DECIMAL),
        (ValueType::Array { element, .. }, Kind::Array(items)) => {
            let encoded = match items.kind {
                Kind::Int16 | Kind::Int32 | Kind::Int64 => bytes_as_numbers(C::integer_cells::<i32>())?,
                Kind::Float => bytes_as_numbers(C::float_cells())?,
                Kind::Double => bytes_as_numbers(C::double_cells())?,
                _ => vec![placeholder::<C>(element, items)?],
            };
            C::array(&mut out, &encoded, items.optional);
        }
        _ => return Err(NONE_FOR_TYPE),
    }
    Ok(out)
}

fn bytes_as_numbers(mut write: CellWriter) -> Result<Vec<Vec<u8>>, Fault> {
    let encode = |byte: u8| {
        let mut number = Vec::new();
        write(&mut number, byte.to_string().as_bytes()).map(|()| number)
    };
    TEXT.bytes().map(encode).collect()
}
