//! What the engine takes from the machine: threads, the time of day and a counter. The crate's own tests put the
//! simulation's in its place, so no actor may start a thread or act on the time of day in any other way.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use actix::{Arbiter, ArbiterHandle};
use tokio::runtime::Builder;
pub(crate) use tokio::task::spawn_blocking as run_blocking;

/// Threads for blocking calls take turns, so under steady load none would reach tokio's own limit of 10 s. All that a
/// burst has ever needed would stay, each with the memory that it has freed.
const SPARE_THREAD_LIFE: Duration = Duration::from_millis(200);

pub(crate) struct Thread(ArbiterHandle);

impl Thread {
    pub fn start(name: String) -> Self {
        let runtime = || Builder::new_current_thread().enable_all().thread_keep_alive(SPARE_THREAD_LIFE).build();
        Self(Arbiter::builder().name(move |_, _| name.clone()).runtime(runtime).build().handle())
    }

    /// May be called from any thread.
    pub fn enter(&self, build: impl FnOnce() + Send + 'static) {
        self.0.spawn_fn(build);
    }

    /// Must be called from this thread.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        actix::spawn(task);
    }

    /// Drops its tasks, as soon as it gets to run.
    pub fn stop(&self) {
        self.0.stop();
    }
}

pub(crate) fn since_epoch() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A number that is at least `floor`, and above all that this process has had.
pub(crate) fn count_from(floor: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_max(floor, Relaxed);
    NEXT.fetch_add(1, Relaxed)
}
