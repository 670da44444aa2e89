//! One schedule from start to end: a storm of writes, faults and commands, and then a calm in which all must settle.

use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::chance::{millis, one_in, pick};
use super::database::Slot;
use super::disk::Disk;
use super::host::Trap;
use super::service::Service;
use super::setup::{SOURCE, Setup};
use super::sink::Outage;
use super::trace::{has_violation, note, reach, violation};
use super::world::{Side, Step, World, world};
use crate::runtime::ActorKind;
use crate::status::Health;
use crate::store::{Key, Kind};

/// Far more than every back-off and outage that a storm can leave behind.
const TIME_TO_SETTLE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
enum Action {
    Stop,
    Restart,
    Pause,
    Snapshot,
    Mend,
    Skip,
    Crash,
    Trap,
    BlockThread,
    FillDisk,
    Disconnect,
    DiscardLog,
    Outage,
    Refuse,
    Alter,
    LoseState,
    TakeOver,
}

impl Action {
    /// A few kinds for each schedule: drawn from all, the same ones would seldom meet twice in a short storm.
    fn palette(setup: &Setup) -> Vec<Self> {
        use Action::*;
        let usual = [Stop, Stop, Restart, Snapshot, Snapshot, Snapshot, Crash, Disconnect, Outage, Outage, Outage];
        let rare = [Pause, Trap, Trap, BlockThread, FillDisk, DiscardLog, Mend];
        let mut palette = vec![pick(&usual), pick(&usual), pick(&rare)];
        if setup.holds {
            palette.extend([pick(&[Refuse, Alter]), pick(&[Alter, Skip]), Mend]);
        }
        if setup.loses_state {
            palette.extend([LoseState, pick(&[Outage, Mend])].map(|action| match action {
                LoseState if setup.is_cluster => TakeOver,
                _ => action,
            }));
            palette.push(if setup.is_cluster && one_in(2) { TakeOver } else { LoseState });
        }
        palette
    }
}

#[derive(Default)]
struct Script {
    service: Option<Service>,
    /// The former owner, which may not know it.
    rival: Option<Service>,
    has_skipped: bool,
}

/// Returns the points at which a fault could have come.
pub async fn play() -> Vec<(Step, Side)> {
    world(|world| {
        note!("{:?}", world.setup);
        (0..fastrand::usize(..6)).for_each(|_| world.database.work());
    });
    spawn_local(application());
    let mut script = Script::default();
    script.revive().await;
    if world(|world| world.setup.holds) && one_in(2) {
        script.act(Action::Refuse).await;
    }
    let palette = world(|world| Action::palette(&world.setup));
    for _ in 0..fastrand::usize(2..pick(&[6, 10, 18])) {
        // Often right behind a write, when there is most to lose.
        sleep(millis(0..pick(&[50, 400, 900]))).await;
        if one_in(2) {
            world(|world| world.database.work());
            sleep(millis(0..pick(&[3, 30]))).await;
        }
        script.revive().await;
        script.act(pick(&palette)).await;
    }
    sleep(millis(0..900)).await;
    script.end_rival().await;
    script.calm_down();
    script.settle().await;
    let points = world(|world| world.points.take());
    script.finish().await;
    points.unwrap_or_default()
}

async fn application() {
    for _ in 0..40 {
        sleep(millis(0..pick(&[5, 100, 700]))).await;
        if !world(|world| world.is_stormy) {
            break;
        }
        world(|world| world.database.work());
    }
}

impl Script {
    async fn revive(&mut self) {
        if let Some(dead) = self.service.take_if(|service| !service.process.is_alive()) {
            dead.bury().await;
            // Ids rely on the clock having moved since the last run.
            sleep(millis(1..50)).await;
            // So that a folder is also lost, or left behind, on either side of each durable step.
            if one_in(2) && world(|world| world.setup.loses_state && may_lose_state(world)) {
                self.end_rival().await;
                world(|world| match world.setup.is_cluster && !one_in(4) {
                    true => world.owner = 1 - world.owner,
                    false => *world.disk() = Disk::new(),
                });
            }
        }
        self.service = self.service.take().or_else(Service::start);
    }

    async fn act(&mut self, action: Action) {
        let Some(service) = &self.service else { return };
        let (tables, sinks) = world(|world| (world.setup.tables, world.brokers.len()));
        let (table, sink, lasts) = (fastrand::usize(..tables), fastrand::usize(..sinks), millis(100..3000));
        let until = Instant::now() + lasts;
        note!("{action:?} (t{table}, sink {sink}, {lasts:?})");
        if service.report().flow.sinks.iter().any(|sink| sink.spooled_events > 0) {
            reach("a spool");
        }
        match action {
            Action::Stop => {
                if service.stop().await && one_in(2) {
                    world(|world| world.disk().crash(true));
                }
            }
            Action::Restart => service.restart().await,
            Action::Pause => service.set_paused(true).await,
            Action::Snapshot => {
                let truncate = one_in(3);
                service.snapshot(table, one_in(2).then_some(sink), truncate).await
            }
            Action::Mend => {
                world(|world| world.brokers[sink].refuses.take_if(|_| one_in(2)));
                service.mend().await;
            }
            // A second might pass over another event than the report names.
            Action::Skip => self.has_skipped = self.has_skipped || service.skip(),
            Action::Crash => world(|world| world.crash(&service.process, one_in(2))),
            Action::Trap => {
                use ActorKind::*;
                let kinds =
                    [Connector, TransactionAssembler, Publisher, Snapshotter, SchemaRegistry, RecoveryCoordinator];
                service.process.set_trap(Some((pick(&kinds), pick(&[Trap::Panic, Trap::Panic, Trap::Stall]))));
            }
            Action::BlockThread => service.process.block(Some(SOURCE), until + lasts),
            Action::FillDisk => world(|world| world.disk().full_until = Some(until)),
            Action::Disconnect => world(|world| {
                world.database.disconnect();
                world.database.slot.iter_mut().for_each(|slot| slot.confirmed = slot.saved);
            }),
            Action::DiscardLog => world(discard_log),
            Action::Outage => {
                let outage = pick(&[Outage::Down, Outage::Blocked(None), Outage::Blocked(Some(table))]);
                world(|world| world.brokers[sink].outage = Some((outage, until)));
            }
            Action::Refuse => world(|world| {
                world.brokers[sink].refuses = Some(table);
                world.judge.accounts[sink].held.insert(table);
            }),
            Action::Alter => world(|world| {
                world.database.finish_all();
                world.database.alter(table);
                world.judge.allow_hold(table);
            }),
            Action::LoseState | Action::TakeOver if !world(may_lose_state) => {}
            Action::LoseState => {
                service.process.kill();
                world(|world| *world.disk() = Disk::new());
            }
            Action::TakeOver => {
                reach("a take-over");
                match fastrand::u8(..4) {
                    0 => world(|world| world.crash(&service.process, one_in(2))),
                    1 => {}
                    _ => service.process.block(None, until),
                }
                self.end_rival().await;
                self.rival = self.service.take();
                world(|world| world.owner = 1 - world.owner);
                self.revive().await;
            }
        }
    }

    async fn end_rival(&mut self) {
        if let Some(rival) = self.rival.take() {
            world(|world| world.crash(&rival.process, false));
            rival.bury().await;
        }
    }

    fn calm_down(&self) {
        note!("the storm is over");
        self.service.iter().for_each(|service| service.process.set_trap(None));
        world(|world| {
            world.is_stormy = false;
            world.database.finish_all();
            world.brokers.iter_mut().for_each(|broker| broker.refuses = None);
        });
    }

    async fn settle(&mut self) {
        let began = Instant::now();
        while !has_violation() {
            sleep(Duration::from_millis(300)).await;
            self.revive().await;
            let Some(service) = self.service.as_ref().filter(|service| !service.process.is_blocked()) else { continue };
            let Some(outstanding) = outstanding(service) else { return };
            if began.elapsed() > TIME_TO_SETTLE {
                note!("{:?}", service.report());
                violation!("{TIME_TO_SETTLE:?} after the last fault, {outstanding}");
            }
            service.mend().await;
        }
    }

    async fn finish(self) {
        let Some(service) = self.service else { return };
        if !has_violation() && !service.stop().await {
            violation!("an idle service did not stop cleanly");
        }
        service.bury().await;
        world(|world| {
            world.judge.outstanding(&world.database).inspect(|wrong| violation!("after the last stop, {wrong}"));
            let state = &world.disk().memory.lock().live;
            if [Kind::Spool, Kind::Spill]
                .into_iter()
                .any(|kind| state.batches(&Key::new(SOURCE, kind)).next().is_some())
            {
                violation!("batches are left in the state folder");
            }
        });
    }
}

/// Before any sink has a copy of the state, losing it is a first start, which knows of no gap.
fn may_lose_state(world: &mut World) -> bool {
    let cannot_release = world.setup.max_retained_log == u64::MAX && !world.judge.may_release;
    cannot_release || world.brokers.iter().any(|broker| !broker.coordinator.state.is_empty())
}

/// As when someone moves the slot forward by hand.
fn discard_log(world: &mut World) {
    let (end, has_begun) =
        (world.database.end(), world.disk().memory.lock().synced.value(&Key::new(SOURCE, Kind::Memo)));
    // With no state, nothing could tell.
    let has_copy = world.brokers.iter().any(|broker| !broker.coordinator.state.is_empty());
    if has_begun.is_some() && (has_copy || !world.setup.loses_state) {
        world.database.disconnect();
        world.database.slot = Some(Slot { confirmed: end, saved: end });
        // A queue that has lost its place in the log no longer holds the source back.
        (world.judge.discarded, world.judge.may_release) = (end, true);
    }
}

fn outstanding(service: &Service) -> Option<String> {
    let report = service.report();
    if report.health != Health::Healthy || !report.flow.snapshots.is_empty() || !service.has_caught_up() {
        return Some(format!("the source is {:?} and has not caught up", report.condition));
    }
    world(|world| {
        let (end, confirmed) = (world.database.end(), world.database.slot.as_ref().map(|slot| slot.confirmed));
        let unconfirmed = || (confirmed != Some(end)).then(|| format!("the source is not confirmed up to {end}"));
        world.judge.outstanding(&world.database).or_else(unconfirmed)
    })
}
