//! Tries a migration on an empty temporary copy of a table, in a transaction that is never committed.
//! The server judges the statements, so they mean here what they will mean on the day.

use std::sync::Arc;

use wakeline_actors::Fault;
use wakeline_actors::model::{Table, TableName};

use super::alter;
use crate::source::postgres::catalog::{Description, quote_table};
use crate::source::postgres::survey::Database;
use crate::source::postgres::wire::{Connection, Error, code, quote_name};

pub async fn preview(
    database: &Database,
    table: &TableName,
    statements: &str,
) -> Result<(Arc<Table>, Arc<Table>), Fault> {
    let actions = alter::actions(statements, table).map_err(Fault::definite)?;
    let oid = database.memo.lock().oid_of(table).ok_or_else(|| Fault::definite(format!("{table} is not captured")))?;
    // It is left inside its transaction, so it is closed rather than reused, and the copy goes with it.
    let mut connection = database.pool.get().await?;
    let real = describe(&mut connection, oid, &database.settings.publication, table).await?;
    let copy = format!("pg_temp.{}", quote_name(&table.name));
    let mut create = format!(
        "BEGIN; CREATE TEMPORARY TABLE {copy} (LIKE {} INCLUDING ALL EXCLUDING STATISTICS);",
        quote_table(table)
    );
    if real.whole_before {
        create += &format!("ALTER TABLE {copy} REPLICA IDENTITY FULL;");
    }
    connection.rows(&create).await.map_err(|error| match error {
        error if error.is(&[code::INSUFFICIENT_PRIVILEGE, code::READ_ONLY]) => Fault::definite(format!(
            "cannot make a temporary copy of {table}: {error}. That needs a primary, SELECT on the table and TEMPORARY on the database"
        )),
        error => error.into(),
    })?;
    let copy_oid = connection.row_with("SELECT $1::regclass::oid", &[&copy]).await?.get(0)?;
    // The migration knows the primary key by its real name.
    let rename = "SELECT format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', $1::text, copy.conname, real.conname)
                  FROM pg_constraint copy, pg_constraint real WHERE copy.conrelid = $1::regclass AND real.conrelid = $2::oid
                  AND copy.contype = 'p' AND real.contype = 'p' AND copy.conname <> real.conname";
    for row in connection.rows_with(rename, &[&copy, &oid.to_string()]).await? {
        connection.rows(&row.get::<String>(0)?).await?;
    }
    let before = describe(&mut connection, copy_oid, "", table).await?;

    // The migration's own names are looked up as its author would expect.
    connection.rows(&format!("SET LOCAL search_path = {}, public", quote_name(&table.schema))).await?;
    for action in actions {
        connection.rows_with(&format!("ALTER TABLE {copy} {action}"), &[]).await.map_err(|error| match error {
            Error::Server { .. } => Fault::definite(format!("the statements would fail: {error}")),
            error => error.into(),
        })?;
    }
    connection.rows("SET LOCAL search_path = pg_catalog").await?;
    let after = describe(&mut connection, copy_oid, "", table).await?;
    let has_identity = |table: &Table| table.whole_before || !table.key.is_empty();
    if has_identity(&before) && !has_identity(&after) {
        return Err(Fault::definite(format!(
            "this would leave {table} with no replica identity, and its UPDATE and DELETE would fail. \
             Add a primary key, or REPLICA IDENTITY FULL, in the same statement"
        )));
    }
    Ok((before, after))
}

async fn describe(
    connection: &mut Connection,
    oid: u32,
    publication: &str,
    name: &TableName,
) -> Result<Arc<Table>, Fault> {
    let table = Description::table(connection, oid, publication).await?;
    let table = table.ok_or_else(|| Fault::definite(format!("{name} has been dropped")))?;
    Ok(Arc::new(Table { name: name.clone(), ..Table::clone(&table) }))
}
