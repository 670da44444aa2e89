//! Completes updates whose large values the log left out, a bounded piece of a batch at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use tokio::time::Instant;

use crate::Fault;
use crate::chain::Chain;
use crate::model::{Batch, Cell};
use crate::source::Fetched;

const PIECE_BYTES: usize = 1 << 20;
const MAX_ROWS: usize = 1000;
const PROBLEM: &str = "fetching unchanged values";

/// The changes within `range` that must be completed. An insert can be one: a row filter turns an update into it.
pub(super) fn incomplete(chain: &Chain, batch: &Batch, range: Range<usize>) -> Vec<usize> {
    let mut wanted = BTreeMap::new();
    let lacks_values = |&index: &usize| {
        let (event, table) = (batch.event(index), batch.event(index).table());
        // A snapshot leaves a row to its event, so while one is under way every event must be whole.
        let is_wanted = || chain.spec.fetch_unchanged || chain.live.lock().is_snapshotting(&table.name);
        event.after().is_some_and(|row| row.absent_columns().next().is_some())
            && !table.key.is_empty()
            && *wanted.entry(event.change.table).or_insert_with(is_wanted)
    };
    range.filter(lacks_values).take(MAX_ROWS + 1).collect()
}

pub(super) struct Fetcher {
    /// How many rows to ask for next, going by the size of the last ones.
    rows: usize,
    waiting_since: Option<Instant>,
}

impl Default for Fetcher {
    fn default() -> Self {
        Self { rows: 16, waiting_since: None }
    }
}

impl Fetcher {
    /// A completed copy of the start of `range`, or `None` if the source cannot give the values yet.
    pub async fn piece(
        &mut self,
        chain: &Chain,
        batch: &Batch,
        range: Range<usize>,
        incomplete: &[usize],
    ) -> Result<Option<Batch>, Fault> {
        let mut end = incomplete.get(self.rows).copied().unwrap_or(range.end);
        let mut by_table = BTreeMap::<u32, Vec<usize>>::new();
        for &index in incomplete.iter().take(self.rows) {
            by_table.entry(batch.changes[index].table).or_default().push(index);
        }
        let mut tables: Vec<_> = by_table.into_values().collect();
        // The first update's table goes first, so that the piece is never empty.
        tables.sort();

        let (began, mut fetched, mut bytes) = (Instant::now(), Vec::new(), 0);
        for indexes in tables {
            if bytes >= PIECE_BYTES || (!fetched.is_empty() && began.elapsed().as_secs() > 0) {
                end = end.min(indexes[0]);
                break;
            }
            let events: Vec<_> = indexes.iter().map(|&index| batch.event(index)).collect();
            let subject = format!("{PROBLEM} of {}", events[0].table().name);
            match chain.tables.fetch(&events, PIECE_BYTES).await? {
                Fetched::Denied(remedy) => chain.live.problem(&subject, Some(Fault::definite(remedy))),
                Fetched::Rows(rows) => {
                    chain.live.problem(&subject, None);
                    end = end.min(indexes.get(rows.len()).copied().unwrap_or(end));
                    bytes += rows.iter().flatten().flat_map(|(_, value)| value).map(Vec::len).sum::<usize>();
                    fetched.extend(indexes.into_iter().zip(rows));
                }
                Fetched::NotYet(reason) => {
                    if self.waiting_since.get_or_insert(began).elapsed() > chain.spec.tuning().blocked_after {
                        chain.live.problem(PROBLEM, Some(Fault::transient(reason)));
                    }
                    // It may have run out of time.
                    self.rows = self.rows.div_ceil(2);
                    return Ok(None);
                }
            }
        }
        if self.waiting_since.take().is_some() {
            chain.live.problem(PROBLEM, None);
        }
        if !fetched.is_empty() {
            self.rows = (fetched.len() * PIECE_BYTES / bytes.max(1)).clamp(1, MAX_ROWS);
        }

        let mut piece = batch.select(range.start..end);
        for (index, values) in fetched.into_iter().filter(|(index, _)| *index < end) {
            let row = piece.changes[index - range.start].after.expect("only a new row is completed");
            for (column, value) in values {
                piece.set_fetched(row, column, value.as_deref().map_or(Cell::Null, Cell::Value));
            }
        }
        Ok(Some(piece))
    }
}
