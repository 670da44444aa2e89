//! What the file and stdout sinks share: one thread that writes lines in order, and syncs once for all that was waiting.
//!
//! The thread outlives the generations, so the last write of one is over before the next one's first begins.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, oneshot};
use wakeline_actors::Fault;
use wakeline_actors::format::Records;
use wakeline_actors::sink::{Connection, ExactlyOnce, KeptChanges, KeptState, Outlet, Receipt, Sink, Transactions};

use super::job::{Job, Permit};

pub trait Target: Send + 'static {
    /// Gets ready to write, leaving no half-written line behind. Called often, so it is cheap when all is well.
    fn prepare(&mut self) -> Result<(), Fault>;

    fn render(&self, records: &Records, out: &mut Vec<u8>);

    fn write(&mut self, lines: &[u8]) -> Result<(), Fault>;

    fn sync(&mut self) -> Result<(), Fault>;
}

/// A target that keeps only what is committed. See [`Transactions`].
pub trait Committing: Target {
    fn recall(&mut self) -> Result<KeptState, Fault>;

    fn stage(&mut self, changes: KeptChanges);

    fn commit(&mut self) -> Result<(), Fault>;
}

enum Order<T> {
    Write(Job),
    Call(Box<dyn FnOnce(&mut T) + Send>),
}

pub struct Lines<T> {
    orders: mpsc::Sender<Order<T>>,
    permit: Permit,
    /// Held while a probe is in the queue, or probes would pile up behind a write that never ends.
    probe_turn: Arc<Mutex<()>>,
    exactly_once: Option<(ExactlyOnce, AsTransactions<T>)>,
}

type AsTransactions<T> = fn(&Lines<T>) -> &dyn Transactions;

impl<T: Target> Lines<T> {
    pub fn new(target: T) -> Self {
        let (orders, queue) = mpsc::channel();
        std::thread::spawn(move || serve(target, &queue));
        Self { orders, permit: Permit::default(), probe_turn: Arc::default(), exactly_once: None }
    }

    fn with(&self, permit: Permit) -> Self {
        let (orders, probe_turn) = (self.orders.clone(), self.probe_turn.clone());
        Self { orders, permit, probe_turn, exactly_once: self.exactly_once.clone() }
    }

    /// Runs on the thread, after all that was sent so far.
    async fn call<R: Send + 'static>(
        &self,
        call: impl FnOnce(&mut T) -> Result<R, Fault> + Send + 'static,
    ) -> Result<R, Fault> {
        let ((answer, outcome), permit) = (oneshot::channel(), self.permit.clone());
        let call = move |target: &mut T| drop(permit.is_live().then(|| answer.send(call(target))));
        let _ = self.orders.send(Order::Call(Box::new(call)));
        outcome.await.unwrap_or_else(|_| Err(Fault::transient("the sink is closed")))
    }
}

impl<T: Committing> Lines<T> {
    pub fn with_transactions(self, settings: Option<ExactlyOnce>) -> Self {
        Self { exactly_once: settings.map(|settings| (settings, (|lines| lines) as AsTransactions<T>)), ..self }
    }
}

fn serve<T: Target>(mut target: T, queue: &mpsc::Receiver<Order<T>>) {
    let (mut lines, mut jobs) = (Vec::new(), Vec::new());
    while let Ok(first) = queue.recv() {
        for order in [first].into_iter().chain(queue.try_iter()) {
            match order {
                Order::Write(job) => jobs.push(job),
                Order::Call(call) => {
                    write_all(&mut target, &mut jobs, &mut lines);
                    call(&mut target);
                }
            }
        }
        write_all(&mut target, &mut jobs, &mut lines);
    }
}

fn write_all<T: Target>(target: &mut T, jobs: &mut Vec<Job>, lines: &mut Vec<u8>) {
    jobs.retain(Job::is_live);
    if jobs.is_empty() {
        return;
    }
    let mut write = || {
        target.prepare()?;
        for job in jobs.iter() {
            lines.clear();
            target.render(&job.records, lines);
            target.write(lines)?;
        }
        target.sync()
    };
    let outcome = write();
    lines.clear();
    lines.shrink_to(1 << 20);
    jobs.drain(..).for_each(|job| job.settle(outcome.clone()));
}

impl<T: Target> Sink for Lines<T> {
    fn orders_by_topic(&self) -> bool {
        false
    }

    fn exactly_once(&self) -> Option<ExactlyOnce> {
        self.exactly_once.as_ref().map(|(settings, _)| settings.clone())
    }

    fn connection(&self) -> Arc<dyn Connection> {
        Arc::new(self.with(Permit::default()))
    }
}

#[async_trait]
impl<T: Target> Connection for Lines<T> {
    async fn probe(&self) -> Result<(), Fault> {
        let prepare = async {
            let turn = self.probe_turn.clone().lock_owned().await;
            self.call(move |target| {
                drop(turn);
                target.prepare()
            })
            .await
        };
        // A slow reader is not a fault. The Publisher reports it if it lasts.
        tokio::time::timeout(Duration::from_secs(1), prepare).await.unwrap_or(Ok(()))
    }

    async fn open(&self, _topic: Option<&str>) -> Result<Box<dyn Outlet>, Fault> {
        Ok(Box::new(self.with(self.permit.for_new_outlet())))
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        self.exactly_once.as_ref().map(|(_, as_transactions)| as_transactions(self))
    }

    fn close(&self) {
        self.permit.close();
    }
}

impl<T: Target> Outlet for Lines<T> {
    fn send(&mut self, records: Records, receipt: Receipt) {
        // If the thread is gone, the dropped receipt reports the failure.
        let _ = self.orders.send(Order::Write(self.permit.job(records, receipt)));
    }
}

#[async_trait]
impl<T: Committing> Transactions for Lines<T> {
    async fn recall(&self) -> Result<KeptState, Fault> {
        self.call(T::recall).await
    }

    async fn stage(&self, changes: KeptChanges) -> Result<(), Fault> {
        let stage = |target: &mut T| {
            target.stage(changes);
            Ok(())
        };
        self.call(stage).await
    }

    async fn commit(&self) -> Result<(), Fault> {
        self.call(T::commit).await
    }

    async fn abort(&self) -> Result<(), Fault> {
        self.call(T::recall).await.map(drop)
    }
}

/// Syncing means nothing for a pipe, a terminal or /dev/null.
pub fn sync_if_possible(file: &std::fs::File) -> std::io::Result<()> {
    file.sync_data().or_else(|error| {
        if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EROFS)) { Ok(()) } else { Err(error) }
    })
}
