//! A table as the log describes it, and what the change model makes of that with the catalogue's help.

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_actors::Fault;
use wakeline_actors::model::{Column, ColumnDefault, Table, TableKind, TableName, ValueType};

use super::describe::{Description, KeyColumn};
use super::types::{self, TypeId};
use crate::source::postgres::wire::Connection;

/// A table's shape as the log gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub oid: u32,
    pub name: TableName,
    pub has_full_identity: bool,
    pub has_index_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RelationColumn {
    pub name: String,
    pub type_id: TypeId,
    /// Old rows carry it.
    pub in_identity: bool,
}

impl Relation {
    /// Adds types, key, nullability and defaults. The catalogue may be newer than this shape, or lack the table;
    /// `former_key` is its primary key as it was last seen.
    pub async fn to_table(
        &self,
        connection: &mut Connection,
        catalog: Option<&Description>,
        former_key: &[String],
        base_types: &HashMap<u32, String>,
    ) -> Result<Arc<Table>, Fault> {
        let types = types::resolve(connection, &self.type_ids().collect::<Vec<_>>(), base_types).await?;
        Ok(self.with_types(&mut types.into_iter(), catalog, former_key))
    }

    pub(super) fn type_ids(&self) -> impl Iterator<Item = TypeId> {
        self.columns.iter().map(|column| column.type_id)
    }

    /// Takes one of `types` for each column.
    pub(super) fn with_types(
        &self,
        types: &mut impl Iterator<Item = (String, ValueType)>,
        catalog: Option<&Description>,
        former_key: &[String],
    ) -> Arc<Table> {
        let column = |(logged, (sql_type, value_type)): (&RelationColumn, _)| {
            let mut known = catalog.iter().flat_map(|table| &table.columns);
            let known = known.find(|known| known.name == logged.name && known.type_id == logged.type_id);
            Column {
                nullable: !known.is_some_and(|known| known.not_null),
                default: known.and_then(|known| default(known.default.as_deref()?)),
                fills_old_rows: known.is_some_and(|known| known.fills_old_rows),
                type_id: types::number(logged.type_id),
                ..Column::new(&logged.name, sql_type, value_type)
            }
        };
        Arc::new(Table {
            name: self.name.clone(),
            kind: TableKind::Rows,
            id: self.oid.into(),
            version: 0,
            columns: self.columns.iter().zip(types).map(column).collect(),
            key: self.key(catalog, former_key),
            whole_before: self.has_full_identity && catalog.is_none_or(|table| table.leaves_are_full),
            is_dropped: catalog.is_none(),
        })
    }

    /// The primary key if old rows carry it, and otherwise the identity, since a delete must have its insert's key.
    fn key(&self, catalog: Option<&Description>, former_key: &[String]) -> Vec<usize> {
        let identity: Vec<_> = (0..self.columns.len()).filter(|&column| self.columns[column].in_identity).collect();
        let names = |key: &[KeyColumn]| key.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
        let (primary, index) =
            catalog.map(|table| (names(&table.primary_key), names(&table.identity_index))).unwrap_or_default();
        let locate = |names: &[String]| -> Option<Vec<usize>> {
            let column = |name: &String| identity.iter().copied().find(|&column| self.columns[column].name == *name);
            names.iter().map(column).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())
        };
        let is_current = catalog.is_some_and(|table| table.relation() == *self);
        // A key column that has been renamed since keeps its place.
        let by_place = |names: &[String]| -> Option<Vec<usize>> {
            let now = catalog?.relation().columns;
            let place = |name: &String| now.iter().position(|column| column.name == *name);
            let fits = |&place: &usize| identity.contains(&place) && self.columns[place].type_id == now[place].type_id;
            names.iter().map(|name| place(name).filter(fits)).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())
        };
        let former = locate(former_key).filter(|_| !is_current);
        let mut primaries = [locate(&primary), former, by_place(&primary)].into_iter().flatten();
        let is_whole = |key: &Vec<usize>| key.len() == identity.len();
        if self.has_full_identity {
            primaries.next().unwrap_or_default()
        } else if self.has_index_identity {
            let index = [locate(&index), by_place(&index)].into_iter().flatten().filter(is_whole);
            primaries.chain(index).next().unwrap_or(identity.clone())
        } else {
            // The identity was the primary key of its day, so only the order is in question.
            primaries.find(is_whole).unwrap_or(identity.clone())
        }
    }
}

fn default(expression: &str) -> Option<ColumnDefault> {
    const CLOCKS: [&str; 5] = ["CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"];
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    let called = expression.trim_prefix('(').split_once('(');
    if CLOCKS.contains(&expression) || called.is_some_and(|(name, _)| is_name(name)) {
        return Some(ColumnDefault::Call);
    }
    constant(expression).map(ColumnDefault::Constant)
}

/// A default's value if it is a plain constant: `4`, `true`, `'none'::text`.
fn constant(expression: &str) -> Option<String> {
    let Some(quoted) = expression.strip_prefix('\'') else {
        return match expression {
            "true" | "false" => Some(expression[..1].to_owned()),
            _ => expression.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| expression.to_owned()),
        };
    };
    let (text, _type) = quoted.rsplit_once("'::")?;
    (!text.replace("''", "").contains('\'')).then(|| text.replace("''", "'"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_constant_defaults_are_kept() {
        let defaults = [
            "4",
            "true",
            "'it''s'::text",
            "'-1.5'::numeric",
            "now()",
            "nextval('s'::regclass)",
            "('a'::text || 'b'::text)",
        ];
        let expected = [Some("4"), Some("t"), Some("it's"), Some("-1.5"), None, None, None];
        assert_eq!(defaults.map(super::constant), expected.map(|text| text.map(String::from)));
    }
}
