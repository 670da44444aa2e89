//! Sends a delete for each of some keys that the table does not have.
//!
//! It uses a window as a chunk does. The keys are looked up once all that went before the window is visible, and the
//! deletes enter after every transaction that the look-up could have seen. A key that any transaction has touched in
//! between is left out. So a delete goes only for a key that has no row at its very place in the stream.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Desk, scan};
use crate::Fault;
use crate::assembler::{Attempt, Message, Step};
use crate::model::{Batch, Cell, Row, Table};
use crate::source::Selection;

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Removal {
    /// Its filter finds the rows that have these keys.
    pub selection: Selection,
    pub table: Arc<Table>,
    pub keys: BTreeSet<Vec<String>>,
    pub sinks: Vec<usize>,
}

impl Removal {
    pub(super) async fn carry_out(self, desk: &Desk) -> Result<(), Fault> {
        let attempt = Attempt::new(&self.selection.table, self.sinks.clone());
        let outcome = tokio::time::timeout(PATIENCE, self.in_window(desk, &attempt)).await.unwrap_or_else(|_| {
            Err(Fault::transient("the log has not caught up, or a transaction that wrote to the table is still open"))
        });
        // Whatever has not entered by now never does.
        attempt.broken.store(true, Relaxed);
        drop(desk.chain.assembler.ask(|reply| Message::Snapshot(attempt, 0, Step::Close(reply))));
        outcome
    }

    async fn in_window(mut self, desk: &Desk, attempt: &Arc<Attempt>) -> Result<(), Fault> {
        let (chain, message) = (&desk.chain, |after, step| Message::Snapshot(attempt.clone(), after, step));
        let changed =
            || Fault::transient("the table was altered, truncated or written to in bulk meanwhile. Try again");
        let opening = chain.tables.log_end().await?;
        chain.assembler.ask(|reply| message(opening, Step::Open(None, reply))).await?;
        let settled = chain.tables.settle(&self.table.name, &|_| {}).await?;
        let _turn = desk.turn.read().await;
        let plan = chain.tables.plan(&self.selection, None).await?;
        let plan = plan.filter(|plan| plan.table().same_shape(&self.table)).ok_or_else(changed)?;
        let strike_out = |batch: &Batch, _| {
            batch.events().filter_map(|event| event.after()).for_each(|row| {
                self.keys.remove(&key_of(&self.table, row));
            });
            Ok(())
        };
        if !scan(&*plan, None, strike_out).await? || desk.draining.load(Relaxed) {
            return Err(changed());
        } else if self.keys.is_empty() {
            return Ok(());
        }
        let (after, mut batch) = (chain.tables.log_end().await?, Batch::default());
        batch.push_deletes(plan.table(), after, &self.keys);
        batch.transactions[0].place = plan.place(after);
        let member = desk.cohort.join().await;
        chain.assembler.send(message(after, Step::Rows(chain.snapshot_credits.fund(batch), settled)));
        chain.assembler.send(message(0, Step::Leave(member)));
        chain.assembler.ask(|reply| message(0, Step::Reach(reply))).await?;
        if attempt.broken.load(Relaxed) { Err(changed()) } else { Ok(()) }
    }
}

fn key_of(table: &Table, row: Row) -> Vec<String> {
    let text = |&column: &usize| match row.cell(column) {
        Cell::Value(value) => String::from_utf8_lossy(value).into_owned(),
        Cell::Null | Cell::Absent => String::new(),
    };
    table.key.iter().map(text).collect()
}
