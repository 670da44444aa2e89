//! What is read from PostgreSQL, and what is stored about it.

use std::sync::Arc;

use wakeline_actors::model::{Batch, Cell, Column, Table, ValueType};
use wakeline_actors::source::LogItem;

use super::memo::Memo;
use super::stream::pgoutput::{Decoder, Need, Shape};
use super::tables::copy::push_row;
use super::wire::Error;
use crate::format::testing::{Events, orders};
use crate::fuzzing::{join, split, texts};

pub(super) const XID: &[u8] = &[0, 0, 0, 9];
pub(super) const OID: &[u8] = &[0, 0, 0, 7];
pub(super) const LSN: &[u8] = &[0, 0, 0, 0, 0, 0, 1, 0];
pub(super) const ROW: &[u8] = b"\0\x02t\0\0\0\x011u";

/// `xid` is empty outside a streamed transaction.
pub(super) fn relation(xid: &[u8], second_column: &[u8]) -> Vec<u8> {
    [b"R", xid, OID, b"public\0t\0d\0\x02", b"\x01id\0", OID, OID, b"\0", second_column, b"\0", OID, OID].concat()
}

pub(super) fn begin() -> Vec<u8> {
    [b"B", LSN, LSN, XID].concat()
}

pub(super) fn commit() -> Vec<u8> {
    [b"C\0", LSN, LSN, LSN].concat()
}

pub(super) fn insert(xid: &[u8]) -> Vec<u8> {
    [b"I", xid, OID, b"N", ROW].concat()
}

/// One of each kind of message.
pub(super) fn session() -> Vec<Vec<u8>> {
    let changes = |xid: &[u8]| {
        vec![
            [b"O", LSN, b"east\0"].concat(),
            [b"Y", xid, OID, b"\0int4\0"].concat(),
            relation(xid, b"body"),
            insert(xid),
            [b"U", xid, OID, b"K", ROW, b"N", ROW].concat(),
            [b"D", xid, OID, b"O", ROW].concat(),
            [b"T", xid, b"\0\0\0\x01\0", OID].concat(),
            [b"M", xid, b"\x01", LSN, b"audit\0\0\0\0\x02hi"].concat(),
        ]
    };
    let between = vec![commit(), [b"M\0", LSN, b"audit\0\0\0\0\0"].concat(), [b"S", XID, b"\x01"].concat()];
    let ending = vec![b"E".to_vec(), [b"A", XID, OID].concat(), [b"c", XID, b"\0", LSN, LSN, LSN].concat()];
    [vec![begin()], changes(b""), between, changes(XID), ending].concat()
}

/// The events, each copied so that all its cells are read.
pub(super) fn decode(messages: &[impl AsRef<[u8]>]) -> Result<Batch, Error> {
    let (mut decoder, mut events) = (Decoder::new(0), Batch::default());
    for (lsn, message) in (1..).zip(messages) {
        match decoder.decode(lsn, message.as_ref())? {
            Some(Need::Table { relation, .. }) => {
                let columns = relation.columns.iter().map(|column| Column::new(&column.name, "", ValueType::Text));
                let table = Table { columns: columns.collect(), key: vec![], ..Table::gaps() };
                decoder.learn(Shape { relation, table: Some(Arc::new(table)) });
            }
            Some(Need::Commit { transaction, end, .. }) => decoder.commit(transaction, end, Vec::new()),
            None => {}
        }
        for item in decoder.take() {
            if let LogItem::Committed { batch, .. } | LogItem::Uncommitted { batch, .. } = item {
                batch.events().for_each(|event| events.push_event(event));
            }
        }
    }
    Ok(events)
}

pub fn pgoutput_samples() -> Vec<Vec<u8>> {
    vec![join(&session())]
}

pub fn pgoutput(input: &[u8]) -> bool {
    decode(&split(input).collect::<Vec<_>>()).is_ok()
}

pub fn copy_samples() -> Vec<Vec<u8>> {
    texts(&["1\tplain\n", "\\N\ta\\tb\\\\N\\n\\r\\b\\f\\v\n", "\t\\\\x00é\n"])
}

/// Its cells come out the same when they are escaped and read again.
pub fn copy_row(line: &[u8]) -> bool {
    let cells = |line: &[u8]| {
        let Events { mut batch, .. } = Events::of(orders()).insert(&[]);
        batch.changes[0].after = Some(push_row(&mut batch, line, 2, &mut Vec::new()).ok()?);
        let row = batch.event(0).after()?;
        Some([0, 1].map(|column| if let Cell::Value(text) = row.cell(column) { Some(text.to_vec()) } else { None }))
    };
    let Some(first) = cells(line) else { return false };
    let escape = |&byte: &u8| match b"\\\t\n".iter().position(|&special| special == byte) {
        Some(special) => vec![b'\\', b"\\tn"[special]],
        None => vec![byte],
    };
    let fields = first.clone().map(|cell| cell.map_or(b"\\N".to_vec(), |text| text.iter().flat_map(escape).collect()));
    assert_eq!(cells(&fields.join(&b'\t')), Some(first));
    true
}

pub fn memo_samples() -> Vec<Vec<u8>> {
    texts(&[
        r#"{"server":{"system_id":"7","timeline":1,"standby":null},"publication":{"oid":5,"revision":"9","owner":10},
        "selection":"","narrowed":[3],"tables":{"7":{"name":{"schema":"public","name":"t"},"since_us":1,
        "membership":["a"],"primary_key":["id"],"partitions":{"8":"x"}}}}"#,
    ])
}

pub fn memo(input: &[u8]) -> bool {
    let Ok(memo) = Memo::parse(&String::from_utf8_lossy(input)) else { return false };
    let stored = |memo: &Memo| serde_json::to_string(memo).expect("plain data");
    assert_eq!(stored(&Memo::parse(&stored(&memo)).expect("what was written can be read")), stored(&memo));
    assert_eq!(memo.publication_gap("p", memo.publication.as_ref()), None);
    true
}
