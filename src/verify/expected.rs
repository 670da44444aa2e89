//! What a sink would be sent for a table's rows, written by its own encoder.

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Records, Undeliverable};
use wakeline_actors::model::{Batch, Cell, Change, Event, Operation, Table, Transaction, ValueType};
use wakeline_actors::{Fault, SinkSpec};

use super::record::{self, Dialect, Field, Form, Reducer, Schemas, Unwrapper, Value};
use crate::admin::requests::DeliveredVersion;

/// Encodes as a Publisher does, but registers no schema.
struct Writer {
    encoders: [Box<dyn Encoder>; 2],
    records: Records,
    schemas: Option<Schemas>,
}

impl Writer {
    fn new(sink: &SinkSpec, table: &Table, key: &[usize]) -> Self {
        let mut relaxed = table.clone();
        relaxed.columns.iter_mut().enumerate().for_each(|(index, column)| column.nullable |= !key.contains(&index));
        let mut texts = Vec::<Arc<str>>::new();
        let encoders = [table.clone(), relaxed].map(|table| {
            let first = texts.len() as u32;
            texts.extend(sink.format.wire_schemas(&table, "").into_iter().map(|schema| schema.text.into()));
            sink.format.encoder(&Arc::new(table), &Vec::from_iter(first..texts.len() as u32))
        });
        let schemas =
            (!texts.is_empty()).then(|| Arc::new(move |id: u32| Ok(texts.get(id as usize).cloned())) as Schemas);
        Self { encoders, records: Records::default(), schemas }
    }

    /// The key and the value of the event's first record.
    #[inline]
    fn write(&mut self, event: Event) -> Result<[Option<&[u8]>; 2], Undeliverable> {
        let records = &mut self.records;
        let mut attempt = |encoder: &mut Box<dyn Encoder>| {
            records.bytes.clear();
            records.headers.clear();
            records.records.clear();
            encoder.encode(event, records)
        };
        attempt(&mut self.encoders[0]).or_else(|_| attempt(&mut self.encoders[1]))?;
        let spans = records.records.first().map_or([&None; 2], |record| [&record.key, &record.value]);
        Ok(spans.map(|span| span.as_ref().map(|span| records.slice(span))))
    }
}

pub struct Expected {
    pub table: Arc<Table>,
    /// The table as the sink sees it.
    pub view: Table,
    form: Arc<Form>,
    writer: Writer,
    reducer: Reducer,
}

impl Expected {
    pub fn new(sink: &SinkSpec, dialect: Dialect, table: Arc<Table>, view: Table) -> Result<Self, Fault> {
        let origins: Vec<_> = view.columns.iter().filter_map(|column| table.find_column(&column.name)).collect();
        let key: Vec<_> = view.key.iter().map(|&column| origins[column]).collect();
        let form = learn_form(sink, dialect, &table, &view, &origins, &key);
        let form =
            Arc::new(form.ok_or_else(|| Fault::definite("the sink's records have no row that can be read back"))?);
        let writer = Writer::new(sink, &table, &key);
        Ok(Self { reducer: Reducer::new(form.clone(), writer.schemas.clone()), writer, form, table, view })
    }

    #[inline]
    pub fn reduce(&mut self, event: Event) -> Result<&Reducer, Fault> {
        let unsendable = |Undeliverable(cause)| Fault::definite(format!("a row cannot be sent: {cause}"));
        let [key, value] = self.writer.write(event).map_err(unsendable)?;
        self.reducer.reduce(key, value)?;
        Ok(&self.reducer)
    }

    /// Whether the sink knows rows by the key that the table itself has.
    pub fn keeps_key(&self) -> bool {
        self.view.key_names().eq(self.table.key_names())
    }

    /// The form of the records in a topic that has had these versions.
    pub fn form_after(&self, versions: &[DeliveredVersion]) -> Form {
        let mut form = Form::clone(&self.form);
        for (field, name) in form.columns.iter_mut().zip(self.view.columns.iter().map(|column| &column.name)) {
            let type_id = self.table.find_column(name).map(|column| &self.table.columns[column].type_id);
            let lasting = versions.iter().rev().take_while(|version| version.types.get(name) == type_id).count();
            let (earlier, lasting) = versions.split_at(versions.len() - lasting);
            let since = lasting.first().map_or((u32::MAX, i64::MAX), |first| (first.version, first.since_ms));
            field.typed_since = earlier.iter().any(|version| version.types.contains_key(name)).then_some(since);
        }
        form
    }
}

/// Has the encoder write made-up rows, which show how it names each column, and what it puts for an absent value.
/// `origins` are the view's columns and `key` is its key, both as indexes into `table`.
fn learn_form(
    sink: &SinkSpec,
    dialect: Dialect,
    table: &Table,
    view: &Table,
    origins: &[usize],
    key: &[usize],
) -> Option<Form> {
    let mut sample = table.clone();
    for (index, column) in sample.columns.iter_mut().enumerate() {
        (column.nullable, column.default) = (true, None);
        if key.contains(&index) {
            (column.value_type, column.sql_type) = (ValueType::Text, "text".into());
        }
    }
    let (mut writer, sample) = (Writer::new(sink, &sample, key), Arc::new(sample));
    let mut unwrapper = Unwrapper::new(writer.schemas.clone());
    let mut fields_with = |absent: Option<usize>| {
        let cell = |column| match column {
            _ if key.contains(&column) => Cell::Value(b"key"),
            _ if absent == Some(column) => Cell::Absent,
            _ => Cell::Null,
        };
        let mut batch = Batch::default();
        let (table, transaction) = (batch.table_index(&sample), batch.transaction_index(&Transaction::default()));
        let (operation, after) = (Operation::Update, Some(batch.push_row((0..sample.columns.len()).map(cell))));
        batch.changes.push(Change { operation, table, transaction, offset: 0, index: 0, before: None, after });
        let [key, value] = writer.write(batch.event(0)).ok()?;
        let key = fields(unwrapper.open(key?).ok()??)?;
        Some((key, fields(dialect.open(unwrapper.open(value?).ok()??)?.row?)?))
    };
    let (key_fields, whole) = fields_with(None)?;
    let field = |name: &Vec<u8>, column: Option<&usize>| Field {
        name: name.clone(),
        is_small_integer: column.is_some_and(|&column| view.columns[column].value_type == ValueType::Int16),
        ..Field::default()
    };
    let mut columns = Vec::new();
    for (index, (usual, &origin)) in whole.iter().zip(origins).enumerate() {
        let lacking = (dialect != Dialect::Native).then(|| fields_with(Some(origin))).flatten();
        let placeholder = lacking.and_then(|(_, row)| row.get(index).filter(|other| *other != usual).map(|it| it.1));
        columns.push(Field { placeholder, ..field(&usual.0, Some(&index)) });
    }
    let key = key_fields.iter().enumerate().map(|(place, (name, _))| field(name, view.key.get(place))).collect();
    Some(Form { dialect, columns, key })
}

fn fields(object: Value) -> Option<Vec<(Vec<u8>, record::Digest)>> {
    let mut fields = Vec::new();
    object.members(|name, value| fields.push((name.to_vec(), record::digest(value))))?;
    Some(fields)
}
