//! Every user table, and the publication, as one query sees them. It takes no lock on any of them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wakeline_actors::model::TableName;

use super::quote_table;
use crate::source::postgres::wire::{Connection, Error};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicationStamp {
    pub oid: u32,
    /// Changes with any ALTER of its settings, even one that is undone later.
    pub revision: String,
    pub owner: u32,
}

#[derive(Deserialize)]
pub struct Publication {
    pub stamp: PublicationStamp,
    pub comment: Option<String>,
    pub is_ours_to_alter: bool,
    pub via_root: bool,
    pub has_generated_columns: bool,
    /// Of insert, update, delete and truncate.
    pub lacks: Vec<String>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub oid: u32,
    schema: String,
    name: String,
    pub kind: char,
    /// The table that it is a partition of.
    pub parent: Option<u32>,
    pub is_logged: bool,
    pub in_extension: bool,
    pub is_owned: bool,
    pub is_readable: bool,
    pub has_row_security: bool,
    pub identity: char,
    /// Its identity setting names an index that can serve.
    pub has_identity_index: bool,
    pub primary_key: Vec<String>,
    /// `s` for stored and `v` for virtual: of all its generated columns, and of those in its identity.
    pub generated: String,
    pub generated_in_identity: String,
    /// What puts it in the publication. It changes whenever the table is taken out and put back, or its filter changes.
    pub membership: Option<String>,
    /// It existed, and may have had rows, before it became a partition.
    pub was_attached: bool,
}

impl Listed {
    pub fn name(&self) -> TableName {
        TableName::new(&self.schema, &self.name)
    }

    pub fn quoted(&self) -> String {
        quote_table(&self.name())
    }
}

pub struct Inventory {
    pub version: u32,
    pub is_standby: bool,
    pub may_create_publication: bool,
    pub publication: Option<Publication>,
    /// By oid, so about oldest first.
    pub tables: Vec<Listed>,
    children: HashMap<u32, Vec<usize>>,
}

impl Inventory {
    pub async fn load(connection: &mut Connection, publication: &str) -> Result<Self, Error> {
        let version = connection.version;
        let by_schema = if version >= 15 {
            "(SELECT 'schema ' || oid FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = c.relnamespace)"
        } else {
            "NULL"
        };
        let generated_columns = if version >= 18 { "pubgencols = 's'" } else { "false" };
        let identity_index = "indrelid = c.oid AND indisvalid AND indimmediate
                              AND CASE c.relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END";
        let sql = format!(
            "SELECT pg_is_in_recovery(), has_database_privilege(current_database(), 'CREATE'),
             (SELECT json_build_object(
                'stamp', json_build_object('oid', oid::int8, 'revision', xmin::text, 'owner', pubowner::int8),
                'comment', obj_description(oid, 'pg_publication'), 'is_ours_to_alter', pg_has_role(pubowner, 'USAGE'),
                'via_root', pubviaroot, 'has_generated_columns', {generated_columns},
                'lacks', array_remove(ARRAY[CASE WHEN NOT pubinsert THEN 'insert' END, CASE WHEN NOT pubupdate THEN 'update' END,
                    CASE WHEN NOT pubdelete THEN 'delete' END, CASE WHEN NOT pubtruncate THEN 'truncate' END], NULL))
              FROM pg_publication WHERE pubname = $1),
             (SELECT coalesce(json_agg(json_build_object(
                'oid', c.oid::int8, 'schema', nspname, 'name', relname, 'kind', relkind, 'parent', i.inhparent::int8,
                'is_logged', relpersistence = 'p', 'is_owned', pg_has_role(relowner, 'USAGE'),
                'in_extension', EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),
                'is_readable', coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'), false),
                'has_row_security', relrowsecurity AND NOT (SELECT rolbypassrls OR rolsuper FROM pg_roles WHERE rolname = current_user)
                    AND (relforcerowsecurity OR NOT pg_has_role(relowner, 'USAGE')),
                'identity', relreplident, 'has_identity_index', EXISTS (SELECT FROM pg_index WHERE {identity_index}),
                'primary_key', ARRAY(SELECT attname FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY k(attnum, n), pg_attribute a
                    WHERE indrelid = c.oid AND indisprimary AND indimmediate AND n <= indnkeyatts
                      AND attrelid = c.oid AND a.attnum = k.attnum ORDER BY n),
                'generated', coalesce(g.kinds, ''),
                'generated_in_identity', CASE WHEN g.kinds IS NULL THEN '' ELSE (
                    SELECT coalesce(string_agg(attgenerated::text, ''), '') FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                    WHERE {identity_index} AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1])) END,
                'membership', CASE WHEN relpersistence = 'p' THEN coalesce(CASE WHEN p.puballtables THEN 'all' END, {by_schema},
                    (SELECT 'table ' || oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid)) END,
                'was_attached', coalesce((SELECT t.xmin::text <> i.xmin::text FROM pg_type t WHERE t.oid = reltype), false)
              ) ORDER BY c.oid), '[]')
              FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              LEFT JOIN pg_inherits i ON inhrelid = c.oid AND relispartition
              LEFT JOIN (SELECT attrelid, string_agg(attgenerated::text, '') kinds FROM pg_attribute
                         WHERE attgenerated <> '' AND NOT attisdropped GROUP BY 1) g ON g.attrelid = c.oid
              LEFT JOIN pg_publication p ON pubname = $1
              WHERE (relkind IN ('r', 'p') OR relkind = 'f' AND relispartition) AND relpersistence <> 't' AND c.oid >= 16384
                AND nspname <> 'information_schema' AND nspname !~ '^pg_')"
        );
        let row = connection.row_with(&sql, &[publication]).await?;
        let tables: Vec<Listed> = row.json(3)?;
        let mut children = HashMap::<u32, Vec<usize>>::new();
        for (index, table) in tables.iter().enumerate() {
            table.parent.inspect(|&parent| children.entry(parent).or_default().push(index));
        }
        Ok(Self { version, is_standby: row.flag(0), may_create_publication: row.flag(1), publication: row.json(2)?, tables, children })
    }

    /// Whether stored generated columns are in the log. A publication that we create has them where the server can.
    pub fn publishes_stored_columns(&self) -> bool {
        self.version >= 18 && self.publication.as_ref().is_none_or(|publication| publication.has_generated_columns)
    }

    pub fn get(&self, oid: u32) -> Option<&Listed> {
        self.tables.binary_search_by_key(&oid, |table| table.oid).ok().map(|index| &self.tables[index])
    }

    pub fn ancestors(&self, table: &Listed) -> impl Iterator<Item = &Listed> {
        let parent = |table: &Listed| self.get(table.parent?);
        std::iter::successors(parent(table), move |table| parent(table))
    }

    /// The table and all its partitions.
    pub fn tree<'a>(&'a self, table: &'a Listed) -> Vec<&'a Listed> {
        let children = self.children.get(&table.oid).into_iter().flatten();
        std::iter::once(table).chain(children.flat_map(|&child| self.tree(&self.tables[child]))).collect()
    }

    /// Those of the tree that hold rows.
    pub fn leaves<'a>(&'a self, table: &'a Listed) -> impl Iterator<Item = &'a Listed> {
        self.tree(table).into_iter().filter(|table| table.kind != 'p')
    }
}
