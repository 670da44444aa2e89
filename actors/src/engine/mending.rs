//! What it takes to compare a sink with a table, and to mend it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::handle::find_table;
use super::{Refusal, SourceHandle};
use crate::chain::Chain;
use crate::model::{Operation, TableName};
use crate::publisher::Queue;
use crate::snapshotter::{self, Removal};
use crate::source::Selection;
use crate::status::Phase;

const POLL: Duration = Duration::from_millis(20);

impl SourceHandle {
    /// Returns once the sink has every change to the table that is committed now, and every snapshot of it.
    pub async fn await_delivery(&self, table: &str, sink: &str, patience: Duration) -> Result<TableName, Refusal> {
        let waiting = async {
            loop {
                match self.chain() {
                    Some(chain) if let Some(table) = self.await_in(&chain, table, sink).await? => return Ok(table),
                    None if matches!(self.phase(), Phase::Halted | Phase::Stopped) => drop(self.running()?),
                    _ => tokio::time::sleep(POLL).await,
                }
            }
        };
        let late = || Refusal(format!("the sink {sink} has not caught up in {patience:?}; `wakeline status` says why"));
        tokio::time::timeout(patience, waiting).await.map_err(|_| late())?
    }

    /// `None` if the chain ends first.
    async fn await_in(&self, chain: &Arc<Chain>, table: &str, sink: &str) -> Result<Option<TableName>, Refusal> {
        let table = find_table(&chain.live.lock().tables, table, "captured")?;
        let (index, end) = (self.sinks(chain, Some(sink))?[0], chain.tables.log_end().await?);
        let state = &chain.sinks[index];
        // A snapshot's rows do not move the cursor. They have all entered the stream at or before this position.
        let mut snapshots_end = None;
        while self.chain().is_some_and(|current| Arc::ptr_eq(&current, chain)) {
            // Read first, since a change may start a snapshot or be spooled just before the cursor passes it.
            let (position, has_synthetic) = (state.ledger.position().commit, state.ledger.has_synthetic());
            let (is_reading, read) = {
                let figures = chain.live.lock();
                if let Some(hold) = figures.holds.get(&(index, table.clone())) {
                    return Err(Refusal(format!("the sink {sink} holds {table}: {}", hold.cause)));
                }
                let mut snapshots = figures.snapshots.iter().filter(|((name, _), _)| *name == table);
                (snapshots.any(|(_, report)| report.sinks.iter().any(|name| name == sink)), figures.read)
            };
            if chain.lasting.paused.load(Relaxed) {
                return Err(Refusal(format!("the source {} is paused", self.name())));
            }
            if let Some(mark) = snapshots_end.filter(|_| !is_reading) {
                let is_clear = |queue: &Queue, floor: u64| match queue {
                    Queue::Held(other) | Queue::Backlog(Some(other)) if *other != table => true,
                    _ => floor > end.max(mark),
                };
                let is_spooled =
                    !state.spool.totals().iter().all(|(queue, totals)| is_clear(queue, totals.first.floor));
                if position >= end && (position > mark || !has_synthetic) && !is_spooled {
                    return Ok(Some(table));
                }
            }
            snapshots_end = snapshots_end.or(Some(read)).filter(|_| !is_reading);
            tokio::time::sleep(POLL).await;
        }
        Ok(None)
    }

    /// For each key, given as cells, sends the sink its row, or a delete if it has none. The deletes have entered the
    /// stream when it returns, and the rows follow as a snapshot.
    pub async fn repair(&self, table: &str, sink: &str, keys: Vec<Vec<String>>) -> Result<TableName, Refusal> {
        let chain = self.running()?;
        if let Some(reason) = chain.spec.source.refuses_snapshots() {
            return Err(Refusal(reason.into()));
        }
        let name = find_table(&chain.live.lock().tables, table, "captured")?;
        let (sinks, mut selection) = (self.sinks(&chain, Some(sink))?, Selection::whole(&name));
        let plan = chain.tables.plan(&selection, None).await?;
        let table = plan.ok_or_else(|| Refusal(format!("{name} is no longer captured")))?.table().clone();
        if table.key.is_empty() || !chain.spec.view(&table).key_names().eq(table.key_names()) {
            return Err(Refusal(format!("the sinks do not know {name} by a key of its own. Snapshot all of it")));
        }
        if chain.spec.skipped(&name).iter().any(|&operation| operation != Operation::Truncate) {
            return Err(Refusal(format!("`skip_operations` keeps changes to {name} from the sinks")));
        }
        let is_whole = !keys.is_empty() && keys.iter().all(|key| key.len() == table.key.len());
        let filter = is_whole.then(|| chain.tables.condition(&table, &keys)).flatten().ok_or_else(|| {
            let columns = table.key_names().collect::<Vec<_>>().join(", ");
            Refusal(format!("give one or more keys, each with the values of ({columns}) as the database prints them"))
        })?;
        selection.filter = Some(filter.clone());
        let removal = Removal { selection, table, keys: keys.into_iter().collect(), sinks };
        chain.snapshotter.ask(|reply| snapshotter::Message::Remove(removal, reply)).await??;
        self.snapshot(&[name.to_string()], Some(filter), Some(sink), false).await?;
        Ok(name)
    }
}
