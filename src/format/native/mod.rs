//! wakeline's own JSON format, made to be read.

mod types;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Format, Header, Records, Span, Undeliverable};
use wakeline_actors::model::{Event, Operation, Table, TableKind};

use super::json;
use super::rows::{self, RowWriter};

pub struct Native {
    id_headers: bool,
}

impl Native {
    /// With `id_headers`, records repeat `eventId` and `schemaVersionId` as headers.
    pub fn new(id_headers: bool) -> Self {
        Self { id_headers }
    }
}

impl Format for Native {
    fn key_signature(&self, table: &Table) -> String {
        rows::key_names(table)
    }

    fn encoder(&self, table: &Arc<Table>, _ids: &[u32]) -> Box<dyn Encoder> {
        let source_table = json::string(&table.name.to_string());
        let version_id = (table.kind == TableKind::Rows).then(|| format!("{}:v{}", table.name, table.version));
        let version_json = version_id.as_deref().map_or_else(|| "null".into(), json::string);
        Box::new(NativeEncoder {
            rows: RowWriter::new(table, table.columns.iter().map(|column| types::writer(&column.value_type))),
            after_id: Operation::ALL.map(|operation| {
                format!(r#"","sourceTable":{source_table},"operationType":"{}","beforeImage":"#, name(operation))
            }),
            ending: Ending::new(format!(r#","schemaVersionId":{version_json},"transactionId":"#)),
            id_headers: self.id_headers,
            version_id,
        })
    }
}

fn name(operation: Operation) -> &'static str {
    match operation {
        Operation::Insert => "INSERT",
        Operation::Update => "UPDATE",
        Operation::Delete => "DELETE",
        Operation::Truncate => "TRUNCATE",
        Operation::Snapshot => "SNAPSHOT",
        Operation::Message => "MESSAGE",
        Operation::Gap => "GAP_DETECTED",
        Operation::SchemaChange => "SCHEMA_CHANGE",
    }
}

struct NativeEncoder {
    rows: RowWriter,
    /// By operation, the text from the event's id to its old row.
    after_id: [String; Operation::ALL.len()],
    ending: Ending,
    id_headers: bool,
    /// The side streams have none.
    version_id: Option<String>,
}

impl Encoder for NativeEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let key = self.rows.key(event).map(|key| out.write(|out| self.rows.write_key(out, key))).transpose()?;
        let start = out.bytes.len();
        let id = self.write_value(&mut out.bytes, event)?;
        let value = start..out.bytes.len();

        let first_header = out.headers.len();
        if self.id_headers {
            out.headers.push(Header { name: "eventId", value: id, is_json: false });
            if let Some(version_id) = &self.version_id {
                // The copy in the value may be escaped.
                out.bytes.extend_from_slice(version_id.as_bytes());
                out.headers.push(Header { name: "schemaVersionId", value: value.end..out.bytes.len(), is_json: false });
            }
        }
        rows::push_records(out, event.operation(), key, value, first_header, true);
        Ok(())
    }
}

impl NativeEncoder {
    /// Returns where the event's id stands.
    #[inline]
    fn write_value(&mut self, out: &mut Vec<u8>, event: Event) -> Result<Span, Undeliverable> {
        out.extend_from_slice(br#"{"eventId":""#);
        let id_start = out.len();
        event.write_id(out);
        let id = id_start..out.len();
        out.extend_from_slice(self.after_id[event.operation() as usize].as_bytes());
        self.rows.write_row(out, event.before(), |_| Ok(None))?;
        out.extend_from_slice(br#","afterImage":"#);
        self.rows.write_row(out, event.after(), |_| Ok(None))?;
        if let Some(row) = rows::row_with_fetched_columns(event) {
            out.extend_from_slice(br#","fetchedColumns":"#);
            self.rows.write_fetched_names(out, row);
        }
        let transaction = event.transaction();
        out.extend_from_slice(self.ending.text(transaction.id, transaction.commit_time_us));
        Ok(id)
    }
}

/// The fields after the rows, which a transaction's events share.
struct Ending {
    text: Vec<u8>,
    constant_length: usize,
    written_for: Option<(u64, i64)>,
}

impl Ending {
    fn new(constant: String) -> Self {
        Self { constant_length: constant.len(), text: constant.into_bytes(), written_for: None }
    }

    #[inline]
    fn text(&mut self, transaction_id: u64, commit_time_us: i64) -> &[u8] {
        if self.written_for != Some((transaction_id, commit_time_us)) {
            self.written_for = Some((transaction_id, commit_time_us));
            let text = &mut self.text;
            text.truncate(self.constant_length);
            let id = (transaction_id != 0).then_some(transaction_id);
            json::write_optional(text, id, |text, id| json::quoted(text, |text| json::write_integer(text, id)));
            text.extend_from_slice(br#","commitTimestamp":"#);
            json::write_integer(text, commit_time_us.div_euclid(1000));
            text.push(b'}');
        }
        &self.text
    }
}
