//! Draws from the thread's generator, which the schedule seeds and the engine's back-off shares.

use std::ops::Range;
use std::time::Duration;

pub fn one_in(odds: u32) -> bool {
    fastrand::u32(..odds) == 0
}

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

pub fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

/// Mostly no time, sometimes a little, and rarely longer than the interval between checkpoints.
pub async fn dawdle() {
    match fastrand::u8(..40) {
        0 => tokio::time::sleep(millis(20..150)).await,
        1..8 => tokio::time::sleep(millis(1..4)).await,
        _ => {}
    }
}
