//! What a server is, and the short questions that are asked of it.

use std::collections::HashMap;

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::gtid::GtidSet;
use super::mark::{Files, Numbering};
use super::schema::{Dialect, charset_of};
use super::wire::{Connection, Error, Row};

#[derive(Default)]
pub struct Server {
    pub is_mariadb: bool,
    pub version: [u32; 2],
    /// As they were when connecting.
    pub variables: HashMap<String, String>,
    /// By collation id.
    charsets: HashMap<u64, String>,
}

impl Server {
    pub async fn ask(connection: &mut Connection) -> Result<Self, Error> {
        let rows = connection.rows("SHOW GLOBAL VARIABLES").await?;
        let mut server = Self::with(rows.iter().map(|row| (row.text(0), row.text(1))).collect());
        let collations = match server.is_mariadb && server.version >= [10, 10] {
            true => "collation_character_set_applicability",
            false => "collations",
        };
        for row in
            connection.rows(&format!("SELECT id, character_set_name FROM information_schema.{collations}")).await?
        {
            server.charsets.extend(row.get::<u64>(0).ok().zip(charset_of(&row.text(1))));
        }
        Ok(server)
    }

    pub fn with(variables: HashMap<String, String>) -> Self {
        let version = variables.get("version").cloned().unwrap_or_default();
        let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        let (is_mariadb, version) = (version.contains("MariaDB"), [(); 2].map(|()| numbers.next().unwrap_or(0)));
        Self { is_mariadb, version, variables, charsets: HashMap::new() }
    }

    /// It has only character sets that need not be loaded.
    #[cfg(any(test, fuzzing))]
    pub fn imagined(is_mariadb: bool) -> Self {
        let charsets = [(45, "utf8mb4"), (54, "utf16"), (60, "utf32"), (63, "binary"), (255, "utf8mb4")];
        Self { is_mariadb, charsets: charsets.map(|(id, name)| (id, name.into())).into(), ..Self::default() }
    }

    /// Empty if it has none such.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn has_gtids(&self) -> bool {
        self.is_mariadb || self.variable("gtid_mode") == "ON"
    }

    pub fn charset(&self, collation: u64) -> Option<&str> {
        self.charsets.get(&collation).map(String::as_str)
    }

    pub fn dialect(&self) -> Dialect {
        let folds_names = self.variable("lower_case_table_names") != "0";
        Dialect { is_mariadb: self.is_mariadb, folds_names, ..Dialect::default() }
    }

    pub fn fold(&self, table: &TableName) -> TableName {
        let dialect = self.dialect();
        TableName::new(dialect.fold(&table.schema), dialect.fold(&table.name))
    }

    /// The current file, its length, and the databases that alone are logged and that are left out.
    pub async fn status(&self, connection: &mut Connection) -> Result<Row, Error> {
        let is_renamed = !self.is_mariadb && self.version >= [8, 2];
        connection.row(if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await
    }

    pub async fn log_end(&self, connection: &mut Connection, numbering: &Numbering) -> Result<u64, Fault> {
        let status = self.status(connection).await?;
        numbering.position(&status.text(0), status.get(1)?)
    }

    pub async fn executed_gtids(&self, connection: &mut Connection) -> Result<GtidSet, Error> {
        gtids(connection, if self.is_mariadb { "@@global.gtid_binlog_pos" } else { "@@global.gtid_executed" }).await
    }
}

pub async fn gtids(connection: &mut Connection, expression: &str) -> Result<GtidSet, Error> {
    connection.row(&format!("SELECT {expression}")).await?.get(0)
}

/// Each file's name and length, oldest first.
pub async fn list_files(connection: &mut Connection) -> Result<Vec<(String, u64)>, Error> {
    connection.rows("SHOW BINARY LOGS").await?.iter().map(|row| Ok((row.text(0), row.get(1)?))).collect()
}

pub async fn files(connection: &mut Connection, numbering: &Numbering) -> Result<Files, Error> {
    let listed = list_files(connection).await?;
    let ends = listed.iter().filter_map(|(file, length)| numbering.position(file, *length).ok()).collect();
    Ok(Files { numbering: numbering.clone(), ends })
}
