//! Numbers the shapes that each table has had.
//!
//! A version is stored, with the position of its first change, before any event carries its number: the assembler syncs
//! the store before a batch goes on. A replay therefore finds every shape that it meets already there, and adds none.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::diff::{self, ColumnChange};
use crate::model::{Position, Table, TableName, unique_id};
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, SourceSpec};

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    /// Makes the id of its `SCHEMA_CHANGE`.
    pub(crate) id: u64,
    pub(crate) since: Position,
    /// When its first change committed.
    pub time_us: i64,
    pub table: Table,
    /// The columns whose change an operator has accepted. The empty name stands for the key.
    pub accepted: Vec<String>,
    /// What made it, if the log carries that.
    #[serde(default)]
    pub statement: Option<String>,
}

impl Version {
    pub(super) fn record(&self, spec: &SourceSpec, writes: &mut Writes) {
        writes.put(Key::new(&spec.name, Kind::Schema).table(&self.table.name).number(self.table.version.into()), self);
    }
}

pub(crate) struct Sighting {
    pub table: Arc<Table>,
    pub position: Position,
    pub time_us: i64,
}

pub(crate) fn load(store: &Store, spec: &SourceSpec, table: &TableName) -> Result<Vec<Version>, Fault> {
    store.scan(&Key::new(&spec.name, Kind::Schema).table(table))
}

/// After a gap the log may go on at lower positions, which must not pass for a replay.
pub(crate) fn rebase(store: &Store, spec: &SourceSpec, start: Position, writes: &mut Writes) -> Result<(), Fault> {
    let versions: Vec<Version> = store.scan(&Key::new(&spec.name, Kind::Schema))?;
    versions
        .into_iter()
        .filter(|version| version.since > start)
        .for_each(|version| Version { since: start, ..version }.record(spec, writes));
    Ok(())
}

pub(super) fn register(store: &Store, spec: &SourceSpec, mut sighting: Sighting) -> Result<Arc<Table>, Fault> {
    let history = load(store, spec, &sighting.table.name)?;
    recall(&history, &mut sighting);
    let known = known_version(&history, &sighting);
    let mut table = Table { version: known.unwrap_or(history.len() as u32 + 1), ..Table::clone(&sighting.table) };
    // A column is required only if it has been so in every version: the catalogue cannot say since when it is.
    if let Some(Version { table: before, .. }) = history.get(table.version as usize - 1).or(history.last()) {
        for (index, column) in table.columns.iter_mut().enumerate() {
            let was_required = before.columns.iter().any(|was| was.name == column.name && !was.nullable);
            column.nullable |= !was_required && !table.key.contains(&index);
        }
    }
    if known.is_none() {
        let version = Version {
            id: unique_id(),
            since: sighting.position,
            time_us: sighting.time_us,
            table: table.clone(),
            accepted: Vec::new(),
            statement: spec.source.statement_behind(&sighting.table),
        };
        add(store, spec, history.last(), version)?;
    }
    Ok(Arc::new(table))
}

fn add(store: &Store, spec: &SourceSpec, previous: Option<&Version>, mut version: Version) -> Result<(), Fault> {
    let (mut writes, name) = (Writes::default(), version.table.name.clone());
    if let Some(previous) = previous {
        let verdict = diff::judge(spec, 0..spec.sinks.len(), &previous.table, &version.table);
        let changes: Vec<_> = verdict.changes.iter().map(ToString::to_string).collect();
        tracing::info!(source = spec.name, table = %name, version = version.table.version, "a new version. {}", changes.join("; "));

        let key = approval_key(spec, &name);
        let mut approved: Vec<ColumnChange> = store.get(&key)?.unwrap_or_default();
        let used = approved.extract_if(.., |approved| verdict.changes.iter().any(|judged| judged.change == *approved));
        version.accepted = used.map(|change| change.column).collect();
        writes.put(key, &approved);

        let key = Key::new(&spec.name, Kind::StaleRows).table(&name);
        let mut stale =
            store.get::<(TableName, BTreeSet<String>)>(&key)?.map(|(_, columns)| columns).unwrap_or_default();
        stale.extend(verdict.may_have_altered);
        if !stale.is_empty() {
            writes.put(key, &(name, stale));
        }
    }
    version.record(spec, &mut writes);
    store.write(writes, Durability::Logged)
}

pub(super) fn approve(
    store: &Store,
    spec: &SourceSpec,
    table: &TableName,
    mut changes: Vec<ColumnChange>,
) -> Result<(), Fault> {
    let key = approval_key(spec, table);
    let earlier: Vec<ColumnChange> = store.get(&key)?.unwrap_or_default();
    changes.retain(|change| !earlier.contains(change));
    store.put(key, &[earlier, changes].concat(), Durability::Synced)
}

fn approval_key(spec: &SourceSpec, table: &TableName) -> Key {
    Key::new(&spec.name, Kind::Approval).table(table)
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
    let place = |&key: &usize| table.find_column(&former.columns.get(key)?.name);
    let Some(key) = former.key.iter().map(place).collect::<Option<Vec<_>>>() else { return };
    // The log names a key's columns but not their order, and where it carries whole old rows not even them.
    let is_reordered = key.len() == table.key.len() && key.iter().all(|column| table.key.contains(column));
    if is_reordered || (table.whole_before && table.key.is_empty()) {
        table.key = key;
    }
}

fn known_version(history: &[Version], sighting: &Sighting) -> Option<u32> {
    let latest = history.last()?;
    let alike = || history.iter().filter(|version| version.table.same_shape(&sighting.table));
    let found = if sighting.position < latest.since {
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
        let mut history = Vec::new();
        let mut version = |column: &str, commit| {
            let table = Table { columns: vec![Column::new(column, "text", ValueType::Text)], ..Table::gaps() };
            let position = Position::before_commit(commit);
            let sighting = Sighting { table: Arc::new(table.clone()), position, time_us: 0 };
            known_version(&history, &sighting).unwrap_or_else(|| {
                let table = Table { version: history.len() as u32 + 1, ..table };
                history.push(Version {
                    id: 0,
                    since: position,
                    time_us: 0,
                    table,
                    accepted: Vec::new(),
                    statement: None,
                });
                history.len() as u32
            })
        };
        let log = [("a", 10), ("a", 15), ("b", 20), ("a", 30), ("a", 35)];
        for _ in 0..2 {
            assert_eq!(log.map(|(column, commit)| version(column, commit)), [1, 1, 2, 3, 3]);
        }
    }
}
