//! What `check` says about a database. Nothing here changes it.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_actors::Fault;
use wakeline_actors::model::{Table, TableName};

use super::Settings;
use super::capture::{self, Capture};
use super::catalog::{Description, Inventory, Listed};
use super::slot::Slot;
use super::wire::{Connection, Error, Pool, Provider, quote_name};
use crate::check::{Checked, Finding, Severity};
use crate::wording::counted;

const UNGUARDED_STANDBY: &str = "SELECT NOT pg_is_in_recovery() AND current_setting('synchronized_standby_slots') = ''
    AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical')";

/// What rules out streaming from this server at all.
pub async fn server_obstacles(connection: &mut Connection, pool: &Pool) -> Result<Vec<String>, Error> {
    let row = connection.row("SELECT current_setting('wal_level'), current_setting('server_encoding')").await?;
    let (wal_level, encoding): (String, String) = (row.get(0)?, row.get(1)?);
    let mut obstacles = Vec::new();
    if wal_level != "logical" {
        obstacles.push(format!(
            "the server has wal_level = {wal_level}, and streaming changes needs logical. {}",
            pool.provider.enable_logical_decoding()
        ));
    }
    if encoding == "SQL_ASCII" && !pool.info.declares_utf8 {
        obstacles.push(
            "the database's encoding is SQL_ASCII, which does not say what its bytes mean. \
             If its text is all UTF-8, declare that by adding client_encoding=UTF8 to the source's `url`"
                .into(),
        );
    }
    if connection.is_standby && connection.version < 16 {
        obstacles.push(
            "the server is a standby, which can stream changes only from PostgreSQL 16 on. Point `url` at the primary"
                .into(),
        );
    }
    Ok(obstacles)
}

pub fn grants(role: &str, schemas: &str, tables: &str) -> String {
    format!("GRANT USAGE ON SCHEMA {schemas} TO {role}; GRANT SELECT ON {tables} TO {role};")
}

/// `reads_tables` says whether snapshots or fetches are on.
pub async fn check(settings: &Settings, reads_tables: bool, has_state: bool) -> Result<Checked, Fault> {
    let pool = Pool::open(&settings.conninfo).await?;
    let mut connection = pool.get().await?;
    let mut findings = vec![Severity::Ok.finding(format!("connected to PostgreSQL {} at {}", pool.version, pool.host))];
    findings
        .extend(server_obstacles(&mut connection, &pool).await?.into_iter().map(|text| Severity::Error.finding(text)));
    findings.extend(pool.replication().await.err().map(|fault| Severity::Error.finding(fault.message)));
    findings.extend(
        check_slot(&mut connection, settings, pool.provider, has_state)
            .await
            .unwrap_or_else(|fault| vec![Severity::Error.finding(fault.message)]),
    );

    let inventory = Inventory::load(&mut connection, &settings.publication).await?;
    let capture = capture::plan(settings, &inventory);
    let names: Vec<_> = inventory.tables.iter().map(|table| table.name().to_string()).collect();
    for glob in settings.tables.unmatched(&names) {
        findings.push(Severity::Warning.finding(format!(
            "no table matches {glob:?} in `tables`. Globs match schema.table, in its own letter case"
        )));
    }
    findings.extend(check_publication(settings, &inventory, &capture));
    let tables: Vec<_> = capture.usable().collect();
    findings.extend(check_tables(settings, &inventory, &tables, reads_tables));
    findings.push(Severity::Ok.finding(format!("{} can be captured", counted(tables.len(), "table"))));
    let listed: BTreeMap<_, _> = tables.iter().map(|table| (u64::from(table.oid), table)).collect();
    let oids: Vec<_> = tables.iter().map(|table| table.oid).collect();
    let described = match Description::tables(&mut connection, &oids, &settings.publication).await {
        Ok(described) => described.iter().map(|table| once_running(settings, listed[&table.id], table)).collect(),
        Err(fault) if fault.is_transient() => return Err(fault),
        Err(fault) => {
            findings.extend(Finding::failed(fault));
            Vec::new()
        }
    };
    Ok(Checked { findings, tables: described })
}

/// The first run sets the replica identity that the config asks for.
fn once_running(settings: &Settings, listed: &Listed, table: &Table) -> Table {
    if !settings.full_identity {
        return table.clone();
    }
    let key: Option<_> = listed.primary_key.iter().map(|name| table.find_column(name)).collect();
    Table { key: key.unwrap_or_default(), whole_before: true, ..table.clone() }
}

async fn check_slot(
    connection: &mut Connection,
    settings: &Settings,
    provider: Provider,
    has_state: bool,
) -> Result<Vec<Finding>, Fault> {
    let sql = "SELECT count(*) >= current_setting('max_replication_slots')::int, count(*) + 2,
                      pg_is_in_recovery() AND NOT current_setting('hot_standby_feedback')::bool FROM pg_replication_slots";
    let (row, name) = (connection.row(sql).await?, &settings.slot);
    let mut findings = vec![match Slot::find(connection, name).await? {
        Some(slot) if slot.is_lost => Severity::Error.finding(format!(
            "the slot {name} is invalidated, so changes are missing. Start wakeline and run: wakeline recover {} --resnapshot",
            settings.name
        )),
        Some(Slot { reader: Some(pid), .. }) => Severity::Note.finding(format!("the slot {name} is being read (server process {pid})")),
        Some(_) => Severity::Ok.finding(format!("the slot {name} exists")),
        None if has_state => Severity::Error.finding(format!(
            "the slot {name} is gone, so changes may be missing. Start wakeline and run: wakeline recover {} --resnapshot",
            settings.name
        )),
        None if row.flag(0) => Severity::Error.finding(format!(
            "no replication slot is free. {}",
            provider.set("max_replication_slots", &row.get::<String>(1)?, true)
        )),
        None if settings.needs_slot => Severity::Error.finding(settings.missing_slot()),
        None => Severity::Ok.finding(format!("the slot {name} will be created")),
    }];
    if connection.version >= 17 && settings.failover && connection.row(UNGUARDED_STANDBY).await?.flag(0) {
        findings.push(Severity::Warning.finding(
            "changes can reach wakeline before they reach a standby, and a failover is then a gap. \
             List the standby's slot in synchronized_standby_slots",
        ));
    }
    if row.flag(2) {
        findings.push(Severity::Warning.finding(format!(
            "vacuum on the primary can invalidate a standby's slot. {}",
            provider.set("hot_standby_feedback", "on", false)
        )));
    }
    Ok(findings)
}

fn check_publication(settings: &Settings, inventory: &Inventory, capture: &Capture) -> Vec<Finding> {
    let mut errors: Vec<_> = settings.lacking_operations(inventory).into_iter().collect();
    errors.extend(capture::explain(settings, &capture.refused));
    let for_owner = capture.for_owner(settings, inventory);
    if !for_owner.is_empty() {
        let place = if inventory.is_standby { ", on the primary" } else { "" };
        errors.push(format!(
            "wakeline may not publish the tables itself. As their owner{place}, run: {}",
            for_owner.join(" ")
        ));
    }
    errors.into_iter().map(|text| Severity::Error.finding(text)).collect()
}

fn check_tables(settings: &Settings, inventory: &Inventory, tables: &[&Listed], reads_tables: bool) -> Vec<Finding> {
    let role = quote_name(&settings.conninfo.user);
    let those = |is_so: &dyn Fn(&Listed) -> bool| {
        Some(tables.iter().copied().filter(|table| is_so(table)).collect::<Vec<_>>()).filter(|found| !found.is_empty())
    };
    let names = |tables: &[&Listed]| some_names(&tables.iter().map(|table| table.name()).collect::<Vec<_>>());
    let mut findings = Vec::new();
    let severity = if reads_tables { Severity::Error } else { Severity::Warning };
    if let Some(unreadable) = those(&|table| !table.is_readable) {
        let schemas: BTreeSet<_> = unreadable.iter().map(|table| quote_name(&table.name().schema)).collect();
        let quoted: Vec<_> = unreadable.iter().map(|table| table.quoted()).collect();
        let grants = grants(&role, &Vec::from_iter(schemas).join(", "), &quoted.join(", "));
        findings.push(
            severity.finding(format!("snapshots and fetches may not read {}. Run: {grants}", names(&unreadable))),
        );
    }
    if let Some(secured) = those(&|table| table.has_row_security) {
        let text = format!(
            "row-level security would hide rows of {} from snapshots. Run: ALTER ROLE {role} BYPASSRLS;",
            names(&secured)
        );
        findings.push(severity.finding(text));
    }
    let publishes_stored = inventory.publishes_stored_columns();
    if let Some(generated) =
        those(&|table| table.generated.contains('v') || (table.generated.contains('s') && !publishes_stored))
    {
        findings.push(Severity::Warning.finding(format!(
            "the generated columns of {} are not in the log, so no event has them",
            names(&generated)
        )));
    }
    let lacks_identity = |table: &Listed| !inventory.leaves(table).all(Listed::has_identity);
    if let Some(keyless) = those(&lacks_identity).filter(|_| !settings.full_identity) {
        findings.push(Severity::Warning.finding(format!(
            "the publication holds {} without a replica identity, so only inserts work there. Add a primary key, or set REPLICA IDENTITY FULL",
            names(&keyless)
        )));
    }
    if let Some(keyless) = those(&|table| table.kind == 'p' && table.primary_key.is_empty()) {
        findings.push(Severity::Warning.finding(format!(
            "a new partition of {} inherits no replica identity, so its UPDATE and DELETE fail at first. \
             Set REPLICA IDENTITY FULL in the transaction that creates it",
            names(&keyless)
        )));
    }
    let excludes_part =
        |table: &Listed| inventory.tree(table).iter().any(|part| settings.tables.excludes(&part.name()));
    if let Some(partly) = those(&excludes_part) {
        findings.push(Severity::Warning.finding(format!(
            "`exclude_tables` matches partitions of {}, whose rows are sent all the same. List only the wanted partitions in `tables`",
            names(&partly)
        )));
    }
    if let Some(partitioned) = those(&|table| table.kind == 'p') {
        findings.push(Severity::Note.finding(format!(
            "truncating, detaching or dropping one partition of {} sends no events",
            names(&partitioned)
        )));
    }
    if let Some(keyed) = those(&|table| table.identity != 'f').filter(|_| !settings.full_identity) {
        findings.push(Severity::Note.finding(format!(
            "before images of {} hold the key at most. For whole ones set replica_identity = \"full\", which makes the log larger",
            names(&keyed)
        )));
    }
    findings
}

fn some_names(tables: &[TableName]) -> String {
    let shown = tables.iter().take(5).map(TableName::to_string).collect::<Vec<_>>().join(", ");
    if tables.len() > 5 { format!("{shown} and {} more", tables.len() - 5) } else { shown }
}
