//! A program of the user's that prints a short-lived password or token.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use wakeline_actors::Fault;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_OUTPUT_BYTES: u64 = 64 * 1024;

#[derive(Clone, PartialEq)]
pub struct SecretCommand {
    /// The config's key, for messages.
    key: &'static str,
    /// The program and its arguments. No shell reads them, so each stays text.
    words: Vec<String>,
    folder: PathBuf,
}

impl SecretCommand {
    pub fn new(key: &'static str, words: Vec<String>, folder: &Path) -> Self {
        Self { key, words, folder: folder.to_owned() }
    }

    /// What it printed, without the line's end. A fault quotes neither its arguments nor its output.
    pub async fn run(&self) -> Result<String, Fault> {
        let outcome = tokio::time::timeout(TIMEOUT, self.output()).await;
        outcome.unwrap_or_else(|_| Err(format!("it did not end within {TIMEOUT:?}"))).map_err(|reason| {
            Fault::transient(format!("`{}` failed: {reason}. Run it by hand, as wakeline's user, to see why", self.key))
        })
    }

    /// For a thread that may block.
    pub fn run_blocking(&self) -> Result<String, Fault> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| Fault::transient(format!("cannot run `{}`: {error}", self.key)))?.block_on(self.run())
    }

    async fn output(&self) -> Result<String, String> {
        let program = &self.words[0];
        let mut child = tokio::process::Command::new(if program.contains('/') {
            self.folder.join(program)
        } else {
            program.into()
        })
        .args(&self.words[1..])
        .current_dir(&self.folder)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| match program.contains(char::is_whitespace) {
            true => format!("cannot start it: {error}. Each argument must be an item of its own in the list"),
            false => format!("cannot start {program}: {error}"),
        })?;
        let (mut stdout, mut text) = (child.stdout.take().expect("it is piped").take(MAX_OUTPUT_BYTES), String::new());
        stdout.read_to_string(&mut text).await.map_err(|error| error.to_string())?;
        if stdout.limit() == 0 {
            return Err("it printed 64 KiB or more".into());
        }
        let status = child.wait().await.map_err(|error| error.to_string())?;
        match text.trim_end_matches(['\r', '\n']) {
            _ if !status.success() => Err(format!("it ended with {status}")),
            "" => Err("it printed nothing".into()),
            secret => Ok(secret.to_owned()),
        }
    }
}
