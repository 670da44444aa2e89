//! Decides from the catalogue which tables can be captured, and what the publication needs for that. It changes
//! nothing, so `run`, `check` and `init` all reach the same verdicts.

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::Settings;
use super::catalog::{Inventory, Listed, Publication};
use super::obstacles::{obstacle, set_full_identity};
use super::wire::{Pool, quote_name, quote_text};
use crate::check::TableKey;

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
    pub captured: Vec<(&'a Listed, Vec<String>)>,
    /// Wanted, safe, and not in the publication yet.
    pub missing: Vec<&'a Listed>,
    pub refused: Vec<Refusal>,
    /// In our own publication, though unwanted or harmful there.
    pub surplus: Vec<&'a Listed>,
    /// Sets the replica identity, where the config asks for that.
    pub identities: Vec<Action<'a>>,
}

impl<'a> Capture<'a> {
    /// Captured now, or as soon as they are published.
    pub fn usable(&self) -> impl Iterator<Item = &'a Listed> {
        self.captured.iter().map(|(table, _)| *table).chain(self.missing.iter().copied())
    }

    pub fn refuses(&self, table: &TableName) -> bool {
        self.refused.iter().any(|refusal| refusal.table == *table)
    }

    /// The statements that wakeline may not run itself, in an order that never makes a write fail.
    pub fn for_owner(&self, settings: &Settings, inventory: &Inventory) -> Vec<String> {
        let additions = self.missing.iter().map(|table| settings.alter_publication(inventory, "ADD", table));
        let publishing: Vec<_> = if inventory.publication.is_some() {
            additions.filter(|action| !action.is_allowed).map(|action| action.sql).collect()
        } else if !inventory.may_create_publication
            || inventory.is_standby
            || self.missing.iter().any(|table| !table.is_owned)
        {
            vec![settings.create_publication(inventory.version, &self.missing)]
        } else {
            Vec::new()
        };
        let identities = self.identities.iter().filter(|action| !action.is_allowed || !publishing.is_empty());
        let identities: Vec<_> = identities.map(|action| action.sql.clone()).collect();
        [identities, publishing].concat()
    }
}

impl Settings {
    /// Marks a publication as made for this source, which is the only kind that tables are taken out of.
    pub fn publication_comment(&self) -> String {
        format!("Managed by wakeline for the slot {}", self.slot)
    }

    pub fn missing_slot(&self) -> String {
        format!("`start_at` is \"slot\", and there is no slot {} to take over. Check `slot` and `url`", self.slot)
    }

    pub fn manages(&self, inventory: &Inventory) -> bool {
        let is_ours = |publication: &Publication| publication.comment == Some(self.publication_comment());
        !self.borrows_publication() && inventory.publication.as_ref().is_none_or(is_ours)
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
        Action {
            table,
            sql,
            is_allowed: owns_publication && !inventory.is_standby && (table.is_owned || verb == "DROP"),
        }
    }

    /// Why the publication cannot serve, if it leaves out a kind of change that the config does not skip.
    pub fn lacking_operations(&self, inventory: &Inventory) -> Option<String> {
        let lacks = inventory.publication.iter().flat_map(|publication| &publication.lacks);
        let lacks: Vec<_> = lacks
            .filter(|&lacked| !self.skip_operations.iter().any(|skipped| skipped.name() == lacked))
            .cloned()
            .collect();
        (!lacks.is_empty() && !self.borrows_publication()).then(|| {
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

pub async fn keys(settings: &Settings) -> Result<Vec<TableKey>, Fault> {
    let mut connection = Pool::open(&settings.conninfo).await?.get().await?;
    let inventory = Inventory::load(&mut connection, &settings.publication).await?;
    let key = |table: &Listed| {
        let is_full = settings.full_identity || table.identity == 'f';
        let has_primary = !table.primary_key.is_empty();
        let logs_primary =
            is_full || (has_primary && table.primary_key.iter().all(|it| table.identity_columns.contains(it)));
        TableKey {
            name: table.name(),
            columns: if logs_primary { table.primary_key.clone() } else { table.identity_columns.clone() },
            whole_before: settings.full_identity || inventory.tree(table).iter().all(|part| part.identity == 'f'),
        }
    };
    Ok(plan(settings, &inventory).usable().map(key).collect())
}

pub fn plan<'a>(settings: &Settings, inventory: &'a Inventory) -> Capture<'a> {
    let (managed, via_root) = (settings.manages(inventory), inventory.publishes_via_root());
    let membership = |table: &'a Listed| -> Vec<String> {
        let inherited = inventory.ancestors(table).filter(|_| !via_root);
        std::iter::once(table).chain(inherited).flat_map(|table| table.membership.clone()).collect()
    };
    let is_wanted = |table: &'a Listed| {
        let by_default = if managed { !table.in_extension } else { !membership(table).is_empty() };
        (settings.tables.is_explicit() || by_default) && settings.tables.matches(&table.name())
    };
    let send_as_root =
        format!("ALTER PUBLICATION {} SET (publish_via_partition_root = true);", quote_name(&settings.publication));

    let mut capture = Capture::default();
    for table in &inventory.tables {
        let mut refuse = |cause: String, remedy| capture.refused.push(Refusal { table: table.name(), cause, remedy });
        let (membership, if_ours) = (membership(table), (managed && table.is_listed()).then_some(table));
        let has_excluded_root = inventory.ancestors(table).any(|above| settings.tables.excludes(&above.name()));
        let published_root = inventory.ancestors(table).find(|above| !above.membership.is_empty());
        if !is_wanted(table) || has_excluded_root || (via_root && inventory.ancestors(table).any(is_wanted)) {
            capture.surplus.extend(if_ours);
        } else if let Some(root) = published_root.filter(|_| via_root && !managed) {
            refuse(
                format!("its changes are published as those of {}, which `tables` does not match", root.name()),
                None,
            );
        } else if !via_root && table.kind == 'p' {
            if !inventory.leaves(table).all(is_wanted) {
                refuse(
                    "the publication sends its changes under its partitions' names".into(),
                    Some(send_as_root.clone()),
                );
            }
        } else if let Some((cause, remedy)) = obstacle(settings, inventory, table, !managed && !membership.is_empty()) {
            refuse(cause, remedy);
            capture.surplus.extend(if_ours);
        } else {
            if membership.is_empty() {
                capture.missing.push(table)
            } else {
                capture.captured.push((table, membership))
            }
            let to_set =
                inventory.tree(table).into_iter().filter(|part| settings.full_identity && part.identity != 'f');
            capture.identities.extend(to_set.map(|part| Action {
                table,
                sql: set_full_identity(part),
                is_allowed: part.is_owned && !inventory.is_standby,
            }));
        }
    }
    capture
}
