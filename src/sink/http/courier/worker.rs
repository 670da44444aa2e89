//! The courier's thread: it makes requests of jobs, repeats those that fail and halves those that are refused.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use wakeline_actors::format::{Record, Records};
use wakeline_actors::{Fault, backoff_between};

use super::{Batch, Completion, Endpoint, Event, Setback, Shared};
use crate::format::labelled::Label;
use crate::sink::job::Job;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_millis(50);

pub(super) struct Worker<E> {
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
    pub fn new(shared: Arc<Shared<E>>) -> Self {
        Self { shared, arrived: HashSet::new() }
    }

    /// Jobs that are waiting share a request, up to the size of a batch.
    pub fn run(mut self, queue: &mpsc::Receiver<Job>) {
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
        let mut failures = 0;
        loop {
            self.wait(Duration::ZERO)?;
            let answer = match call() {
                Ok(value) => Ok(value),
                Err(Setback::Refused(cause)) => Err(cause),
                Err(Setback::Outdated(fault)) => return Err(Stop::Outdated(fault)),
                Err(Setback::Retry(fault, asked)) => {
                    *self.shared.trouble.lock() = Some(fault);
                    failures += 1;
                    let backoff = backoff_between(FIRST_BACKOFF, E::LONGEST_BACKOFF, failures);
                    self.wait(backoff.max(asked.unwrap_or_default()))?;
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
