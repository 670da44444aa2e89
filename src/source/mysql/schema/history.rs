//! Each table's definition at each place in the log.
//!
//! An entry is stored under its table and the position from which it holds, before any cursor passes that position. So
//! wherever reading resumes, the newest entries up to there are the catalogue as it was, and later ones are made again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;
use wakeline_actors::source::{Edits, Notebook};

use super::create::{charset_option, is_filled_by_query};
use super::statement::Ddl;
use super::{Alteration, Cursor, Definition, Dialect, Token, Unreadable, alter};

const NOTES: &str = "history";

/// A table, or a database under an empty name, of which only the character set counts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    /// Changes when the table's rows are replaced without events.
    pub identity: u64,
    /// `None` while it is not known.
    pub definition: Option<Arc<Definition>>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    table: TableName,
    since: u64,
    /// `None` once it has been dropped.
    entry: Option<Entry>,
}

pub struct History {
    tables: BTreeMap<TableName, (u64, Entry)>,
    /// Notes that no reader needs once every cursor has reached the first position.
    obsolete: VecDeque<(u64, TableName, u64)>,
    pub edits: Edits,
}

/// Where and how a statement ran.
pub struct Occasion<'a> {
    pub dialect: &'a Dialect,
    pub text: &'a str,
    pub server_charset: Option<&'a str>,
    /// Whether the table would be known if it existed.
    pub follows: &'a dyn Fn(&TableName) -> bool,
    /// The position from which its results hold, and a number for the tables that it makes.
    pub since: u64,
    pub identity: u64,
}

/// What a statement did that the catalogue does not show.
#[derive(Default)]
pub struct Effects {
    /// Made empty, so that the log has all its rows.
    pub born: Option<TableName>,
    /// It is an ALTER that neither renames the table nor refills it.
    pub keeps_rows: bool,
    pub truncated: Option<TableName>,
    pub lost_rows: Option<TableName>,
    pub unfollowed: Option<(TableName, Unreadable)>,
}

/// Whether gh-ost, pt-online-schema-change or LHM would give a table of its own this name.
pub fn is_shadow(table: &str) -> bool {
    let is_suffixed = ["_gho", "_ghc", "_ghk", "_del", "_new", "_old"].iter().any(|suffix| table.ends_with(suffix));
    (table.starts_with('_') && is_suffixed) || table.starts_with("lhmn_") || table.starts_with("lhma_")
}

/// Not so the table that a migration has retired, which is stale if it is put back.
fn is_kept_current(table: &str) -> bool {
    is_shadow(table) && (table.starts_with("lhmn_") || table.ends_with("_gho") || table.ends_with("_new"))
}

fn with_path<T>(table: &TableName, since: u64, work: impl FnOnce(&[&str]) -> T) -> T {
    work(&[NOTES, &table.schema, &table.name, &format!("{since:016x}")])
}

impl History {
    /// As it was at `position`. With `None` it starts empty.
    pub async fn load(notebook: &Notebook, position: Option<u64>) -> Result<Self, Fault> {
        let mut history = Self { tables: BTreeMap::new(), obsolete: VecDeque::new(), edits: notebook.edit() };
        for Note { table, since, entry } in notebook.values(&[NOTES]).await? {
            let is_past = position.is_some_and(|position| since <= position);
            if let Some((earlier, _)) = is_past.then(|| history.tables.remove(&table)).flatten() {
                history.remove_note(&table, earlier);
            }
            match entry.filter(|_| is_past) {
                Some(entry) => drop(history.tables.insert(table, (since, entry))),
                None => history.remove_note(&table, since),
            }
        }
        Ok(history)
    }

    fn remove_note(&mut self, table: &TableName, since: u64) {
        with_path(table, since, |path| self.edits.remove_value(path));
    }

    pub fn forget_before(&mut self, confirmed: u64) {
        while let Some((_, table, since)) = self.obsolete.pop_front_if(|(from, ..)| *from <= confirmed) {
            self.remove_note(&table, since);
        }
    }

    pub fn get(&self, table: &TableName) -> Option<&Entry> {
        self.tables.get(table).map(|(_, entry)| entry)
    }

    pub fn definition(&self, table: &TableName) -> Option<&Arc<Definition>> {
        self.get(table)?.definition.as_ref()
    }

    pub fn tables(&self) -> impl Iterator<Item = (&TableName, &Entry)> {
        self.tables.iter().filter(|(table, _)| !table.name.is_empty()).map(|(table, (_, entry))| (table, entry))
    }

    pub fn set(&mut self, table: &TableName, since: u64, entry: Option<Entry>) {
        let earlier = self.tables.remove(table).map(|(earlier, _)| earlier);
        if entry.is_none() && earlier.is_none() {
            return;
        }
        with_path(table, since, |path| {
            self.edits.put(path, &Note { table: table.clone(), since, entry: entry.clone() })
        });
        self.obsolete
            .extend(earlier.filter(|&earlier| earlier != since).map(|earlier| (since, table.clone(), earlier)));
        match entry {
            Some(entry) => {
                // One statement can take a name away and give it again.
                let mut of_this_statement = self.obsolete.iter().rev().take_while(|note| note.0 == since);
                if let Some(back) = of_this_statement.position(|note| note.1 == *table && note.2 == since) {
                    self.obsolete.remove(self.obsolete.len() - 1 - back);
                }
                self.tables.insert(table.clone(), (since, entry));
            }
            None => self.obsolete.push_back((since, table.clone(), since)),
        }
    }

    pub fn define(&mut self, table: &TableName, since: u64, definition: Option<Definition>) {
        let identity = self.get(table).map_or(0, |entry| entry.identity);
        self.set(table, since, Some(Entry { identity, definition: definition.map(Arc::new) }));
    }

    fn charset_of(&self, database: &str) -> Option<&str> {
        self.definition(&TableName::new(database, ""))?.charset.as_deref()
    }

    pub fn apply(&mut self, ddl: &Ddl, occasion: &Occasion) -> Effects {
        let (since, mut effects) = (occasion.since, Effects::default());
        match ddl {
            Ddl::Create { table, unless_it_exists: true, .. } if self.get(table).is_some() => {}
            // It may have been there all along.
            Ddl::Create { table, unless_it_exists: true, .. }
                if !(occasion.follows)(table) || self.charset_of(&table.schema).is_none() =>
            {
                self.define(table, since, None);
            }
            Ddl::Create { table, rest, .. } => self.create(table, rest, occasion, &mut effects),
            Ddl::Alter { table, rest } => self.alter(table, rest, occasion, &mut effects),
            Ddl::Rename(pairs) => self.rename(pairs, occasion),
            Ddl::Drop(tables) => tables.iter().for_each(|table| self.set(table, since, None)),
            Ddl::Truncate(table) => effects.truncated = Some(table.clone()),
            Ddl::Database { name, is_new, unless_it_exists, rest } => {
                let (database, named) = (TableName::new(name, ""), charset_option(Cursor(rest)).unwrap_or_default());
                let is_known = self.get(&database).is_some();
                let sets_charset = if *is_new { !(*unless_it_exists && is_known) } else { is_known && named.is_some() };
                if sets_charset {
                    let charset = named.flatten().or(occasion.server_charset.map(str::to_owned));
                    self.define(&database, since, Some(Definition { charset, ..Definition::default() }));
                }
            }
            Ddl::DropDatabase(name) => {
                let inside = self.tables.range(TableName::new(name, "")..).map(|(table, _)| table);
                let inside: Vec<_> = inside.take_while(|table| table.schema == *name).cloned().collect();
                inside.iter().for_each(|table| self.set(table, since, None));
            }
            Ddl::Unreadable(tables) => {
                let known: Vec<_> = tables.iter().filter(|table| self.get(table).is_some()).collect();
                known.into_iter().for_each(|table| self.define(table, since, None));
            }
        }
        effects
    }

    fn create(&mut self, table: &TableName, rest: &[Token], occasion: &Occasion, effects: &mut Effects) {
        let mut cursor = Cursor(rest);
        let definition = match cursor.accept_any("LIKE|( LIKE") {
            true => cursor.table(occasion.dialect).and_then(|model| {
                self.definition(&model)
                    .map(|model| Definition::clone(model))
                    .ok_or("it copies a table that is not known")
            }),
            false => Definition::parse(cursor, occasion.dialect, self.charset_of(&table.schema)),
        };
        effects.born = (!is_filled_by_query(cursor)).then(|| table.clone());
        let definition = noted(definition, table, occasion, effects);
        self.set(table, occasion.since, Some(Entry { identity: occasion.identity, definition }));
    }

    fn alter(&mut self, table: &TableName, rest: &[Token], occasion: &Occasion, effects: &mut Effects) {
        let (dialect, since) = (occasion.dialect, occasion.since);
        let Alteration { renamed, refills, removes_rows, truncates } = Alteration::of(Cursor(rest), dialect);
        effects.keeps_rows = renamed.is_none() && refills.is_none();
        if let Some(old) = self.definition(table) {
            let new = alter(old, Cursor(rest), dialect, self.charset_of(&table.schema));
            if new.as_ref() != Ok(old) {
                let (identity, definition) = (self.tables[table].1.identity, noted(new, table, occasion, effects));
                self.set(table, since, Some(Entry { identity, definition }));
            }
        }
        for refilled in refills.into_iter().flat_map(|other| other.into_iter().chain([table.clone()])) {
            let entry = self.get(&refilled).map(|entry| Entry { identity: occasion.identity, ..entry.clone() });
            self.set(&refilled, since, entry);
        }
        (effects.truncated, effects.lost_rows) =
            (truncates.then(|| table.clone()), removes_rows.then(|| table.clone()));
        if let Some(to) = renamed.filter(|to| to != table) {
            self.rename(&[(table.clone(), to)], occasion);
        }
    }

    /// From left to right. A migration's shadow table takes over the identity of the table that it replaces.
    fn rename(&mut self, pairs: &[(TableName, TableName)], occasion: &Occasion) {
        let before: Vec<_> = pairs.iter().map(|(_, to)| self.get(to).map(|entry| entry.identity)).collect();
        for ((from, to), replaced) in pairs.iter().zip(before) {
            let identity = replaced.filter(|_| is_kept_current(&from.name)).unwrap_or(occasion.identity);
            let definition = self.definition(from).cloned();
            self.set(from, occasion.since, None);
            self.set(to, occasion.since, Some(Entry { identity, definition }));
        }
    }
}

fn noted(
    outcome: Result<Definition, Unreadable>,
    table: &TableName,
    occasion: &Occasion,
    effects: &mut Effects,
) -> Option<Arc<Definition>> {
    effects.unfollowed = outcome.as_ref().err().map(|&reason| (table.clone(), reason));
    let statement = without_secrets(occasion.text).map(str::to_owned);
    outcome.ok().map(|definition| Arc::new(Definition { statement, ..definition }))
}

/// The options of a FEDERATED, CONNECT or Spider table may hold a password.
pub fn without_secrets(ddl: &str) -> Option<&str> {
    static LOGIN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?i)\b(connection|password|pwd)\s*[='"\\]"#).expect("valid"));
    Some(ddl).filter(|text| !LOGIN.is_match(text))
}
