use wakeline_actors::model::{Column, ValueType};

use super::*;

const XID: &[u8] = &[0, 0, 0, 9];
const OID: &[u8] = &[0, 0, 0, 7];
const LSN: &[u8] = &[0, 0, 0, 0, 0, 0, 1, 0];
const ROW: &[u8] = b"\0\x02t\0\0\0\x011u";

/// `xid` is empty outside a streamed transaction.
fn relation(xid: &[u8], second_column: &[u8]) -> Vec<u8> {
    [b"R", xid, OID, b"public\0t\0d\0\x02", b"\x01id\0", OID, OID, b"\0", second_column, b"\0", OID, OID].concat()
}

fn begin() -> Vec<u8> {
    [b"B", LSN, LSN, XID].concat()
}

fn commit() -> Vec<u8> {
    [b"C\0", LSN, LSN, LSN].concat()
}

fn insert(xid: &[u8]) -> Vec<u8> {
    [b"I", xid, OID, b"N", ROW].concat()
}

/// One of each kind of message.
fn session() -> Vec<Vec<u8>> {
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
fn decode(messages: &[Vec<u8>]) -> Result<Batch, Error> {
    let (mut decoder, mut events) = (Decoder::new(0), Batch::default());
    for (lsn, message) in (1..).zip(messages) {
        match decoder.decode(lsn, message)? {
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

#[test]
fn damaged_messages_are_refused_or_readable() {
    assert_eq!(decode(&session()).unwrap().changes.len(), 11);
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut messages = session();
        for _ in 0..random.usize(1..4) {
            let (victim, other) = (random.usize(..messages.len()), random.usize(..messages.len()));
            let at = random.usize(..=messages[victim].len());
            match random.u8(..6) {
                0 => messages.swap(victim, other),
                1 => messages.insert(victim, messages[other].clone()),
                2 => messages[victim].truncate(at),
                3 => messages[victim].insert(at, random.u8(..)),
                4 => messages[victim].iter_mut().skip(at).take(8).for_each(|byte| *byte = u8::MAX),
                _ => messages[victim].iter_mut().skip(at).take(1).for_each(|byte| *byte = random.u8(..)),
            }
        }
        refused += u32::from(decode(&messages).is_err());
    }
    assert!((1000..19_000).contains(&refused), "{refused} were refused, so one outcome was hardly tried");
}

#[test]
fn a_streamed_commit_does_not_bring_back_an_older_shape() {
    let streamed = [[b"S", XID, b"\x01"].concat(), relation(XID, b"old"), insert(XID), b"E".to_vec()];
    let meanwhile = [begin(), relation(b"", b"new"), insert(b""), commit()];
    let after = [[b"c", XID, b"\0", LSN, LSN, LSN].concat(), begin(), insert(b""), commit()];
    let events = decode(&[streamed, meanwhile, after].concat()).unwrap();
    assert!(events.events().map(|event| &event.table().columns[1].name).eq(["old", "new", "new"]));
}
