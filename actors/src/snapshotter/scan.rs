//! Reads a plan from end to end, for a caller that looks at the rows and sends none.

use std::time::Duration;

use tokio::time::Instant;

use super::Job;
use super::chunks::next_length;
use crate::Fault;
use crate::model::{Batch, Operation};
use crate::source::{Chunk, Plan, Selection};

/// Shows `visit` the rows as snapshot events, with how far it has come, at up to `rate` rows a second. Each chunk has a
/// view of its own, so a row that changes meanwhile may come twice or not at all.
///
/// False if it had to stop, because the table changed or a statement waited for its lock.
pub async fn scan(
    plan: &dyn Plan,
    rate: Option<u64>,
    mut visit: impl FnMut(&Batch, f64) -> Result<(), Fault>,
) -> Result<bool, Fault> {
    let mut job = Job::new(0, Selection::whole(&plan.table().name), false);
    job.lay_out(plan.parts());
    let mut length = if rate.is_some() { 1 } else { 64 };
    loop {
        job.follow(plan);
        let Some((part, units)) = job.unread().next() else { return Ok(true) };
        let (part, units, began) = (part.clone(), units.start..units.end.min(units.start + length), Instant::now());
        let Some(Chunk { after, mut rows, obstructs, .. }) = plan.open(&part, units.clone()).await? else {
            return Ok(false);
        };
        let reading = async {
            let (mut batch, mut row_ids, mut has_more, mut count, mut bytes) = (Batch::default(), vec![], true, 0, 0);
            while has_more {
                has_more = rows.next(&mut batch, &mut row_ids).await?;
                (count, bytes) = (count + row_ids.len() as u64, bytes + batch.bytes() as u64);
                batch.push_synthetic(plan.table(), Operation::Snapshot, after, 0, row_ids.drain(..).map(Some));
                batch.transactions[0].place = plan.place(after);
                visit(&batch.take(), job.done())?;
                tokio::task::yield_now().await;
            }
            Ok::<_, Fault>((count, bytes))
        };
        let (count, bytes) = tokio::select! {
            size = reading => size?,
            () = obstructs => return Ok(false),
        };
        drop(rows);
        job.mark_read(&part, &units, count);
        length = next_length(length, length, count, bytes, rate);
        if let Some(rate) = rate {
            tokio::time::sleep_until(began + Duration::from_secs_f64(count as f64 / rate as f64)).await;
        }
    }
}
