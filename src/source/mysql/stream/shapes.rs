//! Decides what a table map's rows are decoded with: its own metadata if that is full, else the history's definition
//! if the map fits it, else the server's if the log ahead has not changed that. Otherwise they are not decoded at all.

use std::sync::Arc;

use wakeline_actors::model::{Table, TableName};

use super::catalog::Catalog;
use super::interpreter::Stop;
use super::lookup::Need;
use crate::source::mysql::binlog::TableMap;
use crate::source::mysql::schema::{ColumnDefinition, Definition, Kind};
use crate::source::mysql::session::Shared;
use crate::source::mysql::values::{Charset, Decoder};
use crate::source::mysql::wire::Fields;

const REMEMBERED_STATEMENTS: usize = 64;

pub struct Shape {
    pub table: Arc<Table>,
    /// Those past the table's columns are of hidden ones.
    pub decoders: Vec<Decoder>,
}

pub enum Treatment {
    Ignore,
    Decode(Shape),
    /// With the reason.
    Lose(String),
}

/// What a table id stands for, for as long as its map has these bytes.
pub struct Mapping {
    pub bytes: Vec<u8>,
    pub name: TableName,
    pub name_hash: u32,
    pub treatment: Treatment,
    /// More has been learned of the table since.
    pub is_stale: bool,
}

pub fn charset(shared: &Shared, name: &str) -> Result<Arc<Charset>, Stop> {
    shared.known_charset(name).ok_or_else(|| Stop::Needs(Need::Charset(name.to_owned())))
}

pub fn look_up(table: &TableName) -> Stop {
    Stop::Needs(Need::Definitions(vec![(table.clone(), String::new())]))
}

impl Mapping {
    pub fn new(shared: &Shared, catalog: &Catalog, bytes: &[u8], position: u64) -> Result<Self, Stop> {
        let (name, rest) = TableMap::name(Fields(bytes))?;
        let name = shared.server.fold(&name);
        let treatment = match catalog.captures(&name) {
            true => treat(shared, catalog, &name, &TableMap::parse(rest, &shared.server)?, position)?,
            false => Treatment::Ignore,
        };
        Ok(Self {
            bytes: bytes.to_vec(),
            name_hash: crc32fast::hash(name.to_string().as_bytes()),
            name,
            treatment,
            is_stale: false,
        })
    }
}

fn treat(
    shared: &Shared,
    catalog: &Catalog,
    name: &TableName,
    map: &TableMap,
    position: u64,
) -> Result<Treatment, Stop> {
    let known = catalog.history.definition(name).map(Arc::as_ref);
    let definition = match map.has_names() {
        true => from_metadata(shared, map, known)?,
        false => known.filter(|known| map.fits(known, &shared.server)).cloned(),
    };
    let Some(mut definition) = definition else {
        let reason = catalog.failure(name, position).ok_or_else(|| look_up(name))?;
        return Ok(Treatment::Lose(format!(
            "its rows cannot be matched to its columns: {reason}. With binlog_row_metadata=FULL they name their own"
        )));
    };
    definition.columns.iter_mut().zip(&map.columns).for_each(|(column, mapped)| mapped.correct(column));
    let hash = ColumnDefinition::new(String::new(), Kind::Integer { bytes: 8, unsigned: true }, String::new());
    let mut decoders = Vec::new();
    for (mapped, column) in map.columns.iter().zip(definition.columns.iter().chain(std::iter::repeat(&hash))) {
        let mut decoder = Decoder::new(column, charset(shared, &column.charset)?);
        (decoder.width, decoder.is_compressed) = (mapped.width, mapped.is_compressed);
        decoders.push(decoder);
    }
    definition.key().into_iter().for_each(|column| decoders[column].is_key = true);
    Ok(Treatment::Decode(Shape { table: table_of(shared, name, &definition), decoders }))
}

/// Also notes the statement behind it, for its SCHEMA_CHANGE.
pub fn table_of(shared: &Shared, name: &TableName, definition: &Definition) -> Arc<Table> {
    let table = Arc::new(definition.table(name));
    if let Some(statement) = &definition.statement {
        let mut statements = shared.memory.statements.lock();
        let shapes = statements.entry(name.clone()).or_default();
        if shapes.last().is_none_or(|(last, _)| !last.same_shape(&table)) {
            shapes.drain(..shapes.len().saturating_sub(REMEMBERED_STATEMENTS));
            shapes.push((table.clone(), statement.clone()));
        }
    }
    table
}

/// `known` adds what the metadata lacks, such as defaults. `None` if it takes the DDL to tell what the table is.
fn from_metadata(shared: &Shared, map: &TableMap, known: Option<&Definition>) -> Result<Option<Definition>, Stop> {
    let is_mariadb = shared.server.is_mariadb;
    let shown =
        map.columns.len() - map.columns.iter().rev().take_while(|mapped| is_mariadb && mapped.is_hash()).count();
    let mut definition = Definition::default();
    for mapped in &map.columns[..shown] {
        let labels = charset(shared, mapped.charset.as_deref().unwrap_or_default())?;
        let Some(mut column) = mapped.define(&labels) else { return Ok(None) };
        let declared = known.and_then(|known| Some(&known.columns[known.find(&column.name)?]));
        match declared.filter(|declared| mapped.fits(declared)) {
            Some(declared) => {
                let kind = if mapped.may_be_identifier() { declared.kind.clone() } else { column.kind };
                column = ColumnDefinition { name: column.name, kind, ..declared.clone() };
            }
            // It may be a UUID, or the table may be versioned.
            None if is_mariadb
                && (mapped.may_be_identifier()
                    || matches!(column.kind, Kind::Timestamp(6))
                        && map.key.last() == Some(&definition.columns.len())) =>
            {
                return Ok(None);
            }
            None => {}
        }
        definition.columns.push(column);
    }
    if map.key.iter().any(|&column| column >= shown) {
        return Ok(None);
    }
    definition.set_primary_key(&map.key);
    let is_current = |known: &&Definition| {
        known.columns.iter().map(|column| &column.name).eq(definition.columns.iter().map(|column| &column.name))
    };
    definition.statement = known.filter(is_current).and_then(|known| known.statement.clone());
    Ok(Some(definition))
}
