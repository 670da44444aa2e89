//! What `check` says about a server. Nothing here changes it.

use std::collections::BTreeSet;

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::Settings;
use super::binlog::{Dump, Request};
use super::mark::Numbering;
use super::obstacles::{self, Provider};
use super::overview::{Overview, overview};
use super::schema::Definition;
use super::server::{Server, list_files};
use super::tables::committing;
use super::wire::{Connection, Error, Pool, code, quote_name, quote_table};
use crate::check::{Checked, Finding, Severity};
use crate::wording::counted;

const ADVISED_RETENTION_HOURS: f64 = 24.0;

pub async fn check(settings: &Settings, reads_tables: bool, has_state: bool) -> Result<Checked, Fault> {
    let Overview { refused, obstacles, tables, pool, server, .. } = overview(settings).await?;
    let mut connection = pool.get().await?;
    let mut findings = vec![Severity::Ok.finding(format!(
        "{} runs {}, and has {} to capture",
        pool.host,
        server.variable("version"),
        counted(tables.len(), "table")
    ))];
    if let Some(start) = settings.start_at.filter(|_| !has_state && obstacles.is_empty()) {
        findings.extend(check_start(&pool, &mut connection, &server, start).await?);
    }
    findings.extend(obstacles.into_iter().map(|obstacle| Severity::Error.finding(obstacle)));
    findings.extend(
        refused.iter().map(|(table, reason)| Severity::Error.finding(format!("{table} cannot be captured: {reason}"))),
    );
    let names: Vec<_> = tables
        .iter()
        .map(|(table, _)| table)
        .chain(refused.iter().map(|(table, _)| table))
        .map(TableName::to_string)
        .collect();
    for glob in settings.tables.unmatched(&names) {
        findings
            .push(Severity::Warning.finding(format!("{glob:?} in `tables` matches no table that the user may see")));
    }
    if reads_tables {
        findings.extend(snapshot_grants(&mut connection, &server, &tables).await?);
    }
    // From 9.6 on, MySQL logs them unless it is told not to.
    for (table, _) in
        tables.iter().filter(|(_, table)| table.has_cascade && server.variable("innodb_native_foreign_keys") != "OFF")
    {
        findings.push(Severity::Warning.finding(format!(
            "{table} has a foreign key with CASCADE or SET NULL, and the binlog does not show the rows that it changes. \
             Have the application change them itself, or snapshot the table from time to time"
        )));
    }
    if server.variable("log_bin") == "ON" {
        findings.push(retention(&mut connection, &server).await?);
        findings.extend(advice(&server));
    }
    Ok(Checked { findings, tables: tables.iter().map(|(name, definition)| definition.table(name)).collect() })
}

/// Opens the log there, as the first run would.
async fn check_start(
    pool: &Pool,
    connection: &mut Connection,
    server: &Server,
    start: u64,
) -> Result<Option<Finding>, Fault> {
    let (oldest, _) = list_files(connection).await?.into_iter().next().unwrap_or_default();
    let numbering = Numbering::starting(&oldest, 0);
    match Dump::open(pool.connect().await?, server, Request::From(numbering.shifted(start)), &numbering, None).await {
        Err(error) if error.is(&[code::BINLOG_UNREADABLE]) => Ok(Some(Severity::Error.finding(format!(
            "the binlog, which begins with {oldest}, cannot be read from `start_at`: {error}. Correct it, or take it out"
        )))),
        outcome => Ok(outcome.map(|_| None)?),
    }
}

async fn snapshot_grants(
    connection: &mut Connection,
    server: &Server,
    tables: &[(TableName, Definition)],
) -> Result<Vec<Finding>, Error> {
    let (account, mut findings) = (obstacles::account(connection).await?, Vec::new());
    for (table, _) in tables {
        let name = quote_table(table);
        if connection.rows(&format!("SELECT * FROM {name} LIMIT 0")).await.is_err_and(|error| error.is(&code::DENIED)) {
            findings.push(
                Severity::Error
                    .finding(format!("a snapshot may not read {table}. Run: GRANT SELECT ON {name} TO {account};")),
            );
        }
    }
    if server.is_mariadb {
        return Ok(findings);
    } else if committing(connection, server).await?.is_none() {
        findings.push(Severity::Error.finding(format!(
            "without GTIDs, a snapshot must see which sessions are committing. Run: GRANT PROCESS ON *.* TO {account};"
        )));
    }
    let grants: Vec<_> =
        connection.rows("SHOW GRANTS").await?.iter().map(|row| row.text(0).replace('\\', "")).collect();
    let keyless: BTreeSet<_> =
        tables.iter().filter(|(_, table)| table.key().is_empty()).map(|(table, _)| quote_name(&table.schema)).collect();
    for database in keyless {
        let covers = |grant: &&String| grant.contains(" ON *.* ") || grant.contains(&format!(" ON {database}.* "));
        if !grants.iter().filter(covers).any(|grant| grant.contains("LOCK TABLES") || grant.contains("ALL PRIVILEGES"))
        {
            findings.push(Severity::Warning.finding(format!(
                "{database} has a table without a key, whose snapshot needs a moment's lock unless the server is idle. \
                 Run: GRANT LOCK TABLES ON {database}.* TO {account};"
            )));
        }
    }
    Ok(findings)
}

async fn retention(connection: &mut Connection, server: &Server) -> Result<Finding, Error> {
    let (hours, remedy) = if matches!(Provider::of(server), Provider::Rds | Provider::Aurora) {
        let remedy = "Run: CALL mysql.rds_set_configuration('binlog retention hours', 168);".to_owned();
        let sql = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
        let Some(rows) = connection.rows_unless(sql, &[&code::DENIED[..], &code::ABSENT].concat()).await? else {
            return Ok(Severity::Warning
                .finding(format!("RDS purges the binlog at once unless it is told otherwise. {remedy}")));
        };
        (rows.first().and_then(|row| row.get(0).ok()).unwrap_or(0.0), remedy)
    } else {
        let seconds = server.variable("binlog_expire_logs_seconds").parse().unwrap_or(0.0);
        if seconds == 0.0 || server.variable("binlog_expire_logs_auto_purge") == "OFF" {
            return Ok(Severity::Ok.finding("the binlog is kept until someone purges it"));
        }
        (seconds / 3600.0, obstacles::setting(server, "binlog_expire_logs_seconds", "604800"))
    };
    Ok(match hours < ADVISED_RETENTION_HOURS {
        true => Severity::Warning
            .finding(format!("the binlog is kept for {hours:.1} hours, so a longer outage leaves a gap. {remedy}")),
        false => Severity::Ok.finding(format!("the binlog is kept for {hours:.0} hours")),
    })
}

fn advice(server: &Server) -> impl Iterator<Item = Finding> {
    let gtids = (!server.has_gtids()).then(|| {
        "GTIDs are off, so a failover to a replica will be a gap. gtid_mode=ON and enforce_gtid_consistency=ON prevent that".to_owned()
    });
    let metadata = (server.variable("binlog_row_metadata") != "FULL").then(|| {
        format!(
            "columns are followed through the DDL. With binlog_row_metadata=FULL rows name their own, even after DDL that \
             wakeline cannot follow. {}",
            obstacles::setting(server, "binlog_row_metadata", "FULL")
        )
    });
    gtids.into_iter().chain(metadata).map(|text| Severity::Note.finding(text))
}
