//! One job's attempts: at the first seam if there is one, then by key, or at a seam of its own if it has no key.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{OwnedRwLockWriteGuard, Semaphore};

use super::chunks::Chunks;
use super::{Desk, Job};
use crate::Fault;
use crate::assembler::{self, Attempt, Step};
use crate::chain::Chain;
use crate::model::{Batch, Operation, Table, unique_id};
use crate::recovery::Addressed;
use crate::source::{Plan, Seam, Visibility};
use crate::status::SnapshotReport;
use crate::supervisor::backoff;

/// The view that came with the connection. Nothing has been streamed since.
pub(super) struct FirstSeam {
    pub seam: Arc<Seam>,
    pub tables: Semaphore,
    pub _turn: OwnedRwLockWriteGuard<()>,
}

pub(super) struct Run {
    pub desk: Arc<Desk>,
    pub attempt: Arc<Attempt>,
    job: Job,
    /// Tells this run from one of the same job for other sinks.
    report_id: u64,
}

impl Run {
    pub fn start(desk: Arc<Desk>, Addressed { duty: job, sinks }: Addressed<Job>, first_seam: Option<Arc<FirstSeam>>) {
        let (chain, table) = (desk.chain.clone(), job.selection.table.clone());
        let names = sinks.iter().map(|&sink| chain.spec.sinks[sink].name.clone()).collect();
        let report = SnapshotReport {
            table: table.to_string(),
            sinks: names,
            state: "queued".into(),
            rows: job.rows,
            done: job.done(),
            at_seam: false,
        };
        let run = Self { desk, attempt: Attempt::new(&table, sinks), job, report_id: unique_id() };
        chain.live.lock().snapshots.insert((table, run.report_id), report);
        if let Some(first) = &first_seam {
            run.set_gate(first.seam.position);
        }
        chain.snapshotter.spawn(run.until_finished(first_seam));
    }

    pub fn chain(&self) -> &Chain {
        &self.desk.chain
    }

    async fn until_finished(mut self, mut first_seam: Option<Arc<FirstSeam>>) -> Result<(), Fault> {
        let (subject, mut failures) = (format!("snapshot of {}", self.job.selection.table), 0);
        loop {
            let outcome = match first_seam.take() {
                Some(first) => self.at_first_seam(&first).await,
                None => self.while_streaming().await,
            };
            if let Some(progress) = self.close().await? {
                self.job = progress;
            }
            if self.job.is_finished() {
                break;
            }
            if self.desk.draining.load(Relaxed) {
                return Ok(());
            }
            failures = if outcome.is_err() { failures + 1 } else { 0 };
            self.chain().live.problem(&subject, outcome.err());
            self.show(&self.job, "waiting to try again");
            tokio::time::sleep(if failures > 0 { backoff(failures.min(4)) } else { Duration::from_millis(200) }).await;
            self.attempt = Attempt::new(&self.attempt.table, self.attempt.sinks.clone());
        }
        let (chain, table) = (self.chain(), &self.job.selection.table);
        tracing::info!(source = chain.spec.name, %table, rows = self.job.rows, "snapshot read");
        chain.live.problem(&subject, None);
        chain.live.lock().snapshots.remove(&(table.clone(), self.report_id));
        Ok(())
    }

    async fn at_first_seam(&self, first: &FirstSeam) -> Result<(), Fault> {
        let _permit = first.tables.acquire().await;
        let outcome = self.at_seam(first.seam.clone(), self.job.clone()).await;
        // Its gate must be gone before a job that waits for the log can have its turn.
        self.set_gate(Attempt::NO_GATE);
        outcome
    }

    async fn while_streaming(&self) -> Result<(), Fault> {
        // A pause gives no credit, and nothing may be held open while it lasts.
        self.chain().snapshot_credits.room().await;
        let _permit = self.desk.tables.acquire().await;
        let (tables, mut job) = (&self.chain().tables, self.job.clone());
        let Some(plan) = self.plan(&job, None).await? else { return Ok(()) };
        if plan.table().key.is_empty() {
            return self.without_key().await;
        }
        self.show(&job, "waiting for the log to catch up");
        self.open(tables.log_end().await?, plan.table(), &mut job).await?;
        let settled = tables.settle(&job.selection.table, &|whom| self.wait_for(&job, whom)).await?;
        self.send(0, Step::Settled(settled.clone()));
        let _turn = self.desk.turn.read().await;
        // Only now is the table as long as it was when the window's notes began.
        match self.plan(&job, None).await? {
            Some(plan) if !plan.table().key.is_empty() => self.read(&*plan, job, Some(settled)).await,
            _ => Ok(()),
        }
    }

    /// Rows without a key cannot be reconciled one by one, so they replace all that went before, exactly at a seam.
    async fn without_key(&self) -> Result<(), Fault> {
        let mut job = Job::new(self.job.id, self.job.selection.clone(), true);
        (job.selection.filter, job.selection.part) = (None, None);
        self.show(&job, "waiting for a seam");
        // The seam is taken only once the log is near it, so that the source does not keep old rows for long.
        self.reach(self.chain().tables.log_end().await?).await?;
        let _turn = self.desk.turn.write().await;
        // Until its place is known, any change might lie behind it.
        self.set_gate(0);
        let outcome = async {
            let seam = self.chain().tables.seam_for(&job.selection.table).await?;
            self.set_gate(seam.position);
            self.at_seam(seam, job).await
        };
        let outcome = outcome.await;
        self.set_gate(Attempt::NO_GATE);
        outcome
    }

    async fn at_seam(&self, seam: Arc<Seam>, mut job: Job) -> Result<(), Fault> {
        let position = seam.position;
        let Some(plan) = self.plan(&job, Some(seam)).await? else { return Ok(()) };
        self.open(position, plan.table(), &mut job).await?;
        self.read(&*plan, job, None).await
    }

    /// `None` if there is nothing to read. If that is because the table is gone, the job is finished.
    async fn plan(&self, job: &Job, seam: Option<Arc<Seam>>) -> Result<Option<Arc<dyn Plan>>, Fault> {
        if self.desk.draining.load(Relaxed) {
            return Ok(None);
        }
        let plan = self.chain().tables.plan(&job.selection, seam).await?;
        if plan.is_none() {
            let mut job = job.clone();
            job.lay_out(Vec::new());
            self.send(0, Step::Progress(job));
        }
        Ok(plan)
    }

    async fn open(&self, after: u64, table: &Arc<Table>, job: &mut Job) -> Result<(), Fault> {
        let chain = self.chain();
        let mut truncate = None;
        if std::mem::take(&mut job.truncate) {
            if chain.spec.skipped(&table.name).contains(&Operation::Truncate) {
                chain.live.note(format!(
                    "the snapshot of {} could not remove rows that the sinks held before it, because `skip_operations` lists truncate",
                    table.name
                ));
            } else {
                // It takes credit only once it can enter: the log may wait for another snapshot, which needs that credit.
                self.reach(after).await?;
                let mut batch = Batch::default();
                batch.push_synthetic(table, Operation::Truncate, after, unique_id(), [None]);
                truncate = Some(chain.snapshot_credits.fund(batch));
            }
        }
        chain.assembler.ask(|reply| self.message(after, Step::Open(truncate, reply))).await?;
        self.send(0, Step::Progress(job.clone()));
        Ok(())
    }

    async fn read(&self, plan: &dyn Plan, mut job: Job, settled: Option<Arc<dyn Visibility>>) -> Result<(), Fault> {
        job.notes.iter().for_each(|notes| plan.resume(notes));
        job.lay_out(plan.parts());
        job.follow(plan);
        job.note_hidden(plan, &self.chain().spec);
        self.show(&job, "reading");
        self.send(0, Step::Progress(job.clone()));
        let outcome = Chunks::new(self, plan, job, settled).read().await;
        // The turn and the gate last until the final chunk has entered.
        self.reach(0).await?;
        outcome
    }

    /// Returns once the log has been passed on up to `position`, and this attempt's earlier steps have entered.
    async fn reach(&self, position: u64) -> Result<(), Fault> {
        self.chain().assembler.ask(|reply| self.message(position, Step::Reach(reply))).await
    }

    async fn close(&self) -> Result<Option<Job>, Fault> {
        self.chain().assembler.ask(|reply| self.message(0, Step::Close(reply))).await
    }

    fn set_gate(&self, position: u64) {
        self.attempt.gate.store(position, Relaxed);
        self.send(0, Step::Watch);
    }

    pub fn send(&self, after: u64, step: Step) {
        self.chain().assembler.send(self.message(after, step));
    }

    fn message(&self, after: u64, step: Step) -> assembler::Message {
        assembler::Message::Snapshot(self.attempt.clone(), after, step)
    }

    fn wait_for(&self, job: &Job, whom: String) {
        self.show(job, &format!("waiting for {whom}"));
    }

    pub fn show(&self, job: &Job, state: &str) {
        if let Some(report) = self.chain().live.lock().snapshots.get_mut(&(job.selection.table.clone(), self.report_id))
        {
            (report.state, report.rows, report.done) = (state.to_owned(), job.rows, job.done());
            report.at_seam = self.attempt.gate.load(Relaxed) != Attempt::NO_GATE;
        }
    }
}
