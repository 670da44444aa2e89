//! Decides when `tail` is done. Nobody can send it a command, so it stops where the service would wait for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wakeline_actors::source::Source;
use wakeline_actors::status::{HeldReport, HoldKind, Phase, SourceReport};
use wakeline_actors::{Fault, FaultKind, Release, SourceHandle};

use super::fence::Fence;
use super::{Flags, voice};
use crate::sink::stdout;

const POLL: Duration = Duration::from_millis(20);
/// How long `--once` bears with a fault that may pass.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Watch<'a> {
    flags: &'a Flags,
    handle: SourceHandle,
    source: Arc<dyn Source>,
    fence: Arc<Fence>,
    pub has_streamed: bool,
    /// When things last went well, and how many events had been delivered by then.
    last_progress: (Instant, u64),
}

impl<'a> Watch<'a> {
    pub fn new(flags: &'a Flags, handle: SourceHandle, source: Arc<dyn Source>, fence: Arc<Fence>) -> Self {
        Self { flags, handle, source, fence, has_streamed: false, last_progress: (Instant::now(), 0) }
    }

    /// Returns once the fence has been reached, or nobody reads stdout.
    pub async fn until_done(&mut self) -> Result<(), String> {
        loop {
            if self.flags.writes_stdout() && stdout::is_abandoned() {
                return Ok(());
            }
            let (has_caught_up, report) = (self.handle.has_caught_up(), self.handle.report());
            self.judge(&report)?;
            let is_drained = report.flow.held.is_empty() && report.flow.sinks.iter().all(|it| it.spooled_events == 0);
            if self.flags.once && has_caught_up && is_drained {
                self.fence.close();
            }
            let end = self.fence.end().map(|end| self.source.show_position(end));
            let has_arrived = |end: &String| is_drained && report.flow.sinks.iter().all(|sink| sink.position == *end);
            if end.as_ref().is_some_and(has_arrived) && report.flow.read_position == end {
                return self.fence.truncated().map_or(Ok(()), |table| {
                    Err(format!(
                        "{table} was truncated, which the feldera format cannot say. Empty it downstream, and go on with \
                         --skip-operations truncate"
                    ))
                });
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn judge(&mut self, report: &SourceReport) -> Result<(), String> {
        if let Some(position) = report.flow.read_position.as_ref().filter(|_| !self.has_streamed) {
            voice::streaming(report.flow.tables, position);
            self.has_streamed = true;
        }
        let error = report.error.as_ref().map(|error| &error.fault);
        if let Some(error) = error.filter(|_| report.state == Phase::Halted || !self.has_streamed) {
            return Err(explain(error));
        }
        // A table that is passed over, or a large value that may not be read, has had its warning.
        let is_borne = |it: &Fault| it.message.contains(" is not captured: ") || it.message.starts_with("fetching ");
        let mut problems = report
            .problems
            .iter()
            .map(|problem| &problem.fault)
            .filter(|problem| problem.is_transient() || !is_borne(problem));
        if let Some(lasting) = problems.clone().find(|problem| !problem.is_transient()) {
            return Err(explain(lasting));
        }
        report.flow.held.iter().try_for_each(|held| self.pass(held))?;

        let delivered = report.flow.sinks.iter().map(|sink| sink.delivered_events).sum();
        match error.filter(|_| report.state != Phase::Running).or(problems.next()) {
            Some(trouble) if self.flags.once && delivered == self.last_progress.1 => {
                if self.last_progress.0.elapsed() > PATIENCE {
                    return Err(explain(trouble));
                }
            }
            _ => self.last_progress = (Instant::now(), delivered),
        }
        Ok(())
    }

    fn pass(&self, HeldReport { sink, table, hold, .. }: &HeldReport) -> Result<(), String> {
        if self.flags.skip_undeliverable && hold.kind == HoldKind::Undeliverable {
            // It fails only if the hold has just ended.
            let _ = self.handle.release(Some(table), Some(sink), Release { skip: u64::MAX, ..Release::default() });
            return Ok(());
        }
        let key = hold.key.as_ref().map(|key| format!(" ({key})")).unwrap_or_default();
        let names_flag = hold.kind != HoldKind::Undeliverable || hold.cause.contains("`wakeline skip`");
        let flag = if names_flag { "" } else { ". Or lose the event, with --skip-undeliverable" };
        Err(format!("cannot send a change of {table}{key} to {sink}: {}{flag}", hold.cause))
    }
}

fn explain(fault: &Fault) -> String {
    match fault.kind {
        FaultKind::Gap => format!("{fault}. To begin anew from the tables' rows, add --snapshot --on-gap resnapshot"),
        _ => fault.message.clone(),
    }
}
