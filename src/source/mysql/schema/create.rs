//! CREATE TABLE, and the parts that ALTER TABLE shares with it.

use std::collections::HashSet;

use super::column::{Declared, charset_of};
use super::{Cursor, Definition, Dialect, Index, Nature, PRIMARY, Token, Unreadable, folded, same_name};

pub enum Element {
    Column(Declared),
    Index(Index),
    /// A check, a foreign key or a period.
    Other,
}

impl Element {
    pub fn parse(mut cursor: Cursor, dialect: &Dialect) -> Result<Self, Unreadable> {
        let mut name = String::new();
        if cursor.accept("CONSTRAINT") && !cursor.sees_any("PRIMARY|UNIQUE|FOREIGN|CHECK") {
            cursor.accept("IF NOT EXISTS");
            name = cursor.name()?;
        }
        if cursor.sees_any("FOREIGN|CHECK|PERIOD FOR|PERIOD IF|FULLTEXT|SPATIAL|VECTOR INDEX|VECTOR KEY") {
            return Ok(Self::Other);
        } else if !cursor.sees_any("PRIMARY|UNIQUE|KEY|INDEX") {
            return Declared::parse(cursor, dialect).map(Self::Column);
        }
        let (is_primary, is_unique) = (cursor.accept("PRIMARY"), cursor.accept("UNIQUE"));
        cursor.accept_any("KEY|INDEX");
        let may_exist = cursor.accept("IF NOT EXISTS");
        if !cursor.sees_any("(|USING") {
            name = cursor.name()?;
        }
        if may_exist && (is_unique || is_primary) {
            return Err("it adds a key only if that does not exist");
        }
        // MySQL takes the words and makes a tree.
        let is_hash = dialect.is_mariadb && cursor.has("USING HASH");
        cursor.until("(");
        let parts: Vec<_> = cursor.bracketed().ok_or("an index has no columns")?.items().collect();
        Ok(Self::Index(Index {
            name: if is_primary { PRIMARY.into() } else { name },
            columns: parts.iter().filter_map(|part| part.0.first().and_then(Token::name)).map(str::to_owned).collect(),
            is_unique: is_unique || is_primary,
            is_partial: is_hash || parts.iter().any(|part| part.has("(|WITHOUT OVERLAPS")),
        }))
    }
}

/// The character set that these options of a table or database name. `Some(None)` asks for the inherited one.
pub fn charset_option(mut options: Cursor) -> Result<Option<Option<String>>, Unreadable> {
    const KEYWORDS: &str = "CHARACTER SET|CHAR SET|CHARSET|COLLATE";
    let mut found = None;
    loop {
        options.until(KEYWORDS);
        let is_collation = options.sees("COLLATE");
        if !options.accept_any(KEYWORDS) {
            return Ok(found);
        }
        let charset = charset_of(&options.setting()?);
        if charset.is_some() || !is_collation {
            found = Some(charset);
        }
    }
}

impl Definition {
    /// Of what follows the table's name. `inherited` is the database's character set.
    pub fn parse(mut cursor: Cursor, dialect: &Dialect, inherited: Option<&str>) -> Result<Self, Unreadable> {
        let elements = cursor.bracketed().ok_or("it lists no columns")?;
        if is_filled_by_query(cursor) {
            return Err("it takes columns from a query");
        }
        dialect.require_usual_types()?;
        let options = cursor.until("PARTITION BY");
        let charset = charset_option(options)?.flatten().or(inherited.map(str::to_owned));
        let nature = match () {
            _ if options.has("SEQUENCE = 1") => Nature::Sequence,
            _ if options.has("WITH SYSTEM VERSIONING") => Nature::Versioned,
            _ => Nature::Plain,
        };
        let (mut definition, mut indexes) = (Self { charset, nature, ..Self::default() }, Vec::new());
        for element in elements.items() {
            definition.has_cascade |= element.has("FOREIGN KEY") && element.has("CASCADE|SET NULL");
            match Element::parse(element, dialect)? {
                Element::Column(mut column) => {
                    definition.columns.push(column.define(definition.charset.as_deref(), None)?);
                    definition.nature = if column.is_versioning { Nature::Versioned } else { definition.nature };
                    indexes.append(&mut column.indexes);
                }
                Element::Index(index) => indexes.push(index),
                Element::Other => {}
            }
        }
        indexes.into_iter().for_each(|index| definition.add_index(index));
        Ok(definition)
    }

    /// One without a name gets it as the server gives it.
    pub(super) fn add_index(&mut self, mut index: Index) {
        if index.name.is_empty() {
            let stem = index.columns.first().map_or("functional_index", String::as_str);
            let taken: HashSet<_> = self.indexes.iter().map(|other| folded(&other.name).collect::<String>()).collect();
            let is_free =
                |name: &String| !same_name(name, PRIMARY) && !taken.contains(&folded(name).collect::<String>());
            let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}_{number}")));
            index.name = names.find(is_free).unwrap_or_default();
        }
        for name in &index.columns {
            if let Some(column) = self.find(name).map(|column| &mut self.columns[column]) {
                column.nullable &= index.name != PRIMARY;
                index.is_partial |= matches!(column.kind, super::Kind::Text(_));
            }
        }
        self.indexes.push(index);
    }
}

/// Of a CREATE TABLE that was logged as a statement, so that its rows were not.
pub fn is_filled_by_query(cursor: Cursor) -> bool {
    cursor.0.iter().any(|token| token.is("SELECT")) || cursor.has("TABLE|VALUES ROW")
}
