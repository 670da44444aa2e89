//! Delivers records as JSON arrays, one request at a time, from a thread that outlives the generations.
//!
//! Nothing overtakes a request that failed, because that very request is repeated until it is taken. One that is
//! refused for its content is halved until a single event is to blame. Then its jobs fail, the Publisher encodes them
//! again, and this time `admit` refuses that event, which holds its table. What had arrived by then is not sent twice.

mod worker;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use wakeline_actors::format::{Record, Records, Undeliverable};
use wakeline_actors::model::TableName;
use wakeline_actors::sink::{Connection, Outlet, Receipt, Sink};
use wakeline_actors::{Fault, Witness};

use self::worker::Worker;
use crate::format::labelled::Label;
use crate::sink::blocking;
use crate::sink::job::{Job, Permit};

/// A server that takes batches. Its calls block.
pub trait Endpoint: Send + Sync + 'static {
    const LONGEST_BACKOFF: Duration;

    /// Whether a request may hold only one table's events. Order then holds within each table.
    fn takes_one_table(&self) -> bool;

    fn probe(&self) -> Result<(), Fault>;

    fn open(&self) -> Result<(), Fault> {
        Ok(())
    }

    fn keep_witness(&self, _witness: Witness) {}

    fn refuses_sharing(&self, _owner: &TableName, _table: &TableName) -> Option<String> {
        None
    }

    /// Returns a token if the batch is only queued.
    fn post(&self, batch: &Batch) -> Result<Option<String>, Setback>;

    fn completion(&self, _token: &str) -> Result<Completion, Setback> {
        Ok(Completion::Done)
    }
}

pub struct Batch<'a> {
    pub events: &'a [Event<'a>],
    pub body: &'a [u8],
}

pub struct Event<'a> {
    pub topic: &'a str,
    pub id: &'a [u8],
    bytes: &'a [u8],
    records: &'a [Record],
}

pub enum Setback {
    /// With the least wait that the server asks for.
    Retry(Fault, Option<Duration>),
    /// None of the batch was taken, because of something in it.
    Refused(String),
    /// The server is no longer what the batch was encoded for, so the Publisher must open it and encode anew.
    Outdated(Fault),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Retry(fault, None)
    }
}

#[derive(PartialEq)]
pub enum Completion {
    Pending,
    Done,
    Lost,
}

struct Shared<E> {
    endpoint: Arc<E>,
    /// Why the request at hand is being repeated.
    trouble: Mutex<Option<Fault>>,
    /// The id of the event that `admit` is to refuse, once: a retry asks the server again.
    refused: Mutex<Option<(Vec<u8>, String)>>,
}

pub struct Courier<E> {
    shared: Arc<Shared<E>>,
    jobs: mpsc::Sender<Job>,
    permit: Permit,
}

impl<E: Endpoint> Courier<E> {
    /// Its format must be labelled.
    pub fn new(endpoint: Arc<E>) -> Self {
        let shared = Arc::new(Shared { endpoint, trouble: Mutex::default(), refused: Mutex::default() });
        let ((jobs, queue), worker) = (mpsc::channel(), Worker::new(shared.clone()));
        std::thread::spawn(move || worker.run(&queue));
        Self { shared, jobs, permit: Permit::default() }
    }

    fn with(&self, permit: Permit) -> Self {
        Self { shared: self.shared.clone(), jobs: self.jobs.clone(), permit }
    }
}

impl<E: Endpoint> Sink for Courier<E> {
    fn orders_by_topic(&self) -> bool {
        false
    }

    fn refuses_sharing(&self, owner: &TableName, table: &TableName) -> Option<String> {
        self.shared.endpoint.refuses_sharing(owner, table)
    }

    fn connection(&self) -> Arc<dyn Connection> {
        Arc::new(self.with(Permit::default()))
    }
}

#[async_trait]
impl<E: Endpoint> Connection for Courier<E> {
    async fn probe(&self) -> Result<(), Fault> {
        let shared = self.shared.clone();
        blocking(move || shared.endpoint.probe().and_then(|()| shared.trouble.lock().clone().map_or(Ok(()), Err))).await
    }

    async fn open(&self, _topic: Option<&str>) -> Result<Box<dyn Outlet>, Fault> {
        let endpoint = self.shared.endpoint.clone();
        blocking(move || endpoint.open()).await?;
        Ok(Box::new(self.with(self.permit.for_new_outlet())))
    }

    fn keep_witness(&self, witness: Witness) {
        self.shared.endpoint.keep_witness(witness);
    }

    fn close(&self) {
        self.permit.close();
    }
}

impl<E: Endpoint> Outlet for Courier<E> {
    #[inline]
    fn admit(&self, records: &Records, record: &Record) -> Result<(), Undeliverable> {
        let refused = self.shared.refused.lock().take_if(|(id, _)| id == records.slice(Label::of(records, record).id));
        refused.map_or(Ok(()), |(_, cause)| Err(Undeliverable(cause)))
    }

    fn send(&mut self, records: Records, receipt: Receipt) {
        // If the thread is gone, the dropped receipt reports the failure.
        let _ = self.jobs.send(self.permit.job(records, receipt));
    }
}
