//! A source's rules for what its sinks see of each table: which columns, in what disguise, and under which key.
//!
//! They are applied to each row just before it is encoded. So a held row is shaped by the rules of the day on which it
//! is sent, and a table that no rule touches has the format's own encoder.

mod disguise;
mod encoder;

use wakeline_actors::format::Undeliverable;
use wakeline_actors::model::{Column, Operation, Table, TableKind, TableName};
use wakeline_actors::shaping::Shaping;

pub use disguise::{Disguise, Hash, HashMethod};
pub use encoder::Shaped;

use crate::check::{Finding, Severity};
use crate::pattern::{Lists, Pattern, Rules};

pub struct Shapes {
    /// On `schema.table.column`, like the next two.
    pub columns: Lists,
    pub disguises: Rules<Disguise>,
    pub reveal: Vec<Pattern>,
    /// By table, patterns on a column's own name.
    pub keys: Rules<Vec<Pattern>>,
    pub skipped: Rules<Vec<Operation>>,
}

/// One version of a table, shaped.
struct Shape {
    table: Table,
    /// For each of its columns, the one that it comes from.
    origins: Vec<(usize, Option<Disguise>)>,
}

fn full_name(table: &TableName, column: &str) -> String {
    format!("{table}.{column}")
}

impl Shapes {
    /// What `check` says of them.
    pub fn check(&self, tables: &[Table]) -> Vec<Finding> {
        let mut findings = Vec::from_iter(
            self.unmatched(&tables.iter().collect::<Vec<_>>()).map(|text| Severity::Error.finding(text)),
        );
        for table in tables {
            findings.extend(self.shape(table).err().map(|Undeliverable(cause)| Severity::Error.finding(cause)));
            let key = self.key(table).unwrap_or_default();
            let hashed = key.iter().map(|&column| full_name(&table.name, &table.columns[column].name));
            findings.extend(hashed.filter(|name| matches!(self.disguise(name), Some(Disguise::Hash(_)))).map(|name| {
                Severity::Warning.finding(format!(
                    "{name} is hashed in the key too, so its keys differ from those that Debezium would write"
                ))
            }));
            if !table.whole_before && key.iter().any(|column| !table.key.contains(column)) {
                findings.push(Severity::Warning.finding(format!(
                    "the log lacks the old values of the key chosen for {}, so a delete will hold the table and a change of \
                     that key will leave the old one behind. Set `replica_identity = \"full\"`",
                    table.name
                )));
            }
        }
        findings
    }

    /// Of several rules, the one that shows least counts.
    fn disguise(&self, column: &str) -> Option<&Disguise> {
        let matching = self.disguises.iter().filter(|(pattern, _)| pattern.matches(column));
        matching.map(|(_, disguise)| disguise).min_by_key(|disguise| disguise.openness())
    }

    /// `None` if no rule touches it.
    fn shape(&self, table: &Table) -> Result<Option<Shape>, Undeliverable> {
        if table.kind != TableKind::Rows {
            return Ok(None);
        }
        let key = self.key(table)?;
        let mut shape =
            Shape { table: Table { columns: Vec::new(), key: key.clone(), ..table.clone() }, origins: Vec::new() };
        for (index, column) in table.columns.iter().enumerate() {
            let name = full_name(&table.name, &column.name);
            let (is_left_out, disguise) = (!self.columns.admits(&name), self.disguise(&name));
            if let Some(place) = key.iter().position(|&keyed| keyed == index) {
                if is_left_out || disguise.is_some_and(|disguise| !matches!(disguise, Disguise::Hash(_))) {
                    return Err(Undeliverable(format!(
                        "{name} is part of the key, so without its whole value different rows would share a key. Hash it \
                         instead, or choose other columns in `table_keys`"
                    )));
                }
                shape.table.key[place] = shape.origins.len();
            } else if is_left_out {
                continue;
            }
            let disguised = disguise.map_or(Ok(column.clone()), |disguise| disguise.column(column));
            shape.table.columns.push(disguised.map_err(|why| Undeliverable(format!("{name} {why}")))?);
            shape.origins.push((index, disguise.cloned()));
        }
        if shape.origins.is_empty() && !table.columns.is_empty() {
            return Err(Undeliverable(format!(
                "the rules leave no column of {}. Include some, or exclude the table",
                table.name
            )));
        }
        let is_touched = shape.table != *table || shape.origins.iter().any(|(_, disguise)| disguise.is_some());
        Ok(is_touched.then_some(shape))
    }

    fn key(&self, table: &Table) -> Result<Vec<usize>, Undeliverable> {
        let mut rules = self.keys.iter().filter(|(tables, _)| tables.matches(&table.name.to_string()));
        let Some((first, patterns)) = rules.next() else { return Ok(table.key.clone()) };
        if let Some((second, _)) = rules.next() {
            return Err(Undeliverable(format!(
                "{first} and {second} in `table_keys` both match {}. Leave it only one",
                table.name
            )));
        }
        let mut key = Vec::new();
        for pattern in patterns {
            let is_named = |&index: &usize| pattern.matches(&table.columns[index].name);
            let named: Vec<_> = (0..table.columns.len()).filter(is_named).collect();
            if named.is_empty() {
                return Err(Undeliverable(format!(
                    "`table_keys` names {pattern}, and {} has no such column",
                    table.name
                )));
            }
            key.extend(named.into_iter().filter(|index| !key.contains(index)).collect::<Vec<_>>());
        }
        Ok(key)
    }
}

impl Shaping for Shapes {
    fn view(&self, table: &Table) -> Result<Table, Undeliverable> {
        Ok(self.shape(table)?.map_or_else(|| table.clone(), |shape| shape.table))
    }

    fn hides(&self, table: &TableName, column: &str) -> bool {
        let name = full_name(table, column);
        !self.columns.admits(&name) || self.disguise(&name).is_some()
    }

    fn reveals(&self, table: &TableName, column: &str) -> bool {
        let name = full_name(table, column);
        self.reveal.iter().any(|pattern| pattern.matches(&name))
    }

    fn skips(&self, table: &TableName) -> &[Operation] {
        self.skipped.get(&table.to_string()).map_or(&[], Vec::as_slice)
    }

    fn unmatched(&self, tables: &[&Table]) -> Option<String> {
        let name = |table: &Table, column: &Column| full_name(&table.name, &column.name);
        let columns: Vec<_> =
            tables.iter().flat_map(|table| table.columns.iter().map(|column| name(table, column))).collect();
        let tables: Vec<_> = tables.iter().map(|table| table.name.to_string()).collect();
        let on_columns = self
            .columns
            .include
            .iter()
            .flatten()
            .chain(&self.columns.exclude)
            .chain(self.disguises.iter().map(|rule| &rule.0));
        let on_tables = self.keys.iter().map(|rule| &rule.0).chain(self.skipped.iter().map(|rule| &rule.0));
        let rules =
            on_columns.map(|rule| (rule, &columns, "column")).chain(on_tables.map(|rule| (rule, &tables, "table")));
        let unmatched = rules.filter(|(rule, names, _)| !names.iter().any(|name| rule.matches(name)));
        let each: Vec<_> =
            unmatched.map(|(rule, _, kind)| format!("the rule {rule} matches no captured {kind}")).collect();
        (!each.is_empty())
            .then(|| format!("{}. Correct or remove it: a misspelt rule would do nothing", each.join("; ")))
    }
}
