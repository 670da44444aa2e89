//! Prints how long each format takes to encode an insert, for rows of several shapes.
//!
//! `scripts/cargo bench --bench encode [-- WORD]` runs the shapes whose name holds WORD.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wakeline::format::avro::{DebeziumAvro, NativeAvro};
use wakeline::format::debezium::{Debezium, Options, SourceInfo};
use wakeline::format::native::Native;
use wakeline_actors::format::{Format, Records};
use wakeline_actors::model::{
    Batch, Cell, Change, Column, DecimalSize, Operation, Table, TableKind, TableName, Transaction, ValueType, now_us,
};

const TIME_PER_MEASUREMENT: Duration = Duration::from_millis(300);

type Cells = Vec<(ValueType, String)>;

struct Shape {
    name: &'static str,
    rows_per_transaction: u64,
    /// The cells after the key.
    cells: fn(&mut fastrand::Rng) -> Cells,
}

const fn shape(name: &'static str, cells: fn(&mut fastrand::Rng) -> Cells) -> Shape {
    Shape { name, rows_per_transaction: 1000, cells }
}

const SHAPES: [Shape; 12] = [
    shape("8 columns", everyday_cells),
    Shape { name: "8 columns, one row a transaction", rows_per_transaction: 1, cells: everyday_cells },
    shape("200 columns", |random| (0..29).flat_map(|_| everyday_cells(random)).take(199).collect()),
    shape("100 kB of plain text", |random| vec![(ValueType::Text, text(random, "abcdefghij klmno", 100_000))]),
    shape("100 kB of non-ASCII text", |random| vec![(ValueType::Text, text(random, "größe日本語🌊 ", 100_000))]),
    shape("100 kB of text, half escapes", |random| vec![(ValueType::Text, text(random, "\"\\\n\x01abcd", 100_000))]),
    shape("100 kB of JSON", |random| {
        let members = list(4_500, || format!(r#"{{"id": {}, "ok": true}}"#, random.u8(..10)));
        vec![(ValueType::Json, format!("[{members}]"))]
    }),
    shape("100 kB of bytes", |random| {
        vec![(ValueType::Bytes, format!("\\x{}", text(random, "0123456789abcdef", 200_000)))]
    }),
    shape("array of 100 integers", |random| array(ValueType::Int32, || random.i32(..).to_string())),
    shape("array of 100 floats", |random| array(ValueType::Float32, || random.f32().to_string())),
    shape("array of 100 quoted texts", |random| {
        array(ValueType::Text, || format!(r#""a {}""#, text(random, "abcdefgh", 12)))
    }),
    shape("numeric of 131,072 digits", |random| vec![(ValueType::Decimal(None), text(random, "123456789", 131_072))]),
];

fn everyday_cells(random: &mut fastrand::Rng) -> Cells {
    let mut hex = |length| text(random, "0123456789abcdef", length);
    let (uuid, note) = ([8, 4, 4, 4, 12].map(&mut hex).join("-"), hex(96));
    let time = format!("2026-03-01 12:{:02}:{:02}.{:06}+00", random.u8(..60), random.u8(..60), random.u32(..1_000_000));
    let amount = format!("{}.{:02}", random.u32(..100_000), random.u8(..100));
    vec![
        (ValueType::Int32, random.u32(..100_000).to_string()),
        (ValueType::Text, random.choice(["new", "paid", "shipped", "cancelled"]).unwrap().into()),
        (ValueType::Decimal(Some(DecimalSize { precision: 12, scale: 2 })), amount),
        (ValueType::TimestampTz { precision: 6 }, time),
        (ValueType::Uuid, uuid),
        (ValueType::Bool, if random.bool() { "t" } else { "f" }.into()),
        (ValueType::Text, note),
    ]
}

fn text(random: &mut fastrand::Rng, alphabet: &str, bytes: usize) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    let mut text = String::new();
    while text.len() < bytes {
        text.push(alphabet[random.usize(..alphabet.len())]);
    }
    text
}

fn list(length: usize, item: impl FnMut() -> String) -> String {
    std::iter::repeat_with(item).take(length).collect::<Vec<_>>().join(",")
}

fn array(element: ValueType, item: impl FnMut() -> String) -> Cells {
    vec![(ValueType::Array { element: Box::new(element), delimiter: b',' }, format!("{{{}}}", list(100, item)))]
}

/// A batch of the size that a source hands on.
fn full_batch(shape: &Shape) -> Batch {
    let mut random = fastrand::Rng::with_seed(1);
    let value_types = [ValueType::Int64].into_iter().chain((shape.cells)(&mut random).into_iter().map(|cell| cell.0));
    let columns =
        value_types.enumerate().map(|(index, value_type)| Column::new(format!("field_{index}"), "", value_type));
    let table = Arc::new(Table {
        name: TableName::new("public", "orders"),
        kind: TableKind::Rows,
        id: 0,
        version: 1,
        columns: columns.collect(),
        key: vec![0],
        whole_before: false,
        is_dropped: false,
    });
    let mut batch = Batch::default();
    let (table, started_us) = (batch.table_index(&table), now_us());
    while !batch.is_full() {
        let row = batch.changes.len() as u64;
        let number = row / shape.rows_per_transaction;
        let previous_end = 4_000_000_000 + number * shape.rows_per_transaction * 300;
        let transaction = batch.transaction_index(&Transaction {
            commit: previous_end + shape.rows_per_transaction * 300,
            id: 700_000 + number,
            commit_time_us: started_us + number as i64 * 20,
            previous_end,
            ..Transaction::default()
        });
        let key = (1_000_000 + row).to_string();
        let cells = (shape.cells)(&mut random);
        let texts = [&key].into_iter().chain(cells.iter().map(|cell| &cell.1));
        let after = Some(batch.push_row(texts.map(|text| Cell::Value(text.as_bytes()))));
        let (operation, offset) = (Operation::Insert, 4_000_000_000 + row * 300);
        batch.changes.push(Change { operation, table, transaction, offset, index: 0, before: None, after });
    }
    batch
}

/// The median over many passes, which other work on the machine disturbs less than the mean.
fn nanos_per_row(format: &dyn Format, batch: &Batch) -> u128 {
    let ids: Vec<u32> = (1..).take(format.wire_schemas(&batch.tables[0], "orders").len()).collect();
    let mut encoder = format.encoder(&batch.tables[0], &ids);
    let mut out = Records::default();
    let mut passes = Vec::new();
    while passes.iter().sum::<Duration>() < TIME_PER_MEASUREMENT {
        out.bytes.clear();
        out.headers.clear();
        out.records.clear();
        out.now_us = now_us();
        let started = Instant::now();
        for event in batch.events() {
            encoder.encode(event, &mut out).expect("every shape is deliverable");
        }
        passes.push(started.elapsed());
        black_box(&out);
    }
    passes.sort();
    passes[passes.len() / 2].as_nanos() / batch.changes.len() as u128
}

fn main() {
    let word = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let origin = SourceInfo { connector: "postgresql", name: "cdc".into(), database: "shop".into() };
    let debezium = |include_schema| Debezium::new(Options { include_schema, ..Options::default() }, origin.clone());
    let formats: [(&str, &dyn Format); 5] = [
        ("native", &Native::new(true)),
        ("native Avro", &NativeAvro::new("cdc")),
        ("debezium", &debezium(false)),
        ("with schema", &debezium(true)),
        ("debezium Avro", &DebeziumAvro::new(Options::default(), origin.clone())),
    ];
    println!("{:<34}{}", "ns per row", formats.map(|(name, _)| format!("{name:>15}")).concat());
    for shape in SHAPES.iter().filter(|shape| shape.name.contains(&word)) {
        let batch = full_batch(shape);
        let times = formats.map(|(_, format)| format!("{:>15}", nanos_per_row(format, &batch)));
        println!("{:<34}{}", shape.name, times.concat());
    }
}
