//! Turns what the source reports into snapshots to take and gaps to announce.
//!
//! The source's memo is stored in the same write as those duties. So either a gap and its consequences are both on
//! record, or neither is and the source finds the gap again.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{TableName, unique_id};
use crate::snapshotter::Job;
use crate::source::{CapturedTable, Selection, Survey};
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, GapPolicy, SourceSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub id: u64,
    pub table: Option<TableName>,
    pub reason: String,
    pub action: GapPolicy,
}

/// Logs and counts a gap.
pub(crate) fn report_gap(source: &str, sink: Option<&str>, table: Option<&TableName>, reason: &str, action: GapPolicy) {
    tracing::warn!(source, sink, table = table.map(ToString::to_string), ?action, "gap: {reason}");
    metrics::counter!("wakeline_gaps_total", "source" => source.to_owned()).increment(1);
}

/// A duty and the sinks that it is owed to. It is stored once for each, because each finishes it in its own time.
pub(crate) struct Addressed<T> {
    pub duty: T,
    pub sinks: Vec<usize>,
}

impl<T: Serialize> Addressed<T> {
    pub fn key(spec: &SourceSpec, kind: Kind, sink: usize, id: u64) -> Key {
        Key::new(&spec.name, kind).text(&spec.sinks[sink].name).number(id)
    }

    fn record(&self, spec: &SourceSpec, kind: Kind, id: u64, writes: &mut Writes) {
        self.sinks.iter().for_each(|&sink| writes.put(Self::key(spec, kind, sink, id), &self.duty));
    }
}

#[derive(Default)]
pub(crate) struct Duties {
    pub snapshots: Vec<Addressed<Job>>,
    pub announcements: Vec<Addressed<Announcement>>,
    /// Every table that waits for `recover`, with the reason.
    pub table_gaps: BTreeMap<TableName, String>,
}

pub(super) struct Planner<'a> {
    store: &'a Store,
    spec: &'a SourceSpec,
    pub writes: Writes,
    duties: Duties,
}

impl<'a> Planner<'a> {
    pub fn new(store: &'a Store, spec: &'a SourceSpec) -> Result<Self, Fault> {
        let table_gaps = store.scan(&Key::new(&spec.name, Kind::TableGap))?.into_iter().collect();
        Ok(Self { store, spec, writes: Writes::default(), duties: Duties { table_gaps, ..Duties::default() } })
    }

    pub fn commit(self) -> Result<Duties, Fault> {
        self.store.write(self.writes, Durability::Synced)?;
        Ok(self.duties)
    }

    pub fn load_unfinished(&mut self) -> Result<(), Fault> {
        self.duties.snapshots = self.load(Kind::Snapshot)?;
        self.duties.announcements = self.load(Kind::Announcement)?;
        Ok(())
    }

    /// Sinks that have come equally far share the duty again.
    fn load<T: DeserializeOwned + PartialEq>(&self, kind: Kind) -> Result<Vec<Addressed<T>>, Fault> {
        let mut duties: Vec<Addressed<T>> = Vec::new();
        for (index, sink) in self.spec.sinks.iter().enumerate() {
            let of_earlier_sinks = duties.len();
            for duty in self.store.scan(&Key::new(&self.spec.name, kind).text(&sink.name))? {
                match duties[..of_earlier_sinks].iter_mut().find(|known| known.duty == duty) {
                    Some(known) => known.sinks.push(index),
                    None => duties.push(Addressed { duty, sinks: vec![index] }),
                }
            }
        }
        Ok(duties)
    }

    /// `log_gap` is what was decided about a gap in the whole log, if the survey follows one.
    pub fn survey(&mut self, survey: &Survey, log_gap: Option<GapPolicy>, born: &[TableName]) -> Result<(), Fault> {
        let resnapshot_all = log_gap == Some(GapPolicy::Resnapshot);
        self.writes.put(Key::new(&self.spec.name, Kind::Memo), &survey.memo);
        for table in &survey.tables {
            let (new_to, replaced) = self.learn(table)?;
            let has_gap = survey.gaps.iter().any(|(name, _)| *name == table.name);
            // After a gap in the whole log, every table of another server would look replaced.
            let is_settled =
                (replaced && log_gap.is_some()) || (has_gap && self.spec.tuning().on_gap == GapPolicy::Resnapshot);
            let is_settled = is_settled || (!replaced && born.contains(&table.name));
            if resnapshot_all {
                self.settle_table_gap(&table.name, GapPolicy::Resnapshot);
            } else if !new_to.is_empty() && !is_settled && (self.spec.initial_snapshot || table.missed_changes) {
                self.snapshot(Selection::whole(&table.name), replaced, new_to);
            }
        }
        for (table, reason) in survey.gaps.iter().filter(|_| !resnapshot_all) {
            self.announce(Some(table), reason, self.spec.tuning().on_gap);
            if self.spec.tuning().on_gap == GapPolicy::Halt {
                self.writes.put(self.gap_key(table), &(table, reason));
                self.duties.table_gaps.insert(table.clone(), reason.clone());
            } else {
                self.settle_table_gap(table, self.spec.tuning().on_gap);
            }
        }
        for (table, part) in &survey.refills {
            self.snapshot(Selection { part: Some(part.clone()), ..Selection::whole(table) }, false, self.all_sinks());
        }
        Ok(())
    }

    /// Returns the sinks that the table is new to, and whether any of them holds rows of a namesake.
    fn learn(&mut self, table: &CapturedTable) -> Result<(Vec<usize>, bool), Fault> {
        let (mut new_to, mut replaced) = (Vec::new(), false);
        for (index, sink) in self.spec.sinks.iter().enumerate() {
            let key = Key::new(&self.spec.name, Kind::KnownTable).text(&sink.name).table(&table.name);
            let known: Option<String> = self.store.get(&key)?;
            if known.as_ref() != Some(&table.identity) {
                self.writes.put(key, &table.identity);
                new_to.push(index);
                replaced |= known.is_some();
            }
        }
        Ok((new_to, replaced))
    }

    pub fn settle_table_gap(&mut self, table: &TableName, action: GapPolicy) {
        self.writes.delete(self.gap_key(table));
        self.duties.table_gaps.remove(table);
        if action == GapPolicy::Resnapshot {
            // Only a truncate can remove the rows that were deleted during the gap.
            self.snapshot(Selection::whole(table), true, self.all_sinks());
        }
    }

    pub fn snapshot(&mut self, selection: Selection, truncate: bool, sinks: Vec<usize>) {
        if selection == Selection::whole(&selection.table) && sinks.len() == self.spec.sinks.len() {
            self.writes.delete(Key::new(&self.spec.name, Kind::StaleRows).table(&selection.table));
        }
        let job = Addressed { duty: Job::new(unique_id(), selection, truncate), sinks };
        job.record(self.spec, Kind::Snapshot, job.duty.id, &mut self.writes);
        self.duties.snapshots.push(job);
    }

    pub fn announce(&mut self, table: Option<&TableName>, reason: &str, action: GapPolicy) {
        report_gap(&self.spec.name, None, table, reason, action);
        let duty = Announcement { id: unique_id(), table: table.cloned(), reason: reason.to_owned(), action };
        let announcement = Addressed { duty, sinks: self.all_sinks() };
        announcement.record(self.spec, Kind::Announcement, announcement.duty.id, &mut self.writes);
        self.duties.announcements.push(announcement);
    }

    fn all_sinks(&self) -> Vec<usize> {
        (0..self.spec.sinks.len()).collect()
    }

    fn gap_key(&self, table: &TableName) -> Key {
        Key::new(&self.spec.name, Kind::TableGap).table(table)
    }
}
