//! When to restart: back-off with jitter, and a circuit breaker over it.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const FAILURES_TO_OPEN: usize = 3;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);

/// The wait before the next attempt, after `failures` in a row.
pub(crate) fn backoff(failures: u32) -> Duration {
    backoff_between(FIRST_BACKOFF, MAX_BACKOFF, failures)
}

/// The same for a sink that must repeat a request itself, to keep its order.
pub fn backoff_between(first: Duration, longest: Duration, failures: u32) -> Duration {
    let doubled = first.saturating_mul(1 << failures.saturating_sub(1).min(16));
    doubled.mul_f64(1.0 + fastrand::f64() / 4.0).min(longest)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BreakerState {
    #[default]
    Closed,
    Open,
    /// One trial is under way.
    HalfOpen,
}

#[derive(Default)]
pub(super) struct Breaker {
    pub state: BreakerState,
    recent_failures: VecDeque<Instant>,
    failures_in_a_row: u32,
}

impl Breaker {
    /// Records a failure and returns the wait before the next attempt.
    pub fn fail(&mut self, now: Instant, cooldown: Duration) -> Duration {
        self.failures_in_a_row += 1;
        self.recent_failures.push_back(now);
        self.recent_failures.retain(|&failure| now - failure <= FAILURE_WINDOW);
        if self.state == BreakerState::Closed && self.recent_failures.len() < FAILURES_TO_OPEN {
            return backoff(self.failures_in_a_row);
        }
        self.state = BreakerState::Open;
        cooldown
    }

    pub fn attempt(&mut self) {
        if self.state == BreakerState::Open {
            self.state = BreakerState::HalfOpen;
        }
    }

    /// The attempt has run long enough to be believed.
    pub fn succeed(&mut self) {
        self.failures_in_a_row = 0;
        if self.state == BreakerState::HalfOpen {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COOLDOWN: Duration = Duration::from_secs(45);

    #[test]
    fn three_failures_in_a_minute_open_it_and_one_trial_decides() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(breaker.fail(at(0), COOLDOWN).as_secs(), 1);
        assert_eq!(breaker.fail(at(20), COOLDOWN).as_secs(), 2);
        assert_eq!((breaker.fail(at(40), COOLDOWN), breaker.state), (COOLDOWN, BreakerState::Open));

        breaker.attempt();
        assert_eq!(breaker.state, BreakerState::HalfOpen);
        assert_eq!((breaker.fail(at(500), COOLDOWN), breaker.state), (COOLDOWN, BreakerState::Open));

        breaker.attempt();
        breaker.succeed();
        assert_eq!((breaker.fail(at(501), COOLDOWN).as_secs(), breaker.state), (1, BreakerState::Closed));
    }

    #[test]
    fn slow_failures_only_back_off_up_to_thirty_seconds() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        let waits: Vec<_> = (0..40).map(|n| breaker.fail(start + Duration::from_secs(40 * n), COOLDOWN)).collect();
        assert!(waits.is_sorted());
        assert_eq!((waits[39], breaker.state), (MAX_BACKOFF, BreakerState::Closed));
    }
}
