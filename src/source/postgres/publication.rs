//! The statements that make and alter a source's publication.

use super::Settings;
use super::catalog::{Inventory, Listed, Publication};
use super::wire::{quote_name, quote_text};

/// A statement that wakeline would run, for the sake of one table.
pub struct Action<'a> {
    pub table: &'a Listed,
    pub sql: String,
    /// The role may run it, and the server is not a standby.
    pub is_allowed: bool,
}

impl Settings {
    /// Marks a publication as made for this source, which is the only kind that tables are taken out of.
    fn publication_comment(&self) -> String {
        format!("Managed by wakeline for the slot {}", self.slot)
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
