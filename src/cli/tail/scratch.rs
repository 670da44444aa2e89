//! The state folder of one `tail`. It holds rows, so it is private, and one that a crash left is removed by the next.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const PREFIX: &str = "wakeline-tail-";
const STATE: &str = "state";

pub struct Scratch {
    folder: PathBuf,
    /// Taken before the state is made, and held for as long as this process lives.
    _lock: File,
}

impl Scratch {
    pub fn create(parent: &Path) -> io::Result<Self> {
        let folder = parent.join(format!("{PREFIX}{}-{}", wakeline_actors::model::now_us(), std::process::id()));
        DirBuilder::new().mode(0o700).create(&folder)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        sweep(parent, lock.metadata()?.uid());
        Ok(Self { folder, _lock: lock })
    }

    pub fn state(&self) -> PathBuf {
        self.folder.join(STATE)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The store's own threads may add a file meanwhile.
        let _ = (0..5).find(|_| fs::remove_dir_all(&self.folder).is_ok());
    }
}

fn sweep(parent: &Path, owner: u32) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == owner)
            && entry.path().join(STATE).exists();
        if is_ours && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
