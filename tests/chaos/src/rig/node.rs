//! One wakeline process, with its own state disk and admin port.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use wakeline_services::{Sandbox, free_port};

use super::disk::Disk;

const CONFIG_FILE: &str = "wakeline.toml";

pub struct Node {
    pub process: Sandbox,
    pub disk: Disk,
    binary: PathBuf,
    admin: String,
    agent: ureq::Agent,
}

impl Node {
    pub fn new(binary: &Path) -> Self {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).max_idle_connections(0);
        Self {
            process: Sandbox::new("service"),
            disk: Disk::mount(),
            binary: binary.to_owned(),
            admin: format!("127.0.0.1:{}", free_port()),
            agent: agent.timeout_global(Some(Duration::from_secs(15))).build().new_agent(),
        }
    }

    pub fn configure(&self, text: &str) {
        // A process that starts just now must not read half of it.
        let (draft, file) = (self.disk.folder().join("draft"), self.disk.folder().join(CONFIG_FILE));
        fs::write(&draft, text).and_then(|()| fs::rename(draft, file)).expect("cannot write the config");
    }

    pub fn start(&self) {
        let mut command = self.disk.command(&self.binary);
        self.process.spawn(command.args(["run", "--config", CONFIG_FILE]).env("CHAOS_ADMIN", &self.admin));
    }

    pub fn has_exited(&self) -> bool {
        self.process.wait_for_exit(Duration::ZERO).is_some()
    }

    pub fn assert_running(&self) {
        if let Some(status) = self.process.wait_for_exit(Duration::ZERO) {
            self.process.fail(&format!("ended by itself ({status})"));
        }
    }

    /// Its supervisors recover from one, so only the log shows it.
    pub fn first_panic(&self) -> Option<String> {
        self.process.log().lines().find(|line| line.contains("panicked")).map(|line| format!("wakeline: {line}"))
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        let response = self.agent.get(format!("http://{}{path}", self.admin)).call().ok()?;
        serde_json::from_reader(response.into_body().into_reader()).ok()
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<(), String> {
        let request = self.agent.post(format!("http://{}{path}", self.admin));
        let mut response = request.send(body.to_string()).map_err(|error| error.to_string())?;
        if response.status().is_success() {
            Ok(())
        } else {
            Err(response.body_mut().read_to_string().unwrap_or_default())
        }
    }
}
