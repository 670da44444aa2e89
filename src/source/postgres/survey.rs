//! Compares the catalogue with what was last seen of it, and reports what that means for each table.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use wakeline_actors::Fault;
use wakeline_actors::model::{TableName, now_us};
use wakeline_actors::source::{CapturedTable, Survey};

use super::Settings;
use super::amend::amend;
use super::capture::{self, Capture};
use super::catalog::{Inventory, Listed, Relation};
use super::memo::{Memo, TableMemo};
use super::passed_over::PassedOver;
use super::wire::{Connection, Error, Pool, code};

/// One connection's view of the database, shared by its stream, its surveys and its snapshots.
pub struct Database {
    pub settings: Arc<Settings>,
    pub pool: Arc<Pool>,
    pub memo: Mutex<Memo>,
    /// Every primary key seen since connecting. The log may still hold rows of a table that has been dropped.
    pub primary_keys: Mutex<HashMap<u32, Vec<String>>>,
    pub passed_over: tokio::sync::Mutex<PassedOver>,
}

impl Database {
    pub fn new(settings: Arc<Settings>, pool: Arc<Pool>, memo: Memo) -> Arc<Self> {
        let primary_keys = memo.tables.iter().map(|(oid, table)| (*oid, table.primary_key.clone())).collect();
        Arc::new(Self {
            settings,
            pool,
            memo: Mutex::new(memo),
            primary_keys: Mutex::new(primary_keys),
            passed_over: Default::default(),
        })
    }

    /// Whether the changes that the log gives under this name are wanted.
    pub async fn captures(&self, relation: &Relation, commit_time_us: Option<i64>) -> Result<bool, Fault> {
        let tables = &self.settings.tables;
        if !tables.matches(&relation.name) {
            let was_captured = |table: &TableMemo| commit_time_us.is_none_or(|time| time > table.since_us);
            if self.memo.lock().tables.get(&relation.oid).is_some_and(was_captured) {
                self.passed_over.lock().await.add(relation.oid).await?;
            }
            return Ok(false);
        }
        // Some publications send a partition's changes under its own name, and excluding its root must still hold.
        let sql = "SELECT nspname, relname FROM pg_partition_ancestors($1::oid) JOIN pg_class c ON c.oid = relid
                   JOIN pg_namespace n ON n.oid = relnamespace";
        for row in self.pool.get().await?.rows_prepared(sql, &[&relation.oid.to_string()]).await? {
            if tables.excludes(&TableName::new(row.get::<String>(0)?, row.get::<String>(1)?)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `after_gap` forgives what has changed, since the gap in the whole log covers it.
    pub async fn survey(&self, after_gap: bool) -> Result<Survey, Fault> {
        let (settings, mut connection) = (&*self.settings, self.pool.get().await?);
        let known = self.memo.lock().clone();
        let (passed_over, judged) = self.passed_over.lock().await.since(known.judged);
        let mut inventory = Inventory::load(&mut connection, &settings.publication).await?;
        let stamp = inventory.publication.as_ref().map(|publication| publication.stamp.clone());
        if let Some(reason) = known.publication_gap(&settings.publication, stamp.as_ref()).filter(|_| !after_gap) {
            // Connecting again finds it too, and follows `on_gap`.
            return Err(Fault::transient(reason));
        }
        if let Some(lacking) = settings.lacking_operations(&inventory) {
            return Err(Fault::definite(lacking));
        }
        let first = capture::plan(settings, &inventory);
        let narrowed = narrowed(&known.narrowed, &inventory);
        let mut gaps = table_gaps(settings, &known, &inventory, &first);
        let (changed, failed) = amend(&mut connection, settings, &inventory, &first, &narrowed).await?;
        let mut refused = first.refused;
        if changed {
            inventory = Inventory::load(&mut connection, &settings.publication).await?;
        }

        // Others may have been at work too, and the memo must not take that in unnoticed.
        let mut capture = capture::plan(settings, &inventory);
        for (table, reason) in table_gaps(settings, &known, &inventory, &capture) {
            if refused.iter().all(|refusal| refusal.table != table) {
                gaps.entry(table).or_insert(reason);
            }
        }
        refused.retain(|refusal| !capture.refuses(&refusal.table));
        refused.append(&mut capture.refused);
        let mut survey = Survey {
            gaps: gaps.into_iter().filter(|_| !after_gap).collect(),
            refused: refused.iter().chain(&failed).map(|refusal| (refusal.table.clone(), refusal.describe())).collect(),
            ..Survey::default()
        };
        let selection = settings.tables.fingerprint();
        let mut memo = Memo {
            server: known.server.clone(),
            publication: stamp,
            selection,
            tables: BTreeMap::new(),
            narrowed,
            judged,
        };
        for (table, membership) in capture.captured {
            let (name, before) = (table.name(), known.tables.get(&table.oid));
            let kept = before.filter(|before| before.name == name);
            let since_us = kept.map_or_else(now_us, |kept| kept.since_us);
            if kept.is_some() && passed_over.contains(&table.oid) && !after_gap {
                survey.gaps.push((
                    name.clone(),
                    "it was renamed and renamed back, and its changes in between were not captured".into(),
                ));
            }
            let was_unpublished = before.is_none() && known.selection == memo.selection && table.is_listed();
            let replaces_another = kept.is_none() && known.oid_of(&name).is_some();
            let missed_changes = (was_unpublished || replaces_another) && !after_gap;
            survey.tables.push(CapturedTable {
                name: name.clone(),
                identity: format!("{}@{since_us}", table.oid),
                missed_changes,
            });
            let partitions = inventory.tree(table).into_iter().skip(1);
            let partitions = partitions.map(|part| (part.oid, part.attachment.clone().unwrap_or_default())).collect();
            if let Some(before) = before.filter(|before| before.partitions != partitions && !after_gap) {
                survey.refills.extend(refills(&mut connection, &inventory, table, &before.partitions).await?);
            }
            let primary_key = table.primary_key.clone();
            self.primary_keys.lock().insert(table.oid, primary_key.clone());
            memo.tables.insert(table.oid, TableMemo { name, since_us, membership, primary_key, partitions });
        }
        survey.memo = serde_json::to_string(&memo).expect("a memo is plain data");
        *self.memo.lock() = memo;
        Ok(survey)
    }
}

fn narrowed(before: &BTreeSet<u32>, inventory: &Inventory) -> BTreeSet<u32> {
    let is_narrowed =
        |table: &&Listed| table.is_narrowed() || (table.membership.is_empty() && before.contains(&table.oid));
    inventory.tables.iter().filter(is_narrowed).map(|table| table.oid).collect()
}

/// The tables that were captured, are still wanted, and have been out of the publication since.
fn table_gaps(
    settings: &Settings,
    known: &Memo,
    inventory: &Inventory,
    capture: &Capture,
) -> BTreeMap<TableName, String> {
    let memberships: HashMap<_, _> =
        capture.captured.iter().map(|(table, membership)| (table.oid, membership)).collect();
    let answers_for_it = |root: &Listed| {
        let is_wanted = capture.usable().any(|table| table.oid == root.oid) || capture.refuses(&root.name());
        settings.tables.excludes(&root.name()) || (is_wanted && inventory.publishes_via_root())
    };
    let gap = |(oid, before): (&u32, &TableMemo)| {
        // Dropping a table, or renaming it out of the config's reach, is no gap. Nor is making it a partition.
        let table = inventory.get(*oid).filter(|table| settings.tables.matches(&table.name()))?;
        let cause = match memberships.get(oid) {
            Some(now) if now.iter().any(|entry| before.membership.contains(entry)) => return None,
            Some(_) => "was taken out of the publication and put back, or its row filter or column list was changed",
            // One that we refuse is snapshotted afresh once it is mended.
            None if capture.refuses(&table.name()) || inventory.ancestors(table).any(answers_for_it) => return None,
            None => "was taken out of the publication",
        };
        Some((table.name(), format!("it {cause}, so some of its changes were not streamed")))
    };
    known.tables.iter().filter_map(gap).collect()
}

/// New partitions that may have brought rows with them. Attaching one sends no events, and neither does detaching.
async fn refills(
    connection: &mut Connection,
    inventory: &Inventory,
    table: &Listed,
    before: &BTreeMap<u32, String>,
) -> Result<Vec<(TableName, String)>, Error> {
    let tree = inventory.tree(table);
    let is_new = |part: &Listed| part.oid != table.oid && before.get(&part.oid) != part.attachment.as_ref();
    if tree.iter().filter(|part| !is_new(part)).count() <= before.len() {
        tracing::warn!(table = %table.name(), "a partition was detached or dropped; PostgreSQL sends no deletes for its rows");
    }
    let attached = tree.iter().filter(|part| is_new(part) && part.was_attached);
    let leaves: BTreeSet<_> = attached.flat_map(|part| inventory.leaves(part)).map(|leaf| leaf.oid).collect();
    let mut refills = Vec::new();
    for leaf in leaves {
        let is_empty = match connection.row(&format!("SELECT coalesce(pg_relation_size({leaf}), 0) = 0")).await {
            Err(error) if error.is(&[code::LOCK_NOT_AVAILABLE]) => false,
            row => row?.flag(0),
        };
        refills.extend((!is_empty).then(|| (table.name(), leaf.to_string())));
    }
    Ok(refills)
}
