//! Puts a source's report together, and judges its health.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::SourceHandle;
use crate::Fault;
use crate::chain::Chain;
use crate::model::now_us;
use crate::publisher::Queue;
use crate::status::{FlowReport, Health, HeldReport, Phase, SinkReport, SourceReport, stale_rows_note};
use crate::store::{Key, Kind};

/// For how long the age of the last batch stands for the lag, when nothing waits in the sinks.
const DELAY_IS_CURRENT: Duration = Duration::from_secs(1);

impl SourceHandle {
    pub fn report(&self) -> SourceReport {
        let (state, breaker, error) = self.supervision.state();
        let chain = self.chain();
        let (flow, problems) = chain.as_deref().map(|chain| (flow(chain), problems(chain))).unwrap_or_default();
        let sinks_answered =
            chain.as_ref().is_some_and(|chain| chain.sinks.iter().all(|sink| sink.answered_after.lock().is_some()));
        let is_spooling = flow.sinks.iter().any(|sink| sink.spooled_events > 0);
        let health = match state {
            Phase::Halted | Phase::Stopped => Health::Stopped,
            Phase::Running if sinks_answered && problems.is_empty() && flow.held.is_empty() && !is_spooling => {
                Health::Healthy
            }
            _ => Health::Degraded,
        };
        let is_stuck =
            chain.as_ref().is_some_and(|chain| chain.live.lock().problems.values().any(|fault| !fault.is_transient()));
        let mut notes = chain.map(|chain| chain.live.lock().notes.clone()).unwrap_or_default();
        let stale: Vec<(_, Vec<_>)> = self.slot.store.scan(&Key::new(self.name(), Kind::StaleRows)).unwrap_or_default();
        notes.extend(stale.iter().map(|(table, columns)| stale_rows_note(self.name(), table, columns)));
        let (name, restarts) = (self.name().to_owned(), self.supervision.restarts());
        SourceReport { name, health, state, breaker, restarts, error, problems, is_stuck, notes, flow }
    }
}

fn problems(chain: &Chain) -> Vec<Fault> {
    let figures = chain.live.lock();
    let mut problems: Vec<_> = figures.problems.values().cloned().collect();
    for (sink, state) in chain.spec.sinks.iter().zip(&chain.sinks) {
        if state.blocked_publishers.load(Relaxed) > 0 && !state.unreachable.load(Relaxed) {
            let waited = chain.spec.tuning().blocked_after;
            problems.push(Fault::transient(format!("sink {}: changes have waited over {waited:?} for it", sink.name)));
        }
    }
    problems
        .extend(figures.refused.iter().map(|(table, why)| Fault::definite(format!("{table} is not captured: {why}"))));
    problems.extend(figures.table_gaps.iter().map(|(table, why)| Fault::gap(format!("{table} has a gap: {why}"))));
    problems
}

fn flow(chain: &Chain) -> FlowReport {
    let max_retained_log_bytes = chain.max_retained_log();
    let (figures, show) = (chain.live.lock(), |position| chain.spec.source.show_position(position));
    let (mut sinks, mut held, mut delivered) = (Vec::new(), Vec::new(), u64::MAX);
    let mut lag =
        figures.delay.filter(|(_, at)| at.elapsed() < DELAY_IS_CURRENT).map_or(Duration::ZERO, |(delay, _)| delay);
    let mut buffered = chain.log_credits.used() + chain.replay_credits.used() + chain.snapshot_credits.used();
    for (index, (sink, state)) in chain.spec.sinks.iter().zip(&chain.sinks).enumerate() {
        let (queues, position) = (state.spool.totals(), state.ledger.position().commit);
        delivered = delivered.min(position);
        buffered += state.window.used() + state.spool_credits.used();
        if let Some(commit_time_us) = state.ledger.oldest_commit_time_us() {
            lag = lag.max(Duration::from_micros((now_us() - commit_time_us).max(0) as u64));
        }
        sinks.push(SinkReport {
            name: sink.name.clone(),
            position: show(position),
            delivered_events: state.delivered_events.load(Relaxed),
            spooled_events: queues.values().map(|totals| totals.events).sum(),
            spooled_bytes: queues.values().map(|totals| totals.bytes).sum(),
            spool_is_only_copy: queues.values().any(|totals| totals.floor < figures.confirmed),
        });
        for ((_, table), hold) in figures.holds.iter().filter(|((sink, _), _)| *sink == index) {
            let totals = queues.get(&Queue::Held(table.clone())).copied().unwrap_or_default();
            let (sink, table) = (sink.name.clone(), table.to_string());
            held.push(HeldReport { sink, table, hold: hold.clone(), events: totals.events, bytes: totals.bytes });
        }
    }
    let log_end = figures.gauge.end.max(figures.read);
    FlowReport {
        read_position: Some(show(figures.read)),
        confirmed_position: Some(show(figures.confirmed)),
        log_end_position: Some(show(log_end)),
        lag_bytes: log_end.saturating_sub(delivered),
        lag_seconds: lag.as_secs_f64(),
        retained_log_bytes: figures.gauge.retained_bytes,
        max_retained_log_bytes,
        buffered_bytes: buffered as u64,
        open_transactions: figures.open_transactions,
        spilled_bytes: figures.spilled_bytes,
        tables: figures.tables.len(),
        sinks,
        held,
        snapshots: figures.snapshots.values().cloned().collect(),
    }
}
