//! The state folder: memory behind the store's interface, with each write a durable step.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Plant;
use super::host::Process;
use super::setup::SOURCE;
use super::trace::note;
use super::world::{Step, world};
use crate::store::memory::{Entries, Memory, Stored};
use crate::store::{Backend, Durability, Key, Kind, Writes};
use crate::{Fault, Store, StoreLimits};

pub struct Disk {
    /// Tells it from every other.
    pub number: u64,
    pub memory: Arc<Mutex<Memory>>,
    pub full_until: Option<Instant>,
}

impl Disk {
    pub fn new() -> Self {
        Self { number: fastrand::u64(..), memory: Arc::default(), full_until: None }
    }

    pub fn crash(&self, is_power_cut: bool) {
        self.memory.lock().crash(is_power_cut, &mut fastrand::Rng::with_seed(fastrand::u64(..)));
    }
}

pub fn open(process: &Process) -> Result<Store, Fault> {
    let folder = Folder { process: process.clone(), memory: world(|world| world.disks[process.node()].memory.clone()) };
    Store::on(Arc::new(folder), StoreLimits::default())
}

struct Folder {
    process: Process,
    memory: Arc<Mutex<Memory>>,
}

impl Backend for Folder {
    fn folder(&self) -> &Path {
        Path::new("state")
    }

    fn write(&self, writes: &Writes, durability: Durability) -> Result<(), Fault> {
        let step = match durability {
            Durability::Synced => Step::SyncedWrite,
            Durability::Logged => Step::LoggedWrite,
            Durability::Scratch => Step::ScratchWrite,
        };
        world(|world| {
            let skips_sync = step == Step::SyncedWrite && world.schedule.plant == Some(Plant::CheckpointNotSynced);
            let durability = if skips_sync { Durability::Logged } else { durability };
            world.step(&self.process, step, |world| {
                note!("node {} writes {durability:?}{writes:?}", self.process.node());
                world.judge.has_spooled |= writes.values().any(|(key, _)| key.is_under(&Key::new(SOURCE, Kind::Spool)));
                self.memory.lock().write(writes.clone(), durability)
            })
        })
    }

    fn value(&self, key: &Key) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.memory.lock().live.value(key))
    }

    fn entries(&self, prefix: &Key, from: &Key) -> Entries<'_> {
        self.memory.lock().live.entries(prefix, from)
    }

    fn batch(&self, key: &Key) -> Result<Option<Stored<'_>>, Fault> {
        Ok(self.memory.lock().live.batch(key))
    }

    fn free_bytes(&self) -> Option<u64> {
        world(|world| world.disks[self.process.node()].full_until).filter(|&until| until > Instant::now()).map(|_| 0)
    }
}
