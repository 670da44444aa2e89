//! A small file system for the state folder. It is a tmpfs in a mount namespace that an idle process keeps alive, so it
//! outlasts wakeline's restarts, needs no root, and leaves nothing behind.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use wakeline_services::Sandbox;

use crate::PATIENCE;

const SIZE: u64 = 128 << 20;

pub struct Disk {
    keeper: Sandbox,
}

impl Disk {
    pub fn mount() -> Self {
        let disk = Self { keeper: Sandbox::new("disk") };
        let script = format!(
            "mkdir disk && mount -t tmpfs -o size={SIZE} disk disk && touch disk/mounted && exec sleep infinity"
        );
        let mut command = Command::new("unshare");
        disk.keeper.spawn(command.args(["--map-root-user", "--mount", "sh", "-c", &script]).current_dir(disk.folder()));
        disk.keeper.wait_until("the tmpfs is mounted", PATIENCE, || disk.path("mounted").exists().then_some(()));
        disk
    }

    /// An ordinary folder. The commands of [`Self::command`] run there, and see the file system as `disk`.
    pub fn folder(&self) -> &Path {
        self.keeper.folder()
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--mount", "--preserve-credentials", "--wd", "--target"]);
        command.arg(self.keeper.running_pid().to_string()).arg(program);
        command
    }

    /// Nothing else may write meanwhile.
    pub fn fill(&self) {
        // RocksDB sets space aside beyond the end of its files, which would last for minutes. Not every file system
        // lets it, so that is taken back.
        for entry in fs::read_dir(self.path("state")).into_iter().flatten().flatten() {
            let Ok(file) = File::options().write(true).open(entry.path()) else { continue };
            let end = file.metadata().expect("an open file has a size").len();
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: fallocate touches no memory, and the file is open.
            unsafe { libc::fallocate(file.as_raw_fd(), mode, end as libc::off_t, SIZE as libc::off_t) };
        }
        let mut filler = File::create(self.path("filler")).expect("cannot create the filler");
        let outcome = io::copy(&mut io::repeat(0).take(SIZE), &mut filler).map_err(|error| error.kind());
        assert_eq!(outcome, Err(ErrorKind::StorageFull), "the disk did not fill up");
    }

    pub fn make_room(&self) {
        fs::remove_file(self.path("filler")).expect("cannot remove the filler");
    }

    pub fn delete_state(&self) {
        // A process that was killed as it started may not have made it yet.
        if self.path("state").exists() {
            fs::remove_dir_all(self.path("state")).expect("cannot delete the state folder");
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/disk/{name}", self.keeper.running_pid()).into()
    }
}
