//! A cell's text through every encoder: it is refused, or becomes a record that a consumer can decode.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use wakeline_actors::format::{Encoder, Format, Records, Undeliverable};
use wakeline_actors::model::ValueType::*;
use wakeline_actors::model::{Cell, Change, Column, Event, Operation, Table};

use super::avro::{DebeziumAvro, NativeAvro};
use super::debezium::{BigintUnsigned, Debezium, Options, SourceInfo};
use super::feldera::{Feldera, Values};
use super::layout::Layout;
use super::native::Native;
use super::pgoutput::{Pgoutput, Style};
use super::properties::{self, debezium_variants};
use super::testing::{Events, array, bits, mood, orders, origin};
use crate::fuzzing::{assert_json, is_json};

pub const FORMATS: usize = 21;

pub fn format(index: usize) -> Box<dyn Format> {
    let layout = Layout { writes_keys: true, joins_key_changes: true };
    let connector = if index & 4 == 0 { "postgresql" } else { "mysql" };
    let (origin, variant) = (SourceInfo { connector, ..origin() }, debezium_variants()[index % 4].clone());
    let options = match index % 4 {
        3 => Options { include_schema: true, bigint_unsigned: BigintUnsigned::Precise, ..variant },
        _ => variant,
    };
    match index {
        0..8 => Box::new(Debezium::new(options, origin)),
        8..16 => Box::new(DebeziumAvro::new(options, origin)),
        16 => Box::new(Native::new(true)),
        17 => Box::new(NativeAvro::new("cdc")),
        18 => Box::new(Feldera::new(Values::Typed, layout, false)),
        19 => Box::new(Feldera::new(Values::Text, layout, true)),
        _ => Box::new(Pgoutput { style: Style::Json, layout }),
    }
}

/// An encoder, and in Avro the schemas that its records name by their index.
struct Compiled(Box<dyn Encoder>, Vec<String>);

impl Compiled {
    fn new(format: &dyn Format, table: &Arc<Table>) -> Self {
        format.key_signature(table);
        let schemas: Vec<_> = format.wire_schemas(table, "topic").into_iter().map(|schema| schema.text).collect();
        Self(format.encoder(table, &[0, 1, 2][..schemas.len()]), schemas)
    }

    fn encode(&mut self, event: Event) -> Result<Records, Undeliverable> {
        let mut out = Records::default();
        self.0.encode(event, &mut out).map(|()| out)
    }
}

/// Takes the steps that a Publisher takes for a table's first event.
pub fn encode(format: &dyn Format, event: Event) -> Result<Records, Undeliverable> {
    Compiled::new(format, event.table()).encode(event)
}

pub fn keys_and_values(out: &Records) -> impl Iterator<Item = &[u8]> {
    out.records.iter().flat_map(|record| [&record.key, &record.value]).flatten().map(|span| out.slice(span))
}

/// Each is keyed by its one column, and comes with a valid cell.
static TABLES: LazyLock<Vec<(Arc<Table>, &str)>> = LazyLock::new(|| {
    let more = [
        ("", Int16, "-32768"),
        ("", UInt64, "9223372036854775807"),
        ("", Float64, "0.00125"),
        ("", Json, "{\"a\":\n[1]}"),
        ("", mood(), "calm"),
        ("", bits(64), "101"),
        ("", Timestamp { precision: 3 }, "2024-02-29 13:14:15.123"),
        ("", array(Decimal(None)), "{1.50,NULL}"),
        ("", array(Bytes), r#"{"\\x00"}"#),
        ("", array(mood()), "{calm,stormy}"),
        ("boolean", Int16, "1"),
        ("year", Int16, "2155"),
        ("time(6)", Text, "23:59:59.5"),
        ("point", Geometry, "0101000020E6100000000000000000F03F0000000000000040"),
        ("vector", array(Float32), "{1.5,-2e-07}"),
    ];
    let all = properties::samples().into_iter().map(|(value_type, cell)| ("", value_type, cell)).chain(more);
    let table = |column| Arc::new(Table { columns: vec![column], ..orders() });
    all.map(|(sql_type, value_type, cell)| (table(Column::new("v", sql_type, value_type)), cell)).collect()
});

type WithSchemas = (Compiled, Vec<Schema>);

thread_local! {
    /// By table, for each format. An encoder also meets what its earlier cells have left in it.
    static COMPILED: RefCell<HashMap<usize, Vec<WithSchemas>>> = RefCell::default();
}

pub fn samples() -> Vec<Vec<u8>> {
    (0..).zip(TABLES.iter()).map(|(choice, (_, cell))| [&[choice], cell.as_bytes()].concat()).collect()
}

/// The first byte chooses the type. A few formats take any text, so it is accepted only if more than those do.
pub fn value_text(input: &[u8]) -> bool {
    let Some((&choice, text)) = input.split_first() else { return false };
    let choice = usize::from(choice) % TABLES.len();
    let table = &TABLES[choice].0;
    let Events { mut batch, transaction } = Events::of(Table::clone(table));
    let (transaction, after) = (batch.transaction_index(&transaction), Some(batch.push_row([Cell::Value(text)])));
    let operation = Operation::Insert;
    batch.changes.push(Change { operation, table: 0, transaction, offset: 0, index: 0, before: None, after });
    // The source vouches for these two things, and the encoders do not check them again.
    let is_cell = str::from_utf8(text).is_ok() && (table.columns[0].value_type != Json || is_json(text));

    let compile = |index| {
        let compiled = Compiled::new(&*format(index), table);
        let schemas = compiled.1.iter().map(|text| Schema::parse_str(text).expect("a valid schema")).collect();
        (compiled, schemas)
    };
    COMPILED.with_borrow_mut(|all| {
        let mut takers = 0;
        for (compiled, schemas) in all.entry(choice).or_insert_with(|| (0..FORMATS).map(compile).collect()) {
            let Ok(out) = compiled.encode(batch.event(0)) else { continue };
            keys_and_values(&out).filter(|_| is_cell).for_each(|bytes| assert_decodes(bytes, schemas));
            takers += 1;
        }
        takers > 5
    })
}

fn assert_decodes(bytes: &[u8], schemas: &[Schema]) {
    if schemas.is_empty() {
        assert!(!bytes.contains(&b'\n'), "a record has a line break");
        return assert_json(bytes);
    }
    let (&[.., id], mut body) = bytes.split_first_chunk::<5>().expect("a frame");
    let reader = GenericDatumReader::builder(&schemas[usize::from(id)]).build().expect("a valid schema");
    reader.read_value(&mut body).expect("a record that fits its schema");
    assert!(body.is_empty(), "bytes are left over");
}

#[test]
fn markers_that_were_spooled_under_another_format_are_passed_over() {
    let relation = Events::of(orders()).push(Operation::Relation, &[], &[]);
    let begin = Events::of(Table::transactions()).push(Operation::Begin, &[], &[]);
    let records = |format: &dyn Format, events: &Events| encode(format, events.batch.event(0)).unwrap().records.len();
    for format in (0..FORMATS).map(format) {
        assert_eq!(records(&*format, &relation), usize::from(format.marks_transactions()));
    }
    assert_eq!([records(&Native::new(true), &begin), records(&NativeAvro::new("cdc"), &begin)], [0, 0]);
}
