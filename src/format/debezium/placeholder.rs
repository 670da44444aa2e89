//! What stands in a new row for a large value that the log left out because it did not change.

use wakeline_actors::model::ValueType;

use super::connect::{Kind, Schema};
use crate::format::cells::Fault;

const TEXT: &str = "__debezium_unavailable_value";
const TEXT_IN_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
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

/// In JSON. A type has one if Debezium's consumers know it, or if they could not take it for a real value.
pub fn placeholder(value_type: &ValueType, schema: &Schema) -> Result<String, Fault> {
    match (value_type, &schema.kind) {
        (ValueType::Map, _) => Ok(format!(r#""{{\"{TEXT}\":\"{TEXT}\"}}""#)),
        (ValueType::Uuid, _) => Ok(format!(r#""{TEXT_AS_UUID}""#)),
        (_, Kind::String) => Ok(format!(r#""{TEXT}""#)),
        (ValueType::Bytes, _) => Ok(format!(r#""{TEXT_IN_BASE64}""#)),
        (ValueType::Geometry | ValueType::Geography, _) => Ok(format!(r#"{{"wkb":"{TEXT_IN_BASE64}","srid":null}}"#)),
        (ValueType::Decimal(_) | ValueType::Money { .. }, _) => Err(NONE_FOR_DECIMAL),
        (ValueType::Array { element, .. }, Kind::Array(items)) => {
            let spelled = |suffix| TEXT.bytes().map(|byte| format!("{byte}{suffix}")).collect::<Vec<_>>().join(",");
            let items = match items.kind {
                Kind::Int16 | Kind::Int32 | Kind::Int64 => spelled(""),
                Kind::Float | Kind::Double => spelled(".0"),
                _ => placeholder(element, items)?,
            };
            Ok(format!("[{items}]"))
        }
        _ => Err(NONE_FOR_TYPE),
    }
}
