//! `wakeline check` and `init` on a MySQL or MariaDB server. Nothing here changes anything.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::binlog::{Dump, Request};
use super::mark::Numbering;
use super::obstacles::{self, Provider};
use super::schema::describe::{self, Described};
use super::schema::{Definition, Nature};
use super::server::Server;
use super::tables::committing;
use super::wire::{Connection, Error, Pool, code, quote_name, quote_table};
use super::{Settings, Url};
use crate::check::{Finding, Severity};
use crate::source::starter::{Database, Setback, plain_name};
use crate::wording::counted;

const ADVISED_RETENTION_HOURS: f64 = 24.0;

pub struct Overview {
    /// Those that hold wanted tables.
    databases: Vec<String>,
    refused: Vec<(TableName, String)>,
    obstacles: Vec<String>,
    pub(super) tables: Vec<(TableName, Definition)>,
    pool: Arc<Pool>,
    server: Server,
}

pub async fn overview(settings: &Settings) -> Result<Overview, Fault> {
    let pool = Pool::open(&settings.url).await?;
    let mut connection = pool.get().await?;
    let server = Server::ask(&mut connection).await?;
    let mut obstacles = obstacles::find(settings, &server, &mut connection).await?;
    if let Ok(status) = server.status(&mut connection).await {
        let numbering = Numbering::starting(&status.text(0), 0);
        let request = Request::Rest(numbering.position(&status.text(0), status.get(1)?)?);
        match Dump::open(pool.connect().await?, &server, request, &numbering, None).await {
            Err(error) if error.is(&code::DENIED) => {
                obstacles.push(obstacles::replication_grant(&mut connection).await?)
            }
            outcome => drop(outcome?),
        }
    }
    let (mut tables, mut refused, mut databases) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (table, _) in describe::list(&mut connection, &server).await? {
        if !settings.wants(&table) {
            continue;
        }
        databases.insert(table.schema.clone());
        if !table.name.is_empty() {
            match describe::describe(&mut connection, &server, &table).await? {
                Described::Table(definition) if definition.nature == Nature::Plain => tables.push((table, definition)),
                Described::Table(_) => refused.push((table.clone(), obstacles::versioned(settings, &table))),
                other => refused.extend(obstacles::refusal(settings, &table, &other).map(|reason| (table, reason))),
            }
        }
    }
    if databases.is_empty() {
        databases.insert(if settings.url.database.is_empty() { "*".into() } else { settings.url.database.clone() });
    }
    Ok(Overview { databases: databases.into_iter().collect(), refused, obstacles, tables, pool, server })
}

pub async fn starter(text: &str, base: &Path) -> Result<Database, Setback> {
    let mut url = Url::parse(text, base).map_err(Setback::Url)?;
    url.password = url.password.or(std::env::var("MYSQL_PWD").ok());
    let name = plain_name(if url.database.is_empty() { url.scheme } else { &url.database });
    let settings = Settings { name, url, tables: Default::default(), start_at: None };
    let found = overview(&settings).await.map_err(Setback::Server)?;
    Ok(Database {
        name: settings.name,
        url: settings.url.without_secrets,
        has_password: settings.url.password.is_some(),
        schemas: found.databases,
        unsafe_tables: found.refused,
        obstacles: found.obstacles,
        comment: "",
    })
}

pub async fn check(settings: &Settings, reads_tables: bool) -> Result<Vec<Finding>, Fault> {
    let Overview { refused, obstacles, tables, pool, server, .. } = overview(settings).await?;
    let mut connection = pool.get().await?;
    let mut findings = vec![Severity::Ok.finding(format!(
        "{} runs {}, and has {} to capture",
        pool.host,
        server.variable("version"),
        counted(tables.len(), "table")
    ))];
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
    Ok(findings)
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
