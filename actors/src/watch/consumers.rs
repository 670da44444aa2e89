//! Holds a sink back while its consumers lag too far.
//!
//! To its Publishers that is a sink which takes nothing. So reading stops as their credits run out, and they spool by
//! the usual rules: when another sink could go on, or the source retains too much.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::chain::Chain;
use crate::sink::ConsumerLag;
use crate::{Backpressure, Fault, LagLimit};

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn watch(chain: Arc<Chain>, sink: usize) -> Result<(), Fault> {
    let (state, name) = (&chain.sinks[sink], &chain.spec.sinks[sink].name);
    let subject = format!("consumers of sink {name}");
    loop {
        let (tuning, began) = (chain.spec.tuning(), tokio::time::Instant::now());
        let lags = match &tuning.sinks[sink].backpressure {
            Some(Backpressure { groups, .. }) => {
                let topics = state.topic_owners.lock().keys().cloned().collect();
                state.connection.consumer_lag(groups.clone(), topics).await
            }
            None => Ok(Vec::new()),
        };
        match lags {
            // Without figures, a pause neither begins nor ends.
            Err(fault) => chain.sink_problem(sink, &subject, fault),
            Ok(lags) => {
                let limits = tuning.sinks[sink].backpressure.as_ref();
                let (pauses, complaint) =
                    limits.map(|limits| judge(limits, &lags, state.consumers_lag.load(Relaxed))).unwrap_or_default();
                state.consumers_lag.store(pauses, Relaxed);
                chain.lasting.consumers_lag.lock().insert(name.clone(), pauses);
                *state.consumers.lock() = lags;
                chain.live.problem(&subject, complaint.map(Fault::transient));
            }
        }
        // Very many partitions are asked about less often.
        tokio::time::sleep(INTERVAL.max(began.elapsed() * 2).min(10 * INTERVAL)).await;
    }
}

/// Whether to pause, and what to say. The text leaves out the figures, so that it is logged once.
fn judge(limits: &Backpressure, lags: &[ConsumerLag], is_paused: bool) -> (bool, Option<String>) {
    let past = |limit: LagLimit| {
        let is_past = |lag: &&ConsumerLag| match limit {
            LagLimit::Messages(messages) => lag.messages > messages,
            // An age that is not known neither begins a pause nor ends one.
            LagLimit::Time(time) => lag.seconds.map_or(is_paused, |seconds| seconds > time.as_secs_f64()),
        };
        lags.iter().find(is_past).map(|lag| &lag.group)
    };
    if let Some(group) = past(if is_paused { limits.resume } else { limits.pause }) {
        let until = limits.resume;
        return (true, Some(format!("delivery is paused until the group {group} lags by {until} or less")));
    }
    (false, past(limits.warn).map(|group| format!("the group {group} lags by over {}", limits.warn)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_lasts_until_the_lower_limit_is_reached() {
        let [warn, pause, resume] = [10, 100, 50].map(LagLimit::Messages);
        let (limits, mut is_paused) = (Backpressure { groups: Vec::new(), warn, pause, resume }, false);
        let outcomes = [10, 11, 100, 101, 51, 50, 99].map(|messages| {
            let lag = ConsumerLag { group: "g".into(), topic: "t".into(), partition: 0, messages, seconds: None };
            let (pauses, complaint) = judge(&limits, &[lag], is_paused);
            is_paused = pauses;
            u8::from(pauses) + u8::from(complaint.is_some())
        });
        assert_eq!(outcomes, [0, 1, 1, 2, 2, 1, 1]);
    }
}
