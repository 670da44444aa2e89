//! Asks the server what its tables are now.

use wakeline_actors::model::TableName;

use super::statement::{Ddl, Statement};
use super::{BINARY, Cursor, Definition, Dialect, Kind, Unreadable, character_width};
use crate::source::mysql::server::Server;
use crate::source::mysql::wire::{Connection, Error, Row, code, quote_name, quote_table};

pub const SYSTEM_DATABASES: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

pub enum Described {
    Table(Definition),
    Absent,
    Denied,
    Unreadable(Unreadable),
}

impl Described {
    pub fn database(charset: String) -> Self {
        Self::Table(Definition { charset: Some(charset), ..Definition::default() })
    }
}

/// Tables, and databases as tables with an empty name. Those have their character set.
pub type Listing = Vec<(TableName, String)>;

/// All that the user may see.
pub async fn list(connection: &mut Connection, server: &Server) -> Result<Listing, Error> {
    let system = SYSTEM_DATABASES.map(|name| format!("'{name}'")).join(", ");
    let tables = format!(
        "SELECT table_schema, table_name FROM information_schema.tables
         WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND table_schema NOT IN ({system})"
    );
    let databases = format!(
        "SELECT schema_name, '', default_character_set_name FROM information_schema.schemata
         WHERE schema_name NOT IN ({system})"
    );
    let (tables, databases) = (connection.rows_patiently(&tables).await?, connection.rows(&databases).await?);
    let entry = |row: &Row| (server.fold(&row.table()), super::column::charset_of(&row.text(2)).unwrap_or_default());
    Ok(tables.iter().chain(&databases).map(entry).collect())
}

pub async fn describe(connection: &mut Connection, server: &Server, table: &TableName) -> Result<Described, Error> {
    let text = match connection.row(&format!("SHOW CREATE TABLE {}", quote_table(table))).await {
        Ok(row) => row.text(1),
        Err(error) if error.is(&code::ABSENT) => return Ok(Described::Absent),
        Err(error) if error.is(&code::DENIED) => return Ok(Described::Denied),
        Err(error) => return Err(error),
    };
    let dialect = Dialect { is_mariadb: server.is_mariadb, ..Dialect::default() };
    let Statement::Ddl(Ddl::Create { rest, .. }) = Statement::parse(&text, &dialect) else {
        return Ok(Described::Absent);
    };
    let mut definition = match Definition::parse(Cursor(&rest), &dialect, None) {
        Ok(definition) => definition,
        Err(reason) => return Ok(Described::Unreadable(reason)),
    };
    for column in
        definition.columns.iter_mut().filter(|column| column.charset == BINARY || character_width(&column.charset) == 4)
    {
        if let Some(labels) = column.kind.labels_mut() {
            labels.doubtful = (0..labels.texts.len()).filter(|&index| labels.texts[index].contains('?')).collect();
        }
    }
    Ok(Described::Table(definition))
}

/// Asks for each doubtful label by its number. MySQL can tell only from a row that has it; that search is brief, and a
/// label that it misses stays doubtful.
pub async fn settle_labels(
    connection: &mut Connection,
    server: &Server,
    table: &TableName,
    definition: &mut Definition,
) -> Result<(), Error> {
    let table = quote_table(table);
    for column in &mut definition.columns {
        let (name, is_set) = (quote_name(&column.name), matches!(column.kind, Kind::Set(_)));
        let Some(labels) = column.kind.labels_mut() else { continue };
        for index in std::mem::take(&mut labels.doubtful) {
            let number = if is_set { 1u64 << index } else { index as u64 + 1 };
            // Each gives the text of a value that has the label, and which of its members that is.
            let search = |condition: String, place: String| {
                format!(
                    "SELECT /*+ MAX_EXECUTION_TIME(3000) */ CONVERT({name} USING utf8mb4), {place} FROM {table} WHERE {condition} LIMIT 1"
                )
            };
            let sql = match (server.is_mariadb, is_set) {
                // The first row gives the second its type.
                (true, _) => format!(
                    "WITH RECURSIVE typed (n, label) AS (SELECT 0, t.{name} FROM (SELECT 1) one LEFT JOIN {table} t ON FALSE
                     UNION ALL SELECT 1, {number} FROM typed WHERE n = 0) SELECT CAST(label AS CHAR), 0 FROM typed WHERE n = 1"
                ),
                (false, true) => search(format!("{name} & {number}"), format!("BIT_COUNT({name} & {})", number - 1)),
                (false, false) => search(format!("{name} = {number}"), "0".into()),
            };
            let row = match connection.rows(&sql).await {
                Err(Error::Server { .. }) => None,
                rows => rows?.pop(),
            };
            let label = row.and_then(|row| match is_set {
                true => row.text(0).split(',').nth(row.get(1).ok()?).map(str::to_owned),
                false => Some(row.text(0)),
            });
            match label {
                Some(label) => labels.texts[index] = label,
                None => labels.doubtful.push(index),
            }
        }
    }
    Ok(())
}
