//! wakeline's own format, made to be read.

pub(super) mod avro;
pub(crate) mod types;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Format, Header, Records, Span, Undeliverable};
use wakeline_actors::model::{Event, Operation, Table, TableKind, Transaction};

use super::encoding::{Encoding, Json};
use super::rows::{self, Key, RowWriter};
use super::{json, signature};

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
        signature::of_key(table, types::spelling)
    }

    fn encoder(&self, table: &Arc<Table>, _ids: &[u32]) -> Box<dyn Encoder> {
        let source_table = json::string(&table.name.to_string());
        let version_json = version_id(table).as_deref().map_or_else(|| "null".into(), json::string);
        Box::new(NativeEncoder {
            rows: RowWriter::new(table, table.columns.iter().map(|column| types::writer(&column.value_type))),
            after_id: Operation::ALL.map(|operation| {
                format!(r#"","sourceTable":{source_table},"operationType":"{}","beforeImage":"#, name(operation))
            }),
            ending: Ending::new(format!(r#","schemaVersionId":{version_json},"transactionId":"#).into()),
            headers: self.id_headers.then(|| IdHeaders::new(table)),
        })
    }
}

/// The side streams have none.
fn version_id(table: &Table) -> Option<String> {
    (table.kind == TableKind::Rows).then(|| format!("{}:v{}", table.name, table.version))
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
        Operation::Begin | Operation::Commit | Operation::Relation => "",
    }
}

struct NativeEncoder {
    rows: RowWriter,
    /// By operation, the text from the event's id to its old row.
    after_id: [String; Operation::ALL.len()],
    ending: Ending,
    headers: Option<IdHeaders>,
}

impl Encoder for NativeEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        if event.operation().is_marker() {
            return Ok(());
        }
        let key = Key::of(event).map(|key| out.write(|out| self.rows.write_key(out, key))).transpose()?;
        let start = out.bytes.len();
        let id = self.write_value(&mut out.bytes, event)?;
        let value = start..out.bytes.len();

        let first_header = out.headers.len();
        if let Some(headers) = &self.headers {
            headers.push(out, id);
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
        out.extend_from_slice(self.ending.text::<Json>(event.transaction()));
        Ok(id)
    }
}

struct IdHeaders {
    version_id: Option<String>,
}

impl IdHeaders {
    fn new(table: &Table) -> Self {
        Self { version_id: version_id(table) }
    }

    /// `id` is where the event's id stands in its value.
    #[inline]
    fn push(&self, out: &mut Records, id: Span) {
        out.headers.push(Header { name: "eventId", value: id, is_json: false });
        if let Some(version_id) = &self.version_id {
            // The copy in the value may be escaped.
            let start = out.bytes.len();
            out.bytes.extend_from_slice(version_id.as_bytes());
            out.headers.push(Header { name: "schemaVersionId", value: start..out.bytes.len(), is_json: false });
        }
    }
}

/// The fields after the rows, which a transaction's events share.
struct Ending {
    text: Vec<u8>,
    constant_length: usize,
    written_for: Option<(u64, i64)>,
}

impl Ending {
    fn new(constant: Vec<u8>) -> Self {
        Self { constant_length: constant.len(), text: constant, written_for: None }
    }

    #[inline]
    fn text<E: Encoding>(&mut self, transaction: &Transaction) -> &[u8] {
        let (transaction_id, commit_time_us) = (transaction.id, transaction.commit_time_us);
        if self.written_for != Some((transaction_id, commit_time_us)) {
            self.written_for = Some((transaction_id, commit_time_us));
            let text = &mut self.text;
            text.truncate(self.constant_length);
            let id = (transaction_id != 0).then_some(transaction_id);
            match transaction.place.as_ref().and_then(|place| place.global_id.as_deref()) {
                Some(global_id) => E::optional(text, Some(global_id.as_bytes()), E::string),
                None => E::optional(text, id, |text, id| E::plain_string(text, |text| json::write_integer(text, id))),
            }
            E::punctuation(text, r#","commitTimestamp":"#);
            E::integer(text, commit_time_us.div_euclid(1000));
            E::punctuation(text, "}");
        }
        &self.text
    }
}
