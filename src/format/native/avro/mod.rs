//! The native format as typed Avro records.

mod types;

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Format, Records, Span, Undeliverable, WireSchema};
use wakeline_actors::model::{Column, Event, Operation, Row, Table};

use super::{Ending, IdHeaders};
use crate::format::avro::binary::{self, Avro, Prefix};
use crate::format::avro::rows::RowWriter;
use crate::format::avro::schema::{Field, Kind, Schema};
use crate::format::avro::{Layout, names};
use crate::format::encoding::Encoding;
use crate::format::{rows, signature};

pub struct NativeAvro {
    namespace_prefix: String,
    id_headers: bool,
}

impl NativeAvro {
    /// A table's schemas are in the namespace `<namespace_prefix>.<schema>.<table>`.
    pub fn new(namespace_prefix: &str) -> Self {
        Self { namespace_prefix: namespace_prefix.into(), id_headers: true }
    }

    pub(in crate::format) fn without_id_headers(self) -> Self {
        Self { id_headers: false, ..self }
    }

    pub(in crate::format) fn layout(&self, table: &Table) -> Layout {
        let namespace = names::namespace(&self.namespace_prefix, &table.name);
        let field = |column: &Column, is_key| {
            let schema = types::map(&column.value_type).0;
            Field::new(names::escape(&column.name), if is_key { schema } else { schema.optional() })
        };
        // Any change to this text changes the id in every key, so it has no docs.
        let key_fields: Vec<_> = table.key.iter().map(|&column| field(&table.columns[column], true)).collect();
        let key = (!key_fields.is_empty()).then(|| Schema::record(format!("{namespace}.Key"), key_fields));
        let columns = table.columns.iter().enumerate();
        let columns: Vec<_> =
            columns.map(|(index, column)| documented(field(column, table.key.contains(&index)), column)).collect();
        Layout { key, value: envelope(table, &namespace, columns.clone()), columns }
    }
}

fn documented(field: Field, column: &Column) -> Field {
    match (field.name == column.name, column.sql_type.as_str()) {
        (true, "") => field,
        (true, sql_type) => field.doc(sql_type),
        (false, sql_type) => field.doc(format!("\"{}\" {sql_type}", column.name).trim_end()),
    }
}

fn envelope(table: &Table, namespace: &str, columns: Vec<Field>) -> Schema {
    let string = || Schema::from(Kind::String);
    let names = |name| Field { default: Some("[]".into()), ..Field::new(name, Schema::array(string())) };
    let row = Schema::record(format!("{namespace}.Row"), columns).optional();
    let symbols = Operation::ALL.into_iter().filter(|operation| !operation.is_marker()).map(super::name).collect();
    let operation = Kind::Enum { name: "wakeline.Operation".into(), symbols };
    let fields = vec![
        Field::new("eventId", string()).doc("The same on every replay"),
        Field::new("sourceTable", string()),
        Field::new("operationType", operation.into()),
        Field::new("beforeImage", row.clone()).doc("The old row, where the log carries it"),
        Field::new("afterImage", row).doc("The new row"),
        names("missingColumns").doc(
            "Fields of afterImage, or of a delete's beforeImage, that are null only because the log left them out",
        ),
        names("missingBeforeColumns").doc("The same for an update's beforeImage"),
        names("fetchedColumns")
            .doc("Fields of afterImage that were read from the table, and may be newer than the event"),
        Field::new("schemaVersionId", string().optional()),
        Field::new("transactionId", string().optional()),
        Field::new("commitTimestamp", Kind::Long.logical("timestamp-millis")),
    ];
    Kind::Record { name: format!("{namespace}.Event"), doc: Some(format!("An event of {}", table.name)), fields }.into()
}

impl Format for NativeAvro {
    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder> {
        let writers = table.columns.iter().map(|column| types::map(&column.value_type).1).collect();
        let mut version_id = Vec::new();
        Avro::optional(&mut version_id, super::version_id(table), |out, id| Avro::string(out, id.as_bytes()));
        Box::new(NativeAvroEncoder {
            rows: RowWriter::new(table, &self.layout(table), writers, ids),
            source_table: binary::string(&table.name.to_string()),
            ending: Ending::new(version_id),
            headers: self.id_headers.then(|| IdHeaders::new(table)),
        })
    }

    fn wire_schemas(&self, table: &Table, topic: &str) -> Vec<WireSchema> {
        self.layout(table).wire_schemas(table, topic)
    }

    fn key_signature(&self, table: &Table) -> String {
        self.layout(table).key_signature(&signature::of_key(table, super::types::spelling))
    }

    fn unreadable(&self, reader: &Table, writer: &Table) -> Vec<(String, String)> {
        self.layout(reader).unreadable(reader, &self.layout(writer))
    }
}

struct NativeAvroEncoder {
    rows: RowWriter,
    source_table: Vec<u8>,
    ending: Ending,
    headers: Option<IdHeaders>,
}

impl Encoder for NativeAvroEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        if event.operation().is_marker() {
            return Ok(());
        }
        let key = self.rows.write_key(out, event)?;
        let start = out.bytes.len();
        let id = self.write_value(&mut out.bytes, event)?;
        let (value, first_header) = (start..out.bytes.len(), out.headers.len());
        if let Some(headers) = &self.headers {
            headers.push(out, id);
        }
        rows::push_records(out, event.operation(), key, value, first_header, true);
        Ok(())
    }
}

impl NativeAvroEncoder {
    /// Returns where the event's id stands.
    #[inline]
    fn write_value(&mut self, out: &mut Vec<u8>, event: Event) -> Result<Span, Undeliverable> {
        self.rows.begin_value(out);
        let prefix = Prefix::reserve(out);
        event.write_id(out);
        let length = prefix.end_string(out);
        let id = out.len() - length..out.len();
        out.extend_from_slice(&self.source_table);
        binary::write_long(out, event.operation() as i64);

        let (before, after) = (event.before(), event.after());
        self.rows.write_optional_row(out, before, |_| Ok(None))?;
        self.rows.write_optional_row(out, after, |_| Ok(None))?;
        self.rows.write_names(out, after.or(before), Row::absent_columns);
        self.rows.write_names(out, after.and(before), Row::absent_columns);
        self.rows.write_names(out, after, Row::fetched_columns);
        out.extend_from_slice(self.ending.text::<Avro>(event.transaction()));
        Ok(id)
    }
}
