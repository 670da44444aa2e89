//! What keeps a server or a table from being captured, each with the statement or setting that mends it.

use wakeline_actors::model::TableName;

use super::Settings;
use super::schema::describe::Described;
use super::server::Server;
use super::wire::{Connection, Error, code, quote_name, quote_table, quote_text};

/// Who runs the server, as far as its variables tell. A managed one takes neither SET PERSIST nor SET GLOBAL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    SelfHosted,
    Rds,
    Aurora,
    CloudSql,
}

impl Provider {
    pub fn of(server: &Server) -> Self {
        if !server.variable("aurora_version").is_empty() {
            Self::Aurora
        } else if server.variable("basedir").starts_with("/rdsdbbin/") {
            Self::Rds
        } else if server.variable("version").ends_with("-google")
            || server.variables.keys().any(|name| name.starts_with("cloudsql_"))
        {
            Self::CloudSql
        } else {
            Self::SelfHosted
        }
    }
}

/// How to give a variable a value for good.
pub fn setting(server: &Server, name: &str, value: &str) -> String {
    match Provider::of(server) {
        Provider::Rds => format!("Set {name} to {value} in the instance's DB parameter group."),
        Provider::Aurora => format!("Set {name} to {value} in the DB cluster parameter group, and reboot the writer."),
        Provider::CloudSql => format!(
            "Set the database flag: gcloud sql instances patch INSTANCE --database-flags={name}={} (with your other flags).",
            value.to_lowercase()
        ),
        Provider::SelfHosted if server.is_mariadb => {
            format!("Put it in the server's option file too, and run: SET GLOBAL {name} = {value};")
        }
        Provider::SelfHosted => format!("Run: SET PERSIST {name} = {value};"),
    }
}

/// Those that its variables show.
fn in_settings(server: &Server) -> Vec<String> {
    if server.version < if server.is_mariadb { [10, 11] } else { [8, 0] } {
        return vec![format!(
            "it runs {}, and wakeline needs MySQL 8.0 or MariaDB 10.11, or later.",
            server.variable("version")
        )];
    } else if server.variable("log_bin") != "ON" {
        let remedy = match Provider::of(server) {
            Provider::Rds => "Turn on automated backups: aws rds modify-db-instance --backup-retention-period 1".into(),
            Provider::Aurora => setting(server, "binlog_format", "ROW"),
            Provider::CloudSql => "Turn it on: gcloud sql instances patch INSTANCE --enable-bin-log".into(),
            Provider::SelfHosted => {
                "Put log_bin and binlog_format=ROW in the server's option file, and restart it.".to_owned()
            }
        };
        return vec![format!("the server writes no binlog. {remedy}")];
    }
    let wrong = [("binlog_format", "ROW"), ("binlog_row_image", "FULL")]
        .into_iter()
        .filter(|(name, value)| server.variable(name) != *value);
    let explain = |(name, value)| {
        format!(
            "{name} is {}, so the binlog lacks rows; sessions that are open keep it. {}",
            server.variable(name),
            setting(server, name, value)
        )
    };
    wrong.map(explain).collect()
}

pub async fn account(connection: &mut Connection) -> Result<String, Error> {
    let account = connection.row("SELECT CURRENT_USER()").await?.text(0);
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    Ok(format!("{}@{}", quote_text(user), quote_text(host)))
}

pub async fn replication_grant(connection: &mut Connection) -> Result<String, Error> {
    let account = account(connection).await?;
    Ok(format!(
        "the user may not read the binlog. Run: GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account};"
    ))
}

/// Empty if the log can be read, and has what we need.
pub async fn find(settings: &Settings, server: &Server, connection: &mut Connection) -> Result<Vec<String>, Error> {
    let mut found = in_settings(server);
    if server.variable("log_bin") != "ON" {
        return Ok(found);
    }
    let database = &settings.url.database;
    if server.dialect().fold(database) != *database {
        found.push("the server keeps names in lower case. Write the database so in `url` and `tables`.".into());
    } else if !database.is_empty() {
        match connection.rows(&format!("SHOW TABLES FROM {} LIKE ''", quote_name(database))).await {
            Err(error) if error.is(&code::ABSENT) => {
                found.push(format!("{error}. Correct the database in the source's `url`."))
            }
            Err(error) if error.is(&code::DENIED) => found.push(format!(
                "the user may not see the database {database}, if it exists. Run: GRANT SELECT ON {}.* TO {};",
                quote_name(database),
                account(connection).await?
            )),
            outcome => drop(outcome?),
        }
    }
    match server.status(connection).await {
        Err(error) if error.is(&code::DENIED) => found.push(replication_grant(connection).await?),
        status => {
            let status = status?;
            let [only, ignored] = [2, 3].map(|column| status.text(column));
            let lists = |list: &str, name: &str| list.split(',').any(|listed| listed == name);
            let is_left_out = |name: &str| if only.is_empty() { lists(&ignored, name) } else { !lists(&only, name) };
            if !(only.is_empty() && ignored.is_empty()) {
                let listing = super::schema::describe::list(connection, server).await?;
                let mut tables = listing.iter().map(|(table, _)| table).filter(|table| !table.name.is_empty());
                found.extend(tables.find(|table| settings.wants(table) && is_left_out(&table.schema)).map(|table| {
                    format!("the binlog leaves out the database {}. Take binlog_do_db and binlog_ignore_db out of the server's option file.", table.schema)
                }));
            }
        }
    }
    if server.variable("log_slave_updates") == "OFF" || server.variable("log_replica_updates") == "OFF" {
        let sql = if server.is_mariadb { "SHOW ALL SLAVES STATUS" } else { "SHOW REPLICA STATUS" };
        let sources = connection.rows_unless(sql, &[code::PRIVILEGE_DENIED, code::SYNTAX]).await?;
        if sources.map_or(!server.variable("gtid_slave_pos").is_empty(), |sources| !sources.is_empty()) {
            found.push("it is a replica that does not log what it replicates. Put log_slave_updates in its option file, and restart it.".into());
        }
    }
    Ok(found)
}

pub fn versioned(settings: &Settings, table: &TableName) -> String {
    format!(
        "it is system-versioned, so its binlog mixes rows with their history. Drop its system versioning, or set {}",
        settings.tables.exclude_line([table])
    )
}

/// Why a table that could not be described is not captured. `None` if there is nothing to mend.
pub fn refusal(settings: &Settings, table: &TableName, described: &Described) -> Option<String> {
    let exclusion = settings.tables.exclude_line([table]);
    match described {
        Described::Denied => {
            Some(format!("the user may not read it. Grant SELECT on {}, or set {exclusion}", quote_table(table)))
        }
        Described::Unreadable(reason) => Some(format!("{reason}. Change that, or set {exclusion}")),
        Described::Table(_) | Described::Absent => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_managed_server_is_told_its_provider_s_setting() {
        let advice = |variables: &[(&str, &str)]| {
            let usual =
                [("version", "8.0.40"), ("log_bin", "ON"), ("binlog_format", "MIXED"), ("binlog_row_image", "FULL")];
            let variables = usual.iter().chain(variables).map(|&(name, value)| (name.to_owned(), value.to_owned()));
            in_settings(&Server::with(variables.collect())).concat()
        };
        let (rds, aurora, google) =
            (("basedir", "/rdsdbbin/mysql/"), ("aurora_version", "3.08.0"), ("version", "8.0.40-google"));
        let cases = [
            (&[][..], "SET PERSIST binlog_format = ROW;"),
            (&[("version", "10.11.6-MariaDB")], "SET GLOBAL binlog_format = ROW;"),
            (&[("version", "5.7.44")], "needs MySQL 8.0"),
            (&[rds], "instance's DB parameter group"),
            (&[rds, ("log_bin", "OFF")], "--backup-retention-period"),
            (&[rds, aurora, ("log_bin", "OFF")], "binlog_format to ROW in the DB cluster parameter group"),
            (&[google, ("log_bin", "OFF")], "--enable-bin-log"),
            (&[google, ("binlog_row_image", "MINIMAL")], "--database-flags=binlog_row_image=full"),
        ];
        for (variables, expected) in cases {
            assert!(advice(variables).contains(expected), "{variables:?}: {}", advice(variables));
        }
    }
}
