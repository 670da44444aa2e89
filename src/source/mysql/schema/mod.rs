//! What a table's columns are, read from DDL. `SHOW CREATE TABLE` and the binlog's statements go through one parser, so
//! a snapshot and the stream describe a table alike.

mod alter;
mod column;
mod create;
pub mod describe;
pub mod history;
mod kind;
pub mod statement;
#[cfg(test)]
mod tests;
mod tokens;

use serde::{Deserialize, Serialize};
use wakeline_actors::model::{Column, ColumnDefault, Table, TableKind, TableName};

pub use alter::{Alteration, alter};
pub use column::charset_of;
pub use kind::{BINARY, GEOMETRIES, Kind, Labels, character_width, widens};
pub use tokens::{Cursor, Dialect, Token, Unreadable, tokens};

const PRIMARY: &str = "PRIMARY";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<Index>,
    /// For columns that name none.
    pub charset: Option<String>,
    pub nature: Nature,
    /// The DDL that last changed it.
    pub statement: Option<String>,
    /// It was created with a foreign key that changes its rows. Only `check` asks, and only of the server's own words.
    #[serde(skip)]
    pub has_cascade: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Nature {
    #[default]
    Plain,
    /// MariaDB's system versioning, which logs a delete as an update and a row's history as inserts.
    Versioned,
    Sequence,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    #[serde(deserialize_with = "Kind::deserialize_possible")]
    pub kind: Kind,
    /// Empty for a type that has none.
    pub charset: String,
    pub nullable: bool,
    pub default: Option<ColumnDefault>,
    /// It has an expression for a value or a default.
    pub is_computed: bool,
    /// It was declared BOOLEAN, which the server forgets and Debezium does not.
    pub is_boolean: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    pub is_unique: bool,
    /// It covers only a prefix or an expression, or is a hash.
    pub is_partial: bool,
}

/// Names of columns and indexes are alike whatever their case.
fn same_name(one: &str, other: &str) -> bool {
    folded(one).eq(folded(other))
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

impl ColumnDefinition {
    pub fn new(name: String, kind: Kind, charset: String) -> Self {
        Self { name, kind, charset, nullable: true, default: None, is_computed: false, is_boolean: false }
    }

    fn column(&self) -> Column {
        let sql_type = self.kind.spelling(&self.charset);
        let type_id = crc32fast::hash(kind::as_catalogued(&sql_type).as_bytes()).into();
        Column {
            type_id,
            nullable: self.nullable,
            default: self.default.clone(),
            fills_old_rows: !self.nullable || self.default.is_some() || self.is_computed,
            ..Column::new(
                &self.name,
                if self.is_boolean { "boolean".to_owned() } else { sql_type },
                self.kind.value_type(&self.charset),
            )
        }
    }
}

impl Definition {
    pub fn find(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|known| same_name(&known.name, column))
    }

    /// The primary key, or else the first unique key that the server would use as one.
    pub fn key(&self) -> Vec<usize> {
        let places = |index: &Index| index.columns.iter().map(|name| self.find(name)).collect::<Option<Vec<_>>>();
        let primary = self.indexes.iter().find(|index| index.name == PRIMARY).and_then(places);
        let mut unique = self.indexes.iter().filter(|index| index.is_unique && !index.is_partial).filter_map(places);
        primary
            .or_else(|| unique.find(|key| key.iter().all(|&column| !self.columns[column].nullable)))
            .unwrap_or_default()
    }

    pub fn set_primary_key(&mut self, key: &[usize]) {
        let columns = key.iter().map(|&column| self.columns[column].name.clone()).collect();
        self.indexes = vec![Index { name: PRIMARY.into(), columns, is_unique: true, is_partial: false }];
        self.indexes.retain(|_| !key.is_empty());
    }

    pub fn table(&self, name: &TableName) -> Table {
        Table {
            name: name.clone(),
            kind: TableKind::Rows,
            id: crc32fast::hash(name.to_string().as_bytes()).into(),
            version: 0,
            columns: self.columns.iter().map(ColumnDefinition::column).collect(),
            key: self.key(),
            whole_before: true,
            is_dropped: false,
        }
    }

    /// Takes over what only the DDL could tell, for the columns that are still as they were.
    pub fn remember(&mut self, earlier: &Self) {
        for column in &mut self.columns {
            let Some(was) = earlier.find(&column.name).map(|place| &earlier.columns[place]) else { continue };
            column.is_boolean = was.is_boolean && was.kind == column.kind;
            if let (Some(labels), Some(known)) = (column.kind.labels_mut(), was.kind.labels()) {
                labels.learn(known);
            }
        }
    }
}
