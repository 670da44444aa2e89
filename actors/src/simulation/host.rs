//! Stands in for `runtime/host.rs`: processes and threads that are all tasks of one real thread, on tokio's paused clock.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{Instant, sleep_until};

use super::chance::{dawdle, millis, one_in};
use super::trace::violation;
use crate::runtime::ActorKind;

/// The time of day at which every schedule starts.
const DAWN: Duration = Duration::from_secs(1_800_000_000);
/// Many times what a schedule needs. The clock stands still while a task is ready, so no time-out could end a busy loop.
const MAX_TURNS: u32 = 100_000;

thread_local! {
    static BEGAN: Cell<Instant> = Cell::new(Instant::now());
    /// Whose task is being polled. `None` in the script, and in tests that are no simulation.
    static CURRENT: RefCell<Option<Process>> = const { RefCell::new(None) };
    static TURNS: Cell<u32> = const { Cell::new(0) };
    static COUNTER_OUTSIDE: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn reset_clock() {
    BEGAN.set(Instant::now());
    TURNS.set(0);
}

pub(super) fn elapsed() -> Duration {
    BEGAN.get().elapsed()
}

pub(crate) fn since_epoch() -> Duration {
    DAWN + elapsed()
}

pub(crate) fn count_from(floor: u64) -> u64 {
    let next = |counter: u64| floor.max(counter + 1);
    let Some(process) = CURRENT.with_borrow(Clone::clone) else {
        COUNTER_OUTSIDE.set(next(COUNTER_OUTSIDE.get()));
        return COUNTER_OUTSIDE.get();
    };
    let counter = &mut process.0.lock().counter;
    *counter = next(*counter);
    *counter
}

/// Like a thread of tokio's pool, it takes its time and goes on when its caller has gone.
pub(crate) fn run_blocking<T: Send + 'static>(calls: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (done, outcome) = oneshot::channel();
    match CURRENT.with_borrow(Clone::clone) {
        Some(process) => process.main_thread().spawn(async move {
            dawdle().await;
            let outcome = calls();
            dawdle().await;
            let _ = done.send(outcome);
        }),
        None => drop(done.send(calls())),
    }
    outcome
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Trap {
    Panic,
    Stall,
}

#[derive(Default)]
struct ProcessState {
    node: usize,
    is_dead: bool,
    counter: u64,
    threads: Vec<Thread>,
    trap: Option<(ActorKind, Trap)>,
}

#[derive(Clone)]
pub(super) struct Process(Arc<Mutex<ProcessState>>);

impl Process {
    pub fn start(node: usize) -> Self {
        let process = Self(Arc::new(Mutex::new(ProcessState { node, ..ProcessState::default() })));
        process.add_thread("main".into());
        process
    }

    pub fn current() -> Self {
        CURRENT.with_borrow(Clone::clone).expect("the engine runs only in a process")
    }

    /// The machine that it runs on.
    pub fn node(&self) -> usize {
        self.0.lock().node
    }

    /// A killed task is still on the stack until it next waits, so whatever it calls outside must ask this.
    pub fn is_alive(&self) -> bool {
        !self.0.lock().is_dead
    }

    pub fn kill(&self) {
        let state = &mut *self.0.lock();
        state.is_dead = true;
        state.threads.drain(..).for_each(|thread| thread.end());
    }

    /// `None` if the process dies first.
    pub async fn run<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> Option<T> {
        let (done, outcome) = oneshot::channel();
        self.main_thread().spawn(async { drop(done.send(task.await)) });
        outcome.await.ok().filter(|_| self.is_alive())
    }

    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self.clone()));
        let outcome = work();
        CURRENT.set(outer);
        outcome
    }

    /// Catches the next step of an actor of this kind.
    pub fn set_trap(&self, trap: Option<(ActorKind, Trap)>) {
        self.0.lock().trap = trap;
    }

    /// Holds up the threads of this name, or all.
    pub fn block(&self, name: Option<&str>, until: Instant) {
        for thread in &self.0.lock().threads {
            let state = &mut *thread.state.lock();
            if name.is_none_or(|name| name == state.name) {
                state.blocked_until = state.blocked_until.max(Some(until));
            }
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.0.lock().threads.iter().any(|thread| thread.blocked_until().is_some())
    }

    fn main_thread(&self) -> Thread {
        let main = self.0.lock().threads.first().cloned();
        main.unwrap_or_else(|| self.add_thread(String::new()))
    }

    fn add_thread(&self, name: String) -> Thread {
        let process = &mut *self.0.lock();
        let state = ThreadState { name, has_ended: process.is_dead, blocked_until: None, tasks: Vec::new() };
        let thread = Thread { process: self.clone(), state: Arc::new(Mutex::new(state)) };
        process.threads.extend((!process.is_dead).then(|| thread.clone()));
        thread
    }
}

struct ThreadState {
    name: String,
    has_ended: bool,
    blocked_until: Option<Instant>,
    tasks: Vec<AbortHandle>,
}

#[derive(Clone)]
pub(crate) struct Thread {
    process: Process,
    state: Arc<Mutex<ThreadState>>,
}

impl Thread {
    pub fn start(name: String) -> Self {
        Process::current().add_thread(name)
    }

    pub fn enter(&self, build: impl FnOnce() + Send + 'static) {
        self.spawn(async { build() });
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.host(Box::pin(task));
    }

    fn host(&self, mut task: futures_util::future::LocalBoxFuture<'static, ()>) {
        if self.state.lock().has_ended {
            return;
        }
        let (thread, mut alarm) = (self.clone(), None);
        let hosted = spawn_local(std::future::poll_fn(move |context| {
            if let Some(until) = thread.blocked_until() {
                return alarm.insert(Box::pin(sleep_until(until))).as_mut().poll(context);
            }
            if TURNS.replace(TURNS.get() + 1) > MAX_TURNS {
                violation!("the engine keeps itself busy");
                return Poll::Ready(());
            }
            // Going to the back of the queue now and then varies the order in which threads run.
            if one_in(12) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            thread.process.within(|| task.as_mut().poll(context))
        }));
        self.state.lock().tasks.push(hosted.abort_handle());
    }

    /// A real thread runs on until it sees the request, and one that was blocked does so beside its successor.
    pub fn stop(&self) {
        let Some(wakes) = self.blocked_until().or_else(|| one_in(3).then(Instant::now)) else { return self.end() };
        let (thread, ends) = (self.clone(), wakes + millis(1..4));
        spawn_local(async move {
            sleep_until(ends).await;
            thread.end();
        });
    }

    fn blocked_until(&self) -> Option<Instant> {
        self.state.lock().blocked_until.filter(|&until| until > Instant::now())
    }

    fn end(&self) {
        let state = &mut *self.state.lock();
        state.has_ended = true;
        state.tasks.drain(..).for_each(|task| task.abort());
    }
}

pub(crate) mod failpoint {
    use super::{ActorKind, Process, Trap};

    pub(crate) async fn pass(kind: ActorKind, _name: &str) {
        let trap = Process::current().0.lock().trap.take_if(|(trapped, _)| *trapped == kind);
        match trap {
            // This passes by the panic hook, to which any panic is a fault of the engine.
            Some((_, Trap::Panic)) => std::panic::resume_unwind(Box::new("injected")),
            Some((_, Trap::Stall)) => std::future::pending().await,
            None => {}
        }
    }
}
