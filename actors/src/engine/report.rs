//! Puts a source's report together, and judges its health.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{SourceHandle, advice};
use crate::chain::{Chain, Halt};
use crate::model::age;
use crate::publisher::Queue;
use crate::status::{
    Condition, FlowReport, Health, HeldReport, Phase, Problem, RecentTable, SinkReport, SnapshotProgress, SourceReport,
    stale_rows_note,
};
use crate::store::{Key, Kind};
use crate::{Fault, FaultKind};

/// For how long the age of the last batch stands for the lag, when nothing waits in the sinks.
const DELAY_IS_CURRENT: Duration = Duration::from_secs(1);

impl SourceHandle {
    pub fn report(&self) -> SourceReport {
        let ((state, breaker, error), chain, name) = (self.supervision.state(), self.chain(), self.name());
        let (mut flow, mut problems) = chain.as_deref().map(|chain| (flow(chain), problems(chain))).unwrap_or_default();
        let lasting = &self.slot.lasting;
        if chain.is_none() {
            flow.sinks.clone_from(&lasting.last_sinks.lock());
        }
        lasting.meter.lock().fill_in(&mut flow, self.slot.store.room());
        let is_paused = lasting.paused.load(Relaxed);
        if is_paused {
            let command = Some(format!("wakeline resume {name}"));
            problems.insert(0, Problem { fault: Fault::definite("it was paused by `wakeline pause`"), command });
        }
        let sinks_answered =
            chain.as_ref().is_some_and(|chain| chain.sinks.iter().all(|sink| sink.answered_after.lock().is_some()));
        let is_spooling = flow.sinks.iter().any(|sink| sink.spooled_events > 0);
        let condition = match state {
            Phase::Halted | Phase::Stopped => Condition::Halted,
            Phase::Starting | Phase::Recovering => Condition::Recovering,
            Phase::Running if is_paused => Condition::Paused,
            Phase::Running if !flow.sinks.is_empty() && flow.sinks.iter().all(|sink| sink.paused_for_consumers) => {
                Condition::Paused
            }
            _ if sinks_answered && problems.is_empty() && flow.held.is_empty() && !is_spooling => Condition::Normal,
            _ => Condition::Degraded,
        };
        let health = match condition {
            Condition::Normal => Health::Healthy,
            Condition::Halted => Health::Stopped,
            _ => Health::Degraded,
        };
        let is_stuck = is_paused
            || chain
                .as_ref()
                .is_some_and(|chain| chain.live.lock().problems.values().any(|fault| !fault.is_transient()));
        let mut notes = chain.as_deref().map(notes).unwrap_or_default();
        let stale: Vec<(_, Vec<_>)> = self.slot.store.scan(&Key::new(name, Kind::StaleRows)).unwrap_or_default();
        notes.extend(stale.iter().map(|(table, columns)| stale_rows_note(name, table, columns)));
        let error = error.map(|fault| Problem {
            command: (state == Phase::Halted)
                .then(|| advice::after_halt(name, &fault, lasting.last_halt.lock().as_ref())),
            fault,
        });
        let (name, restarts) = (name.to_owned(), self.supervision.restarts());
        SourceReport { name, condition, health, state, breaker, restarts, error, problems, is_stuck, notes, flow }
    }

    /// Each table's last events, oldest first.
    pub fn recent_events(&self) -> Vec<RecentTable> {
        self.slot.lasting.recent.list(&self.spec(), &self.slot.lasting.cleared)
    }
}

/// What stays true of the sinks once the chain has ended.
pub(crate) fn parting_report(chain: &Chain) -> Vec<SinkReport> {
    let at_rest = |sink| SinkReport { events_per_second: 0.0, bytes_per_second: 0.0, consumers: Vec::new(), ..sink };
    flow(chain).sinks.into_iter().map(at_rest).collect()
}

fn notes(chain: &Chain) -> Vec<String> {
    let mut notes = chain.live.lock().notes.clone();
    for ((sink, state), tuning) in chain.spec.sinks.iter().zip(&chain.sinks).zip(&chain.spec.tuning().sinks) {
        let (lags, groups) = (state.consumers.lock(), tuning.backpressure.iter().flat_map(|limits| &limits.groups));
        for group in groups.filter(|&group| !lags.iter().any(|lag| lag.group == *group)) {
            notes.push(format!(
                "no offset of the group {group} is known in the topics of sink {}, so it has no lag",
                sink.name
            ));
        }
    }
    notes
}

fn problems(chain: &Chain) -> Vec<Problem> {
    let figures = chain.live.lock();
    let mut faults: Vec<_> = figures.problems.values().cloned().chain(chain.halting.get().map(Halt::fault)).collect();
    for (index, (sink, state)) in chain.spec.sinks.iter().zip(&chain.sinks).enumerate() {
        if state.blocked_publishers.load(Relaxed) > 0 && !state.unreachable.load(Relaxed) && !chain.holds_back(index) {
            let waited = chain.spec.tuning().blocked_after;
            faults.push(Fault::transient(format!("sink {}: changes have waited over {waited:?} for it", sink.name)));
        }
    }
    faults
        .extend(figures.refused.iter().map(|(table, why)| Fault::definite(format!("{table} is not captured: {why}"))));
    faults.extend(figures.table_gaps.iter().map(|(table, why)| Fault::gap(format!("{table} has a gap: {why}"))));
    let problem = |fault: Fault| Problem {
        command: (fault.kind == FaultKind::Gap).then(|| advice::recover(&chain.spec.name)),
        fault,
    };
    faults.into_iter().map(problem).collect()
}

fn flow(chain: &Chain) -> FlowReport {
    let max_retained_log_bytes = chain.max_retained_log();
    let (figures, show) = (chain.live.lock(), |position| chain.spec.source.show_position(position));
    let (mut sinks, mut held, mut delivered) = (Vec::new(), Vec::new(), u64::MAX);
    let delay =
        figures.delay.filter(|(_, at)| at.elapsed() < DELAY_IS_CURRENT).map_or(Duration::ZERO, |(delay, _)| delay);
    let mut lag = delay;
    let mut buffered = chain.log_credits.used() + chain.replay_credits.used() + chain.snapshot_credits.used();
    let meter = chain.lasting.meter.lock();
    for (index, (sink, state)) in chain.spec.sinks.iter().zip(&chain.sinks).enumerate() {
        let (queues, position) = (state.spool.totals(), state.ledger.position().commit);
        delivered = queues.values().map(|totals| totals.first.floor).fold(delivered.min(position), u64::min);
        buffered += state.window.used() + state.spool_credits.used();
        let spooled_since = queues.values().filter_map(|totals| totals.commit_time_us);
        if let Some(commit_time_us) = spooled_since.chain(state.ledger.oldest_commit_time_us()).min() {
            lag = lag.max(age(commit_time_us));
        }
        let (events_per_second, bytes_per_second) = meter.rates(index);
        sinks.push(SinkReport {
            name: sink.name.clone(),
            position: show(position),
            delivered_events: state.delivered_events.load(Relaxed),
            events_per_second,
            bytes_per_second,
            spooled_events: queues.values().map(|totals| totals.events).sum(),
            spooled_bytes: queues.values().map(|totals| totals.bytes).sum(),
            spool_is_only_copy: queues.values().any(|totals| totals.first.floor < figures.confirmed),
            paused_for_consumers: state.consumers_lag.load(Relaxed),
            consumers: state.consumers.lock().clone(),
        });
        for ((_, table), hold) in figures.holds.iter().filter(|((sink, _), _)| *sink == index) {
            let (events, bytes) = queues.get(&Queue::Held(table.clone())).map_or((0, 0), |it| (it.events, it.bytes));
            let (sink, table) = (sink.name.clone(), table.to_string());
            let command = advice::release(&chain.spec.name, &sink, &table, hold.kind);
            held.push(HeldReport { sink, table, hold: hold.clone(), events, bytes, command });
        }
    }
    let log_end = figures.gauge.end.max(figures.read);
    let progress = |((_, id), report): (&(_, u64), &crate::status::SnapshotReport)| SnapshotProgress {
        seconds_left: meter.snapshot_seconds_left(*id, report.done),
        report: report.clone(),
    };
    let snapshots: Vec<_> = figures.snapshots.iter().map(progress).collect();
    FlowReport {
        read_position: Some(show(figures.read)),
        confirmed_position: Some(show(figures.confirmed)),
        log_end_position: Some(show(log_end)),
        lag_bytes: chain.spec.source.distance(delivered, log_end),
        lag_seconds: lag.as_secs_f64(),
        max_retained_log_bytes,
        buffered_bytes: buffered as u64,
        open_transactions: figures.open_transactions,
        spilled_bytes: figures.spilled_bytes,
        tables: figures.tables.len(),
        bottleneck: meter.bottleneck(chain, delay, snapshots.iter().any(|snapshot| snapshot.report.state == "reading")),
        sinks,
        held,
        snapshots,
        ..FlowReport::default()
    }
}
