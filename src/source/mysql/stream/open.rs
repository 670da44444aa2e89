//! The transaction that is being read.
//!
//! A change's position is its transaction's start, its *run* and its place in that. A run is a stretch of rows of one
//! table and operation, captured or not, so no part of a position depends on the config or on how rows were cut into
//! events. Above the run stands a hash of the GTID: should a replica have other transactions under the same serial
//! numbers, their events still get other ids.

use std::sync::Arc;

use wakeline_actors::model::{Change, Operation, Place, Table, TableName, Transaction};

use super::outbox::Outbox;
use crate::source::mysql::binlog::event::Opening;
use crate::source::mysql::mark::{Mark, Prepared, offset_of};

#[derive(Default)]
pub struct Open {
    pub opening: Opening,
    server: u32,
    pub session: Option<u32>,
    /// Made for its first captured change, with the upper half of its changes' offsets.
    pub transaction: Option<(Transaction, u64)>,
    pub run: u32,
    pub run_of: Option<(u32, Operation)>,
    pub index: u32,
    /// Each with the first run after it.
    pub savepoints: Vec<(String, u32)>,
    pub xa: Option<Prepared>,
    pub gaps: Vec<(TableName, String)>,
    /// It changed what the notebook holds.
    pub leaves_notes: bool,
}

impl Open {
    pub fn new(opening: Opening, server: u32) -> Self {
        Self { opening, server, ..Self::default() }
    }

    pub fn end_run(&mut self) {
        self.run += u32::from(self.run_of.take().is_some());
        self.index = 0;
    }

    pub fn lose(&mut self, table: &TableName, reason: &str) {
        if self.gaps.iter().all(|(lost, _)| lost != table) {
            self.gaps.push((table.clone(), reason.to_owned()));
        }
    }

    #[inline]
    pub fn transaction(&mut self, mark: &Mark, file: &Arc<str>) -> &(Transaction, u64) {
        self.transaction.get_or_insert_with(|| {
            let global_id = self.opening.gtid.as_ref().map(ToString::to_string);
            let hash = global_id.as_ref().map_or(0, |id| crc32fast::hash(id.as_bytes()));
            let (position, server, session) = (mark.position, self.server, self.session);
            let place = Place {
                serial: mark.serial,
                global_id,
                file: file.clone(),
                offset: offset_of(position),
                server,
                session,
            };
            let (commit_time_us, place) = (self.opening.commit_time_us, Some(Arc::new(place)));
            (
                Transaction { commit: position, id: position, commit_time_us, place, ..Default::default() },
                u64::from(hash) << 32,
            )
        })
    }

    /// The next one, without its rows.
    #[inline]
    pub fn change(
        &mut self,
        mark: &Mark,
        file: &Arc<str>,
        outbox: &mut Outbox,
        table: &Arc<Table>,
        operation: Operation,
    ) -> Change {
        let (run, index) = (self.run, self.index);
        let (transaction, upper) = self.transaction(mark, file);
        let (table, transaction) = (outbox.batch.table_index(table), outbox.batch.transaction_index(transaction));
        Change { operation, table, transaction, offset: upper | u64::from(run), index, before: None, after: None }
    }
}
