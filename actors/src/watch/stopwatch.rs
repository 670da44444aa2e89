use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Adds up the time during which something is so.
#[derive(Default)]
pub(crate) struct Stopwatch(Mutex<(Duration, Option<Instant>)>);

impl Stopwatch {
    /// `runs` is asked under the lock, so that of two threads the later one decides.
    pub fn update(&self, runs: impl FnOnce() -> bool) {
        let (total, since) = &mut *self.0.lock();
        if runs() {
            since.get_or_insert_with(Instant::now);
        } else if let Some(since) = since.take() {
            *total += since.elapsed();
        }
    }

    pub fn total(&self) -> Duration {
        let (total, since) = *self.0.lock();
        total + since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
