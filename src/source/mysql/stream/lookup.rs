//! What the reader asks the server when the log alone does not tell.

use std::collections::HashSet;
use std::sync::Arc;

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use crate::source::mysql::binlog::Lookahead;
use crate::source::mysql::schema::describe::{Described, Listing, describe, settle_labels};
use crate::source::mysql::session::Shared;

pub enum Need {
    Charset(String),
    Definitions(Listing),
    Indirections,
}

pub enum Answer {
    Charset,
    /// As they are now, and what the log says about the time since the reader's position.
    Definitions(Vec<(TableName, Described)>, Lookahead),
    Indirections(Indirections),
}

/// The ways in which a statement can write to a table that it does not name.
#[derive(Default)]
pub struct Indirections {
    /// Views, and tables that have triggers.
    pub tables: HashSet<TableName>,
    /// In lower case.
    pub functions: HashSet<String>,
}

pub async fn answer(shared: Arc<Shared>, need: Need, position: u64, mut lookahead: Lookahead) -> Result<Answer, Fault> {
    match need {
        Need::Charset(name) => shared.charset(&name).await.map(|_| Answer::Charset),
        Need::Definitions(listing) => {
            let described = describe_all(&shared, listing).await?;
            lookahead.catch_up(&shared, position).await?;
            Ok(Answer::Definitions(described, lookahead))
        }
        Need::Indirections => {
            let tables = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'VIEW'
                          UNION SELECT event_object_schema, event_object_table FROM information_schema.triggers";
            let functions = "SELECT routine_name FROM information_schema.routines
                             WHERE routine_type = 'FUNCTION' AND routine_schema <> 'sys'";
            let mut connection = shared.pool.get().await?;
            Ok(Answer::Indirections(Indirections {
                tables: connection
                    .rows_patiently(tables)
                    .await?
                    .iter()
                    .map(|row| shared.server.fold(&row.table()))
                    .collect(),
                functions: connection.rows(functions).await?.iter().map(|row| row.text(0).to_lowercase()).collect(),
            }))
        }
    }
}

pub async fn describe_all(shared: &Shared, listing: Listing) -> Result<Vec<(TableName, Described)>, Fault> {
    let (mut connection, mut all) = (shared.pool.get().await?, Vec::new());
    for (table, charset) in listing {
        let mut described = match table.name.is_empty() {
            true => Described::database(charset),
            false => describe(&mut connection, &shared.server, &table).await?,
        };
        if let Described::Table(definition) = &mut described {
            settle_labels(&mut connection, &shared.server, &table, definition).await?;
        }
        all.push((table, described));
    }
    Ok(all)
}
