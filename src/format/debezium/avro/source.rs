//! The `source` field and the clock, in Avro. Each is rewritten only when it changes.

use wakeline_actors::model::{Event, Operation, Table, Transaction};

use crate::format::avro::binary::{self, Avro, FIRST_BRANCH, SECOND_BRANCH};
use crate::format::debezium::SourceInfo;
use crate::format::debezium::source::{constants, nonzero, position};
use crate::format::encoding::Encoding;
use crate::format::json;

const NULL: u8 = FIRST_BRANCH;
const SEQUENCE_END: &[u8] = br#""]"#;

pub struct SourceWriter {
    /// The constant fields before `ts_ms`, `sequence` and `txId`.
    before_time: Vec<u8>,
    before_sequence: Vec<u8>,
    before_transaction_id: Vec<u8>,
    /// The transaction of `bytes`, and whether its event was a snapshot's.
    written_for: Option<(Transaction, bool)>,
    /// All but the sequence's length, the position inside it, and `lsn`, which go in at the `gaps`.
    bytes: Vec<u8>,
    gaps: [usize; 3],
}

impl SourceWriter {
    pub fn new(table: &Table, origin: &SourceInfo) -> Self {
        let [version, connector, name, database, schema, table] = constants(table, origin).map(binary::string);
        Self {
            before_time: [version, connector, name].concat(),
            before_sequence: database,
            before_transaction_id: [schema, table].concat(),
            written_for: None,
            bytes: Vec::new(),
            gaps: [0; 3],
        }
    }

    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, event: Event) {
        let (transaction, is_snapshot) = (event.transaction(), event.operation() == Operation::Snapshot);
        if self.written_for.as_ref().is_none_or(|last| last.0 != *transaction || last.1 != is_snapshot) {
            self.rewrite(transaction, is_snapshot);
        }
        let (position, mut digits) = (position(event), itoa::Buffer::new());
        let digits = digits.format(position).as_bytes();
        let [sequence, in_sequence, lsn] = self.gaps;
        out.extend_from_slice(&self.bytes[..sequence]);
        binary::write_long(out, (in_sequence - sequence + digits.len() + SEQUENCE_END.len()) as i64);
        for part in [&self.bytes[sequence..in_sequence], digits, &self.bytes[in_sequence..lsn]] {
            out.extend_from_slice(part);
        }
        write_unsigned(out, position);
        out.extend_from_slice(&self.bytes[lsn..]);
    }

    fn rewrite(&mut self, transaction: &Transaction, is_snapshot: bool) {
        self.written_for = Some((transaction.clone(), is_snapshot));
        let bytes = &mut self.bytes;
        bytes.clear();
        bytes.extend_from_slice(&self.before_time);
        binary::write_long(bytes, transaction.commit_time_us.div_euclid(1000));
        // `snapshot` has a default, so its null comes second.
        bytes.push(FIRST_BRANCH);
        Avro::plain_string(bytes, |bytes| json::write_boolean(bytes, is_snapshot));
        bytes.extend_from_slice(&self.before_sequence);

        // The sequence is a JSON array inside a string.
        bytes.push(SECOND_BRANCH);
        self.gaps[0] = bytes.len();
        bytes.push(b'[');
        json::write_optional(bytes, nonzero(transaction.previous_end), |bytes, previous_end| {
            json::quoted(bytes, |bytes| json::write_integer(bytes, previous_end));
        });
        bytes.extend_from_slice(br#",""#);
        self.gaps[1] = bytes.len();
        bytes.extend_from_slice(SEQUENCE_END);

        write_fine_times(bytes, transaction.commit_time_us);
        bytes.extend_from_slice(&self.before_transaction_id);
        Avro::optional(bytes, nonzero(transaction.id), write_unsigned);
        bytes.push(SECOND_BRANCH);
        self.gaps[2] = bytes.len();

        let (xmin, origin) = (NULL, transaction.origin.as_deref());
        bytes.push(xmin);
        Avro::optional(bytes, origin.map(|origin| origin.name.as_bytes()), binary::write_bytes);
        Avro::optional(bytes, origin.map(|origin| origin.commit), write_unsigned);
    }
}

/// As Java holds a position: the same 64 bits.
#[inline]
fn write_unsigned(out: &mut Vec<u8>, value: u64) {
    binary::write_long(out, value.cast_signed());
}

pub fn write_millis(out: &mut Vec<u8>, time_us: i64) {
    Avro::optional(out, Some(time_us.div_euclid(1000)), binary::write_long);
}

fn write_fine_times(out: &mut Vec<u8>, time_us: i64) {
    Avro::optional(out, Some(time_us), binary::write_long);
    Avro::optional(out, time_us.checked_mul(1000), binary::write_long);
}

/// The envelope's last fields.
pub fn write_clock(out: &mut Vec<u8>, now_us: i64) {
    write_millis(out, now_us);
    write_fine_times(out, now_us);
}
