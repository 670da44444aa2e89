//! Keeps the publication in step with the config and the catalogue, and reports what that means for each table.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wakeline_actors::Fault;
use wakeline_actors::model::{TableName, now_us};
use wakeline_actors::source::{CapturedTable, Survey};

use super::Settings;
use super::capture::{self, Action, Capture, Refusal, has_identity};
use super::catalog::{Inventory, Listed};
use super::memo::{Memo, TableMemo};
use super::wire::{Connection, Error, Pool, code};

/// One connection's view of the database, shared by its stream, its surveys and its snapshots.
pub struct Database {
    pub settings: Arc<Settings>,
    pub pool: Arc<Pool>,
    pub memo: Mutex<Memo>,
    /// Every primary key seen since connecting. The log may still hold rows of a table that has been dropped.
    pub primary_keys: Mutex<HashMap<u32, Vec<String>>>,
}

impl Database {
    pub fn new(settings: Arc<Settings>, pool: Arc<Pool>, memo: Memo) -> Arc<Self> {
        let primary_keys = memo.tables.iter().map(|(oid, table)| (*oid, table.primary_key.clone())).collect();
        Arc::new(Self { settings, pool, memo: Mutex::new(memo), primary_keys: Mutex::new(primary_keys) })
    }

    /// `after_gap` forgives what has changed, since the gap in the whole log covers it.
    pub async fn survey(&self, after_gap: bool) -> Result<Survey, Fault> {
        let (settings, mut connection) = (&*self.settings, self.pool.get().await?);
        let mut inventory = Inventory::load(&mut connection, &settings.publication).await?;
        let known = self.memo.lock().clone();
        let stamp = inventory.publication.as_ref().map(|publication| publication.stamp.clone());
        if let Some(reason) = known.publication_gap(&settings.publication, stamp.as_ref()).filter(|_| !after_gap) {
            // Connecting again finds it too, and follows `on_gap`.
            return Err(Fault::transient(reason));
        }
        if let Some(lacking) = settings.lacking_operations(&inventory) {
            return Err(Fault::definite(lacking));
        }
        let mut survey = Survey::default();
        let capture = capture::plan(settings, &inventory);
        if !after_gap {
            survey.gaps = table_gaps(settings, &known, &inventory, &capture);
        }
        let (changed, failed) = amend(&mut connection, settings, &inventory, &capture).await?;
        if changed {
            inventory = Inventory::load(&mut connection, &settings.publication).await?;
        }

        let capture = capture::plan(settings, &inventory);
        survey.refused = capture.refused.iter().chain(&failed).map(|refusal| (refusal.table.clone(), refusal.describe())).collect();
        let mut memo = Memo { publication: stamp, selection: settings.tables.fingerprint(), tables: Default::default(), ..known.clone() };
        for &(table, membership) in &capture.captured {
            let before = known.tables.get(&table.oid);
            let identity = match before.filter(|before| before.name == table.name()) {
                Some(before) => before.identity.clone(),
                None => format!("{}@{}", table.oid, now_us()),
            };
            let missed_changes = before.is_none() && known.selection == memo.selection && membership.starts_with("table") && !after_gap;
            survey.tables.push(CapturedTable { name: table.name(), identity: identity.clone(), missed_changes });
            let mut partitions: Vec<_> = inventory.leaves(table).map(|leaf| leaf.oid).filter(|&oid| oid != table.oid).collect();
            partitions.sort_unstable();
            if let Some(before) = before.filter(|before| before.partitions != partitions && !after_gap) {
                survey.refills.extend(refills(&mut connection, &inventory, table, &before.partitions).await?);
            }
            self.primary_keys.lock().insert(table.oid, table.primary_key.clone());
            let (membership, primary_key) = (membership.to_owned(), table.primary_key.clone());
            memo.tables.insert(table.oid, TableMemo { name: table.name(), identity, membership, primary_key, partitions });
        }
        survey.memo = serde_json::to_string(&memo).expect("a memo is plain data");
        *self.memo.lock() = memo;
        Ok(survey)
    }
}

/// The tables that were captured, are still wanted, and have been out of the publication since.
fn table_gaps(settings: &Settings, known: &Memo, inventory: &Inventory, capture: &Capture) -> Vec<(TableName, String)> {
    let memberships: HashMap<_, _> = capture.captured.iter().map(|(table, membership)| (table.oid, *membership)).collect();
    let gap = |(oid, before): (&u32, &TableMemo)| {
        // Dropping a table, or renaming it out of the config's reach, is no gap. Nor is making it a partition.
        let table = inventory.get(*oid).filter(|table| settings.tables.matches(&table.name()))?;
        let cause = match memberships.get(oid) {
            Some(now) if *now == before.membership => return None,
            Some(_) => "was taken out of the publication and put back, or its row filter or column list was changed",
            // One that we refuse is snapshotted afresh once it is mended.
            None if capture.refused.iter().any(|refusal| refusal.table == table.name()) => return None,
            None if inventory.ancestors(table).any(|above| memberships.contains_key(&above.oid)) => return None,
            None => "was taken out of the publication",
        };
        Some((table.name(), format!("it {cause}, so some of its changes were not streamed")))
    };
    known.tables.iter().filter_map(gap).collect()
}

/// Runs the statements that the plan calls for. Returns whether any ran, and the tables whose statements could not.
async fn amend(
    connection: &mut Connection,
    settings: &Settings,
    inventory: &Inventory,
    capture: &Capture<'_>,
) -> Result<(bool, Vec<Refusal>), Error> {
    let drops = capture.surplus.iter().map(|table| settings.alter_publication(inventory, "DROP", table));
    let adds = capture.missing.iter().map(|table| settings.alter_publication(inventory, "ADD", table));
    let (drops, adds): (Vec<_>, Vec<_>) = (drops.collect(), adds.collect());
    let (mut changed, mut failed) = (false, Vec::<Refusal>::new());
    for (Action { table, sql, is_allowed }, is_needed) in
        drops.iter().map(|drop| (drop, false)).chain(capture.identities.iter().chain(&adds).map(|action| (action, true)))
    {
        // A table whose identity could not be set must not be published.
        if failed.iter().any(|refusal| refusal.table == table.name()) {
            continue;
        }
        // A waiting ALTER TABLE queues the application's queries behind it, so it waits only a moment.
        let cause = match is_allowed {
            false if inventory.is_standby => "the server is a standby, so this must be done on the primary".to_owned(),
            false => "wakeline's role does not own what must be altered".to_owned(),
            true => match connection.rows(&format!("SET LOCAL lock_timeout = '200ms'; {sql}")).await {
                Ok(_) => {
                    tracing::info!(source = settings.name, "ran: {sql}");
                    changed = true;
                    continue;
                }
                Err(error) if error.is(&[code::LOCK_NOT_AVAILABLE]) => "it is locked just now, and will be tried again".to_owned(),
                Err(error @ Error::Server { .. }) => error.to_string(),
                Err(error) => return Err(error),
            },
        };
        if is_needed || !inventory.leaves(table).all(has_identity) {
            failed.push(Refusal { table: table.name(), cause, remedy: Some(sql.clone()) });
        }
    }
    Ok((changed, failed))
}

/// New partitions that may have brought rows with them. Attaching one sends no events, and neither does detaching.
async fn refills(connection: &mut Connection, inventory: &Inventory, table: &Listed, before: &[u32]) -> Result<Vec<(TableName, String)>, Error> {
    let leaves: Vec<_> = inventory.leaves(table).collect();
    if before.iter().any(|oid| leaves.iter().all(|leaf| leaf.oid != *oid)) {
        tracing::warn!(table = %table.name(), "a partition was detached or dropped; PostgreSQL sends no deletes for its rows");
    }
    let mut refills = Vec::new();
    // Rows with a key can be sent twice without harm, so for those even a table made and filled in one go is covered.
    let may_bring_rows = |leaf: &&&Listed| !before.contains(&leaf.oid) && (leaf.was_attached || !table.primary_key.is_empty());
    for leaf in leaves.iter().filter(may_bring_rows) {
        let is_empty = match connection.row(&format!("SELECT coalesce(pg_relation_size({}), 0) = 0", leaf.oid)).await {
            Err(error) if error.is(&[code::LOCK_NOT_AVAILABLE]) => false,
            row => row?.flag(0),
        };
        refills.extend((!is_empty).then(|| (table.name(), leaf.oid.to_string())));
    }
    Ok(refills)
}
