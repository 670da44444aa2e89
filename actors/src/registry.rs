//! The SchemaRegistry: numbers the shapes that each table has had.
//!
//! A version is stored, with the position of its first change, before any event carries its number. A replay therefore
//! finds every shape that it meets already there, and adds none.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::model::{Position, Table};
use crate::runtime::{Reply, Role};
use crate::store::{Durability, Key, Kind, Store, Writes};

#[derive(Serialize, Deserialize)]
struct Version {
    since: Position,
    table: Table,
}

pub(crate) struct Sighting {
    pub table: Arc<Table>,
    pub position: Position,
    /// A snapshot may enter the stream after its shape has given way to a newer one.
    pub in_snapshot: bool,
}

pub(crate) struct Register {
    pub source: String,
    pub sighting: Sighting,
    /// The table with its version set.
    pub reply: Reply<Result<Arc<Table>, Fault>>,
}

pub(crate) struct SchemaRegistry {
    pub store: Store,
}

impl Role for SchemaRegistry {
    type Message = Register;

    async fn handle(&mut self, Register { source, sighting, reply }: Register) -> Result<(), Fault> {
        let _ = reply.send(self.store.run(move |store| register(store, &source, sighting)).await);
        Ok(())
    }
}

fn register(store: &Store, source: &str, mut sighting: Sighting) -> Result<Arc<Table>, Fault> {
    let key = Key::new(source, Kind::Schema).table(&sighting.table.name);
    let history: Vec<Version> = store.scan(&key)?;
    recall(&history, &mut sighting);
    let known = known_version(&history, &sighting);
    let table = Table { version: known.unwrap_or(history.len() as u32 + 1), ..Table::clone(&sighting.table) };
    if known.is_none() {
        let mut writes = Writes::default();
        writes.put(key.number(table.version.into()), &Version { since: sighting.position, table: table.clone() });
        store.write(writes, Durability::Synced)?;
        if table.version > 1 {
            tracing::info!(source, table = %table.name, version = table.version, "the table has a new shape");
        }
    }
    Ok(Arc::new(table))
}

/// Puts back what the catalogue could no longer say of a table or type that was dropped before its rows were read.
fn recall(history: &[Version], sighting: &mut Sighting) {
    let table = Arc::make_mut(&mut sighting.table);
    let (id, is_dropped) = (table.id, std::mem::take(&mut table.is_dropped));
    let mut former: Vec<_> = history.iter().rev().filter(|version| version.table.id == id).collect();
    // The version that was in force comes first.
    former.sort_by_key(|version| version.since > sighting.position);
    for column in table.columns.iter_mut().filter(|column| is_dropped || column.sql_type.is_empty()) {
        if let Some(known) =
            former.iter().flat_map(|version| &version.table.columns).find(|known| known.is_same(column))
        {
            *column = known.clone();
        }
    }
    let Some(Version { table: former, .. }) = former.first().filter(|_| is_dropped) else { return };
    let place = |&key: &usize| table.columns.iter().position(|column| column.name == former.columns[key].name);
    let Some(key) = former.key.iter().map(place).collect::<Option<Vec<_>>>() else { return };
    // The log names a key's columns but not their order, and under a full identity not even them.
    let is_reordered = key.len() == table.key.len() && key.iter().all(|column| table.key.contains(column));
    if is_reordered || (table.whole_before && table.key.is_empty()) {
        table.key = key;
    }
}

fn known_version(history: &[Version], sighting: &Sighting) -> Option<u32> {
    let latest = history.last()?;
    let alike = || history.iter().filter(|version| version.table.same_shape(&sighting.table));
    let found = if sighting.in_snapshot {
        alike().next_back()
    } else if sighting.position < latest.since {
        alike().rfind(|version| version.since <= sighting.position).or_else(|| alike().next())
    } else {
        Some(latest).filter(|latest| latest.table.same_shape(&sighting.table))
    };
    found.map(|version| version.table.version)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Column, ValueType};

    #[test]
    fn a_shape_that_returns_is_a_new_version_but_a_replay_adds_none() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), 0).unwrap();
        let version = |column: &str, commit| {
            let columns = vec![Column::new(column, "text", ValueType::Text)];
            let table = Arc::new(Table { columns, ..Table::gaps() });
            let sighting = Sighting { table, position: Position::before_commit(commit), in_snapshot: false };
            register(&store, "shop", sighting).unwrap().version
        };
        let log = [("a", 10), ("a", 15), ("b", 20), ("a", 30), ("a", 35)];
        for _ in 0..2 {
            assert_eq!(log.map(|(column, commit)| version(column, commit)), [1, 1, 2, 3, 3]);
        }
    }
}
