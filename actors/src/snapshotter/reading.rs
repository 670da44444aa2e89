//! Reads one chunk's rows, and sizes the next chunk by what this one held.

use std::time::Duration;

use crate::Fault;
use crate::credits::Credits;
use crate::model::{Batch, Operation, unique_id};
use crate::source::{Chunk, Plan};

/// What a crash may have to read again, and about what one chunk's lock lasts for.
const CHUNK_BYTES: u64 = 16 << 20;
const MAX_UNITS: u64 = 8192;

#[derive(Default)]
pub(super) struct Size {
    pub rows: u64,
    bytes: u64,
}

impl Size {
    /// How many units a chunk is to have, after one of `length` had this size.
    pub fn next_length(&self, usual: u64, length: u64, rate: Option<u64>) -> u64 {
        let by_rate = rate.map_or(u64::MAX, |rate| length.saturating_mul(rate) / 4 / self.rows.max(1));
        // Empty stretches say little about what follows them, so the size grows by steps.
        (length * CHUNK_BYTES / self.bytes.max(1)).min(by_rate).clamp(1, MAX_UNITS.min(usual * 4))
    }

    /// How long it may take at `rate` rows a second.
    pub fn time_at(&self, rate: u64) -> Duration {
        Duration::from_secs_f64(self.rows as f64 / rate as f64)
    }
}

/// Hands `take` the rows as snapshot events, reading each batch once `credits` have room.
/// `None` if the chunk had to give way to the application.
pub(super) async fn read_rows(
    plan: &dyn Plan,
    Chunk { after, mut rows, obstructs, .. }: Chunk,
    credits: Option<&Credits>,
    mut take: impl FnMut(Batch) -> Result<(), Fault>,
) -> Result<Option<Size>, Fault> {
    let place = plan.place(after);
    let reading = async {
        let (mut size, mut batch, mut row_ids, mut has_more) = (Size::default(), Batch::default(), Vec::new(), true);
        while has_more {
            if let Some(credits) = credits {
                credits.room().await;
            }
            has_more = rows.next(&mut batch, &mut row_ids).await?;
            size = Size { rows: size.rows + row_ids.len() as u64, bytes: size.bytes + batch.bytes() as u64 };
            batch.push_synthetic(plan.table(), Operation::Snapshot, after, unique_id(), row_ids.drain(..).map(Some));
            batch.transactions[0].place.clone_from(&place);
            take(batch.take())?;
            tokio::task::yield_now().await;
        }
        Ok(Some(size))
    };
    tokio::select! {
        biased;
        outcome = reading => outcome,
        () = obstructs => Ok(None),
    }
}
