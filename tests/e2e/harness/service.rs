use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use wakeline_services::{ProcessUsage, Sandbox, free_port};

use super::{Database, Events, PATIENCE};

/// The built binary with a config and a state folder, both of which outlast its restarts.
pub struct Service {
    pub sandbox: Sandbox,
    pub admin: String,
}

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self
    }
}

impl Service {
    pub const FILE_SINK: &str = "[sinks.file]\ntype = 'file'\npath = 'events.jsonl'\n";

    /// Does not start it.
    pub fn new(config: &str) -> Self {
        let service = Self { sandbox: Sandbox::new("service"), admin: format!("127.0.0.1:{}", free_port()) };
        fs::create_dir(service.path("failpoints")).unwrap();
        service.configure(config);
        service
    }

    /// Starts it and waits until it is healthy and has delivered its first snapshots.
    pub fn start(config: &str) -> Self {
        let service = Self::new(config);
        service.spawn();
        service.wait_until_healthy();
        service
    }

    /// `config` may open with top-level keys. Unless it has a `[supervision]` section, the waits are shortened.
    pub fn configure(&self, config: &str) {
        let waits = "supervision = { breaker_cooldown = '1s', blocked_after = '3s' }";
        let waits = if config.contains("[supervision]") { "" } else { waits };
        self.sandbox.write("wakeline.toml", format!("admin.listen = '{}'\n{waits}\n{config}", self.admin));
    }

    /// Reloads that config, and returns what the service says that it did.
    #[track_caller]
    pub fn reload(&self, config: &str) -> String {
        self.configure(config);
        self.cli(&["reload"]).expect(0).stderr
    }

    /// Until `wakeline status` says this.
    #[track_caller]
    pub fn wait_for_screen(&self, text: &str) -> String {
        let shown = wakeline_services::poll_until(PATIENCE, || {
            Some(self.cli(&["status"]).stdout).filter(|screen| screen.contains(text))
        });
        shown.unwrap_or_else(|| self.sandbox.fail(&format!("status lacks {text:?}: {}", self.cli(&["status"]).stdout)))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.folder().join(name)
    }

    /// The binary, in the folder of `wakeline.toml`, and pointed at this service's admin API.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wakeline"));
        command.args(arguments).current_dir(self.sandbox.folder()).stdin(Stdio::null());
        command.env("WAKELINE_ADMIN", &self.admin).env("WAKELINE_FAILPOINTS", self.path("failpoints"));
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Outcome {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// `run --once`, ended if it takes too long.
    #[track_caller]
    pub fn once(&self) -> Outcome {
        let logged = self.sandbox.log().len();
        self.spawn_with(&["--once"]);
        let status = self.sandbox.wait_for_exit(PATIENCE).unwrap_or_else(|| self.sandbox.fail("--once did not end"));
        Outcome {
            code: status.code().unwrap_or(-1),
            stdout: self.stdout(),
            stderr: self.sandbox.log().split_off(logged),
        }
    }

    pub fn spawn(&self) {
        self.spawn_with(&[]);
    }

    pub fn spawn_with(&self, options: &[&str]) {
        let mut command = self.command(&["run", "--config", "wakeline.toml"]);
        self.sandbox.spawn_with_stdout(command.args(options), File::create(self.path("stdout")).unwrap());
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.path("stdout")).unwrap()
    }

    #[track_caller]
    pub fn stop(&self) {
        if !self.sandbox.stop(libc::SIGTERM, PATIENCE).success() {
            self.sandbox.fail("did not stop cleanly");
        }
    }

    pub fn kill(&self) {
        self.sandbox.stop(libc::SIGKILL, PATIENCE);
    }

    pub fn usage(&self) -> ProcessUsage {
        ProcessUsage::of(self.sandbox.running_pid())
    }

    /// The status and the body. It asks until the service listens.
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let agent =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
        let agent = agent.build().new_agent();
        self.sandbox.wait_until(&format!("it answers {method} {path}"), PATIENCE, || {
            let request = ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", self.admin));
            let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            let mut response = agent.run(request.body(body).unwrap()).ok()?;
            Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
        })
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.request("GET", path, &[], "").1).unwrap()
    }

    /// Of the source `db`.
    pub fn status(&self) -> Value {
        self.get("/sources/db")
    }

    /// Returns the first status that meets the condition.
    #[track_caller]
    pub fn wait_for(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let met = wakeline_services::poll_until(PATIENCE, || Some(self.status()).filter(&condition));
        met.unwrap_or_else(|| self.sandbox.fail(&format!("timed out waiting until {what}: {:#}", self.status())))
    }

    /// Until its status says this anywhere.
    #[track_caller]
    pub fn wait_for_text(&self, text: &str) -> Value {
        self.wait_for(&format!("its status says {text:?}"), |status| status.to_string().contains(text))
    }

    #[track_caller]
    pub fn wait_until_healthy(&self) -> Value {
        self.wait_for("it is healthy", |status| status["health"] == "HEALTHY" && status["snapshots"][0].is_null())
    }

    /// Until it is healthy and every sink has all that the database has committed by now.
    #[track_caller]
    pub fn catch_up(&self, database: &Database) {
        let lsn = |text: &str| text.split('/').map(|half| u32::from_str_radix(half, 16).unwrap()).collect::<Vec<_>>();
        self.wait_until_healthy();
        // A commit of its own, which the sinks' cursors pass only after the snapshots' last rows.
        database.run("SELECT pg_logical_emit_message(true, 'catch-up', '')");
        let end = lsn(&database.value("SELECT pg_current_wal_flush_lsn()"));
        self.wait_for("it has caught up", |status| {
            let mut positions =
                status["sinks"].as_array().unwrap().iter().map(|sink| sink["position"].as_str().unwrap());
            status["health"] == "HEALTHY" && positions.all(|position| lsn(position) >= end)
        });
    }

    /// What the file sink has written, tombstones included.
    pub fn records(&self) -> Events {
        self.records_in("events.jsonl")
    }

    pub fn records_in(&self, file: &str) -> Events {
        let text = fs::read(self.path(file)).unwrap_or_default();
        let lines = text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        Events(lines.map(|line| serde_json::from_slice(line).unwrap()).collect())
    }

    pub fn events(&self) -> Events {
        self.records().without_tombstones()
    }

    /// Catches up, and returns the file sink's events.
    #[track_caller]
    pub fn all_events(&self, database: &Database) -> Events {
        self.catch_up(database);
        self.events()
    }

    #[track_caller]
    pub fn wait_for_events(&self, count: usize) -> Events {
        self.sandbox.wait_until(&format!("{count} events are written"), PATIENCE, || {
            Some(self.events()).filter(|events| events.len() >= count)
        })
    }
}
