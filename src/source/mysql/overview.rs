//! What the commands find on a server without a session. Nothing here changes it.

use std::collections::BTreeSet;
use std::sync::Arc;

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::binlog::{Dump, Request};
use super::mark::Numbering;
use super::schema::describe::{self, Described};
use super::schema::{Definition, Nature};
use super::server::Server;
use super::wire::{Pool, code};
use super::{Settings, obstacles};

pub struct Overview {
    /// Those that hold wanted tables.
    pub databases: Vec<String>,
    pub refused: Vec<(TableName, String)>,
    pub obstacles: Vec<String>,
    pub tables: Vec<(TableName, Definition)>,
    pub pool: Arc<Pool>,
    pub server: Server,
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
