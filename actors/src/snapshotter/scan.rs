//! Reads a plan from end to end, for a caller that looks at the rows and sends none.

use tokio::time::Instant;

use super::Job;
use super::reading::read_rows;
use crate::Fault;
use crate::model::Batch;
use crate::source::{Plan, Selection};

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
        let Some(chunk) = plan.open(&part, units.clone()).await? else { return Ok(false) };
        let Some(size) = read_rows(plan, chunk, None, |batch| visit(&batch, job.done())).await? else {
            return Ok(false);
        };
        job.mark_read(&part, &units, size.rows);
        length = size.next_length(length, length, rate);
        if let Some(rate) = rate {
            tokio::time::sleep_until(began + size.time_at(rate)).await;
        }
    }
}
