//! Rules that hide columns, and the guard that keeps a hidden column hidden when its table changes.
//!
//! A rule goes by name, and the log does not say that a column or table was renamed: one name goes and another comes.
//! So the last shape that passed is stored under the table's id, from before its first event. Whenever a hidden column
//! of that shape has gone, or is no longer hidden, any column that is newly in the open may be it, and the table is held.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::format::Undeliverable;
use crate::model::{Column, Operation, Table, TableName};
use crate::registry::Version;
use crate::source::Session;
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, SourceSpec};

pub trait Shaping: Send + Sync {
    /// The table as sinks see it.
    fn view(&self, table: &Table) -> Result<Table, Undeliverable>;

    /// Whether its values are left out or disguised.
    fn hides(&self, table: &TableName, column: &str) -> bool;

    /// Whether the config vouches that it is no hidden column under a new name.
    fn reveals(&self, table: &TableName, column: &str) -> bool;

    /// Beside those that the whole source skips.
    fn skips(&self, table: &TableName) -> &[Operation];

    /// A complaint about the rules that match nothing in these tables.
    fn unmatched(&self, tables: &[&Table]) -> Option<String>;
}

impl SourceSpec {
    /// The table itself if it cannot be shaped, for then it is held.
    pub(crate) fn view<'a>(&self, table: &'a Table) -> Cow<'a, Table> {
        self.shaping.as_ref().and_then(|shaping| shaping.view(table).ok()).map_or(Cow::Borrowed(table), Cow::Owned)
    }

    /// The table's columns that sinks see as its key, or none if those are its own.
    pub(crate) fn chosen_key(&self, table: &Table) -> Vec<usize> {
        let view = self.view(table);
        let key: Vec<_> = view.key.iter().filter_map(|&column| table.find_column(&view.columns[column].name)).collect();
        if key == table.key { Vec::new() } else { key }
    }

    pub(crate) fn hides(&self, table: &TableName, column: &str) -> bool {
        self.shaping.as_ref().is_some_and(|shaping| shaping.hides(table, column))
    }

    pub(crate) fn skipped(&self, table: &TableName) -> Vec<Operation> {
        [&self.skip_operations[..], self.shaping.as_ref().map_or(&[][..], |shaping| shaping.skips(table))].concat()
    }
}

/// Each table's newest version that the guard has passed. Any later one may have a hidden column under another name.
#[derive(Default)]
pub(crate) struct Cleared(Mutex<HashMap<TableName, u32>>);

impl Cleared {
    pub fn add(&self, table: &Table) {
        self.0.lock().insert(table.name.clone(), table.version);
    }

    /// Whether values that no rule hides may be shown to an operator.
    pub fn covers(&self, spec: &SourceSpec, table: &TableName, version: u32) -> bool {
        spec.shaping.is_none() || self.0.lock().get(table).is_some_and(|&cleared| version <= cleared)
    }
}

/// Two keys: a table that is dropped and made again keeps only its name, and one that is renamed only its id.
fn baseline_keys(spec: &SourceSpec, table: &Table) -> impl Iterator<Item = Key> {
    let key = Key::new(&spec.name, Kind::Baseline);
    [key.clone().text("name").table(&table.name)]
        .into_iter()
        .chain((table.id != 0).then(|| key.text("id").number(table.id)))
}

/// Checks the rules against the tables as they are now, before anything is sent.
pub(crate) async fn begin(store: &Store, spec: &Arc<SourceSpec>, session: &Session) -> Result<(), Fault> {
    let Some(shaping) = spec.shaping.clone() else { return Ok(()) };
    let names: Vec<_> = session.survey.tables.iter().map(|table| &table.name).collect();
    let (spec, tables) = (spec.clone(), session.tables.describe(&names).await?);
    store.run(move |store| set_baselines(store, &spec, &*shaping, &tables)).await
}

fn set_baselines(store: &Store, spec: &SourceSpec, shaping: &dyn Shaping, tables: &[Arc<Table>]) -> Result<(), Fault> {
    // A rule for a name that has gone may still be needed for rows that were written under it.
    let versions: Vec<Version> = store.scan(&Key::new(&spec.name, Kind::Schema))?;
    let baselines: Vec<Table> = store.scan(&Key::new(&spec.name, Kind::Baseline))?;
    let known = tables.iter().map(Arc::as_ref).chain(versions.iter().map(|version| &version.table)).chain(&baselines);
    if let Some(complaint) = shaping.unmatched(&known.collect::<Vec<_>>()) {
        return Err(Fault::definite(complaint));
    }
    let mut writes = Writes::default();
    for table in tables.iter().filter(|table| twins_exposure(shaping, &baselines, table).is_none()) {
        for key in baseline_keys(spec, table) {
            if store.get::<serde::de::IgnoredAny>(&key)?.is_none() {
                writes.put(key, table);
            }
        }
    }
    store.write(writes, Durability::Synced)
}

/// Why this version of a table may not be sent, if it may not.
pub(crate) fn object(store: &Store, spec: &SourceSpec, table: &Table) -> Result<Option<String>, Fault> {
    let Some(shaping) = &spec.shaping else { return Ok(None) };
    let (mut writes, mut is_known) = (Writes::default(), false);
    for key in baseline_keys(spec, table) {
        let baseline = store.get::<Table>(&key)?;
        is_known |= baseline.is_some();
        if let Some(objection) = baseline.as_ref().and_then(|baseline| exposure(&**shaping, baseline, table)) {
            return Ok(Some(objection));
        }
        // A sink that lags does not set it back.
        if baseline.is_none_or(|baseline| baseline.name != table.name || baseline.version < table.version) {
            writes.put(key, table);
        }
    }
    let others = if is_known { Vec::new() } else { store.scan(&Key::new(&spec.name, Kind::Baseline))? };
    if let Some(objection) = twins_exposure(&**shaping, &others, table) {
        return Ok(Some(objection));
    }
    match shaping.view(table) {
        Ok(_) => store.write(writes, Durability::Logged).map(|()| None),
        Err(Undeliverable(cause)) => Ok(Some(cause)),
    }
}

/// A new table with the very columns of a known one may be that one, renamed in a source that has no ids, or its copy.
fn twins_exposure(shaping: &dyn Shaping, known: &[Table], table: &Table) -> Option<String> {
    let is_twin = |other: &&Table| {
        other.columns.iter().map(|column| &column.name).eq(table.columns.iter().map(|column| &column.name))
    };
    let is_new = known.iter().all(|other| other.name != table.name);
    known.iter().filter(|_| is_new).filter(is_twin).find_map(|twin| exposure(shaping, twin, table))
}

fn exposure(shaping: &dyn Shaping, old: &Table, new: &Table) -> Option<String> {
    let change = Alteration { shaping, old, new };
    let (lost, suspect) = change.renamed().or_else(|| change.replaced())?;
    Some(format!(
        "{}.{} may be the hidden column {}.{} under another name. Add a rule that hides it too, or list it in `columns.reveal`",
        new.name, suspect.name, old.name, lost.name
    ))
}

/// Two shapes of what may be one table. Columns are matched by name, which is all that the log gives.
struct Alteration<'a> {
    shaping: &'a dyn Shaping,
    old: &'a Table,
    new: &'a Table,
}

impl Alteration<'_> {
    /// A hidden column that may have lost its name, and an open one that may have come by its own only now.
    fn renamed(&self) -> Option<(&Column, &Column)> {
        let Self { old, new, .. } = self;
        let is_lost = |column: &&Column| match new.find_column(&column.name) {
            None => true,
            // Its name may have gone to a column that was added after it.
            Some(at) if new.columns[..at].iter().any(|earlier| old.find_column(&earlier.name).is_none()) => true,
            Some(_) => !self.hides(new, column) || self.has_moved(column),
        };
        let is_new = |column: &&Column| {
            old.find_column(&column.name).is_none() || self.hides(old, column) || self.has_moved(column)
        };
        self.hidden_before().find(is_lost).zip(self.open_now().find(is_new))
    }

    /// Where columns have only gone: a hidden one among them, and a neighbour of its type. That neighbour may be the
    /// one that was dropped, and the hidden column may have its name now.
    fn replaced(&self) -> Option<(&Column, &Column)> {
        let Self { old, new, .. } = self;
        if new.columns.iter().any(|column| old.find_column(&column.name).is_none()) {
            return None;
        }
        let is_gone = |column: &Column| new.find_column(&column.name).is_none();
        let are_neighbours = |a: &Column, b: &Column| {
            old.find_column(&a.name)
                .zip(old.find_column(&b.name))
                .is_some_and(|(a, b)| old.columns[a.min(b) + 1..a.max(b)].iter().all(is_gone))
        };
        self.hidden_before().filter(|hidden| is_gone(hidden)).find_map(|lost| {
            Some((lost, self.open_now().find(|open| open.type_id == lost.type_id && are_neighbours(lost, open))?))
        })
    }

    /// Columns that have swapped names stand in each other's places.
    fn has_moved(&self, column: &Column) -> bool {
        self.new.columns.iter().any(|other| {
            let [was_before, is_before] = [self.old, self.new]
                .map(|table| Some(table.find_column(&other.name)? < table.find_column(&column.name)?));
            was_before.zip(is_before).is_some_and(|(was, is)| was != is)
        })
    }

    fn hidden_before(&self) -> impl Iterator<Item = &Column> {
        self.old.columns.iter().filter(|column| self.hides(self.old, column))
    }

    /// But for those that the config vouches for.
    fn open_now(&self) -> impl Iterator<Item = &Column> {
        let is_vouched_for = |column: &Column| self.shaping.reveals(&self.new.name, &column.name);
        self.new.columns.iter().filter(move |column| !self.hides(self.new, column) && !is_vouched_for(column))
    }

    fn hides(&self, table: &Table, column: &Column) -> bool {
        self.shaping.hides(&table.name, &column.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ValueType;

    /// Hides the columns `secret*` of the table `t`, and vouches for `vouched`.
    struct Rules;

    impl Shaping for Rules {
        fn view(&self, table: &Table) -> Result<Table, Undeliverable> {
            Ok(table.clone())
        }

        fn hides(&self, table: &TableName, column: &str) -> bool {
            table.name == "t" && column.starts_with("secret")
        }

        fn reveals(&self, _: &TableName, column: &str) -> bool {
            column == "vouched"
        }

        fn skips(&self, _: &TableName) -> &[Operation] {
            &[]
        }

        fn unmatched(&self, _: &[&Table]) -> Option<String> {
            None
        }
    }

    /// The table's name, then its columns. `id` has a type of its own.
    fn table(words: &str) -> Table {
        let (name, columns) = words.split_once(' ').unwrap();
        let column = |name: &str| Column { type_id: (name == "id").into(), ..Column::new(name, "", ValueType::Text) };
        Table { name: TableName::new("", name), columns: columns.split(' ').map(column).collect(), ..Table::gaps() }
    }

    #[test]
    fn a_column_is_suspect_if_it_may_be_a_hidden_one() {
        for (old, new, suspect) in [
            ("t id secret a", "t id secret a", None),
            ("t id secret a", "t id secret a b", None),
            ("t id secret a", "t id secret b", None),
            ("t id secret a", "t id secret2 a", None),
            ("t id secret a", "t id vouched a", None),
            ("t a id secret", "t a id", None),
            ("t id secret a", "t id b a", Some("t.b")),
            ("t id secret a", "t id a secret", Some("t.a")),
            ("t id secret a", "t id b a secret", Some("t.b")),
            ("t id secret a", "t id a", Some("t.a")),
            ("t id secret a b", "t id b", Some("t.b")),
            ("t id secret a", "u id secret a", Some("u.secret")),
        ] {
            let objection = exposure(&Rules, &table(old), &table(new));
            assert_eq!(objection.as_deref().and_then(|text| text.split(' ').next()), suspect, "{old} to {new}");
        }
    }
}
