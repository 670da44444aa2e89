//! A stretch of the binlog, from its packets to its cells: each row is refused, or its cells are in their types' forms.

use std::io::{Read, Write};

use super::values::{document, edits};
use super::{counted, sized};
use crate::format::fuzzing::{encode, keys_and_values};
use crate::format::native::Native;
use crate::fuzzing::{assert_json, join, split};
use crate::source::mysql::binlog::{Event, File, Payload, kind};
use crate::source::mysql::mark::{Mark, to_json};
use crate::source::mysql::stream::Interpreter;

const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// zstd can honestly make 32,000 bytes of one, and the memory for those is no fault.
const MOST_INFLATED_BYTES: u64 = 32 << 10;

/// The first byte chooses the server. The events that follow need not have their lengths right.
pub fn read(input: &[u8]) -> bool {
    let Some((&server, events)) = input.split_first() else { return false };
    let mut interpreter = Interpreter::offline(server & 1 == 1);
    let is_whole = feed(&mut interpreter, split(events));

    let stored: Mark = serde_json::from_str(&to_json(&interpreter.mark)).expect("what was written can be read");
    assert_eq!(stored.gtids.encoded(), interpreter.mark.gtids.encoded());
    let (batches, has_gap) = interpreter.into_batches();
    for event in batches.iter().flat_map(|batch| batch.events()) {
        let out = encode(&Native::new(false), event).expect("cells in their types' forms");
        keys_and_values(&out).for_each(assert_json);
    }
    is_whole && !has_gap && batches.iter().any(|batch| !batch.is_empty())
}

/// False if it stopped early.
pub(super) fn feed(interpreter: &mut Interpreter, mut events: impl Iterator<Item = impl AsRef<[u8]>>) -> bool {
    let numbering = interpreter.mark.numbering.clone();
    let mut file = File::new("binlog.000001".into(), interpreter.mark.position - 4, 4);
    events.all(|bytes| {
        let mut packet = [&[0], bytes.as_ref()].concat();
        if let Some(length) = packet.get_mut(10..14) {
            length.copy_from_slice(&(bytes.as_ref().len() as u32).to_le_bytes());
        }
        let Ok(event) = file.take(&packet, &numbering) else { return false };
        match event.kind {
            kind::PAYLOAD => return feed_payload(interpreter, &event),
            kind::FORMAT_DESCRIPTION => interpreter.enter_file(&file),
            _ => {}
        }
        interpreter.interpret_offline(&event)
    })
}

fn feed_payload(interpreter: &mut Interpreter, event: &Event) -> bool {
    let frames = memchr::memmem::find(event.body, ZSTD_MAGIC).map_or(&[][..], |start| &event.body[start..]);
    let inflated = zstd::Decoder::with_buffer(frames).expect("memory for a decoder");
    let length = std::io::copy(&mut inflated.take(MOST_INFLATED_BYTES), &mut std::io::sink());
    let (Ok(mut payload), false) = (Payload::open(event), matches!(length, Ok(MOST_INFLATED_BYTES))) else {
        return false;
    };
    loop {
        match payload.next() {
            Ok(Some(inner)) if interpreter.interpret_offline(&inner) => {}
            outcome => return matches!(outcome, Ok(None)),
        }
    }
}

pub fn event(kind: u8, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [&[1, 0, 0, 0, kind, 1, 0, 0, 0][..], &(19 + body.len() as u32).to_le_bytes(), &[0; 6], &body].concat()
}

/// Run in `shop`, with utf8mb4 throughout.
pub fn query(kind: u8, sql_mode: u64, text: &[u8]) -> Vec<u8> {
    let status = [&[1][..], &sql_mode.to_le_bytes(), &[4, 255, 0, 255, 0, 255, 0]].concat();
    event(kind, &[&[7, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0], &sized(2, &status), b"shop\0", text])
}

pub fn statement(text: &str) -> Vec<u8> {
    query(kind::QUERY, 0, text.as_bytes())
}

fn deflated(bytes: &[u8]) -> Vec<u8> {
    let header = [&[0x82][..], &(bytes.len() as u16).to_be_bytes()].concat();
    let mut encoder = flate2::write::ZlibEncoder::new(header, flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a vector takes any write")
}

/// Its type in DDL, its type's code and sizes in a table map, and a value in a row.
struct Sample(&'static str, &'static [u8], Vec<u8>);

const TABLE_ID: &[u8] = &[9, 0, 0, 0, 0, 0, 0, 0];

fn create(columns: &[Sample]) -> String {
    let columns: Vec<_> = columns.iter().enumerate().map(|(at, column)| format!("c{at} {}", column.0)).collect();
    format!("CREATE TABLE t ({}, PRIMARY KEY (c0)) CHARSET utf8mb4", columns.join(", "))
}

fn table_map(columns: &[Sample], metadata: &[u8]) -> Vec<u8> {
    let types: Vec<_> = columns.iter().map(|column| column.1[0]).collect();
    let sizes: Vec<_> = columns.iter().flat_map(|column| &column.1[1..]).copied().collect();
    event(kind::TABLE_MAP, &[TABLE_ID, b"\x04shop\0\x01t\0", &counted(&types), &counted(&sizes), &[0xfe], metadata])
}

/// Of at most eight columns.
fn image(columns: &[Sample]) -> Vec<u8> {
    [0].into_iter().chain(columns.iter().flat_map(|column| column.2.clone())).collect()
}

fn rows(kind: u8, columns: &[Sample], images: &[u8]) -> Vec<u8> {
    let extra: &[u8] = if (30..=kind::PARTIAL_UPDATE).contains(&kind) { &[2, 0] } else { &[] };
    let present: &[u8] = if matches!(kind, 24 | 31 | kind::PARTIAL_UPDATE) { &[0xff; 2] } else { &[0xff] };
    event(kind, &[TABLE_ID, extra, &[columns.len() as u8], present, images])
}

/// A transaction of MySQL's, with these events between its BEGIN and its commit.
fn transaction(events: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let gtid = event(kind::GTID, &[&[0], &[0xab; 16], &5u64.to_le_bytes(), &[0; 17], &[1, 2, 3, 4, 5, 6, 0]]);
    [vec![gtid, statement("BEGIN")], events, vec![event(kind::XID, &[&[0; 8]])]].concat()
}

fn tables() -> [Vec<Sample>; 4] {
    let point = [&[0xe6, 0x10, 0, 0, 1, 1, 0, 0, 0][..], &[0; 16]].concat();
    [
        vec![
            Sample("int", &[3], vec![1, 0, 0, 0]),
            Sample("bigint unsigned", &[8], vec![0xff; 8]),
            Sample("float", &[4, 4], 1.5f32.to_le_bytes().into()),
            Sample("double", &[5, 8], 1e300f64.to_le_bytes().into()),
            Sample("decimal(14,4)", &[246, 14, 4], vec![0x81, 0x0d, 0xfb, 0x38, 0xd2, 0x04, 0xd2]),
            Sample("bit(10)", &[16, 2, 1], vec![2, 3]),
        ],
        vec![
            Sample("date", &[10], vec![0x5d, 0xd0, 0x0f]),
            Sample("datetime(3)", &[18, 3], vec![0x99, 0xb2, 0xba, 0xd3, 0x8f, 0x04, 0xce]),
            Sample("timestamp(6)", &[17, 6], vec![0x65, 0, 0, 0, 0, 0, 9]),
            Sample("time(1)", &[19, 1], vec![0x80, 0xd3, 0x8f, 50]),
            Sample("year", &[13], vec![124]),
        ],
        vec![
            Sample("varchar(80)", &[15, 64, 1], sized(2, "é".as_bytes())),
            Sample("binary(4)", &[254, 254, 4], sized(1, b"\xff")),
            Sample("text CHARSET utf16", &[252, 2], sized(2, b"\xd8\x3c\xdf\x0a")),
            Sample("enum('a','b')", &[254, 247, 1], vec![2]),
            Sample("set('a','b')", &[254, 248, 1], vec![3]),
        ],
        vec![
            Sample("tinyint", &[1], vec![1]),
            Sample("json", &[245, 4], sized(4, &document())),
            Sample("point", &[255, 4], sized(4, &point)),
            Sample("vector", &[242, 4], sized(4, &[0, 0, 0xc0, 0x3f])),
        ],
    ]
}

fn mysql_logs() -> Vec<Vec<Vec<u8>>> {
    let with_table = |columns: &[Sample], rest| [vec![statement(&create(columns))], rest].concat();
    let change = |columns: &[Sample], kind, images: &[u8]| vec![table_map(columns, &[]), rows(kind, columns, images)];
    let tables = tables();
    let [numbers, _, strings, documents] = &tables;
    let mut logs: Vec<_> =
        tables.iter().map(|table| with_table(table, transaction(change(table, 31, &image(table).repeat(2))))).collect();

    let edited = [&image(documents)[..], &[1, 1, 0b1100, 1], &sized(4, &edits())].concat();
    logs.push(with_table(documents, transaction(change(documents, kind::PARTIAL_UPDATE, &edited))));

    let names: &[u8] = b"\x04\x0a\x01a\x01b\x01c\x01d\x01e";
    let labels: &[u8] = b"\x05\x05\x02\x01a\x01b\x06\x05\x02\x01a\x01b\x0a\x01\x2d";
    let metadata = [b"\x02\x05\x2d\x01\x3f\x02\x36", names, labels, b"\x09\x02\x00\x05"].concat();
    logs.push(transaction(vec![table_map(strings, &metadata), rows(32, strings, &image(strings))]));

    let insert = change(numbers, 30, &image(numbers));
    let inner = transaction(insert.clone())[1..].concat();
    for (compression, bytes) in [(0, zstd::encode_all(&inner[..], 1).expect("memory")), (255, inner)] {
        let payload = event(kind::PAYLOAD, &[&[2, 3, 252, compression, 0, 0], &bytes]);
        let fields = [&[2, 2, 2, 0, 0, 2][..], &[6; 16], &[4, 20, 6, 6], b"tag", &[12, 8, 16]].concat();
        logs.push(with_table(numbers, vec![event(kind::TAGGED_GTID, &[&fields]), payload]));
    }

    let rotation = event(kind::ROTATE, &[&4u64.to_le_bytes(), b"binlog.000002"]);
    let between = vec![rotation, event(kind::FORMAT_DESCRIPTION, &[&[0; 8]]), event(kind::HEARTBEAT, &[b"binlog"])];
    let undone = [vec![statement("SAVEPOINT a")], insert.clone(), vec![statement("ROLLBACK TO a")], insert.clone()];
    logs.push(with_table(numbers, [between, transaction(undone.concat())].concat()));
    let ending = vec![statement("XA END X'61'"), event(kind::XA_PREPARE, &[&[0]]), statement("XA ROLLBACK X'61'")];
    logs.push(with_table(numbers, [vec![statement("XA START X'61'")], insert, ending].concat()));
    logs
}

fn mariadb_log() -> Vec<Vec<u8>> {
    let columns = [
        Sample("uuid", &[254, 254, 16], sized(1, &[0xab; 15])),
        Sample("inet4", &[254, 254, 4], sized(1, &[10, 1])),
        Sample("blob COMPRESSED", &[140, 2], sized(2, &deflated(b"aaaaaaaa"))),
    ];
    vec![
        query(kind::COMPRESSED_QUERY, 0, &deflated(create(&columns).as_bytes())),
        event(kind::MARIA_GTID, &[&7u64.to_le_bytes(), &[0; 4], &[2], &[0; 9]]),
        table_map(&columns, &[]),
        rows(23, &columns, &image(&columns)),
        rows(166, &columns, &deflated(&image(&columns))),
        statement("COMMIT"),
    ]
}

pub fn samples() -> Vec<Vec<u8>> {
    let logs = mysql_logs().into_iter().map(|log| (0, log)).chain([(1, mariadb_log())]);
    logs.map(|(server, log)| [vec![server], join(&log)].concat()).collect()
}
