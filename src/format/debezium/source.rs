//! The parts of a record that say where and when it came from. Each is rewritten only when it changes.

use wakeline_actors::model::{Event, Operation, Table, TableKind, Transaction};

use super::SourceInfo;
use super::connect::{Kind, Schema};
use crate::format::json;

const SNAPSHOT_STATES: &str = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub fn snapshot_schema() -> Schema {
    let schema = Kind::String.logical("io.debezium.data.Enum").parameter("allowed", SNAPSHOT_STATES);
    Schema { default: Some(json::string("false")), ..schema }
}

pub fn schema(origin: &SourceInfo) -> Schema {
    let common = [
        ("version", Kind::String.required()),
        ("connector", Kind::String.required()),
        ("name", Kind::String.required()),
        ("ts_ms", Kind::Int64.required()),
        ("snapshot", snapshot_schema()),
        ("db", Kind::String.required()),
        ("sequence", Kind::String.optional()),
        ("ts_us", Kind::Int64.optional()),
        ("ts_ns", Kind::Int64.optional()),
    ];
    let of_postgres = vec![
        ("schema", Kind::String.required()),
        ("table", Kind::String.required()),
        ("txId", Kind::Int64.optional()),
        ("lsn", Kind::Int64.optional()),
        ("xmin", Kind::Int64.optional()),
        ("origin", Kind::String.optional()),
        ("origin_lsn", Kind::Int64.optional()),
    ];
    let fields = common.into_iter().chain(if origin.reads_binlog() { super::binlog::fields() } else { of_postgres });
    Kind::structure(fields).logical(format!("io.debezium.connector.{}.Source", origin.connector)).required()
}

/// Writes the `source` field.
pub struct SourceWriter {
    /// The constant text before `ts_ms`, `sequence` and `txId`.
    before_time: String,
    before_sequence: String,
    before_transaction_id: String,
    /// The transaction of `text`, and whether its event was a snapshot's.
    written_for: Option<(Transaction, bool)>,
    /// All but the change's position, which goes in at the two `gaps`.
    text: Vec<u8>,
    gaps: [usize; 2],
}

impl SourceWriter {
    pub fn new(table: &Table, origin: &SourceInfo) -> Self {
        let [version, connector, name, database, schema, table] = constants(table, origin).map(json::string);
        Self {
            before_time: format!(r#","source":{{"version":{version},"connector":{connector},"name":{name},"ts_ms":"#),
            before_sequence: format!(r#","db":{database},"sequence":"["#),
            before_transaction_id: format!(r#","schema":{schema},"table":{table},"txId":"#),
            written_for: None,
            text: Vec::new(),
            gaps: [0; 2],
        }
    }

    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, event: Event) {
        let (transaction, is_snapshot) = (event.transaction(), event.operation() == Operation::Snapshot);
        if self.written_for.as_ref().is_none_or(|last| last.0 != *transaction || last.1 != is_snapshot) {
            self.rewrite(transaction, is_snapshot);
        }
        let mut digits = itoa::Buffer::new();
        let position = digits.format(position(event)).as_bytes();
        let [first, second] = self.gaps;
        for part in [&self.text[..first], position, &self.text[first..second], position, &self.text[second..]] {
            out.extend_from_slice(part);
        }
    }

    fn rewrite(&mut self, transaction: &Transaction, is_snapshot: bool) {
        self.written_for = Some((transaction.clone(), is_snapshot));
        let text = &mut self.text;
        text.clear();
        text.extend_from_slice(self.before_time.as_bytes());
        json::write_integer(text, transaction.commit_time_us.div_euclid(1000));
        text.extend_from_slice(br#","snapshot":"#);
        json::quoted(text, |text| json::write_boolean(text, is_snapshot));

        // The sequence is a JSON array inside a string.
        text.extend_from_slice(self.before_sequence.as_bytes());
        json::write_optional(text, nonzero(transaction.previous_end), |text, previous_end| {
            text.extend_from_slice(br#"\""#);
            json::write_integer(text, previous_end);
            text.extend_from_slice(br#"\""#);
        });
        text.extend_from_slice(br#",\""#);
        self.gaps[0] = text.len();
        text.extend_from_slice(br#"\"]""#);

        write_fine_times(text, transaction.commit_time_us);
        text.extend_from_slice(self.before_transaction_id.as_bytes());
        json::write_optional(text, nonzero(transaction.id), json::write_integer);
        text.extend_from_slice(br#","lsn":"#);
        self.gaps[1] = text.len();

        let origin = transaction.origin.as_deref();
        text.extend_from_slice(br#","xmin":null,"origin":"#);
        json::write_optional(text, origin.map(|origin| origin.name.as_bytes()), json::write_string);
        text.extend_from_slice(br#","origin_lsn":"#);
        json::write_optional(text, origin.map(|origin| origin.commit), json::write_integer);
        text.push(b'}');
    }
}

/// `version`, `connector`, `name`, `db`, `schema` and `table`.
pub fn constants<'a>(table: &'a Table, origin: &'a SourceInfo) -> [&'a str; 6] {
    let table_name = if table.kind == TableKind::Rows { &table.name.name } else { "" };
    let database = if origin.reads_binlog() { &table.name.schema } else { &origin.database };
    [env!("CARGO_PKG_VERSION"), origin.connector, &origin.name, database, &table.name.schema, table_name]
}

/// A synthetic transaction's offsets are not places in the log.
#[inline]
pub fn position(event: Event) -> u64 {
    if event.transaction().synthetic { event.transaction().commit } else { event.change.offset }
}

pub fn nonzero(value: u64) -> Option<u64> {
    (value != 0).then_some(value)
}

fn write_fine_times(out: &mut Vec<u8>, time_us: i64) {
    let mut digits = itoa::Buffer::new();
    let micros = digits.format(time_us).as_bytes();
    out.extend_from_slice(br#","ts_us":"#);
    out.extend_from_slice(micros);
    out.extend_from_slice(br#","ts_ns":"#);
    out.extend_from_slice(micros);
    if time_us != 0 {
        out.extend_from_slice(b"000");
    }
}

pub fn write_clock(out: &mut Vec<u8>, now_us: i64) {
    out.extend_from_slice(br#","ts_ms":"#);
    json::write_integer(out, now_us.div_euclid(1000));
    write_fine_times(out, now_us);
}

/// The envelope's last fields: when the record was encoded.
#[derive(Default)]
pub struct Clock {
    written_for: Option<i64>,
    bytes: Vec<u8>,
}

impl Clock {
    #[inline]
    pub fn bytes(&mut self, now_us: i64, write: impl FnOnce(&mut Vec<u8>, i64)) -> &[u8] {
        if self.written_for != Some(now_us) {
            self.written_for = Some(now_us);
            self.bytes.clear();
            write(&mut self.bytes, now_us);
        }
        &self.bytes
    }
}
