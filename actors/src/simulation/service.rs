//! One run of the program, and what an operator can tell it.

use std::rc::Rc;
use std::time::Duration;

use super::database::table_name;
use super::disk;
use super::format::Delivery;
use super::host::Process;
use super::setup::{SOURCE, SUPERVISION, sink_name};
use super::trace::{note, reach};
use super::world::world;
use crate::status::{HoldKind, SourceReport};
use crate::store::{Key, Kind};
use crate::{Engine, FaultKind, GapPolicy, Release, SourceHandle};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Service {
    pub process: Process,
    engine: Rc<Engine>,
    source: SourceHandle,
}

impl Service {
    /// `None` if it failed to.
    pub fn start() -> Option<Self> {
        let process = Process::start(world(|world| world.owner));
        note!("node {} starts", process.node());
        let Ok(store) = disk::open(&process) else {
            process.kill();
            return None;
        };
        let engine = process.within(|| Engine::start(store, vec![world(|world| world.setup.spec())], SUPERVISION));
        Some(Self { source: engine.source(SOURCE)?, engine: Rc::new(engine), process })
    }

    /// Breaks the cycles among a dead engine's parts, or thousands of schedules would fill the memory.
    pub async fn bury(self) {
        self.process.kill();
        self.engine.stop(Duration::ZERO).await;
    }

    pub fn report(&self) -> SourceReport {
        self.source.report()
    }

    pub fn has_caught_up(&self) -> bool {
        self.source.has_caught_up()
    }

    async fn command<T: 'static>(&self, command: impl AsyncFnOnce(SourceHandle) -> T + 'static) -> Option<T> {
        let source = self.source.clone();
        self.process.run(async { command(source).await }).await
    }

    /// Ends the generation in a way that promises to repeat nothing, if it reports success.
    async fn drain(&self, command: impl AsyncFnOnce(SourceHandle) -> bool + 'static) -> bool {
        // A sink that has not answered when the generation ends may yet have stored what it was sent.
        let is_answering = |report: SourceReport| report.problems.iter().all(|problem| !problem.fault.is_transient());
        let was_answering = is_answering(self.report());
        world(|world| world.judge.is_draining = true);
        let began = tokio::time::Instant::now();
        let succeeded = self.command(command).await == Some(true);
        world(|world| {
            world.judge.is_draining = false;
            let was_out = world.brokers.iter().any(|broker| broker.outage.is_some_and(|(_, until)| until >= began));
            if succeeded && was_answering && !was_out { reach("a clean stop") } else { world.judge.allow_repeats() }
        });
        succeeded
    }

    pub async fn stop(&self) -> bool {
        let engine = self.engine.clone();
        let succeeded = self.drain(async move |_| engine.stop(DRAIN_TIMEOUT).await.is_empty()).await;
        self.process.kill();
        succeeded
    }

    pub async fn restart(&self) {
        self.drain(async |source| source.restart(DRAIN_TIMEOUT).await.is_ok()).await;
    }

    pub async fn set_paused(&self, paused: bool) {
        self.command(async move |source| source.set_paused(paused, DRAIN_TIMEOUT).await).await;
    }

    pub async fn snapshot(&self, table: usize, sink: Option<usize>, truncate: bool) {
        world(|world| world.judge.allow_snapshot(Some(table), sink));
        let (tables, sink) = ([table_name(table).to_string()], sink.map(sink_name));
        self.command(async move |source| source.snapshot(&tables, None, sink.as_deref(), truncate).await).await;
    }

    /// Skips the event at which a table is held.
    pub fn skip(&self) -> bool {
        let report = self.report();
        let Some(held) = report.flow.held.iter().find(|held| held.hold.kind == HoldKind::Undeliverable) else {
            return false;
        };
        world(|world| {
            let sink = (0..world.brokers.len()).find(|&sink| sink_name(sink) == held.sink).expect("it is a sink");
            let spool: Vec<_> = world.disk().memory.lock().live.batches(&Key::new(SOURCE, Kind::Spool)).collect();
            // Until it is in the spool, the report alone does not say which event it is.
            let event = spool.iter().flat_map(|batch| batch.events()).find(|event| event.id() == held.hold.event_id);
            event.map(|event| world.judge.excuse_skipped(&world.database, sink, &Delivery::of(event)))
        })
        .is_some_and(|()| {
            reach("a skip");
            self.source.release(Some(&held.table), Some(&held.sink), Release { skip: 1, ..Release::default() }).is_ok()
        })
    }

    /// Types the commands that the status asks for.
    pub async fn mend(&self) {
        let report = self.report();
        if report.problems.iter().chain(&report.error).any(|problem| problem.fault.kind == FaultKind::Gap) {
            note!("the operator recovers from a gap");
            world(|world| world.judge.allow_snapshot(None, None));
            self.command(async |source| source.recover(GapPolicy::Resnapshot, None, None).await).await;
        }
        for held in report.flow.held {
            note!("the operator releases {} in {}", held.table, held.sink);
            if held.hold.kind == HoldKind::Schema {
                reach("an incompatible change");
                self.command(async move |source| source.accept(&source.find_table(&held.table).await?).await).await;
            } else {
                let _ = self.source.release(Some(&held.table), Some(&held.sink), Release::default());
            }
        }
        if report.problems.iter().any(|problem| problem.command == Some(format!("wakeline resume {SOURCE}"))) {
            self.set_paused(false).await;
        }
    }
}
