//! Reads ahead in the log for DDL.
//!
//! The catalogue says what a table is now. That is also what it was at an earlier position, exactly if no statement
//! between there and the log's end names it.

use std::collections::HashMap;

use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

use super::dump::SILENCE_LIMIT;
use super::event::{Opening, Query};
use super::{Dump, Event, Payload, Request, kind};
use crate::source::mysql::gtid::GtidSet;
use crate::source::mysql::schema::statement::Statement;
use crate::source::mysql::session::Shared;
use crate::source::mysql::wire::Error;

#[derive(Default)]
pub struct Lookahead {
    /// It knows the log from the reader's position up to here.
    through: u64,
    /// Where the last statement about each table ends.
    last_ddl: HashMap<TableName, u64>,
    /// Of the transactions that start at `gtids_from` or later.
    pub gtids: GtidSet,
    gtids_from: Option<u64>,
}

impl Lookahead {
    pub fn noting_gtids_from(position: u64) -> Self {
        Self { gtids_from: Some(position), ..Self::default() }
    }

    /// Where the last known statement about the table ends, if that is after `position`.
    pub fn changes_after(&self, table: &TableName, position: u64) -> Option<u64> {
        self.last_ddl.get(table).copied().filter(|&end| end > position)
    }

    /// Reads what it has not seen, from `position`, which is between two transactions, to where the log ends now.
    pub async fn catch_up(&mut self, shared: &Shared, position: u64) -> Result<(), Fault> {
        self.last_ddl.retain(|_, end| *end > position);
        let (from, mut connection) = (self.through.max(position), shared.pool.connect().await?);
        let end = shared.log_end(&mut connection).await?;
        if from >= end {
            return Ok(());
        }
        let mut dump = Dump::open(connection, &shared.server, Request::Rest(from), &shared.numbering, None).await?;
        while dump.position() < end {
            match dump.next()? {
                Some((event, _)) if event.kind == kind::PAYLOAD => {
                    // The only DDL that is ever compressed is CREATE TABLE … SELECT, which follows its BEGIN.
                    let mut payload = Payload::open(&event).map_err(Error::from)?;
                    while let Some(inner) =
                        payload.next().map_err(Error::from)?.filter(|inner| inner.kind == kind::QUERY)
                    {
                        self.note(shared, &inner).await?;
                    }
                }
                Some((event, _)) => self.note(shared, &event).await?,
                None => {
                    if dump.has_ended {
                        break;
                    }
                    let filled = tokio::time::timeout(SILENCE_LIMIT, dump.fill()).await;
                    filled.map_err(|_| Fault::transient("the server stopped sending its binlog"))??;
                }
            }
        }
        if dump.position() < end {
            return Err(Fault::transient("the server sent less of its binlog than it has written"));
        }
        self.through = end;
        Ok(())
    }

    async fn note(&mut self, shared: &Shared, event: &Event<'_>) -> Result<(), Fault> {
        if kind::OPENINGS.contains(&event.kind) && self.gtids_from.is_some_and(|from| event.start >= from) {
            Opening::parse(event).map_err(Error::from)?.gtid.inspect(|gtid| self.gtids.add(gtid));
        } else if kind::STATEMENTS.contains(&event.kind) && !event.body.ends_with(b"\0BEGIN") {
            let query = Query::parse(event).map_err(Error::from)?;
            let circumstances = query.circumstances(&shared.server).map_err(Error::from)?;
            let text = shared.charset(circumstances.client_charset).await?.statement(&query.text);
            if let Statement::Ddl(ddl) = Statement::parse(&text, &circumstances.dialect) {
                self.last_ddl.extend(ddl.subjects(&circumstances.dialect).into_iter().map(|table| (table, event.end)));
            }
        }
        Ok(())
    }
}
