//! What the catalogue knows of one table and the log does not. Only the row filter takes a lock on it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, Table, TableName};

use super::relation::{Relation, RelationColumn};
use super::types::{self, TypeId};
use crate::source::postgres::wire::{Connection, Error, array, quote_name};

#[derive(Deserialize, PartialEq)]
pub struct CatalogColumn {
    pub name: String,
    pub(super) type_id: TypeId,
    pub(super) not_null: bool,
    pub(super) fills_old_rows: bool,
    pub(super) default: Option<String>,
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
    pub(super) leaves_are_full: bool,
    has_row_filter: bool,
    pub columns: Vec<CatalogColumn>,
    /// Unless it is deferrable: that lets two rows share a key for a while, and one would erase the other downstream.
    pub(super) primary_key: Vec<KeyColumn>,
    pub(super) identity_index: Vec<KeyColumn>,
}

pub fn quote_table(table: &TableName) -> String {
    format!("{}.{}", quote_name(&table.schema), quote_name(&table.name))
}

/// The table `$1` and all its partitions, as `tree`.
pub const TREE: &str = "RECURSIVE tree(oid) AS (SELECT $1::oid UNION ALL
    SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid AND c.relispartition)";

/// Few enough that a statement stays short, and its answer small.
const TABLES_AT_ONCE: usize = 200;

impl Description {
    pub async fn load(connection: &mut Connection, oid: u32, publication: &str) -> Result<Option<Self>, Error> {
        let rows = connection.rows_prepared(&Self::query(connection.version), &[&oid.to_string(), publication]).await?;
        rows.first().map(|row| row.json(0)).transpose()
    }

    /// Of the table `$1` in the publication `$2`.
    fn query(version: u32) -> String {
        // The server ignores a table's row filter if its whole schema is published too.
        let filtered = "r.prqual IS NOT NULL AND NOT EXISTS (
            SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = c.relnamespace)";
        let (column_list, has_row_filter) =
            if version >= 15 { ("r.prattrs::int2[]", filtered) } else { ("NULL::int2[]", "false") };
        let generated = if version >= 18 { "attgenerated = 's' AND p.pubgencols = 's'" } else { "false" };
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
        format!(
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
        )
    }

    /// As it is now. `None` if it is gone.
    pub async fn table(connection: &mut Connection, oid: u32, publication: &str) -> Result<Option<Arc<Table>>, Fault> {
        Ok(Self::tables(connection, &[oid], publication).await?.pop())
    }

    /// As they are now, but for those that are gone.
    pub async fn tables(
        connection: &mut Connection,
        oids: &[u32],
        publication: &str,
    ) -> Result<Vec<Arc<Table>>, Fault> {
        let each = Self::query(connection.version).replace("$1", "asked.id");
        let (sql, mut tables) = (format!("SELECT json_agg(({each})) FROM unnest($1::oid[]) asked(id)"), Vec::new());
        for oids in oids.chunks(TABLES_AT_ONCE) {
            let row = connection.row_prepared(&sql, &[&array(oids.iter().map(Some)), publication]).await?;
            let found = row.json::<Vec<Option<Self>>>(0)?.into_iter().flatten();
            let found: Vec<_> = found.map(|catalog| (catalog.relation(), catalog)).collect();
            let ids: Vec<_> = found.iter().flat_map(|(relation, _)| relation.type_ids()).collect();
            let mut types = types::resolve(connection, &ids, &HashMap::new()).await?.into_iter();
            tables.extend(found.iter().map(|(relation, catalog)| relation.with_types(&mut types, Some(catalog), &[])));
        }
        Ok(tables)
    }

    pub async fn to_table(&self, connection: &mut Connection) -> Result<Arc<Table>, Fault> {
        self.relation().to_table(connection, Some(self), &[], &HashMap::new()).await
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
