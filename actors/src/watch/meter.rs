//! Samples a source once a second, for its rates, its bottleneck and the time that its disks have left.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

use crate::Fault;
use crate::chain::Chain;
use crate::source::LogGauge;
use crate::status::{Bottleneck, FlowReport, Stage};

const INTERVAL: Duration = Duration::from_secs(1);
const RATE_SAMPLES: usize = 6;
/// Long enough to even out the steps in which a source lets go of its log.
const TREND_WINDOW: Duration = Duration::from_secs(60);
const SHORTEST_TREND: Duration = Duration::from_secs(3);

/// Totals since the generation began.
struct Sample {
    at: Instant,
    /// Spent by the thread that decodes and encodes.
    processor: Duration,
    log_blocked: Duration,
    replay_blocked: Duration,
    snapshot_blocked: Duration,
    sinks: Vec<SinkSample>,
}

struct SinkSample {
    events: u64,
    bytes: u64,
    blocked: Duration,
}

impl Sample {
    fn take(chain: &Chain) -> Self {
        let sinks = chain.sinks.iter().map(|sink| SinkSample {
            events: sink.delivered_events.load(Relaxed),
            bytes: sink.delivered_bytes.load(Relaxed),
            blocked: sink.waiting.total(),
        });
        Self {
            at: Instant::now(),
            processor: clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default(),
            log_blocked: chain.log_credits.exhausted.total(),
            replay_blocked: chain.replay_credits.exhausted.total(),
            snapshot_blocked: chain.snapshot_credits.exhausted.total(),
            sinks: sinks.collect(),
        }
    }

    fn count_since(&self, earlier: &Self, chain: &Chain) {
        let stages = [
            ("log".to_owned(), self.log_blocked - earlier.log_blocked),
            ("replay".to_owned(), self.replay_blocked - earlier.replay_blocked),
            ("snapshot".to_owned(), self.snapshot_blocked - earlier.snapshot_blocked),
        ];
        let sinks = chain.spec.sinks.iter().zip(self.sinks.iter().zip(&earlier.sinks));
        let sinks = sinks.map(|(sink, (now, then))| (format!("sink/{}", sink.name), now.blocked - then.blocked));
        for (stage, blocked) in stages.into_iter().chain(sinks) {
            let labels = [("source", chain.spec.name.clone()), ("stage", stage)];
            metrics::counter!("wakeline_blocked_microseconds_total", &labels).increment(blocked.as_micros() as u64);
        }
    }
}

/// How an amount has moved lately.
#[derive(Default)]
struct Trend(VecDeque<(Instant, u64)>);

impl Trend {
    fn note(&mut self, at: Instant, amount: u64) {
        self.0.push_back((at, amount));
        while self.0.pop_front_if(|(then, _)| at - *then > TREND_WINDOW).is_some() {}
    }

    fn is_current(&self) -> bool {
        self.0.back().is_some_and(|(at, _)| at.elapsed() < TREND_WINDOW)
    }

    /// Until it has grown by `room` more, unless it is not growing.
    fn seconds_until(&self, room: u64) -> Option<u64> {
        let ((began, first), (ended, last)) = (*self.0.front()?, *self.0.back()?);
        (last > first && ended - began >= SHORTEST_TREND)
            .then(|| (room as f64 / (last - first) as f64 * (ended - began).as_secs_f64()) as u64)
    }
}

/// Outlasts the generations, so that a source which keeps failing still has its trends.
#[derive(Default)]
pub(crate) struct Meter {
    samples: VecDeque<Sample>,
    gauge: LogGauge,
    retained: Trend,
    stored: Trend,
    /// When each snapshot was first seen reading, and how far it was then.
    snapshots: HashMap<u64, (Instant, f64)>,
}

pub(super) async fn run(chain: Arc<Chain>) -> Result<(), Fault> {
    sample(&chain, true);
    loop {
        tokio::time::sleep(INTERVAL).await;
        sample(&chain, false);
    }
}

fn sample(chain: &Chain, is_first: bool) {
    let (sample, figures) = (Sample::take(chain), chain.live.lock());
    let spooled = chain.sinks.iter().map(|sink| sink.spool.bytes());
    let mut meter = chain.lasting.meter.lock();
    // A thread that was blocked may wake beside its successor, whose totals start from nothing.
    if chain.scope.is_closed() {
        return;
    }
    if is_first {
        meter.samples.clear();
    }
    meter.stored.note(sample.at, figures.spilled_bytes + spooled.sum::<u64>());
    let reading = figures.snapshots.iter().filter(|(_, report)| report.state == "reading");
    meter.snapshots = reading
        .map(|((_, id), report)| (*id, meter.snapshots.get(id).copied().unwrap_or((sample.at, report.done))))
        .collect();
    meter.samples.back().inspect(|earlier| sample.count_since(earlier, chain));
    if meter.samples.len() == RATE_SAMPLES {
        meter.samples.pop_front();
    }
    meter.samples.push_back(sample);
}

impl Meter {
    pub fn note_log(&mut self, gauge: LogGauge) {
        self.retained.note(Instant::now(), gauge.retained_bytes);
        self.gauge = gauge;
    }

    /// The part of a report that is known even while the source is not connected.
    pub fn fill_in(&self, flow: &mut FlowReport, disk_room: Option<u64>) {
        let LogGauge { retained_bytes, retention_limit, .. } = self.gauge;
        (flow.retained_log_bytes, flow.log_limit_bytes) = (retained_bytes, retention_limit);
        if self.retained.is_current() {
            flow.log_limit_seconds_left =
                retention_limit.and_then(|limit| self.retained.seconds_until(limit.saturating_sub(retained_bytes)));
        }
        flow.disk_room_bytes = disk_room;
        flow.disk_seconds_left =
            disk_room.filter(|_| self.stored.is_current()).and_then(|room| self.stored.seconds_until(room));
    }

    /// The oldest sample, the newest, and the seconds between them.
    fn span(&self) -> Option<(&Sample, &Sample, f64)> {
        let (first, last) = (self.samples.front()?, self.samples.back()?);
        (last.at > first.at).then(|| (first, last, (last.at - first.at).as_secs_f64()))
    }

    /// Events and bytes a second.
    pub fn rates(&self, sink: usize) -> (f64, f64) {
        let rates = self.span().and_then(|(first, last, seconds)| {
            let (first, last) = (first.sinks.get(sink)?, last.sinks.get(sink)?);
            Some(((last.events - first.events) as f64 / seconds, (last.bytes - first.bytes) as f64 / seconds))
        });
        rates.unwrap_or_default()
    }

    pub fn snapshot_seconds_left(&self, id: u64, done: f64) -> Option<u64> {
        let (since, done_then) = self.snapshots.get(&id).filter(|(_, done_then)| done > *done_then)?;
        Some((since.elapsed().as_secs_f64() * (1.0 - done) / (done - done_then)) as u64)
    }

    /// A stage that waits is held up by a later one, so the last to wait points at the culprit.
    /// `delay` is the age at which changes reach the Publishers, which leaves out their wait for a sink.
    pub fn bottleneck(&self, chain: &Chain, delay: Duration, is_snapshotting: bool) -> Option<Bottleneck> {
        let (first, last, seconds) = self.span().filter(|_| !chain.lasting.paused.load(Relaxed))?;
        let share = |then: Duration, now: Duration| (now - then).as_secs_f64() / seconds;
        let waits = first.sinks.iter().zip(&last.sinks).map(|(then, now)| share(then.blocked, now.blocked));
        let slowest = waits.take(chain.sinks.len()).enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
        // A pause needs no measuring, which takes seconds.
        let is_paused =
            |&sink: &usize| chain.holds_back(sink) && chain.sinks[sink].ledger.oldest_commit_time_us().is_some();
        let stage = match (0..chain.sinks.len()).find(is_paused).map(|sink| (sink, 1.0)).or(slowest) {
            _ if share(first.processor, last.processor) > 0.8 => Stage::Processor,
            Some((sink, share)) if share > 0.5 => {
                let stage = if chain.holds_back(sink) { Stage::Consumers } else { Stage::Sink };
                return Some(Bottleneck { stage, sink: Some(chain.spec.sinks[sink].name.clone()) });
            }
            _ if is_snapshotting && chain.spec.tuning().snapshot_rate.is_some() => Stage::SnapshotRate,
            _ if is_snapshotting => Stage::Source,
            _ if share(first.log_blocked, last.log_blocked) > 0.5 => Stage::Assembler,
            _ if delay > INTERVAL && chain.sinks.iter().all(|sink| sink.spool.floors().is_empty()) => Stage::Source,
            _ => return None,
        };
        Some(Bottleneck { stage, sink: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_growing_amount_runs_out_and_old_growth_is_forgotten() {
        let (mut trend, start) = (Trend::default(), Instant::now());
        let mut note = |second, amount| {
            trend.note(start + Duration::from_secs(second), amount);
            trend.seconds_until(1000)
        };
        assert_eq!([note(0, 0), note(1, 10), note(10, 100), note(20, 0)], [None, None, Some(100), None]);
        assert_eq!([note(100, 500), note(110, 500)], [None, None]);
    }
}
