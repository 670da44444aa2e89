//! The Supervisor: runs a group of actors as one unit, and builds it afresh after an exit, a panic or a stall.
//!
//! Nothing in memory survives a restart. The new generation reads what it needs from the store, so recovering from a
//! panic is the same code as recovering from `kill -9`.

mod breaker;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

pub use breaker::BreakerState;
pub(crate) use breaker::backoff;
pub use breaker::backoff_between;

use self::breaker::Breaker;
use crate::runtime::{ActorKind, Address, Mailbox, Probe, Role, Scope};
use crate::status::ActorReport;
use crate::{Fault, SupervisionSpec, Tunable};

const TICK: Duration = Duration::from_millis(500);
/// How long a generation must run before it counts as a success.
const PROVEN_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Starting,
    Running,
    /// Waiting for the next attempt.
    Recovering,
    /// Waiting for a person.
    Halted,
    Stopped,
}

/// Numbers are shared by all groups, so that a source which is removed and added again still counts upwards.
pub(crate) fn next_generation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, SeqCst)
}

/// One attempt to run the group.
#[derive(Clone)]
pub(crate) struct Generation {
    pub number: u64,
    pub scope: Scope,
    supervision: Arc<Supervision>,
}

impl Generation {
    /// Says that every actor has started.
    pub fn up(&self) {
        let mut record = self.supervision.record.lock();
        if record.generation == self.number && record.phase == Phase::Starting {
            (record.phase, record.fault, record.up_since) = (Phase::Running, None, Some(Instant::now()));
        }
    }
}

/// Starts the group's actors. It runs on the generation's thread.
pub(crate) type Launch = Arc<dyn Fn(Generation) + Send + Sync>;

#[derive(Default)]
struct Record {
    phase: Phase,
    generation: u64,
    attempts: u64,
    breaker: Breaker,
    /// Why it is not running.
    fault: Option<Fault>,
    last_errors: HashMap<(ActorKind, String), String>,
    up_since: Option<Instant>,
    scope: Option<Scope>,
    supervisor: Option<Address<Message>>,
}

/// What outlives the generations, and the Supervisor actor itself.
pub(crate) struct Supervision {
    name: String,
    spec: Arc<Tunable<SupervisionSpec>>,
    record: Mutex<Record>,
}

impl Supervision {
    pub fn new(name: &str, spec: Arc<Tunable<SupervisionSpec>>) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), spec, record: Mutex::default() })
    }

    /// Starts the Supervisor in `scope`, on the calling thread. Its group ends when that scope does.
    pub fn start(self: &Arc<Self>, scope: &Scope, launch: Launch) {
        let mailbox = Mailbox::new(scope, ActorKind::Supervisor, &self.name);
        let address = mailbox.address();
        self.record.lock().supervisor = Some(address.clone());
        let supervision = self.clone();
        scope.on_close(move || supervision.end_generation(Phase::Recovering));
        address.send(Message::Restart);
        address.send(Message::Tick);
        mailbox.start(Supervisor { supervision: self.clone(), launch: Some(launch), address, next_attempt: None });
    }

    /// Replaces the group now, whatever the breaker says.
    pub fn restart(&self) {
        self.end_generation(Phase::Recovering);
        let mut record = self.record.lock();
        // The old generation may have a failure on its way, which no longer counts.
        (record.fault, record.generation) = (None, 0);
        if let Some(supervisor) = &record.supervisor {
            supervisor.send(Message::Restart);
        }
    }

    /// Starts no further generation, and leaves the current one to finish.
    pub fn retire(&self) {
        self.record.lock().phase = Phase::Stopped;
    }

    pub fn stop(&self) {
        self.end_generation(Phase::Stopped);
        self.record.lock().supervisor.take().inspect(|supervisor| supervisor.send(Message::Stop));
    }

    fn end_generation(&self, phase: Phase) {
        let scope = {
            let mut record = self.record.lock();
            if record.phase != Phase::Stopped {
                record.phase = phase;
            }
            record.up_since = None;
            record.scope.clone()
        };
        scope.inspect(Scope::close);
    }

    pub fn state(&self) -> (Phase, BreakerState, Option<Fault>) {
        let record = self.record.lock();
        (record.phase, record.breaker.state, record.fault.clone())
    }

    pub fn restarts(&self) -> u64 {
        self.record.lock().attempts.saturating_sub(1)
    }

    /// The Supervisor, then the actors of its latest generation, leaving out Supervisors, which report themselves.
    pub fn report(&self) -> Vec<ActorReport> {
        let record = self.record.lock();
        let report = |probe: &Probe, state: &'static str, last_error: Option<String>| ActorReport {
            kind: probe.kind,
            name: probe.name.clone(),
            state,
            restarts: record.attempts.saturating_sub(1),
            breaker: record.breaker.state,
            queue: probe.queue(),
            last_progress: probe.vitals().last_progress.map(|at| std::time::SystemTime::now() - at.elapsed()),
            last_error,
        };
        let last_error = |probe: &Probe| record.last_errors.get(&(probe.kind, probe.name.clone())).cloned();
        let phase = match record.phase {
            Phase::Starting => "starting",
            Phase::Running => "running",
            Phase::Recovering => "recovering",
            Phase::Halted => "halted",
            Phase::Stopped => "stopped",
        };
        let own =
            record.supervisor.iter().map(|supervisor| report(&supervisor.probe, phase, last_error(&supervisor.probe)));
        let mut reports: Vec<_> = own.collect();
        if let Some(scope) = &record.scope {
            for probe in scope.probes().iter().filter(|probe| probe.kind != ActorKind::Supervisor) {
                let state = if scope.is_closed() { "stopped" } else { probe.vitals().state };
                reports.push(report(probe, state, last_error(probe)));
            }
        }
        reports
    }
}

enum Message {
    Failed { generation: u64, probe: Arc<Probe>, fault: Fault },
    Restart,
    Tick,
    Stop,
}

struct Supervisor {
    supervision: Arc<Supervision>,
    /// Dropped once it has stopped, and with it all that the group was made of.
    launch: Option<Launch>,
    address: Address<Message>,
    next_attempt: Option<Instant>,
}

impl Role for Supervisor {
    type Message = Message;

    async fn handle(&mut self, message: Message) -> Result<(), Fault> {
        match message {
            Message::Failed { generation, probe, fault } => self.on_failure(generation, &probe, fault),
            Message::Restart => {
                self.supervision.end_generation(Phase::Recovering);
                self.supervision.record.lock().breaker = Breaker::default();
                self.attempt();
            }
            Message::Tick if self.launch.is_some() => self.on_tick(),
            Message::Tick | Message::Stop => self.launch = None,
        }
        Ok(())
    }
}

impl Supervisor {
    fn attempt(&mut self) {
        self.next_attempt = None;
        let mut record = self.supervision.record.lock();
        let Some(launch) = self.launch.clone().filter(|_| record.phase != Phase::Stopped) else { return };
        record.phase = Phase::Starting;
        record.generation = next_generation();
        record.attempts += 1;
        record.breaker.attempt();
        let (number, address) = (record.generation, self.address.clone());
        let scope = Scope::new(self.supervision.name.clone(), move |probe, fault| {
            address.send(Message::Failed { generation: number, probe, fault })
        });
        record.scope = Some(scope.clone());
        let generation = Generation { number, scope: scope.clone(), supervision: self.supervision.clone() };
        scope.enter(move || launch(generation));
    }

    fn on_failure(&mut self, generation: u64, probe: &Probe, fault: Fault) {
        let name = &self.supervision.name;
        let mut record = self.supervision.record.lock();
        if record.generation != generation {
            return;
        }
        metrics::counter!("wakeline_failures_total", "source" => name.clone(), "actor" => format!("{:?}", probe.kind))
            .increment(1);
        fault.count(name);
        for actor in [(probe.kind, probe.name.clone()), (ActorKind::Supervisor, name.clone())] {
            record.last_errors.insert(actor, fault.message.clone());
        }
        let phase = if fault.is_transient() {
            let wait = record.breaker.fail(Instant::now(), self.supervision.spec.get().breaker_cooldown);
            self.next_attempt = Some(Instant::now() + wait);
            let breaker = if record.breaker.state == BreakerState::Open { "the breaker is open; " } else { "" };
            tracing::warn!(source = name, "{fault} ({breaker}next attempt in {} s)", wait.as_secs());
            Phase::Recovering
        } else {
            tracing::error!(source = name, "halted: {fault}");
            Phase::Halted
        };
        record.fault = Some(fault);
        drop(record);
        self.supervision.end_generation(phase);
    }

    fn on_tick(&mut self) {
        self.address.send_after(TICK, Message::Tick);
        if self.next_attempt.is_some_and(|at| at <= Instant::now()) {
            self.attempt();
        }
        let mut record = self.supervision.record.lock();
        if record.up_since.is_some_and(|since| since.elapsed() >= PROVEN_AFTER) {
            record.breaker.succeed();
        }
        if let Some(scope) = &record.scope {
            scope.check_for_stall(self.supervision.spec.get().stall_timeout);
        }
    }
}
