//! Tables and events for the formats' tests.

use std::sync::Arc;

use wakeline_actors::format::{Format, Record, Records, Span};
use wakeline_actors::model::{
    Batch, Cell, Change, Column, DecimalSize, Operation, Table, TableKind, TableName, Transaction, ValueType,
};

use super::debezium::{Debezium, Options, SourceInfo};

pub const NOW_US: i64 = 1_767_225_601_000_002;
/// Cells that stand for [`Cell::Null`] and [`Cell::Absent`].
pub const NULL: &str = "<null>";
pub const ABSENT: &str = "<absent>";

pub fn origin() -> SourceInfo {
    SourceInfo { connector: "postgresql", name: "cdc".into(), database: "shop".into() }
}

pub fn debezium(options: Options) -> Debezium {
    Debezium::new(options, origin())
}

pub fn decimal(precision: u16, scale: i16) -> ValueType {
    ValueType::Decimal(Some(DecimalSize { precision, scale }))
}

pub fn array(element: ValueType) -> ValueType {
    ValueType::Array { element: Box::new(element), delimiter: b',' }
}

pub fn bits(length: u32) -> ValueType {
    ValueType::Bits { length: Some(length), varying: false }
}

pub fn mood() -> ValueType {
    ValueType::Enum { labels: vec!["calm".into(), "stormy".into()] }
}

/// A table in `public`, keyed by its first column.
pub fn table(name: &str, columns: &[(&str, ValueType)]) -> Table {
    Table {
        name: TableName::new("public", name),
        kind: TableKind::Rows,
        id: 0,
        version: 2,
        columns: columns.iter().map(|(name, value_type)| Column::new(*name, "", value_type.clone())).collect(),
        key: vec![0],
        whole_before: false,
        is_dropped: false,
    }
}

pub fn orders() -> Table {
    table("orders", &[("id", ValueType::Int32), ("note", ValueType::Text)])
}

pub fn transaction() -> Transaction {
    Transaction {
        commit: 0x200,
        id: 912,
        commit_time_us: 1_767_225_600_000_001,
        previous_end: 100,
        ..Default::default()
    }
}

/// A record as text.
#[derive(Debug, PartialEq)]
pub struct Printed {
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(&'static str, String, bool)>,
    pub broadcast: bool,
}

impl Printed {
    pub fn key(&self) -> &str {
        self.key.as_deref().expect("a key")
    }

    pub fn value(&self) -> &str {
        self.value.as_deref().expect("a value")
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.value()).expect("a value in JSON")
    }
}

fn text(out: &Records, span: &Span) -> String {
    String::from_utf8(out.slice(span).to_vec()).expect("UTF-8")
}

pub fn headers(out: &Records, record: &Record) -> Vec<(&'static str, String, bool)> {
    let headers = out.headers[record.headers.clone()].iter();
    headers.map(|header| (header.name, text(out, &header.value), header.is_json)).collect()
}

/// One table's events, each logged at offset 256.
pub struct Events {
    pub batch: Batch,
    pub transaction: Transaction,
}

impl Events {
    pub fn of(table: Table) -> Self {
        let mut batch = Batch::default();
        batch.table_index(&Arc::new(table));
        Self { batch, transaction: transaction() }
    }

    /// No cells mean no row.
    pub fn push(mut self, operation: Operation, before: &[&str], after: &[&str]) -> Self {
        let [before, after] = [before, after].map(|cells| {
            let row = cells.iter().map(|&text| match text {
                NULL => Cell::Null,
                ABSENT => Cell::Absent,
                _ => Cell::Value(text.as_bytes()),
            });
            (!cells.is_empty()).then(|| self.batch.push_row(row))
        });
        let transaction = self.batch.transaction_index(&self.transaction);
        self.batch.changes.push(Change { operation, table: 0, transaction, offset: 256, index: 0, before, after });
        self
    }

    pub fn insert(self, cells: &[&str]) -> Self {
        self.push(Operation::Insert, &[], cells)
    }

    pub fn within(self, transaction: Transaction) -> Self {
        Self { transaction, ..self }
    }

    /// Fills a cell of the last event's new row as a read by key does.
    pub fn fetched(mut self, column: usize, text: &str) -> Self {
        let row = self.batch.changes.last().and_then(|change| change.after).expect("a new row");
        self.batch.set_fetched(row, column, Cell::Value(text.as_bytes()));
        self
    }

    pub fn try_write(&self, format: &dyn Format, ids: &[u32]) -> Result<Records, String> {
        let mut encoder = format.encoder(&self.batch.tables[0], ids);
        let mut out = Records { now_us: NOW_US, ..Records::default() };
        self.batch.events().try_for_each(|event| encoder.encode(event, &mut out)).map_err(|error| error.0)?;
        Ok(out)
    }

    pub fn try_encode(&self, format: &dyn Format) -> Result<Vec<Printed>, String> {
        let out = self.try_write(format, &[])?;
        let printed = out.records.iter().map(|record| Printed {
            key: record.key.as_ref().map(|span| text(&out, span)),
            value: record.value.as_ref().map(|span| text(&out, span)),
            headers: headers(&out, record),
            broadcast: record.placement == wakeline_actors::format::Placement::Everywhere,
        });
        Ok(printed.collect())
    }

    #[track_caller]
    pub fn encode<const N: usize>(&self, format: &dyn Format) -> [Printed; N] {
        self.try_encode(format).expect("deliverable events").try_into().expect("that many records")
    }
}

/// The JSON that a cell becomes in an insert's new row.
pub fn written(format: &dyn Format, column: Column, cell: &str) -> Result<String, String> {
    let columns = vec![Column { name: "v".into(), ..column }, Column::new("end", "", ValueType::Text)];
    let records = Events::of(Table { columns, key: vec![], ..orders() }).insert(&[cell, NULL]).try_encode(format)?;
    let after_name = records[0].value().split_once(r#"{"v":"#).expect("the column").1;
    Ok(after_name.rsplit_once(r#","end":null"#).expect("the last column").0.into())
}

/// Checks pairs of a cell and its JSON.
#[track_caller]
pub fn assert_written(format: &dyn Format, value_type: ValueType, cases: &[(&str, &str)]) {
    for (cell, json) in cases {
        assert_eq!(written(format, Column::new("", "", value_type.clone()), cell).as_deref(), Ok(*json), "{cell}");
    }
}

/// Checks that each cell is undeliverable, in words that name the column and the remedy.
#[track_caller]
pub fn assert_refused(format: &dyn Format, value_type: ValueType, cells: &[&str], remedy: &str) {
    for cell in cells {
        let error = written(format, Column::new("", "", value_type.clone()), cell).expect_err(cell);
        assert!(error.starts_with(r#"column "v" of public.orders "#) && error.contains(remedy), "{cell}: {error}");
    }
}
