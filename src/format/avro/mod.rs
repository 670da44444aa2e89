//! Avro in Confluent's wire format: what the Avro forms of both formats share.

pub(super) mod binary;
pub(crate) mod names;
mod resolution;
pub(super) mod rows;
pub(super) mod schema;

#[cfg(test)]
mod tests;

use wakeline_actors::format::WireSchema;
use wakeline_actors::model::{Table, TableKind};

pub use super::debezium::avro::DebeziumAvro;
pub use super::native::avro::NativeAvro;
use schema::{Field, Kind, Schema};

/// The schemas of one version of a table.
pub(super) struct Layout {
    /// `None` in a keyless table.
    pub key: Option<Schema>,
    pub value: Schema,
    /// The fields of a row in `value`, by column.
    pub columns: Vec<Field>,
}

impl Layout {
    /// The value's, the key's and the truncate's, of which a table may lack the last two.
    pub fn wire_schemas(&self, table: &Table, topic: &str) -> Vec<WireSchema> {
        // Under the key's subject it would be an incompatible version of the table's key.
        let truncate = (table.kind == TableKind::Rows)
            .then(|| Schema::record("wakeline.TruncateKey", vec![Field::new("__truncate", Kind::Boolean.into())]));
        let schemas = [("value", Some(&self.value)), ("key", self.key.as_ref()), ("truncate", truncate.as_ref())];
        let wire = |(part, schema): (&str, Option<&Schema>)| {
            Some(WireSchema { subject: format!("{topic}-{part}"), text: schema?.to_json() })
        };
        schemas.into_iter().filter_map(wire).collect()
    }

    /// A key holds its schema's id, so all of that schema counts, beside how the format spells the values.
    pub fn key_signature(&self, spellings: &str) -> String {
        self.key.as_ref().map_or_else(String::new, |key| format!("{spellings} in Avro {}", key.to_json()))
    }

    /// `self` is the layout of `reader`.
    pub fn unreadable(&self, reader: &Table, written: &Layout) -> Vec<(String, String)> {
        let obstacles = self.columns.iter().map(|field| resolution::obstacle(field, &written.columns));
        reader.columns.iter().zip(obstacles).filter_map(|(column, why)| Some((column.name.clone(), why?))).collect()
    }
}
