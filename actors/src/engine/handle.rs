//! What an operator can ask of one source.

use std::sync::Arc;

use crate::chain::{Chain, Slot};
use crate::model::TableName;
use crate::publisher::{Queue, Release};
use crate::recovery::{self, Decision, SnapshotRequest};
use crate::source::{PastGap, Selection};
use crate::status::{HoldKind, Phase};
use crate::store::{Key, Kind};
use crate::supervisor::Supervision;
use crate::{Fault, FaultKind, GapPolicy, SourceSpec, assembler};

/// Why a command was not carried out.
#[derive(Debug)]
pub struct Refusal(pub String);

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self(fault.message)
    }
}

#[derive(Clone)]
pub struct SourceHandle {
    pub(super) supervision: Arc<Supervision>,
    pub(super) slot: Arc<Slot>,
}

impl SourceHandle {
    pub fn name(&self) -> &str {
        &self.slot.name
    }

    pub(super) fn spec(&self) -> Arc<SourceSpec> {
        self.slot.spec.get()
    }

    pub(super) fn chain(&self) -> Option<Arc<Chain>> {
        self.slot.chain.lock().clone()
    }

    pub(super) fn running(&self) -> Result<Arc<Chain>, Refusal> {
        self.chain().ok_or_else(|| Refusal(format!("the source {} is not running; its status says why", self.name())))
    }

    /// Whether all that was committed before it connected, and every snapshot, is delivered or held.
    pub fn has_caught_up(&self) -> bool {
        let Some(chain) = self.chain() else { return false };
        let Some(end) = chain.spec.source.backlog_end(chain.log_end_at_start) else { return false };
        let figures = chain.live.lock();
        let is_stuck = |sink: usize, queue: &Queue| matches!(queue, Queue::Held(table) if figures.holds.contains_key(&(sink, table.clone())));
        figures.read >= end
            && figures.snapshots.is_empty()
            && chain.sinks.iter().enumerate().all(|(index, sink)| {
                sink.ledger.position().commit >= end
                    && !sink.ledger.has_synthetic()
                    // Its first probe may find a gap.
                    && (sink.answered_after.lock().is_some() || sink.unreachable.load(std::sync::atomic::Ordering::Relaxed))
                    && sink.spool.totals().keys().all(|queue| is_stuck(index, queue))
            })
    }

    /// Snapshots the tables, or all if none is named, for one sink or all. Returns the tables.
    pub async fn snapshot(
        &self,
        tables: &[String],
        filter: Option<String>,
        sink: Option<&str>,
        truncate: bool,
    ) -> Result<Vec<TableName>, Refusal> {
        if truncate && filter.is_some() {
            return Err(Refusal(
                "a truncate would also void the rows that the condition leaves out. Use only one".into(),
            ));
        }
        let chain = self.running()?;
        if let Some(reason) = chain.spec.source.refuses_snapshots() {
            return Err(Refusal(reason.into()));
        }
        let captured = chain.live.lock().tables.clone();
        let find = |name: &String| find_table(&captured, name, "captured");
        let tables =
            if tables.is_empty() { captured.clone() } else { tables.iter().map(find).collect::<Result<_, _>>()? };
        let selections: Vec<_> =
            tables.iter().map(|table| Selection { table: table.clone(), filter: filter.clone(), part: None }).collect();
        // A condition that cannot work is refused now, rather than stored and retried for ever.
        for selection in selections.iter().filter(|_| filter.is_some()) {
            if chain.tables.plan(selection, None).await?.is_some_and(|plan| plan.table().key.is_empty()) {
                return Err(Refusal(format!(
                    "{} has no key, so some of its rows cannot be sent again without doubling them. Snapshot all of it",
                    selection.table
                )));
            }
        }
        chain.snapshot(SnapshotRequest { selections, sinks: self.sinks(&chain, sink)?, truncate }).await?;
        Ok(tables)
    }

    /// Tries held tables again, having skipped some events if `release` says so. Returns what it released.
    pub fn release(
        &self,
        table: Option<&str>,
        sink: Option<&str>,
        mut release: Release,
    ) -> Result<Vec<(String, TableName)>, Refusal> {
        let chain = self.running()?;
        let sinks = self.sinks(&chain, sink)?;
        let mut holds = chain.live.lock().holds.clone();
        holds.retain(|(sink, _), _| sinks.contains(sink));
        if let Some(name) = table {
            let table = find_table(&holds.keys().map(|(_, table)| table.clone()).collect::<Vec<_>>(), name, "held")?;
            holds.retain(|(_, held), _| *held == table);
        }
        if let Some(((_, table), hold)) =
            holds.iter().find(|(_, hold)| release.skip > 0 && hold.kind != HoldKind::Undeliverable)
        {
            return Err(Refusal(format!("skipping would not help {table}, which is held because {}", hold.cause)));
        }
        release.tables = holds.into_keys().map(|(sink, table)| (chain.spec.sinks[sink].name.clone(), table)).collect();
        let released = release.tables.clone();
        chain.assembler.send(assembler::Message::Release(release));
        Ok(released)
    }

    /// Settles the gap that halted the source, or else its tables' gaps. Returns those tables.
    pub async fn recover(
        &self,
        action: GapPolicy,
        from: Option<&str>,
        table: Option<&str>,
    ) -> Result<Vec<TableName>, Refusal> {
        let from = from.map(|text| self.spec().source.parse_position(text)).transpose()?;
        if let (Phase::Halted, _, Some(Fault { kind: FaultKind::Gap, .. })) = self.supervision.state() {
            if table.is_some() {
                return Err(Refusal("the gap is in the whole log, so it cannot be settled for one table".into()));
            }
            *self.slot.decision.lock() = Some(Decision { action, from: from.map_or(PastGap::Earliest, PastGap::At) });
            self.supervision.restart();
            // A command that has halted the source again must not report success.
            let halt = self.outcome_of_restart().await.err().filter(|fault| !fault.is_transient());
            return halt.map_or(Ok(Vec::new()), |fault| Err(fault.into()));
        }
        let chain = self.running()?;
        if table.is_none() && from.is_none() && crate::witness::recover(&chain, action).await? {
            return Ok(Vec::new());
        }
        let mut tables: Vec<_> = chain.live.lock().table_gaps.keys().cloned().collect();
        if let Some(name) = table {
            tables = vec![find_table(&tables, name, "waiting at a gap")?];
        }
        if tables.is_empty() {
            return Err(Refusal(format!("the source {} has no gap to recover from", self.name())));
        }
        if from.is_some() {
            return Err(Refusal("a position settles a gap in the whole log, and this one is in single tables".into()));
        }
        let message = |owner, reply| recovery::Message::SettleGaps(owner, tables.clone(), action, reply);
        let duties = chain.ask_coordinator(message).await?;
        chain.live.lock().table_gaps = duties.table_gaps;
        chain.release_everywhere(&tables);
        chain.start_snapshots(duties.snapshots).await?;
        Ok(tables)
    }

    /// The records of up to `limit` events that were skipped.
    pub async fn skipped(&self, limit: usize) -> Result<Vec<serde_json::Value>, Fault> {
        let key = Key::new(self.name(), Kind::Skipped);
        self.slot.store.run(move |store| store.scan_from(&key, &key).take(limit).collect()).await
    }

    pub(super) fn sinks(&self, chain: &Chain, name: Option<&str>) -> Result<Vec<usize>, Refusal> {
        let sinks = &chain.spec.sinks;
        let chosen: Vec<_> =
            (0..sinks.len()).filter(|&sink| name.is_none_or(|name| sinks[sink].name == name)).collect();
        if chosen.is_empty() {
            let names: Vec<_> = sinks.iter().map(|sink| sink.name.as_str()).collect();
            return Err(Refusal(format!("the source {} has no such sink; it has {}", self.name(), names.join(", "))));
        }
        Ok(chosen)
    }
}

/// By its full name, or by its bare name where that is not ambiguous.
pub(super) fn find_table(tables: &[TableName], name: &str, kind: &str) -> Result<TableName, Refusal> {
    let mut found: Vec<_> = tables.iter().filter(|table| table.to_string() == name).collect();
    if found.is_empty() {
        found = tables.iter().filter(|table| table.name == name).collect();
    }
    match found[..] {
        [] => Err(Refusal(format!(
            "no table named {name} is {kind}. `wakeline status` and `wakeline schema list` name the tables"
        ))),
        [first, ..] if found.iter().all(|table| *table == first) => Ok(first.clone()),
        _ => Err(Refusal(format!("more than one table is named {name}. Write it as schema.table"))),
    }
}
