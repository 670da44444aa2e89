use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, because many servers start at once on few cores.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Calls `probe` until it gives a value, and panics with `what` once `timeout` has passed.
#[track_caller]
pub fn wait_until<T>(what: &str, timeout: Duration, probe: impl FnMut() -> Option<T>) -> T {
    match poll_until(timeout, probe) {
        Some(value) => value,
        None => panic!("timed out after {timeout:?} waiting until {what}"),
    }
}

/// Calls `probe` until it gives a value or `timeout` has passed.
pub fn poll_until<T>(timeout: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + timeout;
    let mut pause = Duration::from_millis(1);
    loop {
        let value = probe();
        if value.is_some() || Instant::now() >= deadline {
            return value;
        }
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}
