//! The Snapshotter: reads tables in chunks and feeds them to the TransactionAssembler, whose `windows` module says why
//! the result is right. Each job is a task that tries until it has succeeded.

mod chunks;
mod cohort;
mod job;
mod reading;
mod removal;
mod run;
mod scan;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{RwLock, Semaphore};
use tokio::time::Instant;

pub(crate) use cohort::Member;
pub(crate) use job::Job;
pub(crate) use removal::Removal;
pub use scan::scan;

use self::run::{FirstSeam, Run};
use crate::Fault;
use crate::chain::Chain;
use crate::recovery::Addressed;
use crate::runtime::{Answer, Reply, Role};
use crate::source::Seam;

/// More tables than threads, so that one that waits for a lock or for the log does not idle them.
const TABLES_AT_ONCE: usize = 8;

pub(crate) enum Message {
    /// Answers once the jobs show in the source's figures.
    Start(Vec<Addressed<Job>>, Reply<()>),
    /// Answers once the deletes have entered the stream.
    Remove(Removal, Answer<()>),
    /// Starts no more chunks, and answers once those under way have entered the stream.
    Drain(Reply<()>),
}

/// What the jobs share.
struct Desk {
    chain: Arc<Chain>,
    threads: Semaphore,
    tables: Semaphore,
    /// Shared by jobs whose chunks wait for the log, and taken whole by those that make the log wait for them.
    /// Together they could deadlock, each holding the threads and credits that the other needs.
    turn: Arc<RwLock<()>>,
    /// When the rate limit allows the next chunk.
    next_read: Mutex<Instant>,
    draining: AtomicBool,
    cohort: Arc<cohort::Cohort>,
}

pub(crate) struct Snapshotter {
    desk: Arc<Desk>,
}

impl Snapshotter {
    pub fn new(chain: Arc<Chain>, jobs: Vec<Addressed<Job>>, seam: Option<Arc<Seam>>) -> Self {
        let desk = Arc::new(Desk {
            threads: Semaphore::new(chain.spec.snapshot_threads),
            tables: Semaphore::new(TABLES_AT_ONCE.max(chain.spec.snapshot_threads)),
            turn: Arc::default(),
            next_read: Mutex::new(Instant::now()),
            draining: AtomicBool::new(false),
            cohort: Arc::default(),
            chain,
        });
        let first_seam = seam.map(|seam| {
            let turn = desk.turn.clone().try_write_owned().expect("no job has started");
            Arc::new(FirstSeam { seam, tables: Semaphore::new(desk.tables.available_permits()), _turn: turn })
        });
        for job in jobs {
            let joins = job.duty.is_untouched() && desk.chain.tables.is_in_first_seam(&job.duty.selection.table);
            let seam = first_seam.clone().filter(|_| joins);
            Run::start(desk.clone(), job, seam);
        }
        Self { desk }
    }
}

impl Role for Snapshotter {
    type Message = Message;

    async fn handle(&mut self, message: Message) -> Result<(), Fault> {
        match message {
            Message::Start(jobs, reply) => {
                jobs.into_iter().for_each(|job| Run::start(self.desk.clone(), job, None));
                let _ = reply.send(());
            }
            Message::Remove(removal, reply) => {
                let desk = self.desk.clone();
                self.desk.chain.snapshotter.spawn(async move {
                    let _ = reply.send(removal.carry_out(&desk).await);
                    Ok(())
                });
            }
            Message::Drain(reply) => {
                self.desk.draining.store(true, Relaxed);
                let turn = self.desk.turn.clone();
                self.desk.chain.snapshotter.spawn(async move {
                    drop(turn.write().await);
                    let _ = reply.send(());
                    Ok(())
                });
            }
        }
        Ok(())
    }
}
