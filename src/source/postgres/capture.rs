//! Decides from the catalogue which tables can be captured, and what the publication needs for that. It changes
//! nothing, so `run`, `check` and `init` all reach the same verdicts.

use wakeline_actors::model::TableName;

use super::Settings;
use super::catalog::{Inventory, Listed};
use super::wire::{quote_name, quote_text};

pub struct Refusal {
    pub table: TableName,
    pub cause: String,
    /// The statements that mend it, if any can.
    pub remedy: Option<String>,
}

impl Refusal {
    pub fn describe(&self) -> String {
        match &self.remedy {
            Some(remedy) => format!("{}. Run: {remedy}", self.cause),
            None => format!("{}. List it in `exclude_tables`", self.cause),
        }
    }
}

/// A statement that wakeline would run, for the sake of one table.
pub struct Action<'a> {
    pub table: &'a Listed,
    pub sql: String,
    /// The role may run it, and the server is not a standby.
    pub is_allowed: bool,
}

#[derive(Default)]
pub struct Capture<'a> {
    /// Wanted and in the publication, each with what puts it there.
    pub captured: Vec<(&'a Listed, &'a str)>,
    /// Wanted, safe, and not in the publication yet.
    pub missing: Vec<&'a Listed>,
    pub refused: Vec<Refusal>,
    /// In our own publication, though unwanted or harmful there.
    pub surplus: Vec<&'a Listed>,
    /// Sets the replica identity, where the config asks for that.
    pub identities: Vec<Action<'a>>,
}

impl Settings {
    /// Marks a publication as made for this source, which is the only kind that tables are taken out of.
    pub fn publication_comment(&self) -> String {
        format!("Managed by wakeline for the slot {}", self.slot)
    }

    pub fn manages(&self, inventory: &Inventory) -> bool {
        inventory.publication.as_ref().is_none_or(|publication| publication.comment == Some(self.publication_comment()))
    }

    pub fn create_publication(&self, version: u32, tables: &[&Listed]) -> String {
        let name = quote_name(&self.publication);
        let tables = if tables.is_empty() { String::new() } else { format!(" FOR TABLE {}", table_list(tables)) };
        let generated = if version >= 18 { ", publish_generated_columns = stored" } else { "" };
        let comment = quote_text(&self.publication_comment());
        format!(
            "CREATE PUBLICATION {name}{tables} WITH (publish_via_partition_root = true{generated}); \
             COMMENT ON PUBLICATION {name} IS {comment};"
        )
    }

    pub fn alter_publication<'a>(&self, inventory: &Inventory, verb: &str, table: &'a Listed) -> Action<'a> {
        let sql = format!("ALTER PUBLICATION {} {verb} TABLE {};", quote_name(&self.publication), table_list(&[table]));
        let owns_publication = inventory.publication.as_ref().is_some_and(|publication| publication.is_ours_to_alter);
        Action { table, sql, is_allowed: owns_publication && !inventory.is_standby && (table.is_owned || verb == "DROP") }
    }

    /// Why the publication cannot serve, if it leaves out a kind of change that the config does not skip.
    pub fn lacking_operations(&self, inventory: &Inventory) -> Option<String> {
        let lacks = inventory.publication.iter().flat_map(|publication| &publication.lacks);
        let lacks: Vec<_> = lacks.filter(|&lacked| !self.skip_operations.iter().any(|skipped| skipped.name() == lacked)).cloned().collect();
        (!lacks.is_empty()).then(|| {
            format!(
                "the publication {0} does not publish {1}. List that in `skip_operations`, or run: \
                 ALTER PUBLICATION {0} SET (publish = 'insert, update, delete, truncate');",
                quote_name(&self.publication),
                lacks.join(", ")
            )
        })
    }
}

fn table_list(tables: &[&Listed]) -> String {
    tables.iter().map(|table| format!("ONLY {}", table.quoted())).collect::<Vec<_>>().join(", ")
}

/// One line for each table, and one for the config that leaves them all out.
pub fn explain(settings: &Settings, refused: &[Refusal]) -> Option<String> {
    let each = refused.iter().map(|refusal| format!("{} cannot be captured: {}\n", refusal.table, refusal.describe()));
    let exclude = settings.tables.exclude_line(refused.iter().map(|refusal| &refusal.table));
    (!refused.is_empty()).then(|| format!("{}Or go without, by setting: {exclude}", each.collect::<String>()))
}

pub fn plan<'a>(settings: &Settings, inventory: &'a Inventory) -> Capture<'a> {
    let managed = settings.manages(inventory);
    let via_root = inventory.publication.as_ref().is_none_or(|publication| publication.via_root);
    let membership = |table: &'a Listed| {
        let inherited = || inventory.ancestors(table).find_map(|ancestor| ancestor.membership.as_deref());
        table.membership.as_deref().or_else(|| inherited().filter(|_| !via_root))
    };
    let is_wanted = |table: &'a Listed| {
        let by_default = if managed { !table.in_extension } else { membership(table).is_some() };
        (settings.tables.is_explicit() || by_default) && settings.tables.matches(&table.name())
    };

    let mut capture = Capture::default();
    for table in &inventory.tables {
        let mut refuse = |cause: String, remedy| capture.refused.push(Refusal { table: table.name(), cause, remedy });
        let is_listed = table.membership.as_deref().is_some_and(|membership| membership.starts_with("table"));
        if !is_wanted(table) || inventory.ancestors(table).any(|above| settings.tables.excludes(&above.name())) {
            capture.surplus.extend((managed && is_listed).then_some(table));
            continue;
        }
        if via_root && inventory.ancestors(table).any(is_wanted) {
            continue;
        }
        if let Some(root) = inventory.ancestors(table).find(|above| via_root && !managed && above.membership.is_some()) {
            refuse(format!("its changes are published as those of {}, which `tables` does not match", root.name()), None);
        } else if !via_root && table.kind == 'p' {
            if !inventory.leaves(table).all(is_wanted) {
                let remedy = format!("ALTER PUBLICATION {} SET (publish_via_partition_root = true);", quote_name(&settings.publication));
                refuse("the publication sends its changes under its partitions' names".into(), Some(remedy));
            }
        } else if let Some((cause, remedy)) = obstacle(settings, inventory, table, !managed && membership(table).is_some()) {
            refuse(cause, remedy);
            capture.surplus.extend((managed && is_listed).then_some(table));
        } else {
            match membership(table) {
                Some(membership) => capture.captured.push((table, membership)),
                None => capture.missing.push(table),
            }
            let to_set = inventory.tree(table).into_iter().filter(|part| settings.full_identity && part.identity != 'f');
            capture.identities.extend(to_set.map(|part| Action {
                table,
                sql: set_full_identity(part),
                is_allowed: part.is_owned && !inventory.is_standby,
            }));
        }
    }
    capture
}

fn set_full_identity(table: &Listed) -> String {
    format!("ALTER TABLE {} REPLICA IDENTITY FULL;", table.quoted())
}

pub fn has_identity(table: &Listed) -> bool {
    table.identity == 'f' || (table.identity != 'n' && table.has_identity_index)
}

/// Why the table must not be captured. If someone else published it, any harm to its writes is not ours to judge.
fn obstacle(settings: &Settings, inventory: &Inventory, table: &Listed, published_by_others: bool) -> Option<(String, Option<String>)> {
    let publishes_stored = inventory.publishes_stored_columns();
    let any_unpublished = |kinds: &str| kinds.contains('v') || (kinds.contains('s') && !publishes_stored);
    let subject = |part: &Listed| if part.oid == table.oid { "it".to_owned() } else { format!("its partition {}", part.name()) };
    let mut keyless = Vec::new();
    for part in inventory.leaves(table) {
        let is_full = part.identity == 'f' || settings.full_identity;
        if part.kind == 'f' {
            return Some((format!("{} is a foreign table, whose changes are not logged", subject(part)), None));
        } else if !part.is_logged {
            let remedy = format!("ALTER TABLE {} SET LOGGED;", part.quoted());
            return Some((format!("{} is unlogged", subject(part)), Some(remedy)));
        } else if any_unpublished(&part.generated_in_identity) {
            return Some((format!("{} has a generated column in its key, which the log does not carry", subject(part)), None));
        } else if published_by_others {
            continue;
        } else if inventory.version >= 18 && is_full && any_unpublished(&part.generated) {
            let cause = "has REPLICA IDENTITY FULL and a generated column that cannot be published, so its UPDATE and DELETE would fail";
            let remedy = (!part.primary_key.is_empty() && !settings.full_identity).then(|| format!("ALTER TABLE {} REPLICA IDENTITY DEFAULT;", part.quoted()));
            return Some((format!("{} {cause}", subject(part)), remedy));
        } else if !is_full && !has_identity(part) {
            keyless.push(part);
        }
    }
    // Old rows go out under the root's identity, so a partition must log at least those columns.
    let differs = |part: &&Listed| table.has_identity_index && table.identity != 'n' && part.identity == 'i' && table.identity != 'i';
    if let Some(part) = inventory.leaves(table).find(differs).filter(|_| !settings.full_identity) {
        return Some((format!("{} has another replica identity, so its deletes would lack the key", subject(part)), Some(set_full_identity(part))));
    }
    let root = Some(table).filter(|root| root.kind == 'p' && !has_identity(root) && !settings.full_identity && !published_by_others);
    let Some(first) = keyless.first() else {
        return root.map(|root| ("it has no replica identity, so its deletes would not say which row".into(), Some(set_full_identity(root))));
    };
    let remedy = root.into_iter().chain(keyless.iter().copied()).map(set_full_identity).collect::<Vec<_>>().join(" ");
    let cause = "has no primary key or other replica identity that PostgreSQL can use, so publishing it would make its UPDATE and DELETE fail";
    Some((format!("{} {cause}", subject(first)), Some(remedy)))
}
