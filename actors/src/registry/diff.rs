//! What differs between two versions of a table, and whether that is compatible.
//!
//! It goes only by what the log records: names, types, order and key. Nullability and defaults come from a catalogue
//! that may be newer than the rows, so they never decide a verdict, and an added column counts as optional.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::SourceSpec;
use crate::model::{Column, Table};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compatibility {
    /// Readers that know the new version can read old rows, and lose no column.
    #[default]
    Backward,
    /// Readers that know the old version can read new rows.
    Forward,
    Full,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnIncompatible {
    #[default]
    Hold,
    Announce,
    Halt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    Added,
    Dropped,
    Renamed,
    /// It has moved past others: it was dropped and added again, or has swapped names.
    Replaced,
    /// Another type with the same values.
    Respelled,
    Widened,
    Narrowed,
    Retyped,
    KeyChanged,
    /// It stands elsewhere, in a database that can move a column.
    Moved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnChange {
    /// Its newest name. For a changed key, empty.
    pub column: String,
    pub change: ChangeKind,
    /// The type, or for a rename the name, or for a key its columns.
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct JudgedChange {
    #[serde(flatten)]
    pub change: ColumnChange,
    pub compatible: bool,
    pub reason: String,
}

impl fmt::Display for JudgedChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ColumnChange { column, change, from, to } = &self.change;
        let (from, to) = (from.as_deref().unwrap_or_default(), to.as_deref().unwrap_or_default());
        match change {
            ChangeKind::Added => write!(f, "{column} was added as {to}"),
            ChangeKind::Dropped => write!(f, "{column} was dropped"),
            ChangeKind::Renamed => write!(f, "{from} was renamed to {column}"),
            ChangeKind::Replaced => write!(f, "{column} is another column than before"),
            ChangeKind::Moved => write!(f, "{column} was moved"),
            ChangeKind::KeyChanged => write!(f, "the key went from ({from}) to ({to})"),
            _ => write!(f, "{column} went from {from} to {to}"),
        }?;
        write!(f, ": {}", self.reason)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub compatibility: Compatibility,
    pub compatible: bool,
    /// What follows if it is not compatible, unless it has been accepted.
    pub on_incompatible: OnIncompatible,
    pub changes: Vec<JudgedChange>,
    /// The columns whose values in existing rows may have changed with no event.
    pub may_have_altered: Vec<String>,
}

impl Verdict {
    pub fn objections(&self) -> impl Iterator<Item = &JudgedChange> {
        self.changes.iter().filter(|judged| !judged.compatible)
    }

    pub fn changes_key(&self) -> bool {
        self.changes.iter().any(|judged| judged.change.change == ChangeKind::KeyChanged)
    }
}

/// Judges the step from `old` to `new` for these sinks, whose formats may object too.
pub(crate) fn judge(spec: &SourceSpec, sinks: std::ops::Range<usize>, old: &Table, new: &Table) -> Verdict {
    let compatibility = (spec.tuning().compatibility)(&new.name);
    let (formats, pinned) = (spec.sinks[sinks].iter().map(|sink| &sink.format), pin_key(new, &key_of(old)));
    let changes_key = formats.clone().any(|format| format.key_signature(old) != format.key_signature(&pinned));
    // What sinks do not see cannot break their readers.
    let [old, new, pinned] = [old, new, &pinned].map(|table| spec.view(table));
    let (old, new, pinned) = (&*old, &*new, &*pinned);
    let mut changes = diff(old, new, |from, to| spec.source.widens(from, to));
    if spec.source.moves_columns() {
        changes.iter_mut().for_each(|change| judge_move(change, old, new, |from, to| spec.source.widens(from, to)));
    }
    let key_text = |table: &Table| {
        key_of(table).iter().map(|column| format!("{} {}", column.name, column.sql_type)).collect::<Vec<_>>().join(", ")
    };
    if changes_key {
        changes.push(ColumnChange {
            column: String::new(),
            change: ChangeKind::KeyChanged,
            from: Some(key_text(old)),
            to: Some(key_text(new)),
        });
    }
    let readings = [(Compatibility::Backward, pinned, old), (Compatibility::Forward, old, pinned)];
    let readings =
        readings.into_iter().filter(|(direction, ..)| [*direction, Compatibility::Full].contains(&compatibility));
    let unreadable: Vec<_> = readings
        .flat_map(|(_, reader, writer)| formats.clone().flat_map(|format| format.unreadable(reader, writer)))
        .collect();

    let altered = |change: &&ColumnChange| match change.change {
        ChangeKind::Added | ChangeKind::Renamed => {
            new.columns.iter().any(|column| column.name == change.column && column.fills_old_rows)
        }
        ChangeKind::Dropped | ChangeKind::KeyChanged => false,
        _ => true,
    };
    let may_have_altered = changes.iter().filter(altered).map(|change| change.column.clone()).collect();
    let judged = |change: ColumnChange| {
        let (compatible, reason) = rule(change.change, compatibility);
        match unreadable.iter().find(|(column, _)| compatible && *column == change.column) {
            Some((_, reason)) => JudgedChange { compatible: false, reason: reason.clone(), change },
            None => JudgedChange { compatible, reason: reason.to_owned(), change },
        }
    };
    let changes: Vec<_> = changes.into_iter().map(judged).collect();
    let compatible = changes.iter().all(|judged| judged.compatible);
    let mut verdict = Verdict {
        compatibility,
        compatible,
        on_incompatible: spec.tuning().on_incompatible,
        changes,
        may_have_altered,
    };
    // Going on would scatter a row's history over two keys, and two partitions.
    if verdict.changes_key() && verdict.on_incompatible == OnIncompatible::Announce {
        verdict.on_incompatible = OnIncompatible::Hold;
    }
    verdict
}

fn rule(change: ChangeKind, compatibility: Compatibility) -> (bool, &'static str) {
    use {ChangeKind::*, Compatibility::*};
    match (change, compatibility) {
        (KeyChanged, _) => (false, "a row's key would have other bytes, and could land in another partition"),
        (_, None) => (true, "compatibility is not checked"),
        (Added, _) => (true, "it is optional in new readers, and old readers pass over it"),
        (Moved, _) => (true, "readers find a column by its name"),
        (Respelled, _) => (true, "both types hold the same values"),
        (Widened, Backward) => (true, "every old value fits the new type"),
        (Widened, _) => (false, "new values may not fit old readers"),
        (Narrowed, Forward) => (true, "every new value fits the old type"),
        (Narrowed, _) => (false, "old values may not fit new readers"),
        (Dropped, Forward) => (true, "old readers find it absent, as in a delete"),
        (Dropped, _) => (false, "consumers may still depend on it"),
        (Renamed | Replaced, _) => (false, "consumers would look for its values under the wrong name"),
        (Retyped, _) => (false, "neither type holds all values of the other"),
    }
}

fn diff(old: &Table, new: &Table, widens: impl Fn(&Column, &Column) -> bool) -> Vec<ColumnChange> {
    let mut gone: Vec<_> =
        (0..old.columns.len()).filter(|&index| new.find_column(&old.columns[index].name).is_none()).collect();
    let (mut changes, mut passed) = (Vec::new(), 0);
    for (index, column) in new.columns.iter().enumerate() {
        let mut note = |change, from: Option<&String>, to: &String| {
            changes.push(ColumnChange {
                column: column.name.clone(),
                change,
                from: from.cloned(),
                to: Some(to.clone()),
            })
        };
        let Some(was) = old.find_column(&column.name) else {
            // The log cannot tell a rename from a drop and an add in the same place, so it counts as the stricter.
            let next_kept =
                new.columns[index..].iter().find_map(|later| old.find_column(&later.name)).unwrap_or(old.columns.len());
            match gone
                .iter()
                .position(|&was| (passed..next_kept).contains(&was) && old.columns[was].type_id == column.type_id)
            {
                Some(found) => {
                    passed = gone.remove(found) + 1;
                    note(ChangeKind::Renamed, Some(&old.columns[passed - 1].name), &column.name)
                }
                None => note(ChangeKind::Added, None, &column.sql_type),
            }
            continue;
        };
        let before = &old.columns[was];
        let change = if was < passed { Some(ChangeKind::Replaced) } else { change_of_type(before, column, &widens) };
        change.inspect(|&change| note(change, Some(&before.sql_type), &column.sql_type));
        passed = passed.max(was + 1);
    }
    let dropped = |Column { name, sql_type, .. }: &Column| ColumnChange {
        column: name.clone(),
        change: ChangeKind::Dropped,
        from: Some(sql_type.clone()),
        to: None,
    };
    changes.extend(gone.into_iter().map(|index| dropped(&old.columns[index])));
    changes
}

fn change_of_type(before: &Column, column: &Column, widens: impl Fn(&Column, &Column) -> bool) -> Option<ChangeKind> {
    match (widens(before, column), widens(column, before)) {
        _ if before.is_same(column) => None,
        (true, true) => Some(ChangeKind::Respelled),
        (true, false) => Some(ChangeKind::Widened),
        (false, true) => Some(ChangeKind::Narrowed),
        (false, false) => Some(ChangeKind::Retyped),
    }
}

/// Where columns can move, one that has passed others is judged by its type.
fn judge_move(change: &mut ColumnChange, old: &Table, new: &Table, widens: impl Fn(&Column, &Column) -> bool) {
    let [before, after] = [old, new].map(|table| table.columns.iter().find(|column| column.name == change.column));
    if let (ChangeKind::Replaced, Some(before), Some(after)) = (change.change, before, after) {
        change.change = change_of_type(before, after, widens).unwrap_or(ChangeKind::Moved);
    }
}

pub(crate) fn key_of(table: &Table) -> Vec<Column> {
    table.key.iter().map(|&column| table.columns[column].clone()).collect()
}

/// The table with its key columns described as in `pinned`, where they are the same columns. A default or an enum's
/// labels can be part of a key's schema, and must not change its bytes.
pub(super) fn pin_key(table: &Table, pinned: &[Column]) -> Table {
    let mut table = table.clone();
    for &index in &table.key {
        if let Some(pinned) = pinned.iter().find(|pinned| pinned.is_same(&table.columns[index])) {
            table.columns[index] = pinned.clone();
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::ChangeKind::*;
    use super::*;
    use crate::model::ValueType;

    /// Each column is a letter for its name and a digit for its type. Types up to 5 widen in order.
    fn changes(old: &str, new: &str) -> Vec<(String, ChangeKind)> {
        let column =
            |text: &str| Column { type_id: text[1..].parse().unwrap(), ..Column::new(&text[..1], "", ValueType::Text) };
        let table = |text: &str| Table { columns: text.split(' ').map(column).collect(), ..Table::gaps() };
        let widens = |from: &Column, to: &Column| from.type_id <= to.type_id && to.type_id <= 5;
        diff(&table(old), &table(new), widens).into_iter().map(|change| (change.column, change.change)).collect()
    }

    #[test]
    fn each_kind_of_change_is_told_from_the_others() {
        for (old, new, expected) in [
            ("a1 b1", "a1 b1 c1", &[("c", Added)][..]),
            ("a1 b1 c1", "a1 c1", &[("b", Dropped)]),
            ("a1 b1 c1", "a1 x1 c1", &[("x", Renamed)]),
            ("a1 b1 c1", "a1 c1 x1", &[("x", Added), ("b", Dropped)]),
            ("a1 b1", "a1 x2", &[("x", Added), ("b", Dropped)]),
            ("a1 b1 c1", "a1 c1 b1", &[("b", Replaced)]),
            ("a1 b2 c1", "a2 b1 c9", &[("a", Widened), ("b", Narrowed), ("c", Retyped)]),
        ] {
            let expected: Vec<_> = expected.iter().map(|(column, kind)| (column.to_string(), *kind)).collect();
            assert_eq!(changes(old, new), expected, "{old} to {new}");
        }
    }
}
