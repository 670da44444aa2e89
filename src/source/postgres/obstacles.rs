//! Why a table must not be captured: publishing it would make its writes fail, or its events would be wrong.

use super::Settings;
use super::catalog::{Inventory, Listed};
use super::wire::quote_name;

/// The cause, and the statements that mend it if any can.
type Obstacle = (String, Option<String>);

const WRITES_FAIL: &str = "its UPDATE and DELETE fail";

pub fn set_full_identity(table: &Listed) -> String {
    format!("ALTER TABLE {} REPLICA IDENTITY FULL;", table.quoted())
}

/// If someone else published the table, it is captured even without an identity: its inserts are all there can be.
pub fn obstacle(
    settings: &Settings,
    inventory: &Inventory,
    table: &Listed,
    published_by_others: bool,
) -> Option<Obstacle> {
    let case = Case { settings, inventory, table, published_by_others };
    let mut leaves = inventory.leaves(table);
    leaves
        .find_map(|part| case.unlogged(part).or_else(|| case.narrowed(part)).or_else(|| case.generated(part)))
        .or_else(|| case.unidentified())
}

struct Case<'a> {
    settings: &'a Settings,
    inventory: &'a Inventory,
    table: &'a Listed,
    published_by_others: bool,
}

impl Case<'_> {
    fn subject(&self, part: &Listed) -> String {
        if part.oid == self.table.oid { "it".to_owned() } else { format!("its partition {}", part.name()) }
    }

    fn will_be_full(&self, part: &Listed) -> bool {
        part.identity == 'f' || self.settings.full_identity
    }

    fn any_unpublished(&self, generated: &str) -> bool {
        let publishes_stored = self.inventory.publishes_stored_columns() || self.table.column_list.is_some();
        generated.contains('v') || (generated.contains('s') && !publishes_stored)
    }

    /// From 18 on, a full identity needs every generated column to be published.
    fn generated_forbids_full(&self, part: &Listed) -> bool {
        self.inventory.version >= 18 && self.any_unpublished(&part.generated)
    }

    fn forbids_full(&self, part: &Listed) -> bool {
        self.generated_forbids_full(part)
            || std::iter::once(part).chain(self.inventory.ancestors(part)).any(|table| table.is_published_in_part)
    }

    fn unlogged(&self, part: &Listed) -> Option<Obstacle> {
        let subject = self.subject(part);
        if part.kind == 'f' {
            return Some((format!("{subject} is a foreign table, whose changes are not logged"), None));
        }
        let remedy = format!("ALTER TABLE {} SET LOGGED;", part.quoted());
        (!part.is_logged).then(|| (format!("{subject} is unlogged"), Some(remedy)))
    }

    /// PostgreSQL accepts such a column list or row filter, and complains only when the application writes.
    fn narrowed(&self, part: &Listed) -> Option<Obstacle> {
        let lacks = &self.inventory.publication.as_ref()?.lacks;
        if ["update", "delete"].iter().all(|operation| lacks.iter().any(|lacked| lacked == operation)) {
            return None;
        }
        let (table, publication) = (self.table, quote_name(&self.settings.publication));
        if let Some(list) = &table.column_list
            && (part.identity == 'f' || !covers(list, &part.identity_columns))
        {
            let cause = format!("its column list does not cover its replica identity, which makes {WRITES_FAIL}");
            if part.identity == 'f' {
                return Some((cause, default_identity(part)));
            }
            let added = part.identity_columns.iter().filter(|column| !list.contains(column));
            let columns: Vec<_> = added.chain(list).map(|column| quote_name(column)).collect();
            let (name, columns) = (table.quoted(), columns.join(", "));
            let remedy = format!(
                "ALTER PUBLICATION {publication} DROP TABLE ONLY {name}; \
                 ALTER PUBLICATION {publication} ADD TABLE ONLY {name} ({columns});"
            );
            // That statement would do away with a row filter.
            return Some((cause, table.row_filter.is_none().then_some(remedy)));
        }
        let filtered = table.row_filter.as_ref()?;
        (!self.will_be_full(part) && !covers(&part.identity_columns, filtered)).then(|| {
            let cause = format!("its row filter reads columns outside its replica identity, which makes {WRITES_FAIL}");
            (cause, (!self.forbids_full(part)).then(|| set_full_identity(part)))
        })
    }

    fn generated(&self, part: &Listed) -> Option<Obstacle> {
        let subject = self.subject(part);
        if self.any_unpublished(&part.generated_in_identity) {
            Some((format!("{subject} has a generated column in its key, which the log does not carry"), None))
        } else if part.identity != 'f' && self.settings.full_identity && self.forbids_full(part) {
            let cause = "has columns that a publication leaves out, so replica_identity = \"full\" would make";
            Some((format!("{subject} {cause} {WRITES_FAIL}"), None))
        } else if part.identity == 'f' && !self.published_by_others && self.generated_forbids_full(part) {
            let cause = "has REPLICA IDENTITY FULL and a generated column that is not published, which would make";
            Some((
                format!("{subject} {cause} {WRITES_FAIL}"),
                default_identity(part).filter(|_| !self.settings.full_identity),
            ))
        } else {
            None
        }
    }

    /// Old rows go out under the root's identity, so each partition must log at least those columns.
    fn unidentified(&self) -> Option<Obstacle> {
        if self.settings.full_identity {
            return None;
        }
        let table = self.table;
        let key = if table.identity_columns.is_empty() { &table.primary_key } else { &table.identity_columns };
        // Such a part has no old rows to send.
        let only_inserts = |part: &Listed| self.published_by_others && !part.has_identity();
        let logs_key = |part: &Listed| part.identity == 'f' || (!key.is_empty() && covers(&part.identity_columns, key));
        let mut lacking: Vec<_> =
            self.inventory.leaves(table).filter(|part| !logs_key(part) && !only_inserts(part)).collect();
        let has_old_rows = !self.published_by_others || !self.inventory.leaves(table).all(only_inserts);
        lacking.extend(Some(table).filter(|root| root.kind == 'p' && !root.has_identity() && has_old_rows));

        let first = lacking.first()?;
        let cause = match (first.kind, first.has_identity()) {
            ('p', _) => "has no replica identity, so its deletes would not say which row".into(),
            (_, true) => "has another replica identity than its root, so its deletes would not say which row".into(),
            (_, false) => format!(
                "has no primary key or other replica identity that PostgreSQL can use, so publishing it would make {WRITES_FAIL}"
            ),
        };
        let remedy = lacking.iter().map(|part| (!self.forbids_full(part)).then(|| set_full_identity(part)));
        let remedy = remedy.collect::<Option<Vec<_>>>().map(|statements| statements.join(" "));
        Some((format!("{} {cause}", self.subject(first)), remedy))
    }
}

fn default_identity(table: &Listed) -> Option<String> {
    (!table.primary_key.is_empty()).then(|| format!("ALTER TABLE {} REPLICA IDENTITY DEFAULT;", table.quoted()))
}

fn covers(columns: &[String], needed: &[String]) -> bool {
    needed.iter().all(|column| columns.contains(column))
}
