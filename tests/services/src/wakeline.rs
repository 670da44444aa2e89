use std::fs::{File, read_to_string};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::wait::PATIENCE;
use crate::{Sandbox, free_port};

const CONFIG_FILE: &str = "wakeline.toml";

/// `wakeline run` as a user starts it, with empty state.
pub struct WakelineProcess {
    admin_address: String,
    sandbox: Sandbox,
}

impl WakelineProcess {
    /// `pipeline` is the part of the config that holds the sources and sinks.
    pub fn start(binary: &Path, pipeline: &str) -> Self {
        let sandbox = Sandbox::new("service");
        let admin_address = format!("127.0.0.1:{}", free_port());
        let config = format!("admin.listen = \"{admin_address}\"\n\n{pipeline}");
        let config_file = sandbox.write(CONFIG_FILE, config);
        let stdout = File::create(sandbox.folder().join("stdout")).expect("cannot create a file");
        sandbox.spawn_with_stdout(Command::new(binary).args(["run", "--config"]).arg(config_file), stdout);
        Self { admin_address, sandbox }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn config_file(&self) -> PathBuf {
        self.sandbox.folder().join(CONFIG_FILE)
    }

    /// The complete lines printed so far.
    pub fn stdout_lines(&self) -> Vec<String> {
        let text = read_to_string(self.sandbox.folder().join("stdout")).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
    }

    /// Asks the admin API until it answers.
    pub fn get(&self, path: &str) -> Value {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        self.sandbox.wait_until(&format!("it answers GET {path}"), PATIENCE, || {
            let response = agent.get(format!("http://{}{path}", self.admin_address)).call().ok()?;
            serde_json::from_reader(response.into_body().into_reader()).ok()
        })
    }

    pub fn wait_until_healthy(&self) {
        self.sandbox
            .wait_until("it is healthy", PATIENCE, || (self.get("/health")["status"] == "HEALTHY").then_some(()));
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn stop(&self) {
        let status = self.sandbox.stop(libc::SIGTERM, PATIENCE);
        if !status.success() {
            self.sandbox.fail(&format!("did not stop cleanly ({status})"));
        }
    }
}
