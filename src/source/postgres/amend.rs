//! Brings the publication and the replica identities into line with the plan, without holding up the application.

use std::collections::BTreeSet;

use super::Settings;
use super::capture::{Capture, Refusal};
use super::catalog::{Inventory, Listed};
use super::publication::Action;
use super::wire::{Connection, Error, code};

/// A waiting ALTER TABLE queues the application's queries behind it, so it waits only a moment. In milliseconds.
const TABLE_LOCK_WAIT: &str = "200";
/// A waiting ALTER PUBLICATION holds up no read or write, and autovacuum gives way only after `deadlock_timeout`.
const PUBLICATION_LOCK_WAIT: &str =
    "SELECT least(setting::int, 10000) + 500 FROM pg_settings WHERE name = 'deadlock_timeout'";

/// Runs the statements that the plan calls for. Returns whether any ran, and the tables whose statements could not.
pub async fn amend(
    connection: &mut Connection,
    settings: &Settings,
    inventory: &Inventory,
    capture: &Capture<'_>,
    narrowed: &BTreeSet<u32>,
) -> Result<(bool, Vec<Refusal>), Error> {
    let mut editor = Editor { connection, settings, inventory, changed: false };
    let is_harmed = |table: &Listed| !inventory.leaves(table).all(Listed::has_identity);
    let (mut failed, mut surplus) = (Vec::<Refusal>::new(), capture.surplus.clone());
    let has_failed = |failed: &[Refusal], table: &Listed| failed.iter().any(|refusal| refusal.table == table.name());
    for action @ Action { table, .. } in &capture.identities {
        if !has_failed(&failed, table)
            && let Some(refusal) = editor.run(action, TABLE_LOCK_WAIT).await?
        {
            failed.push(refusal);
            surplus.extend((settings.manages(inventory) && table.is_listed() && is_harmed(table)).then_some(*table));
        }
    }
    for table in surplus {
        let refusal = editor.run(&settings.alter_publication(inventory, "DROP", table), PUBLICATION_LOCK_WAIT).await?;
        failed.extend(refusal.filter(|_| is_harmed(table)));
    }
    for &table in &capture.missing {
        let action = settings.alter_publication(inventory, "ADD", table);
        if narrowed.contains(&table.oid) {
            let cause = "it had a row filter or column list, and adding it whole would send what those kept back. \
                         Extend this statement with ones that suit its replica identity";
            failed.push(Refusal { table: table.name(), cause: cause.into(), remedy: Some(action.sql) });
        } else if !has_failed(&failed, table) {
            failed.extend(editor.run(&action, PUBLICATION_LOCK_WAIT).await?);
        }
    }
    Ok((editor.changed, failed))
}

struct Editor<'a> {
    connection: &'a mut Connection,
    settings: &'a Settings,
    inventory: &'a Inventory,
    changed: bool,
}

impl Editor<'_> {
    /// Returns why the statement could not be run.
    async fn run(
        &mut self,
        Action { table, sql, is_allowed }: &Action<'_>,
        wait: &str,
    ) -> Result<Option<Refusal>, Error> {
        let limited = format!("SELECT set_config('lock_timeout', ({wait})::text, true); {sql}");
        let cause = match is_allowed {
            _ if self.settings.borrows_publication() => "it is not in the publication".into(),
            false if self.inventory.is_standby => "the server is a standby, so this must be done on the primary".into(),
            false => "wakeline's role does not own what must be altered".into(),
            true => match self.connection.rows(&limited).await {
                Ok(_) => {
                    tracing::info!(source = self.settings.name, "ran: {sql}");
                    self.changed = true;
                    return Ok(None);
                }
                Err(error) if error.is(&[code::LOCK_NOT_AVAILABLE]) => {
                    "it is locked just now, and will be tried again".into()
                }
                Err(error @ Error::Server { .. }) => error.to_string(),
                Err(error) => return Err(error),
            },
        };
        Ok(Some(Refusal { table: table.name(), cause, remedy: Some(sql.clone()) }))
    }
}
