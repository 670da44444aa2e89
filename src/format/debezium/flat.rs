//! The flat row, as Debezium's `ExtractNewRecordState` makes it: no envelope, and parts of it as fields or headers.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use wakeline_actors::format::{Header, Placement, Record, Records, Span, Undeliverable};
use wakeline_actors::model::{Event, Operation, Table};

use super::connect::{Kind, Schema};
use super::converter::Converter;
use super::{SourceInfo, binlog, encoder, source, transaction};
use crate::format::json;

const DELETED: &str = "__deleted";

#[derive(Clone, Debug)]
pub struct Flat {
    pub deletes: Deletes,
    pub fields: Vec<(Part, String)>,
    pub headers: Vec<(Part, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Deletes {
    Tombstone,
    Rewrite,
    RewriteWithTombstone,
    Drop,
}

/// A part of the envelope.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    path: &'static str,
    read: Read,
}

#[derive(Clone, Copy, Debug)]
enum Read {
    /// An index into [`source::constants`].
    Constant(usize),
    Text(for<'a> fn(Event<'a>) -> Option<Cow<'a, str>>),
    /// Also takes the time of encoding.
    Number(fn(Event, i64) -> Option<i64>),
}

const PARTS: [(&str, Read); 25] = [
    ("op", Read::Text(|event| Some(encoder::op_text(event.operation()).into()))),
    ("ts_ms", Read::Number(|_, now_us| Some(now_us.div_euclid(1000)))),
    ("ts_us", Read::Number(|_, now_us| Some(now_us))),
    ("ts_ns", Read::Number(|_, now_us| now_us.checked_mul(1000))),
    ("source.version", Read::Constant(0)),
    ("source.connector", Read::Constant(1)),
    ("source.name", Read::Constant(2)),
    ("source.db", Read::Constant(3)),
    ("source.schema", Read::Constant(4)),
    ("source.table", Read::Constant(5)),
    (
        "source.snapshot",
        Read::Text(|event| Some(if event.operation() == Operation::Snapshot { "true" } else { "false" }.into())),
    ),
    ("source.ts_ms", Read::Number(|event, _| Some(event.transaction().commit_time_us.div_euclid(1000)))),
    ("source.ts_us", Read::Number(|event, _| Some(event.transaction().commit_time_us))),
    ("source.ts_ns", Read::Number(|event, _| event.transaction().commit_time_us.checked_mul(1000))),
    ("source.txId", Read::Number(|event, _| source::nonzero(event.transaction().id).map(u64::cast_signed))),
    ("source.lsn", Read::Number(|event, _| Some(source::position(event).cast_signed()))),
    ("source.server_id", Read::Number(|event, _| Some(event.transaction().place.as_ref()?.server.into()))),
    ("source.gtid", Read::Text(|event| Some(event.transaction().place.as_ref()?.global_id.as_deref()?.into()))),
    ("source.file", Read::Text(|event| Some((*event.transaction().place.as_ref()?.file).into()))),
    ("source.pos", Read::Number(|event, _| Some(binlog::position(event).0))),
    ("source.row", Read::Number(|event, _| Some(binlog::position(event).1))),
    ("source.thread", Read::Number(|event, _| event.transaction().place.as_ref()?.session.map(i64::from))),
    ("transaction.id", Read::Text(|event| event.order().map(|_| transaction::id(event.transaction()).into()))),
    ("transaction.total_order", Read::Number(|event, _| Some(event.order()?.in_all.cast_signed()))),
    ("transaction.data_collection_order", Read::Number(|event, _| Some(event.order()?.in_table.cast_signed()))),
];

impl Part {
    /// `source.` and `transaction.` may be left out.
    pub fn named(name: &str) -> Result<Self, String> {
        let found = PARTS
            .into_iter()
            .find(|(path, _)| *path == name || path.split_once('.').is_some_and(|(_, last)| last == name));
        let all = || PARTS.map(|(path, _)| path).join(", ");
        found.map(|(path, read)| Self { path, read }).ok_or_else(|| format!("{name:?} is none of {}", all()))
    }

    fn schema(self) -> Schema {
        match (self.path, self.read) {
            ("source.snapshot", _) => Schema { default: None, ..source::snapshot_schema() },
            ("source.row", _) => Kind::Int32.optional(),
            (_, Read::Number(_)) => Kind::Int64.optional(),
            _ => Kind::String.optional(),
        }
    }
}

impl Flat {
    fn rewrites(&self) -> bool {
        matches!(self.deletes, Deletes::Rewrite | Deletes::RewriteWithTombstone)
    }

    /// The fields that follow the columns.
    pub(super) fn added_fields(&self) -> impl Iterator<Item = (&str, Schema)> {
        let deleted = self.rewrites().then(|| (DELETED, Kind::String.optional()));
        deleted.into_iter().chain(self.fields.iter().map(|(part, name)| (name.as_str(), part.schema())))
    }
}

pub struct FlatWriter {
    flat: Flat,
    /// `,"name":` for each of its fields.
    labels: Vec<String>,
    constants: [String; 6],
    tombstones: bool,
}

impl FlatWriter {
    pub fn new(flat: &Flat, table: &Table, origin: &SourceInfo, tombstones: bool) -> Self {
        let labels = flat.fields.iter().map(|(_, name)| format!(",{}:", json::string(name))).collect();
        Self { flat: flat.clone(), labels, constants: source::constants(table, origin).map(str::to_owned), tombstones }
    }

    #[inline]
    pub fn has_value(&self, event: Event) -> Result<bool, Undeliverable> {
        let lacks = |what: &str| Err(Undeliverable(format!("the flat row has no form for {what}")));
        match event.operation() {
            Operation::Truncate => lacks("a truncate. List it in `skip_operations`, or pass it with `wakeline skip`"),
            Operation::Delete if self.flat.rewrites() => Ok(true),
            Operation::Delete if self.flat.deletes == Deletes::Tombstone && event.table().key.is_empty() => {
                lacks("a delete without a key. Set `flat.deletes = \"rewrite\"`, or give the table `table_keys`")
            }
            operation => Ok(operation != Operation::Delete),
        }
    }

    /// Adds its fields to the row that `out` ends in.
    #[inline]
    pub fn extend_row<C: Converter>(&self, out: &mut Vec<u8>, event: Event, now_us: i64) {
        C::reopen(out);
        if self.flat.rewrites() {
            C::punctuation(out, r#","__deleted":"#);
            let is_deleted = event.operation() == Operation::Delete;
            C::optional(out, Some(is_deleted), |out, is| C::plain_string(out, |out| json::write_boolean(out, is)));
        }
        for ((part, _), label) in self.flat.fields.iter().zip(&self.labels) {
            C::punctuation(out, label);
            match part.read {
                Read::Constant(index) => C::optional(out, Some(self.constants[index].as_bytes()), C::string),
                Read::Text(read) => C::optional(out, read(event).as_deref().map(str::as_bytes), C::string),
                Read::Number(read) => C::optional(out, read(event, now_us), C::integer),
            }
        }
        C::punctuation(out, "}");
    }

    /// Adds its headers to those from `first_header` on, and then the event's records.
    #[inline]
    pub fn push_records(
        &self,
        out: &mut Records,
        event: Event,
        key: Option<Span>,
        value: Option<Span>,
        first_header: usize,
    ) {
        for &(part, name) in &self.flat.headers {
            let start = out.bytes.len();
            let written = match part.read {
                Read::Constant(index) => {
                    out.bytes.extend_from_slice(self.constants[index].as_bytes());
                    Some(())
                }
                Read::Text(read) => read(event).map(|text| out.bytes.extend_from_slice(text.as_bytes())),
                Read::Number(read) => read(event, out.now_us).map(|number| json::write_integer(&mut out.bytes, number)),
            };
            out.headers.extend(written.map(|()| Header { name, value: start..out.bytes.len(), is_json: false }));
        }
        let buries = event.operation() == Operation::Delete
            && key.is_some()
            && (self.flat.deletes == Deletes::Tombstone
                || (self.flat.deletes == Deletes::RewriteWithTombstone && self.tombstones));
        let headers = first_header..out.headers.len();
        let record = |value| Record { key: key.clone(), value, headers: headers.clone(), placement: Placement::ByKey };
        out.records.extend(value.map(Some).into_iter().chain(buries.then_some(None)).map(record));
    }
}
