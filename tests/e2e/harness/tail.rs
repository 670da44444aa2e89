//! `wakeline tail`, with its temporary folder inside the sandbox.

use std::fs::File;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::service::Outcome;
use super::{Database, PATIENCE, Service};

impl Service {
    /// `flags` are parted at spaces, and `$PUB` in them is the database's name.
    pub fn tail_command(&self, database: &Database, flags: &str) -> Command {
        let mut command = self.command(&["tail", "--connection", &database.url()]);
        command.args(flags.replace("$PUB", &database.name).split_whitespace()).env("TMPDIR", self.sandbox.folder());
        command
    }

    /// Returns once it is streaming.
    pub fn start_tail(&self, database: &Database, flags: &str) {
        self.start_tail_into(database, flags, File::create(self.path("stdout")).unwrap());
    }

    pub fn start_tail_into(&self, database: &Database, flags: &str, stdout: impl Into<Stdio>) {
        let logged = self.sandbox.log().len();
        self.sandbox.spawn_with_stdout(&mut self.tail_command(database, flags), stdout);
        self.sandbox
            .wait_until("it streams", PATIENCE, || self.sandbox.log()[logged..].contains("streaming").then_some(()));
    }

    /// With `--once`.
    #[track_caller]
    pub fn tail(&self, database: &Database, flags: &str) -> Outcome {
        let (logged, stdout) = (self.sandbox.log().len(), File::create(self.path("stdout")).unwrap());
        self.sandbox.spawn_with_stdout(self.tail_command(database, flags).arg("--once"), stdout);
        Outcome { code: self.exit_code(), stdout: self.stdout(), stderr: self.sandbox.log().split_off(logged) }
    }

    #[track_caller]
    pub fn exit_code(&self) -> i32 {
        self.sandbox.wait_for_exit(PATIENCE).unwrap_or_else(|| self.sandbox.fail("did not end")).code().unwrap_or(-1)
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        self.sandbox.wait_until(&format!("it prints {text}"), PATIENCE, || self.stdout().contains(text).then_some(()));
    }
}

impl Outcome {
    pub fn json(&self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.stdout).into_iter().map(Result::unwrap).collect()
    }
}

impl Database<'_> {
    /// As `pgoutput-stream` needs them, both under the database's name.
    pub fn with_publication_and_slot(setup: &str) -> Self {
        let database = Self::new(setup);
        database.run_named("CREATE PUBLICATION $PUB FOR ALL TABLES");
        database.create_slot();
        database
    }
}
