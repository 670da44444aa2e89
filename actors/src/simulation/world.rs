//! All that outlasts a crash of the engine, and the points at which one may come.

use std::cell::RefCell;

use super::chance::{one_in, pick};
use super::database::Database;
use super::disk::Disk;
use super::host::Process;
use super::judge::Judge;
use super::setup::Setup;
use super::sink::Broker;
use super::trace::note;
use super::{Plant, Schedule};
use crate::Fault;

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// What makes something durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    CreateSlot,
    ScratchWrite,
    LoggedWrite,
    SyncedWrite,
    Deliver,
    Confirm,
    Fence,
    Stage,
    Commit,
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Before,
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mishap {
    /// The call returns an error: after the step, that is a lost answer.
    Error,
    Kill,
    PowerCut,
}

impl Mishap {
    pub const ALL: [Self; 3] = [Self::Error, Self::Kill, Self::PowerCut];
}

pub struct World {
    pub schedule: Schedule,
    pub setup: Setup,
    pub database: Database,
    pub brokers: Vec<Broker>,
    /// By node.
    pub disks: [Disk; 2],
    /// The node that is to run the source.
    pub owner: usize,
    pub judge: Judge,
    /// Random faults come only while this lasts.
    pub is_stormy: bool,
    /// The points that were passed, in order. `None` once no fault may come any more.
    pub points: Option<Vec<(Step, Side)>>,
    mishaps_left: u32,
}

/// Calls must not nest.
pub fn world<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| work(world.as_mut().expect("a schedule is running")))
}

pub fn is_running() -> bool {
    WORLD.with_borrow(Option::is_some)
}

pub fn is_planted(plant: Plant) -> bool {
    WORLD.with_borrow(|world| world.as_ref().is_some_and(|world| world.schedule.plant == Some(plant)))
}

impl World {
    pub fn create(schedule: Schedule) {
        let setup = Setup::draw();
        let world = Self {
            schedule,
            database: Database::new(&setup),
            brokers: setup.sinks.iter().map(|_| Broker::default()).collect(),
            disks: [Disk::new(), Disk::new()],
            owner: 0,
            judge: Judge::new(&setup),
            is_stormy: true,
            points: Some(Vec::new()),
            mishaps_left: 4,
            setup,
        };
        WORLD.set(Some(world));
    }

    pub fn end() -> Self {
        WORLD.take().expect("a schedule is running")
    }

    /// Takes a durable step on the process's behalf, with a chance of a mishap on each side of it.
    pub fn step<T>(&mut self, process: &Process, step: Step, work: impl FnOnce(&mut Self) -> T) -> Result<T, Fault> {
        if !process.is_alive() {
            return Err(Fault::transient("the process is dead"));
        }
        self.pass(process, step, Side::Before)?;
        let outcome = work(self);
        self.pass(process, step, Side::After).map(|()| outcome)
    }

    fn pass(&mut self, process: &Process, step: Step, side: Side) -> Result<(), Fault> {
        let Some(points) = &mut self.points else { return Ok(()) };
        let aimed = self.schedule.strike.filter(|&(point, _)| point == points.len()).map(|(_, mishap)| mishap);
        points.push((step, side));
        let is_unlucky = self.is_stormy && self.mishaps_left > 0 && self.setup.mishap_odds.is_some_and(one_in);
        let Some(mishap) = aimed.or_else(|| is_unlucky.then(|| pick(&Mishap::ALL))) else { return Ok(()) };
        self.mishaps_left = self.mishaps_left.saturating_sub(1);
        note!("{mishap:?} {side:?} {step:?}");
        if mishap != Mishap::Error {
            self.crash(process, mishap == Mishap::PowerCut);
        }
        Err(Fault::transient(format!("a simulated fault {side:?} {step:?}")))
    }

    /// The owner's.
    pub fn disk(&mut self) -> &mut Disk {
        &mut self.disks[self.owner]
    }

    pub fn crash(&mut self, process: &Process, is_power_cut: bool) {
        process.kill();
        self.disks[process.node()].crash(is_power_cut);
        self.judge.allow_repeats();
    }
}
