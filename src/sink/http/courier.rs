//! Delivers records as JSON arrays, one request at a time, from a thread that outlives the generations.
//!
//! Nothing overtakes a request that failed, because that very request is repeated until it is taken. One that is
//! refused for its content is halved until a single event is to blame. Then its jobs fail, the Publisher encodes them
//! again, and this time `admit` refuses that event, which holds its table. What had arrived by then is not sent twice.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use wakeline_actors::format::{Record, Records, Undeliverable};
use wakeline_actors::model::TableName;
use wakeline_actors::sink::{Connection, Outlet, Receipt, Sink};
use wakeline_actors::{Fault, Witness};

use crate::format::labelled::Label;
use crate::sink::blocking;
use crate::sink::job::{Job, Permit};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_millis(50);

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
        let ((jobs, queue), worker) = (mpsc::channel(), Worker { shared: shared.clone(), arrived: HashSet::new() });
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

struct Worker<E> {
    shared: Arc<Shared<E>>,
    /// The events that were delivered by jobs that failed all the same.
    arrived: HashSet<Vec<u8>>,
}

enum Stop {
    Closed,
    Outdated(Fault),
    Refused { id: Vec<u8>, cause: String },
}

impl<E: Endpoint> Worker<E> {
    /// Jobs that are waiting share a request, up to the size of a batch.
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        let mut left_over = None;
        while let Some(first) = left_over.take().or_else(|| queue.recv().ok()) {
            let (mut jobs, mut bytes) = (Vec::new(), 0);
            for job in [first].into_iter().chain(queue.try_iter()).filter(Job::is_live) {
                bytes += job.records.bytes.len();
                if bytes > job.records.batch_bytes && !jobs.is_empty() {
                    left_over = Some(job);
                    break;
                }
                jobs.push(job);
            }
            let outcome = self.deliver(&jobs).map_err(|stop| match stop {
                Stop::Closed => Fault::transient("the sink is closed"),
                Stop::Outdated(fault) => fault,
                Stop::Refused { id, cause } => {
                    Fault::transient(self.shared.refused.lock().insert((id, cause)).1.clone())
                }
            });
            self.shared.trouble.lock().take();
            jobs.into_iter().for_each(|job| job.settle(outcome.clone()));
        }
    }

    fn deliver(&mut self, jobs: &[Job]) -> Result<(), Stop> {
        let mut due: Vec<_> = jobs.iter().flat_map(|job| events(&job.records)).collect();
        let repeated: Vec<_> = due.extract_if(.., |event| self.arrived.contains(event.id)).collect();
        let takes_one_table = self.shared.endpoint.takes_one_table();
        if takes_one_table {
            let mut ranks = HashMap::new();
            due.sort_by_cached_key(|event| {
                let next = ranks.len();
                *ranks.entry(event.topic).or_insert(next)
            });
        }
        let (outcome, taken) = loop {
            let mut round = Round { shared: &self.shared, jobs, tokens: Vec::new(), taken: 0 };
            let mut batches = due.chunk_by(|a, b| !takes_one_table || a.topic == b.topic);
            let outcome = batches.try_for_each(|batch| round.send(batch));
            if round.completes()? {
                break (outcome, round.taken);
            }
        };
        match outcome {
            Ok(()) => repeated.iter().for_each(|event| _ = self.arrived.remove(event.id)),
            Err(_) => self.arrived.extend(due[..taken].iter().map(|event| event.id.to_vec())),
        }
        outcome
    }
}

fn events(records: &Records) -> impl Iterator<Item = Event<'_>> {
    let id = |record: &Record| Label::of(records, record).id;
    records.runs().flat_map(move |(topic, run)| {
        let event = move |own| Event { topic, bytes: &records.bytes, records: own, id: records.slice(id(&own[0])) };
        run.chunk_by(move |a, b| id(a) == id(b)).map(event)
    })
}

/// One try at delivering some jobs.
struct Round<'a, E> {
    shared: &'a Shared<E>,
    jobs: &'a [Job],
    tokens: Vec<String>,
    /// How many events the server has taken.
    taken: usize,
}

impl<E: Endpoint> Round<'_, E> {
    fn send(&mut self, events: &[Event]) -> Result<(), Stop> {
        match self.post(events)? {
            Ok(token) => {
                self.tokens.extend(token);
                self.taken += events.len();
                Ok(())
            }
            Err(cause) if events.len() == 1 => Err(Stop::Refused { id: events[0].id.to_vec(), cause }),
            Err(_) => events.chunks(events.len().div_ceil(2)).try_for_each(|half| self.send(half)),
        }
    }

    fn post(&self, events: &[Event]) -> Result<Result<Option<String>, String>, Stop> {
        let values = || {
            events.iter().flat_map(|event| event.records.iter().filter_map(|it| Some(&event.bytes[it.value.clone()?])))
        };
        let mut body = Vec::with_capacity(values().map(|value| value.len() + 1).sum::<usize>() + 1);
        for value in values() {
            body.push(if body.is_empty() { b'[' } else { b',' });
            body.extend_from_slice(value);
        }
        body.push(b']');
        self.persist(|| self.shared.endpoint.post(&Batch { events, body: &body }))
    }

    /// False if the server has lost what it took.
    fn completes(&self) -> Result<bool, Stop> {
        let mut pause = Duration::from_micros(500);
        for token in &self.tokens {
            loop {
                match self.persist(|| self.shared.endpoint.completion(token))? {
                    Ok(Completion::Done) => break,
                    Ok(Completion::Pending) => self.wait(pause)?,
                    Ok(Completion::Lost) | Err(_) => return self.wait(FIRST_BACKOFF).map(|()| false),
                }
                pause = (pause * 2).min(LONGEST_POLL);
            }
        }
        Ok(true)
    }

    /// Calls until the server takes or refuses.
    fn persist<T>(&self, call: impl Fn() -> Result<T, Setback>) -> Result<Result<T, String>, Stop> {
        let mut backoff = FIRST_BACKOFF;
        loop {
            self.wait(Duration::ZERO)?;
            let answer = match call() {
                Ok(value) => Ok(value),
                Err(Setback::Refused(cause)) => Err(cause),
                Err(Setback::Outdated(fault)) => return Err(Stop::Outdated(fault)),
                Err(Setback::Retry(fault, asked)) => {
                    *self.shared.trouble.lock() = Some(fault);
                    self.wait(backoff.max(asked.unwrap_or_default()))?;
                    backoff = (backoff * 2).min(E::LONGEST_BACKOFF);
                    continue;
                }
            };
            self.shared.trouble.lock().take();
            return Ok(answer);
        }
    }

    fn wait(&self, duration: Duration) -> Result<(), Stop> {
        let end = Instant::now() + duration;
        while self.jobs.iter().all(Job::is_live) {
            match end.saturating_duration_since(Instant::now()) {
                Duration::ZERO => return Ok(()),
                rest => std::thread::sleep(rest.min(LONGEST_POLL)),
            }
        }
        Err(Stop::Closed)
    }
}
