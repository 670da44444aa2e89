//! The `source` field of the MySQL and MariaDB connectors, written once for JSON and Avro.

use std::marker::PhantomData;

use wakeline_actors::model::{Event, Operation, Place, Table, Transaction};

use super::SourceInfo;
use super::connect::{Kind, Schema};
use super::converter::Converter;
use crate::format::json;

/// Those that follow `ts_ns`.
pub fn fields() -> Vec<(&'static str, Schema)> {
    vec![
        ("table", Kind::String.optional()),
        ("server_id", Kind::Int64.required()),
        ("gtid", Kind::String.optional()),
        ("file", Kind::String.required()),
        ("pos", Kind::Int64.required()),
        ("row", Kind::Int32.required()),
        ("thread", Kind::Int64.optional()),
        ("query", Kind::String.optional()),
    ]
}

pub struct BinlogSource<C> {
    /// The constant text before `ts_ms`, `ts_us` and `server_id`.
    before_time: Vec<u8>,
    before_fine_time: Vec<u8>,
    before_server: Vec<u8>,
    /// The transaction of `text`, and whether its event was a snapshot's.
    written_for: Option<(Transaction, bool)>,
    /// All but `pos` and `row`, which go in at `gap`.
    text: Vec<u8>,
    gap: usize,
    converter: PhantomData<C>,
}

impl<C: Converter> BinlogSource<C> {
    pub fn new(table: &Table, origin: &SourceInfo) -> Self {
        let [mut before_time, mut before_fine_time, mut before_server] = [const { Vec::new() }; 3];
        let constants = [
            (r#","source":{"version":"#, env!("CARGO_PKG_VERSION")),
            (r#","connector":"#, origin.connector),
            (r#","name":"#, &origin.name),
        ];
        for (label, text) in constants {
            C::punctuation(&mut before_time, label);
            C::string(&mut before_time, text.as_bytes());
        }
        C::punctuation(&mut before_time, r#","ts_ms":"#);
        C::punctuation(&mut before_fine_time, r#","db":"#);
        C::string(&mut before_fine_time, table.name.schema.as_bytes());
        optional::<C, _>(&mut before_fine_time, r#","sequence":"#, None, C::string);
        optional::<C, _>(&mut before_server, r#","table":"#, Some(table.name.name.as_bytes()), C::string);
        C::punctuation(&mut before_server, r#","server_id":"#);
        let (written_for, text) = (None, Vec::new());
        Self { before_time, before_fine_time, before_server, written_for, text, gap: 0, converter: PhantomData }
    }

    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, event: Event) {
        let (transaction, is_snapshot) = (event.transaction(), event.operation() == Operation::Snapshot);
        if self.written_for.as_ref().is_none_or(|last| last.0 != *transaction || last.1 != is_snapshot) {
            self.rewrite(transaction, is_snapshot);
        }
        let (position, row) = position(event);
        out.extend_from_slice(&self.text[..self.gap]);
        C::integer(out, position);
        C::punctuation(out, r#","row":"#);
        C::integer(out, row);
        out.extend_from_slice(&self.text[self.gap..]);
    }

    fn rewrite(&mut self, transaction: &Transaction, is_snapshot: bool) {
        self.written_for = Some((transaction.clone(), is_snapshot));
        let (text, time_us, place) = (&mut self.text, transaction.commit_time_us, transaction.place.as_deref());
        text.clear();
        text.extend_from_slice(&self.before_time);
        C::integer(text, time_us.div_euclid(1000));
        C::punctuation(text, r#","snapshot":"#);
        C::before_defaulted(text);
        C::plain_string(text, |text| json::write_boolean(text, is_snapshot));
        text.extend_from_slice(&self.before_fine_time);
        optional::<C, _>(text, r#","ts_us":"#, Some(time_us), C::integer);
        optional::<C, _>(text, r#","ts_ns":"#, time_us.checked_mul(1000), C::integer);
        text.extend_from_slice(&self.before_server);
        C::integer(text, place.map_or(0, |place| place.server.into()));
        let gtid = place.and_then(|Place { global_id, .. }| global_id.as_deref());
        optional::<C, _>(text, r#","gtid":"#, gtid.map(str::as_bytes), C::string);
        C::punctuation(text, r#","file":"#);
        C::string(text, place.map_or(&[][..], |place| place.file.as_bytes()));
        C::punctuation(text, r#","pos":"#);
        self.gap = text.len();
        optional::<C, _>(text, r#","thread":"#, place.and_then(|place| place.session).map(i64::from), C::integer);
        optional::<C, _>(text, r#","query":"#, None, C::string);
        C::punctuation(text, "}");
    }
}

/// `pos` and `row`. The low half of an offset counts the transaction's runs of rows, so they rise as Debezium's do.
#[inline]
pub fn position(event: Event) -> (i64, i64) {
    let transaction = event.transaction();
    let (run, row) = if transaction.synthetic { (0, 0) } else { (event.change.offset as u32, event.change.index) };
    (
        transaction.place.as_ref().map_or(0, |place| place.offset.cast_signed()).saturating_add(run.into()),
        row.cast_signed().into(),
    )
}

#[inline]
fn optional<C: Converter, T>(out: &mut Vec<u8>, label: &str, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    C::punctuation(out, label);
    C::optional(out, value, write);
}

/// The writer of `source` for one kind of connector or the other.
pub enum Either<P, C> {
    Postgres(P),
    Binlog(BinlogSource<C>),
}

impl<P, C: Converter> Either<P, C> {
    pub fn new(table: &Table, origin: &SourceInfo, postgres: impl FnOnce(&Table, &SourceInfo) -> P) -> Self {
        match origin.reads_binlog() {
            true => Self::Binlog(BinlogSource::new(table, origin)),
            false => Self::Postgres(postgres(table, origin)),
        }
    }

    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, event: Event, postgres: impl FnOnce(&mut P, &mut Vec<u8>, Event)) {
        match self {
            Self::Postgres(writer) => postgres(writer, out, event),
            Self::Binlog(writer) => writer.write(out, event),
        }
    }
}
