//! Decides from the catalogue which tables can be captured, and what the publication needs for that. It changes
//! nothing, so `run`, `check` and `init` all reach the same verdicts.

use wakeline_actors::model::TableName;

use super::Settings;
use super::catalog::{Inventory, Listed};
use super::obstacles::{obstacle, set_full_identity};
use super::publication::Action;
use super::wire::quote_name;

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

/// One line for each table, and one for the config that leaves them all out.
pub fn explain(settings: &Settings, refused: &[Refusal]) -> Option<String> {
    let each = refused.iter().map(|refusal| format!("{} cannot be captured: {}\n", refusal.table, refusal.describe()));
    let exclude = settings.tables.exclude_line(refused.iter().map(|refusal| &refusal.table));
    (!refused.is_empty()).then(|| format!("{}Or go without, by setting: {exclude}", each.collect::<String>()))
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
