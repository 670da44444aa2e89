//! Gives an exactly-once sink moments at which no chunk is half sent, and so can commit.
//!
//! Chunks that overlap form a cohort. Once that has lasted a while it takes no more members, and so comes to an end.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const OPEN_FOR: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Cohort {
    /// Its members, and when it began.
    state: Mutex<Option<(usize, Instant)>>,
    ended: Notify,
}

impl Cohort {
    pub async fn join(self: &Arc<Self>) -> Member {
        loop {
            let ended = self.ended.notified();
            if let (members, began) = self.state.lock().get_or_insert_with(|| (0, Instant::now()))
                && (*members == 0 || began.elapsed() < OPEN_FOR)
            {
                *members += 1;
                return Member(self.clone());
            }
            ended.await;
        }
    }
}

/// A chunk's, until its last step has entered the stream.
pub(crate) struct Member(Arc<Cohort>);

impl Member {
    pub fn is_last(&self) -> bool {
        matches!(*self.0.state.lock(), Some((1, _)))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        *state = state.filter(|(members, _)| *members > 1).map(|(members, began)| (members - 1, began));
        if state.is_none() {
            self.0.ended.notify_waiters();
        }
    }
}
