use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::wait::PATIENCE;
use crate::{family, poll_until};

/// Reads the running process's id (or an empty line) until its input closes, then ends that process with signal `$2`
/// and removes folder `$1`. The input closes however the owner ends, even by SIGKILL or with the sandbox in a static.
const GUARDIAN: &str = r#"
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then
  kill -"$2" -"$pid"
  kill -CONT -"$pid"
  tries=500
  while [ $((tries -= 1)) -gt 0 ] && grep -q '^State:.[^Z]' "/proc/$pid/status"; do sleep 0.02; done
  [ "$tries" -gt 0 ] || kill -KILL -"$pid"
fi
rm -rf "$1"
"#;

const LOG_TAIL_LINES: usize = 40;

/// A temporary folder and at most one running process. Neither outlives this value, or the process that owns it.
pub struct Sandbox {
    name: String,
    folder: PathBuf,
    processes: Mutex<Processes>,
}

struct Processes {
    guardian: Child,
    running: Option<Child>,
}

impl Processes {
    fn replace(&mut self, running: Option<Child>) {
        let pid = running.as_ref().map(|child| child.id().to_string()).unwrap_or_default();
        self.running = running;
        writeln!(self.guardian.stdin.as_mut().unwrap(), "{pid}").expect("the sandbox's guardian has gone");
    }
}

impl Sandbox {
    pub fn new(name: &str) -> Self {
        Self::ended_by(name, libc::SIGKILL)
    }

    /// For a process that must take its own children down.
    pub(crate) fn ended_by(name: &str, signal: i32) -> Self {
        let folder = tempfile::Builder::new().prefix(&format!("wakeline-{name}-")).tempdir();
        let folder = folder.expect("cannot create a temporary folder").keep();
        let guardian = Command::new("sh")
            .args(["-c", GUARDIAN, "guardian"])
            .arg(&folder)
            .arg(signal.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the terminal's Ctrl-C.
            .process_group(0)
            .spawn()
            .expect("cannot start sh");
        Self { name: name.to_owned(), folder, processes: Mutex::new(Processes { guardian, running: None }) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes a file in the folder and gives its path.
    pub fn write(&self, file_name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.join(file_name);
        fs::write(&path, content).unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }

    /// Starts the process with all its output going to the log.
    pub fn spawn(&self, command: &mut Command) {
        self.spawn_with_stdout(command, self.open_log());
    }

    /// Starts the process with only its standard error going to the log.
    pub fn spawn_with_stdout(&self, command: &mut Command, stdout: impl Into<Stdio>) {
        assert!(self.pid().is_none(), "{} is already running", self.name);
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(self.open_log()).process_group(0).spawn();
        self.processes().replace(Some(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))));
    }

    /// `None` before the process is started, and after a wait has seen it exit.
    pub fn pid(&self) -> Option<u32> {
        self.processes().running.as_ref().map(Child::id)
    }

    #[track_caller]
    pub fn running_pid(&self) -> u32 {
        self.pid().unwrap_or_else(|| self.fail("is not running"))
    }

    #[track_caller]
    pub fn signal(&self, signal: i32) {
        // SAFETY: kill touches no memory, and the id is that of a child that has not been reaped.
        unsafe { libc::kill(self.running_pid() as libc::pid_t, signal) };
    }

    /// Returns once the process and its children stand still. They keep their connections, until [`Self::thaw`].
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(libc::SIGSTOP);
        // Only then is the list of its children final.
        let pid = self.running_pid();
        self.wait_until("it stands still", PATIENCE, || family::stands_still(pid).then_some(()));
        family::signal_children(pid, libc::SIGSTOP);
    }

    #[track_caller]
    pub fn thaw(&self) {
        family::signal_children(self.running_pid(), libc::SIGCONT);
        self.signal(libc::SIGCONT);
    }

    /// Ends the process and its children in one instant, so that none can react to another's end.
    #[track_caller]
    pub fn kill(&self) {
        self.freeze();
        let children = family::signal_children(self.running_pid(), libc::SIGKILL);
        self.wait_until("its children have ended", PATIENCE, || children.iter().all(family::has_ended).then_some(()));
        self.stop(libc::SIGKILL, PATIENCE);
    }

    /// `None` if the process still runs after `timeout`.
    pub fn wait_for_exit(&self, timeout: Duration) -> Option<ExitStatus> {
        poll_until(timeout, || self.reap())
    }

    /// Sends the signal and waits for the process to exit.
    #[track_caller]
    pub fn stop(&self, signal: i32, timeout: Duration) -> ExitStatus {
        self.signal(signal);
        self.wait_for_exit(timeout).unwrap_or_else(|| self.fail(&format!("did not stop within {timeout:?}")))
    }

    /// Like [`crate::wait_until`], but fails at once if the process exits, and shows its log.
    #[track_caller]
    pub fn wait_until<T>(&self, what: &str, timeout: Duration, mut probe: impl FnMut() -> Option<T>) -> T {
        match poll_until(timeout, || probe().map(Ok).or_else(|| self.reap().map(Err))) {
            Some(Ok(value)) => value,
            Some(Err(status)) => self.fail(&format!("ended ({status}) during the wait until {what}")),
            None => self.fail(&format!("timed out after {timeout:?} waiting until {what}")),
        }
    }

    /// The output of every process started here.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Panics with the problem and the end of the log.
    #[track_caller]
    pub fn fail(&self, problem: &str) -> ! {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
        panic!("{}: {problem}\n--- end of its log ---\n{tail}", self.name)
    }

    fn reap(&self) -> Option<ExitStatus> {
        let mut processes = self.processes();
        let status = processes.running.as_mut()?.try_wait().expect("cannot wait for a child process")?;
        processes.replace(None);
        Some(status)
    }

    fn processes(&self) -> MutexGuard<'_, Processes> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log_path(&self) -> PathBuf {
        self.folder.join("output.log")
    }

    fn open_log(&self) -> File {
        File::options().create(true).append(true).open(self.log_path()).expect("cannot open the log")
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let mut processes = self.processes();
        // Waiting closes the guardian's input, which sets it to work.
        let _ = processes.guardian.wait();
        if let Some(running) = &mut processes.running {
            let _ = running.kill();
            let _ = running.wait();
        }
    }
}

/// Runs a command to its end and gives its standard output. Panics with all its output if it fails.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed ({}):\n{stdout}{stderr}", output.status);
    stdout
}
