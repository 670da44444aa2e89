//! Finds the position behind the blocks that the chain had when we connected, for `run --once`.
//!
//! Amp does not say where the chain ends, and one that is slow is as silent as one that waits for a block. But given a
//! cursor with a hash that it does not know, it starts at that cursor's own block. So a second query with such a cursor
//! is always answered, and its first range shows whether the server has more than we have read.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use wakeline_actors::model::now_us;

use super::Settings;
use crate::amp::{BlockHash, BlockRange, Id, Progress, ProtocolEvent};

/// After this much silence between microbatches, the server is asked whether it has more.
const QUIET: Duration = Duration::from_secs(5);
/// After this much, a server that will not say is taken to have none.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
/// A block's time that is further ahead than this says nothing of when it was made, as on a development chain.
const CLOCK_SKEW_SECONDS: u64 = 15;
const UNKNOWN_HASH: BlockHash = BlockHash([0xff; 32]);

pub(super) struct Backlog {
    pub progress: Progress,
    resumed_from: Vec<BlockRange>,
    /// In seconds.
    connected_at: u64,
    /// Behind the last event that has left the stream.
    read: AtomicU64,
    is_wanted: Notify,
    end: OnceLock<u64>,
}

impl Backlog {
    pub fn new(progress: Progress, start: u64) -> Self {
        Self {
            resumed_from: progress.watermark(),
            progress,
            connected_at: now_seconds(),
            read: AtomicU64::new(start),
            is_wanted: Notify::new(),
            end: OnceLock::new(),
        }
    }

    pub fn note_read(&self, id: Id) {
        self.read.store(id + 1, SeqCst);
    }

    pub fn end(&self) -> Option<u64> {
        self.is_wanted.notify_one();
        let (watermark, since_connecting) =
            (self.progress.watermark(), self.connected_at + 1..=now_seconds() + CLOCK_SKEW_SECONDS);
        let is_new = |range: &BlockRange| range.timestamp.is_some_and(|time| since_connecting.contains(&time));
        if !watermark.is_empty() && watermark != self.resumed_from && watermark.iter().all(is_new) {
            self.end_here();
        }
        self.end.get().copied()
    }

    /// Never ends, and asks the server nothing unless the end is wanted.
    pub async fn watch(&self, settings: &Settings) {
        self.is_wanted.notified().await;
        while self.end.get().is_none() {
            if self.progress.idle_for() < QUIET {
                sleep(POLL).await;
                continue;
            }
            let asked = Instant::now();
            let answer = timeout(PATIENCE, has_more(settings, self.progress.watermark())).await;
            let silence = self.progress.idle_for();
            match answer.ok().flatten() {
                // The stream has moved meanwhile.
                _ if silence < asked.elapsed() => {}
                Some(false) => self.end_here(),
                None if silence >= PATIENCE => {
                    tracing::warn!(
                        source = settings.name,
                        "Amp has not said if it has more; its silence is taken for no"
                    );
                    self.end_here();
                }
                _ => sleep(QUIET).await,
            }
        }
        std::future::pending().await
    }

    fn end_here(&self) {
        self.end.get_or_init(|| self.read.load(SeqCst));
    }
}

/// Whether the server has blocks behind `watermark`, or others in its place. `None` if it does not say.
async fn has_more(settings: &Settings, watermark: Vec<BlockRange>) -> Option<bool> {
    let cursor: Vec<_> = watermark.iter().map(|range| BlockRange { hash: UNKNOWN_HASH, ..range.clone() }).collect();
    let mut stream = settings.client.query(&settings.query).protocol(&cursor).await.ok()?;
    match stream.try_next().await.ok()?? {
        ProtocolEvent::NoBlocks => Some(false),
        ProtocolEvent::Reorg { incoming, .. } => goes_beyond(&incoming, &watermark),
        // There was no cursor, and there are blocks.
        _ => Some(true),
    }
}

/// `None` if the answer stops short of `watermark`, and so says nothing of what follows it.
fn goes_beyond(answer: &[BlockRange], watermark: &[BlockRange]) -> Option<bool> {
    answer.iter().try_fold(false, |has_more, range| {
        let ours = watermark.iter().find(|ours| ours.network == range.network && ours.end() <= range.end())?;
        Some(has_more || ours.hash != range.hash)
    })
}

fn now_seconds() -> u64 {
    now_us().unsigned_abs() / 1_000_000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_ends_at_our_block_is_the_end() {
        let ending = |end, hash| {
            let hash = BlockHash([hash; 32]);
            [BlockRange { network: "net".into(), numbers: 0..=end, hash, prev_hash: None, timestamp: None }]
        };
        for (end, hash, expected) in [(7, 7, Some(false)), (8, 8, Some(true)), (7, 9, Some(true)), (6, 6, None)] {
            assert_eq!(goes_beyond(&ending(end, hash), &ending(7, 7)), expected);
        }
    }
}
