//! Reads by key the TOAST values that an update did not change and the log therefore left out.

use wakeline_actors::Fault;
use wakeline_actors::model::{Cell, Event, Table};
use wakeline_actors::source::Fetched;

use crate::source::postgres::catalog::Description;
use crate::source::postgres::survey::Database;
use crate::source::postgres::visibility::Snapshot;
use crate::source::postgres::wire::{Connection, Error, array, code, quote_name};

type Values = Vec<(usize, Option<Vec<u8>>)>;

/// The error for a key that its type no longer has, such as an enum's label after a rename.
const INVALID_TEXT: &str = "22P02";

pub async fn fetch(database: &Database, events: &[Event<'_>], max_bytes: usize) -> Result<Fetched, Fault> {
    let (table, mut connection) = (events[0].table(), database.pool.get().await?);
    let snapshot = Snapshot::take(&mut connection).await?;
    let visible = events.iter().take_while(|event| snapshot.shows_streamed(event.transaction().id)).count();
    if visible == 0 {
        let id = events[0].transaction().id;
        return Ok(Fetched::NotYet(format!(
            "transaction {id} is committed but not visible yet. Is it waiting for a synchronous standby?"
        )));
    }
    let (publication, altered) =
        (&database.settings.publication, || format!("{} is being altered or is locked", table.name));
    let mut outcome = read(&mut connection, publication, &events[..visible], max_bytes).await;
    if visible > 1 && outcome.as_ref().is_err_and(|error| error.is(&[INVALID_TEXT])) {
        outcome = read(&mut connection, publication, &events[..1], max_bytes).await;
    }
    match outcome {
        Ok(Some(rows)) => Ok(Fetched::Rows(rows)),
        Ok(None) => Ok(Fetched::NotYet(altered())),
        // No row has that key now.
        Err(error) if error.is(&[INVALID_TEXT]) => Ok(Fetched::Rows(vec![Values::new()])),
        Err(error) if error.is(&[code::INSUFFICIENT_PRIVILEGE]) => {
            Ok(Fetched::Denied(super::denied(database, &table.name, &error)))
        }
        Err(error)
            if error.is(&[
                code::LOCK_NOT_AVAILABLE,
                code::UNDEFINED_TABLE,
                code::UNDEFINED_COLUMN,
                code::CANCELLED,
            ]) =>
        {
            Ok(Fetched::NotYet(altered()))
        }
        Err(error) => Err(error.into()),
    }
}

/// `None` if the table was altered meanwhile, since the values may then be another table's or another type's.
async fn read(
    connection: &mut Connection,
    publication: &str,
    events: &[Event<'_>],
    max_bytes: usize,
) -> Result<Option<Vec<Values>>, Error> {
    let table = events[0].table();
    let rows: Vec<_> = events.iter().filter_map(|event| event.after()).collect();
    let nothing = || Some(vec![Values::new(); events.len()]);
    // By oid, since the name may belong to another table by now.
    let Some(catalog) = Description::load(connection, table.id as u32, publication).await? else {
        return Ok(nothing());
    };
    let mut wanted: Vec<_> = rows.iter().flat_map(|row| row.absent_columns()).collect();
    wanted.sort_unstable();
    wanted.dedup();
    // A column that has been dropped, renamed or retyped since has no value that the event could carry.
    wanted.retain(|&column| catalog.publishes(&table.columns[column]));
    let Some(same_key) = key_condition(&catalog, table).filter(|_| !wanted.is_empty()) else { return Ok(nothing()) };

    let each = |item: &dyn Fn(usize) -> String| (1..=table.key.len()).map(item).collect::<Vec<_>>().join(", ");
    let sql = format!(
        "SELECT found.* FROM unnest({}) WITH ORDINALITY wanted({}, n)
         LEFT JOIN LATERAL (SELECT true, {} FROM {} t WHERE {same_key} AND ({}) LIMIT 1) found ON true ORDER BY wanted.n",
        each(&|n| format!("${n}::text[]")),
        each(&|n| format!("k{n}")),
        wanted.iter().map(|&column| format!("t.{}", quote_name(&table.columns[column].name))).collect::<Vec<_>>().join(", "),
        catalog.sql_source(),
        catalog.row_filter(connection, publication).await?,
    );
    let key_values = |&column: &usize| {
        let text = |cell| if let Cell::Value(value) = cell { Some(String::from_utf8_lossy(value)) } else { None };
        array(rows.iter().map(|row| text(row.cell(column))))
    };
    let keys: Vec<_> = table.key.iter().map(key_values).collect();
    connection.send_with(&sql, &keys.iter().map(String::as_str).collect::<Vec<_>>()).await?;

    let (mut fetched, mut bytes) = (Vec::<Values>::new(), 0);
    let keep = |_, cells: &[Option<&[u8]>]| {
        if let (Some(row), [found, values @ ..]) = (rows.get(fetched.len()).filter(|_| bytes < max_bytes), cells) {
            bytes += values.iter().flatten().map(|value| value.len()).sum::<usize>();
            let values =
                wanted.iter().zip(values).filter(|(column, _)| found.is_some() && row.cell(**column) == Cell::Absent);
            fetched.push(values.map(|(&column, value)| (column, value.map(<[u8]>::to_vec))).collect());
        }
        Ok(())
    };
    connection.answer(keep).await?;
    let now = Description::load(connection, catalog.oid, publication).await?;
    Ok((now == Some(catalog)).then_some(fetched))
}

/// `None` if the event's key no longer finds a row through an index.
fn key_condition(catalog: &Description, table: &Table) -> Option<String> {
    let equality = |(place, &column): (usize, &usize)| {
        let column = &table.columns[column];
        let key = catalog.key_column(&column.name).filter(|_| catalog.publishes(column))?;
        Some(format!(
            "t.{}::{base} {} wanted.k{}::{base}",
            quote_name(&key.name),
            key.equals,
            place + 1,
            base = key.base_type
        ))
    };
    Some(table.key.iter().enumerate().map(equality).collect::<Option<Vec<_>>>()?.join(" AND "))
}
