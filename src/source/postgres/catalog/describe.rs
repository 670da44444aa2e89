//! What the catalogue knows of one table and the log does not. None of these queries takes a lock on it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, Table, TableKind, TableName};

use super::types::{self, TypeId};
use crate::source::postgres::wire::{Connection, Error, quote_name};

/// A table's shape as the log gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub oid: u32,
    pub name: TableName,
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RelationColumn {
    pub name: String,
    pub type_id: TypeId,
    /// Old rows carry it.
    pub in_identity: bool,
}

#[derive(Deserialize)]
pub struct CatalogColumn {
    pub name: String,
    type_id: TypeId,
    pub sql_type: String,
    not_null: bool,
    default: Option<String>,
    is_published: bool,
}

#[derive(Deserialize)]
pub struct KeyColumn {
    pub name: String,
    /// The index's own equality, which `search_path` would not find for an extension's type.
    pub equals: String,
}

#[derive(Deserialize)]
pub struct Description {
    pub oid: u32,
    schema: String,
    name: String,
    pub is_partitioned: bool,
    identity: String,
    /// The log takes old rows from the partitions, whatever their root's identity says.
    leaves_are_full: bool,
    pub has_row_filter: bool,
    pub columns: Vec<CatalogColumn>,
    /// Unless it is deferrable: that lets two rows share a key for a while, and one would erase the other downstream.
    primary_key: Vec<KeyColumn>,
    identity_index: Vec<KeyColumn>,
}

pub fn quote_table(table: &TableName) -> String {
    format!("{}.{}", quote_name(&table.schema), quote_name(&table.name))
}

/// The table `$1` and all its partitions, as `tree`.
pub const TREE: &str = "RECURSIVE tree(oid) AS (SELECT $1::oid UNION ALL
    SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid AND c.relispartition)";

impl Description {
    pub async fn load(connection: &mut Connection, oid: u32, publication: &str) -> Result<Option<Self>, Error> {
        let (column_list, row_filter) =
            if connection.version >= 15 { ("r.prattrs::int2[]", "r.prqual") } else { ("NULL::int2[]", "NULL") };
        let generated = if connection.version >= 18 { "attgenerated = 's' AND p.pubgencols = 's'" } else { "false" };
        let key = |which: &str| {
            format!(
                "(SELECT coalesce(json_agg(json_build_object('name', attname, 'equals', coalesce((
                    SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_opclass o
                    JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype AND amopstrategy = 3
                    JOIN pg_operator op ON op.oid = amopopr WHERE o.oid = k.class), '=')) ORDER BY n), '[]')
                  FROM pg_index, unnest(indkey::int2[], indclass::oid[]) WITH ORDINALITY k(attnum, class, n), pg_attribute a
                  WHERE indrelid = c.oid AND {which} AND indimmediate AND n <= indnkeyatts AND attrelid = c.oid AND a.attnum = k.attnum)"
            )
        };
        let sql = format!(
            "WITH {TREE} SELECT json_build_object(
                'oid', c.oid::int8, 'schema', nspname, 'name', relname, 'is_partitioned', relkind = 'p', 'identity', relreplident,
                'leaves_are_full', NOT EXISTS (SELECT FROM tree JOIN pg_class leaf USING (oid)
                    WHERE c.relkind = 'p' AND leaf.relkind = 'r' AND leaf.relreplident <> 'f'),
                'has_row_filter', {row_filter} IS NOT NULL,
                'columns', (SELECT coalesce(json_agg(json_build_object(
                    'name', attname, 'type_id', json_build_array(atttypid::int8, atttypmod),
                    'sql_type', format_type(atttypid, atttypmod), 'not_null', attnotnull,
                    'default', (SELECT pg_get_expr(adbin, 0) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = attnum AND attgenerated = ''),
                    'is_published', CASE WHEN {column_list} IS NULL THEN attgenerated = '' OR coalesce({generated}, false)
                                         ELSE attnum = ANY({column_list}) END) ORDER BY attnum), '[]')
                    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
                'primary_key', {}, 'identity_index', {})
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             LEFT JOIN pg_publication p ON pubname = $2
             LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
             WHERE c.oid = $1::oid",
            key("indisprimary"),
            key("indisreplident"),
        );
        connection.rows_with(&sql, &[&oid.to_string(), publication]).await?.first().map(|row| row.json(0)).transpose()
    }

    pub fn table_name(&self) -> TableName {
        TableName::new(&self.schema, &self.name)
    }

    /// What follows FROM. Inheritance children are tables of their own, and partitions are not.
    pub fn sql_source(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, quote_table(&self.table_name()))
    }

    pub fn key_column(&self, name: &str) -> Option<&KeyColumn> {
        self.primary_key.iter().chain(&self.identity_index).find(|column| column.name == name)
    }

    /// The publication's condition on its rows. This one does wait for a lock on the table.
    pub async fn row_filter(&self, connection: &mut Connection, publication: &str) -> Result<String, Error> {
        let sql = "SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                   WHERE prrelid = $1::oid AND pubname = $2";
        if !self.has_row_filter {
            return Ok("true".into());
        }
        connection.row_with(sql, &[&self.oid.to_string(), publication]).await?.get(0)
    }

    /// The shape that the log would give it now, so that a snapshot and the stream agree.
    pub fn relation(&self) -> Relation {
        let identity = match self.identity.as_str() {
            "d" => &self.primary_key[..],
            "i" => &self.identity_index,
            _ => &[],
        };
        let has_full_identity = self.identity == "f";
        let column = |column: &CatalogColumn| RelationColumn {
            name: column.name.clone(),
            type_id: column.type_id,
            in_identity: has_full_identity || identity.iter().any(|key| key.name == column.name),
        };
        let columns = self.columns.iter().filter(|column| column.is_published).map(column).collect();
        Relation { oid: self.oid, name: self.table_name(), has_full_identity, columns }
    }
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
        let types = types::resolve(
            connection,
            &self.columns.iter().map(|column| column.type_id).collect::<Vec<_>>(),
            base_types,
        )
        .await?;
        let column = |(logged, (sql_type, value_type)): (&RelationColumn, _)| {
            let mut known = catalog.iter().flat_map(|table| &table.columns);
            let known = known.find(|known| known.name == logged.name && known.type_id == logged.type_id);
            Column {
                nullable: !known.is_some_and(|known| known.not_null),
                default: known.and_then(|known| constant(known.default.as_deref()?)),
                ..Column::new(&logged.name, sql_type, value_type)
            }
        };
        Ok(Arc::new(Table {
            name: self.name.clone(),
            kind: TableKind::Rows,
            id: self.oid.into(),
            version: 0,
            columns: self.columns.iter().zip(types).map(column).collect(),
            key: self.key(catalog, former_key),
            whole_before: self.has_full_identity && catalog.is_none_or(|table| table.leaves_are_full),
        }))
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
        if self.has_full_identity {
            // A key column that has been renamed since keeps its place.
            let by_place = || {
                let now = catalog?.relation().columns;
                let place = |name: &String| now.iter().position(|column| column.name == *name);
                let same_type =
                    |&place: &usize| self.columns.get(place).is_some_and(|column| column.type_id == now[place].type_id);
                primary.iter().map(|name| place(name).filter(same_type)).collect()
            };
            return locate(&primary)
                .or_else(|| locate(former_key).filter(|_| !is_current))
                .or_else(by_place)
                .unwrap_or_default();
        }
        let exact = |names: &[String]| locate(names).filter(|key| key.len() == identity.len());
        let covered = locate(&primary).filter(|_| is_current);
        covered
            .or_else(|| exact(&primary))
            .or_else(|| exact(&index))
            .or_else(|| exact(former_key))
            .unwrap_or(identity.clone())
    }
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
