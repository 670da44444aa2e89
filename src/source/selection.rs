use wakeline_actors::model::TableName;

use crate::pattern::{Lists, Pattern};

/// A source's `tables` and `schemas`, and what it excludes of each.
#[derive(Clone, Debug, Default)]
pub struct TableSelection {
    /// On `schema.table`.
    pub tables: Lists,
    pub schemas: Lists,
}

impl TableSelection {
    /// Whether the config lists the tables, rather than leaving that to the database.
    pub fn is_explicit(&self) -> bool {
        self.tables.include.is_some() || self.schemas.include.is_some()
    }

    pub fn matches(&self, table: &TableName) -> bool {
        self.schemas.admits(&table.schema) && self.tables.admits(&table.to_string())
    }

    /// Whether `tables` has this very name, rather than a pattern that matches it.
    pub fn names(&self, table: &TableName) -> bool {
        self.tables.include.iter().flatten().any(|pattern| pattern.to_string() == table.to_string())
    }

    pub fn excludes(&self, table: &TableName) -> bool {
        self.schemas.excludes(&table.schema) || self.tables.excludes(&table.to_string())
    }

    /// The entries of `tables` that match none of these names.
    pub fn unmatched(&self, names: &[String]) -> Vec<String> {
        let patterns = self.tables.include.iter().flatten();
        patterns.filter(|pattern| !names.iter().any(|name| pattern.matches(name))).map(Pattern::to_string).collect()
    }

    /// Differs when the config asks for other tables. It is stored.
    pub fn fingerprint(&self) -> String {
        let names_schemas = self.schemas.include.is_some() || !self.schemas.exclude.is_empty();
        self.tables.fingerprint() + &if names_schemas { self.schemas.fingerprint() } else { String::new() }
    }

    /// The `exclude_tables` line that also leaves out these tables.
    pub fn exclude_line<'a>(&self, tables: impl IntoIterator<Item = &'a TableName>) -> String {
        let list =
            self.tables.exclude.iter().map(Pattern::to_string).chain(tables.into_iter().map(TableName::to_string));
        format!("exclude_tables = {}", toml::Value::from(list.collect::<Vec<_>>()))
    }
}
