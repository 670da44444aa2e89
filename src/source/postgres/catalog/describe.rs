//! What the catalogue knows of one table and the log does not. None of these queries takes a lock on it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, ColumnDefault, Table, TableKind, TableName};

use super::types::{self, TypeId};
use crate::source::postgres::wire::{Connection, Error, quote_name};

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

#[derive(Deserialize, PartialEq)]
pub struct CatalogColumn {
    pub name: String,
    type_id: TypeId,
    not_null: bool,
    fills_old_rows: bool,
    default: Option<String>,
    is_published: bool,
}

#[derive(Deserialize, PartialEq)]
pub struct KeyColumn {
    pub name: String,
    /// The index's own equality, which `search_path` would not find for an extension's type.
    pub equals: String,
    /// Beneath any domains. Those would check their constraints, and one over an enum has no equality.
    pub base_type: String,
}

#[derive(Deserialize, PartialEq)]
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
        // The server ignores a table's row filter if its whole schema is published too.
        let filtered = "r.prqual IS NOT NULL AND NOT EXISTS (
            SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = c.relnamespace)";
        let (column_list, has_row_filter) =
            if connection.version >= 15 { ("r.prattrs::int2[]", filtered) } else { ("NULL::int2[]", "false") };
        let generated = if connection.version >= 18 { "attgenerated = 's' AND p.pubgencols = 's'" } else { "false" };
        let key = |which: &str| {
            format!(
                "(SELECT coalesce(json_agg(json_build_object('name', attname, 'base_type', (
                    WITH RECURSIVE base(id, depth) AS (SELECT atttypid, 0 UNION ALL
                        SELECT typbasetype, depth + 1 FROM base JOIN pg_type t ON t.oid = id AND typtype = 'd')
                    SELECT format_type(id, -1) FROM base ORDER BY depth DESC LIMIT 1), 'equals', coalesce((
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
                'has_row_filter', {has_row_filter},
                'columns', (SELECT coalesce(json_agg(json_build_object(
                    'name', attname, 'type_id', json_build_array(atttypid::int8, atttypmod),
                    'not_null', attnotnull,
                    'fills_old_rows', atthasmissing OR atthasdef OR attnotnull,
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
        connection
            .rows_prepared(&sql, &[&oid.to_string(), publication])
            .await?
            .first()
            .map(|row| row.json(0))
            .transpose()
    }

    /// As it is now. `None` if it is gone.
    pub async fn table(connection: &mut Connection, oid: u32, publication: &str) -> Result<Option<Arc<Table>>, Fault> {
        let Some(catalog) = Self::load(connection, oid, publication).await? else { return Ok(None) };
        catalog.relation().to_table(connection, Some(&catalog), &[], &HashMap::new()).await.map(Some)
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

    /// Whether it still publishes a column of that name and type.
    pub fn publishes(&self, column: &Column) -> bool {
        self.columns
            .iter()
            .any(|now| now.is_published && now.name == column.name && types::number(now.type_id) == column.type_id)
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
        Relation {
            oid: self.oid,
            name: self.table_name(),
            has_full_identity,
            has_index_identity: self.identity == "i",
            columns,
        }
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
                default: known.and_then(|known| default(known.default.as_deref()?)),
                fills_old_rows: known.is_some_and(|known| known.fills_old_rows),
                type_id: types::number(logged.type_id),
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
            is_dropped: catalog.is_none(),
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
    let called = expression.strip_prefix('(').unwrap_or(expression).split_once('(');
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
