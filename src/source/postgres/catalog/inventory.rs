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
    /// Of the index that its identity setting names, if that index can serve.
    pub identity_columns: Vec<String>,
    pub primary_key: Vec<String>,
    /// `s` for stored and `v` for virtual: of all its generated columns, and of those in its identity.
    pub generated: String,
    pub generated_in_identity: String,
    /// All that puts it in the publication. An entry changes when it is taken out and put back, or its filter changes.
    pub membership: Vec<String>,
    pub column_list: Option<Vec<String>>,
    /// The columns that its row filter reads.
    pub row_filter: Option<Vec<String>>,
    /// Some publication leaves out columns of it, which PostgreSQL does not allow with REPLICA IDENTITY FULL.
    pub is_published_in_part: bool,
    /// Changes whenever it is made a partition.
    pub attachment: Option<String>,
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

    pub fn has_identity(&self) -> bool {
        self.identity == 'f' || !self.identity_columns.is_empty()
    }

    /// The publication names it, rather than its schema or all tables.
    pub fn is_listed(&self) -> bool {
        self.membership.iter().any(|entry| entry.starts_with("table"))
    }

    pub fn is_narrowed(&self) -> bool {
        self.column_list.is_some() || self.row_filter.is_some()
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
        let by_schema = |publication: &str| match version {
            ..15 => "NULL".to_owned(),
            _ => format!(
                "(SELECT 'schema ' || oid FROM pg_publication_namespace WHERE pnpubid = {publication}.oid AND pnnspid = c.relnamespace)"
            ),
        };
        let (by_schema, by_any_schema) = (by_schema("p"), by_schema("o"));
        let (list, filter) =
            if version >= 15 { ("r.prattrs::int2[]", "r.prqual::text") } else { ("NULL::int2[]", "NULL::text") };
        let omits_generated = if version >= 18 { "g.kinds IS NOT NULL AND o.pubgencols <> 's'" } else { "false" };
        let index_columns = |which: &str| {
            format!(
                "ARRAY(SELECT attname FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY k(attnum, n), pg_attribute a
                    WHERE {which} AND n <= indnkeyatts AND attrelid = c.oid AND a.attnum = k.attnum ORDER BY n)"
            )
        };
        let generated_columns = if version >= 18 { "pubgencols = 's'" } else { "false" };
        let identity_index = "indrelid = c.oid AND indisvalid AND indimmediate
                              AND CASE c.relreplident WHEN 'i' THEN indisreplident WHEN 'd' THEN indisprimary END";
        let identity_columns = index_columns(identity_index);
        let primary_key = index_columns("indrelid = c.oid AND indisprimary AND indimmediate");
        // ATTACH rewrites a table's columns in the very command that links it. PARTITION OF has made them by then.
        let was_attached = "i.inhrelid IS NOT NULL AND (
            (SELECT t.xmin::text <> i.xmin::text FROM pg_type t WHERE t.oid = reltype)
            OR EXISTS (SELECT FROM pg_attribute a WHERE attrelid = c.oid AND a.xmin = i.xmin AND a.cmin = i.cmin))";
        // pg_repack makes its working tables on the fly, so nothing marks them as its own.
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
                'in_extension', nspname = 'repack'
                    OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),
                'is_readable', coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'), false),
                'has_row_security', relrowsecurity AND NOT (SELECT rolbypassrls OR rolsuper FROM pg_roles WHERE rolname = current_user)
                    AND (relforcerowsecurity OR NOT pg_has_role(relowner, 'USAGE')),
                'identity', relreplident, 'identity_columns', {identity_columns}, 'primary_key', {primary_key},
                'generated', coalesce(g.kinds, ''),
                'generated_in_identity', CASE WHEN g.kinds IS NULL THEN '' ELSE (
                    SELECT coalesce(string_agg(attgenerated::text, ''), '') FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                    WHERE {identity_index} AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1])) END,
                'membership', CASE WHEN relpersistence <> 'p' THEN '{{}}' ELSE
                    array_remove(ARRAY[CASE WHEN p.puballtables THEN 'all' END, {by_schema}, 'table ' || r.oid], NULL) END,
                'column_list', CASE WHEN {list} IS NOT NULL THEN
                    ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY({list})) END,
                'row_filter', CASE WHEN {filter} IS NOT NULL THEN ARRAY(SELECT attname FROM pg_attribute
                    WHERE attrelid = c.oid AND strpos({filter}, ':varattno ' || attnum || ' ') > 0) END,
                'is_published_in_part', EXISTS (SELECT FROM pg_publication o
                    LEFT JOIN pg_publication_rel r ON r.prpubid = o.oid AND r.prrelid = c.oid
                    WHERE (o.pubupdate OR o.pubdelete) AND ({list} IS NOT NULL
                        OR {omits_generated} AND (o.puballtables OR r.oid IS NOT NULL OR {by_any_schema} IS NOT NULL))),
                'attachment', i.xmin::text, 'was_attached', coalesce({was_attached}, false)
              ) ORDER BY c.oid), '[]')
              FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              LEFT JOIN pg_inherits i ON inhrelid = c.oid AND relispartition
              LEFT JOIN (SELECT attrelid, string_agg(attgenerated::text, '') kinds FROM pg_attribute
                         WHERE attgenerated <> '' AND NOT attisdropped GROUP BY 1) g ON g.attrelid = c.oid
              LEFT JOIN pg_publication p ON pubname = $1
              LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
              WHERE (relkind IN ('r', 'p') OR relkind = 'f' AND relispartition) AND relpersistence <> 't' AND c.oid >= 16384
                AND nspname <> 'information_schema' AND nspname !~ '^pg_')"
        );
        let row = connection.row_with(&sql, &[publication]).await?;
        let tables: Vec<Listed> = row.json(3)?;
        let mut children = HashMap::<u32, Vec<usize>>::new();
        for (index, table) in tables.iter().enumerate() {
            table.parent.inspect(|&parent| children.entry(parent).or_default().push(index));
        }
        Ok(Self {
            version,
            is_standby: row.flag(0),
            may_create_publication: row.flag(1),
            publication: row.json(2)?,
            tables,
            children,
        })
    }

    /// Whether stored generated columns are in the log. A publication that we create has them where the server can.
    pub fn publishes_stored_columns(&self) -> bool {
        self.version >= 18 && self.publication.as_ref().is_none_or(|publication| publication.has_generated_columns)
    }

    /// Whether partitions' changes are sent as their root's. So they are by a publication that we create.
    pub fn publishes_via_root(&self) -> bool {
        self.publication.as_ref().is_none_or(|publication| publication.via_root)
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
