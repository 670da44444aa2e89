//! A snapshot of one table. Each chunk is a short transaction of its own, and takes no lock but the one that keeps the
//! table's definition from changing under it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use wakeline_actors::Fault;
use wakeline_actors::model::{Place, Table, TableName};
use wakeline_actors::source::{Chunk, Plan, Seam, Selection};

use super::floor::{Before, begin_view};
use super::key::Key;
use super::layout::{Bound, Layout};
use super::rows::ChunkRows;
use super::seam::view_of;
use crate::source::mysql::mark::{offset_of, to_json};
use crate::source::mysql::schema::describe::{Described, describe};
use crate::source::mysql::schema::{Definition, Dialect, Kind, tokens};
use crate::source::mysql::session::Shared;
use crate::source::mysql::values::Decoder;
use crate::source::mysql::wire::{Connection, Error, code, is_table, quote_name, quote_table};

const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// The table has changed, or is about to.
const PLAN_IS_VOID: [u16; 4] =
    [code::DEFINITION_CHANGED, code::LOCK_TIMEOUT, code::UNKNOWN_TABLE, code::UNKNOWN_DATABASE];

pub struct Snapshot {
    shared: Arc<Shared>,
    table: Arc<Table>,
    definition: Definition,
    decoders: Arc<[Decoder]>,
    /// Up to the condition on the key.
    query: String,
    key: Key,
    layout: Mutex<Layout>,
    /// Bounds are found one after another.
    finding: tokio::sync::Mutex<()>,
    seam: Option<Arc<Seam>>,
}

impl Snapshot {
    pub async fn new(
        shared: Arc<Shared>,
        selection: &Selection,
        definition: Definition,
        seam: Option<Arc<Seam>>,
    ) -> Result<Self, Fault> {
        let (mut decoders, mut expressions) = (Vec::new(), Vec::new());
        for column in &definition.columns {
            let decoder = Decoder::new(column, shared.charset(&column.charset).await?);
            expressions.push(decoder.expression(&quote_name(&column.name)));
            decoders.push(decoder);
        }
        definition.key().into_iter().for_each(|column| decoders[column].is_key = true);
        let (table, filter) =
            (Arc::new(definition.table(&selection.table)), selection.filter.as_deref().unwrap_or("TRUE"));
        let query =
            format!("SELECT {} FROM {} WHERE ({filter}\n) AND ", expressions.join(", "), quote_table(&table.name));
        let mut connection = shared.pool.get().await?;
        if selection.filter.is_some() {
            check_filter(&mut connection, filter, &query).await?;
        }
        let key = Key(table.key.iter().map(|&column| definition.columns[column].clone()).collect());
        let layout = match seam.is_some() || key.0.is_empty() {
            true => Layout::whole(),
            false => lay_out(&mut connection, &table, &key).await?,
        };
        let (layout, finding) = (Mutex::new(layout), Default::default());
        Ok(Self { shared, table, definition, decoders: decoders.into(), query, key, layout, finding, seam })
    }

    async fn bound(&self, connection: &mut Connection, unit: u64) -> Result<Bound, Error> {
        let known = self.layout.lock().bound(unit);
        let bound = match known {
            Ok(bound) => bound,
            Err((around, rows)) => {
                let (key, table) = (&self.key, quote_table(&self.table.name));
                let (selection, condition, order) = (key.selection(), key.condition(&around), key.order());
                let sql =
                    format!("SELECT {selection} FROM {table} WHERE {condition} ORDER BY {order} LIMIT {}, 1", rows - 1);
                connection.rows_patiently(&sql).await?.pop().map_or(around.end, |row| key.bound(&row))
            }
        };
        self.layout.lock().set_bound(unit, bound.clone());
        Ok(bound)
    }

    /// In a transaction: locks the definition, and starts the query if that is still the planned one.
    async fn start(&self, connection: &mut Connection, range: &Range<Bound>) -> Result<bool, Error> {
        connection.rows(&format!("SELECT 1 FROM {} LIMIT 0", quote_table(&self.table.name))).await?;
        let Described::Table(mut now) = describe(connection, &self.shared.server, &self.table.name).await? else {
            return Ok(false);
        };
        now.remember(&self.definition);
        if now.columns != self.definition.columns || now.key() != self.table.key {
            return Ok(false);
        }
        connection.send_query(&format!("{}{}", self.query, self.key.condition(range))).await.map(|_| true)
    }

    async fn open_at(&self, seam: &Seam) -> Result<Option<Chunk>, Fault> {
        let Some(view) = view_of(seam) else { return Ok(None) };
        let mut view = view.lock_owned().await;
        let Some(mut connection) = view.connection.take() else { return Ok(None) };
        if !unless_void(self.start(&mut connection, &(Bound::Start..Bound::End)).await)?.unwrap_or(false) {
            return Ok(None);
        }
        view.tables.push(self.table.name.clone());
        let obstructs = obstruction(self.shared.clone(), view.tables.clone(), connection.id);
        let rows = ChunkRows::new(&self.shared, &self.table, &self.decoders, connection, Some(view));
        Ok(Some(Chunk { after: seam.position, visibility: Arc::new(Before(seam.position)), rows, obstructs }))
    }
}

fn unless_void<T>(outcome: Result<T, Error>) -> Result<Option<T>, Fault> {
    match outcome {
        Err(error) if error.is(&PLAN_IS_VOID) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

async fn check_filter(connection: &mut Connection, filter: &str, query: &str) -> Result<(), Fault> {
    // The server runs some comments, by its version.
    if filter.contains("/*!") || filter.contains("/*M!") {
        return Err(Fault::definite("the filter must be one condition, without a /*! comment"));
    }
    let mut depths = tokens(filter, &Dialect::default()).scan(0, |depth, token| {
        *depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        Some(*depth)
    });
    if depths.any(|depth| depth < 0) {
        return Err(Fault::definite("the filter must be one condition, and it closes a bracket that it did not open"));
    }
    match connection.rows(&format!("{query} FALSE")).await {
        Err(error @ Error::Server { .. }) => Err(Fault::definite(format!("the filter is not usable: {error}"))),
        outcome => Ok(outcome.map(drop)?),
    }
}

async fn lay_out(connection: &mut Connection, table: &Table, key: &Key) -> Result<Layout, Error> {
    let this = is_table(&table.name);
    let sizes = connection
        .rows(&format!("SELECT table_rows, avg_row_length FROM information_schema.tables WHERE {this}"))
        .await?;
    let [rows, row_bytes] = [0, 1].map(|column| sizes.first().and_then(|row| row.get(column).ok()).unwrap_or(0));
    let types = connection
        .rows(&format!("SELECT column_name, column_type, collation_name FROM information_schema.columns WHERE {this}"))
        .await?;
    let of_column =
        |name: &str| types.iter().find(|row| row.text(0) == name).map(|row| [0, 1, 2].map(|column| row.text(column)));
    let signature = to_json(&key.0.iter().map(|column| of_column(&column.name)).collect::<Vec<_>>());
    let mut extremes = None;
    if matches!(&key.0[..], [column] if matches!(column.kind, Kind::Integer { .. })) {
        let row = connection
            .row(&format!("SELECT MIN({0}), MAX({0}) FROM {1}", key.order(), quote_table(&table.name)))
            .await?;
        extremes = row.get(0).ok().zip(row.get(1).ok());
    }
    Ok(Layout::new(crc32fast::hash(signature.as_bytes()), rows, row_bytes, extremes))
}

#[async_trait]
impl Plan for Snapshot {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn parts(&self) -> Vec<(String, u64)> {
        self.layout.lock().parts().map(|(name, units)| (name, units.end - units.start)).collect()
    }

    fn notes(&self, unread: &[(&String, &Range<u64>)]) -> Option<String> {
        Some(to_json(&self.layout.lock().for_notes(unread)))
    }

    fn resume(&self, notes: &str) {
        let mut layout = self.layout.lock();
        if let Some(earlier) =
            serde_json::from_str::<Layout>(notes).ok().filter(|earlier| earlier.signature == layout.signature)
        {
            *layout = earlier;
        }
    }

    fn place(&self, position: u64) -> Option<Arc<Place>> {
        let file = self.shared.numbering.file(position).into();
        Some(Arc::new(Place { file, offset: offset_of(position), ..Place::default() }))
    }

    async fn open(&self, part: &str, units: Range<u64>) -> Result<Option<Chunk>, Fault> {
        if let Some(seam) = &self.seam {
            return self.open_at(seam).await;
        }
        let Some(units) = self.layout.lock().in_table(part, &units) else { return Ok(None) };
        let (shared, finding) = (&self.shared, self.finding.lock().await);
        let mut connection = shared.pool.get().await?;
        let mut obstructs = obstruction(shared.clone(), vec![self.table.name.clone()], connection.id);
        let range = async {
            Ok(self.bound(&mut connection, units.start).await?..self.bound(&mut connection, units.end).await?)
        };
        let range = tokio::select! {
            range = range => unless_void(range)?,
            () = &mut obstructs => None,
        };
        let Some(range) = range else { return Ok(None) };
        drop(finding);

        // All below the floor was visible before the view opened, and all that it sees was logged before `after`.
        let floor = shared.floor.lock().await.raise(shared, &mut connection).await?;
        begin_view(&mut connection).await?;
        let after = shared.log_end(&mut connection).await?;
        if !unless_void(self.start(&mut connection, &range).await)?.unwrap_or(false) {
            return Ok(None);
        }
        let rows = ChunkRows::new(shared, &self.table, &self.decoders, connection, None);
        Ok(Some(Chunk { after, visibility: Arc::new(Before(floor)), rows, obstructs }))
    }
}

/// Resolves once DDL waits for one of the tables. Every new reader then queues behind that, so a probe does too, which
/// takes no privilege to find out. `reader` is the chunk's session.
fn obstruction(shared: Arc<Shared>, tables: Vec<TableName>, reader: u64) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let Ok(mut connection) = shared.pool.get().await else { continue };
            for table in &tables {
                let probe = connection.rows(&format!("SELECT 1 FROM {} LIMIT 0", quote_table(table))).await;
                if probe.is_err_and(|error| error.is(&[code::LOCK_TIMEOUT])) {
                    // A query that is sending nothing would not notice that its connection has been closed.
                    tokio::spawn(async move { connection.rows(&format!("KILL {reader}")).await });
                    return;
                }
            }
        }
    })
}
