//! What the file and stdout sinks share: one thread that writes lines in order, and syncs once for all that was waiting.
//!
//! The thread outlives the generations, so the last write of one is over before the next one's first begins.

use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::format::Records;
use wakeline_actors::sink::{Connection, Outlet, Receipt, Sink};

use super::job::{Job, Permit};

pub trait Target: Send + 'static {
    /// Gets ready to write, leaving no half-written line behind. Called often, so it is cheap when all is well.
    fn prepare(&mut self) -> Result<(), Fault>;

    fn render(records: &Records, out: &mut Vec<u8>);

    fn write(&mut self, lines: &[u8]) -> Result<(), Fault>;

    fn sync(&mut self) -> Result<(), Fault>;
}

#[derive(Clone)]
pub struct Lines {
    jobs: mpsc::Sender<Job>,
    permit: Permit,
}

impl Lines {
    pub fn new(target: impl Target) -> Self {
        let (jobs, queue) = mpsc::channel();
        std::thread::spawn(move || write_all(target, &queue));
        Self { jobs, permit: Permit::default() }
    }
}

fn write_all<T: Target>(mut target: T, queue: &mpsc::Receiver<Job>) {
    let mut lines = Vec::new();
    while let Ok(first) = queue.recv() {
        let jobs: Vec<_> = [first].into_iter().chain(queue.try_iter()).filter(Job::is_live).collect();
        let mut write = || {
            target.prepare()?;
            for job in jobs.iter().filter(|job| !job.records.records.is_empty()) {
                lines.clear();
                T::render(&job.records, &mut lines);
                target.write(&lines)?;
            }
            if jobs.iter().all(|job| job.records.records.is_empty()) { Ok(()) } else { target.sync() }
        };
        let outcome = write();
        lines.clear();
        lines.shrink_to(1 << 20);
        jobs.into_iter().for_each(|job| job.settle(outcome.clone()));
    }
}

impl Sink for Lines {
    fn orders_by_topic(&self) -> bool {
        false
    }

    fn connection(&self) -> Arc<dyn Connection> {
        Arc::new(Self { permit: Permit::default(), ..self.clone() })
    }
}

#[async_trait]
impl Connection for Lines {
    async fn probe(&self) -> Result<(), Fault> {
        let (answer, outcome) = tokio::sync::oneshot::channel();
        self.open(None).await?.send(Records::default(), Receipt::new(|outcome| drop(answer.send(outcome))));
        // A slow reader is not a fault. The Publisher reports it if it lasts.
        tokio::time::timeout(std::time::Duration::from_secs(1), outcome)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or(Ok(()))
    }

    async fn open(&self, _topic: Option<&str>) -> Result<Box<dyn Outlet>, Fault> {
        Ok(Box::new(Self { permit: self.permit.for_new_outlet(), ..self.clone() }))
    }

    fn close(&self) {
        self.permit.close();
    }
}

impl Outlet for Lines {
    fn send(&mut self, records: Records, receipt: Receipt) {
        // If the thread is gone, the dropped receipt reports the failure.
        let _ = self.jobs.send(self.permit.job(records, receipt));
    }
}

/// Syncing means nothing for a pipe, a terminal or /dev/null.
pub fn sync_if_possible(file: &std::fs::File) -> std::io::Result<()> {
    file.sync_data().or_else(|error| {
        if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EROFS)) { Ok(()) } else { Err(error) }
    })
}
