//! ALTER TABLE. As in the server, every clause names columns as they were before the statement, and FIRST and AFTER
//! then place them, in the order written, among the columns as they will be.

use wakeline_actors::model::TableName;

use super::column::{Declared, in_cell_form, parse_default};
use super::create::{Element, charset_option};
use super::{
    BINARY, Cursor, Definition, Dialect, Index, Kind, Nature, PRIMARY, Token, Unreadable, character_width, same_name,
};

/// Options and operations that leave the columns as they are, but for the default character set.
const HARMLESS: &str = "ALGORITHM|LOCK|FORCE|ENGINE|COMMENT|AUTO_INCREMENT|ROW_FORMAT|KEY_BLOCK_SIZE|DEFAULT|CHARACTER|\
    CHAR|CHARSET|COLLATE|ENABLE|DISABLE|WITH VALIDATION|WITHOUT VALIDATION|TABLESPACE|STORAGE|STATS_AUTO_RECALC|\
    STATS_PERSISTENT|STATS_SAMPLE_PAGES|AVG_ROW_LENGTH|MAX_ROWS|MIN_ROWS|PACK_KEYS|CHECKSUM|COMPRESSION|ENCRYPTION|\
    SECONDARY_LOAD|SECONDARY_UNLOAD|ALTER INDEX|ALTER KEY|ALTER CHECK|ALTER CONSTRAINT|DROP FOREIGN|DROP CHECK|\
    DROP PERIOD FOR|DROP PERIOD IF|DISCARD";
/// What follows one of these has commas of its own, and changes no column.
const LAST_CLAUSES: &str = "ORDER BY|PARTITION BY|REMOVE PARTITIONING|UPGRADE PARTITIONING|ADD PARTITION|\
    DROP PARTITION|TRUNCATE PARTITION|COALESCE PARTITION|REORGANIZE PARTITION|EXCHANGE PARTITION|ANALYZE PARTITION|\
    CHECK PARTITION|OPTIMIZE PARTITION|REBUILD PARTITION|REPAIR PARTITION|DISCARD PARTITION|IMPORT PARTITION|\
    IMPORT TABLESPACE|CONVERT PARTITION|CONVERT TABLE";

/// What an ALTER TABLE does beside changing columns. It can be told without knowing the table.
#[derive(Default)]
pub struct Alteration {
    pub renamed: Option<TableName>,
    /// Rows came without events, here and in the other table if one is named.
    pub refills: Option<Option<TableName>>,
    /// Rows went without events.
    pub removes_rows: bool,
    pub truncates: bool,
}

impl Alteration {
    pub fn of(mut cursor: Cursor, dialect: &Dialect) -> Self {
        let mut found = Self::default();
        for mut clause in cursor.until(LAST_CLAUSES).items() {
            if clause.accept("RENAME") && !clause.sees_any("COLUMN|INDEX|KEY") {
                clause.accept_any("TO|AS|=");
                found.renamed = clause.table(dialect).ok();
            }
        }
        found.truncates = cursor.sees("TRUNCATE PARTITION ALL");
        found.removes_rows = !found.truncates && cursor.sees_any("DROP|TRUNCATE|DISCARD|CONVERT PARTITION");
        if cursor.sees_any("EXCHANGE|IMPORT|CONVERT TABLE") {
            cursor.until("WITH TABLE");
            found.refills = Some(cursor.accept("WITH TABLE").then(|| cursor.table(dialect).ok()).flatten());
        }
        found
    }
}

#[derive(Default)]
struct Clauses {
    /// Each with the place of the column that it replaces.
    declared: Vec<(Option<usize>, Declared)>,
    dropped: Vec<usize>,
    renamed: Vec<(usize, String)>,
    defaults: Vec<(String, Option<Token>)>,
    indexes: Vec<Index>,
    converted: Option<String>,
}

/// `cursor` is what follows the table's name, and `inherited` the database's character set.
pub fn alter(
    old: &Definition,
    mut cursor: Cursor,
    dialect: &Dialect,
    inherited: Option<&str>,
) -> Result<Definition, Unreadable> {
    dialect.require_usual_types()?;
    let (mut new, mut clauses) = (old.clone(), Clauses::default());
    for clause in cursor.until(LAST_CLAUSES).items() {
        clauses.read(clause, &mut new, dialect, inherited)?;
    }
    clauses.apply(new)
}

impl Clauses {
    /// Changes `table` at once only in what no other clause refers to.
    fn read(
        &mut self,
        mut clause: Cursor,
        table: &mut Definition,
        dialect: &Dialect,
        inherited: Option<&str>,
    ) -> Result<(), Unreadable> {
        let existing = |clause: &mut Cursor, table: &Definition| {
            clause.accept("COLUMN");
            let may_be_absent = clause.accept("IF EXISTS");
            let named = *clause;
            match table.find(&clause.name()?) {
                None if !may_be_absent => Err("it names a column that the table was not known to have"),
                place => Ok(place.map(|place| (place, named.0.len()))),
            }
        };
        let whole = clause;
        match () {
            _ if clause.sees_any("ADD SYSTEM VERSIONING|DROP SYSTEM VERSIONING|WITH SYSTEM VERSIONING") => {
                table.nature = if clause.sees("DROP") { Nature::Plain } else { Nature::Versioned };
            }
            _ if clause.sees_any(HARMLESS)
                || clause.0.get(1).is_some_and(|token| token.is("=")) && !clause.sees("RENAME") =>
            {
                if let Some(charset) = charset_option(clause)? {
                    table.charset = charset.or(inherited.map(str::to_owned));
                }
            }
            _ if clause.accept("CONVERT TO") => {
                let charset = charset_option(clause)?.flatten().or(inherited.map(str::to_owned));
                self.converted = Some(charset.ok_or("its default character set is not known")?);
                table.charset.clone_from(&self.converted);
            }
            _ if clause.accept("ADD") => self.add(clause, table, dialect)?,
            _ if clause.accept("DROP PRIMARY KEY") => table.indexes.retain(|index| index.name != PRIMARY),
            _ if clause.accept_any("DROP INDEX|DROP KEY|DROP CONSTRAINT") => {
                let is_certain = !clause.accept("IF EXISTS") && !whole.sees("DROP CONSTRAINT");
                let name = clause.name()?;
                let dropped = table.indexes.extract_if(.., |index| same_name(&index.name, &name)).count();
                // A foreign key's index can shift the names that others are given.
                let key_is_unique = !table.key().is_empty() && table.indexes.iter().all(|index| index.name != PRIMARY);
                if dropped == 0 && is_certain && key_is_unique {
                    return Err("it drops an index that may be the table's key");
                }
            }
            _ if clause.accept("DROP") => self.dropped.extend(existing(&mut clause, table)?.map(|(place, _)| place)),
            _ if clause.accept_any("MODIFY|CHANGE") => {
                if let Some((place, from_name)) = existing(&mut clause, table)? {
                    let rest =
                        if whole.sees("MODIFY") { Cursor(&whole.0[whole.0.len() - from_name..]) } else { clause };
                    self.declared.push((Some(place), Declared::parse(rest, dialect)?));
                }
            }
            _ if clause.accept_any("RENAME INDEX|RENAME KEY") => {
                clause.accept("IF EXISTS");
                let (from, _, to) = (clause.name()?, clause.accept("TO"), clause.name()?);
                table
                    .indexes
                    .iter_mut()
                    .filter(|index| same_name(&index.name, &from))
                    .for_each(|index| index.name.clone_from(&to));
            }
            _ if clause.accept("RENAME COLUMN") => {
                if let Some((place, _)) = existing(&mut clause, table)? {
                    clause.accept("TO");
                    self.renamed.push((place, clause.name()?));
                }
            }
            _ if clause.accept("RENAME") => {}
            _ if clause.accept("ALTER") => {
                clause.accept("COLUMN");
                clause.accept("IF EXISTS");
                let name = clause.name()?;
                if clause.accept_any("SET DEFAULT|DROP DEFAULT") {
                    self.defaults.push((name, parse_default(&mut clause)));
                }
            }
            _ => return Err("it has a clause that wakeline does not know"),
        }
        Ok(())
    }

    fn add(&mut self, mut clause: Cursor, table: &Definition, dialect: &Dialect) -> Result<(), Unreadable> {
        clause.accept("COLUMN");
        let may_exist = clause.accept("IF NOT EXISTS");
        for element in clause.bracketed().unwrap_or(clause).items() {
            match Element::parse(element, dialect)? {
                Element::Column(column) if may_exist && table.find(column.name()).is_some() => {}
                Element::Column(column) => self.declared.push((None, column)),
                Element::Index(index) => self.indexes.push(index),
                Element::Other => {}
            }
        }
        Ok(())
    }

    fn apply(mut self, mut table: Definition) -> Result<Definition, Unreadable> {
        let (old, converted) = (table.clone(), self.converted.as_deref());
        let define = |column: &Declared| column.define(old.charset.as_deref(), converted);
        for column in table.columns.iter_mut().filter(|column| column.kind.has_charset() && column.charset != BINARY) {
            let Some(charset) = converted else { break };
            if let Kind::Text(width) = column.kind {
                let characters = ((1 << (8 * width)) - 1) / u64::from(character_width(&column.charset));
                let needed = Kind::text_of(characters * u64::from(character_width(charset)));
                column.kind =
                    if matches!(needed, Kind::Text(more) if more > width) { needed } else { Kind::Text(width) };
            }
            column.charset = charset.to_owned();
        }
        self.renamed.drain(..).for_each(|(place, name)| table.columns[place].name = name);
        for (place, column) in self.declared.iter().filter_map(|(place, column)| Some(((*place)?, column))) {
            table.columns[place] = define(column)?;
        }
        let mut indexes = Vec::new();
        for mut index in std::mem::take(&mut table.indexes) {
            let kept =
                index.columns.iter().filter_map(|name| old.find(name)).filter(|place| !self.dropped.contains(place));
            let columns: Vec<_> = kept.map(|place| table.columns[place].name.clone()).collect();
            if !columns.is_empty() || index.columns.is_empty() {
                index.columns = columns;
                indexes.push(index);
            }
        }
        let mut places = 0..;
        table.columns.retain(|_| places.next().is_some_and(|place| !self.dropped.contains(&place)));

        for (replaced, declared) in &mut self.declared {
            self.indexes.append(&mut declared.indexes);
            table.nature = if declared.is_versioning { Nature::Versioned } else { table.nature };
            let column = match (replaced, &declared.after) {
                (Some(_), None) => continue,
                (Some(_), Some(_)) => {
                    table.columns.remove(table.find(declared.name()).ok_or("it drops a column that it changes")?)
                }
                (None, _) => define(declared)?,
            };
            let place = match &declared.after {
                None => table.columns.len(),
                Some(None) => 0,
                Some(Some(name)) => table.find(name).ok_or("it places a column after one that is not known")? + 1,
            };
            table.columns.insert(place, column);
        }
        for (name, default) in &self.defaults {
            if let Some(column) = table.find(name).map(|place| &mut table.columns[place]) {
                column.default = default.as_ref().and_then(|token| in_cell_form(token, &column.kind, &column.charset));
            }
        }
        indexes.into_iter().chain(self.indexes).for_each(|index| table.add_index(index));
        Ok(table)
    }
}
