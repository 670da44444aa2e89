mod account;
mod builder;
mod version;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use postgres::{Client, NoTls};

pub use self::builder::PostgresBuilder;
pub use self::version::PgVersion;
use crate::wait::PATIENCE;
use crate::{Sandbox, free_port, run};

/// A throwaway PostgreSQL cluster, ready for logical replication.
pub struct Postgres {
    setup: PostgresBuilder,
    port: u16,
    sandbox: Sandbox,
}

impl Postgres {
    pub const USER: &str = "postgres";
    pub const PASSWORD: &str = "postgres";

    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The tools run in this folder too, and may write to it.
    pub fn socket_dir(&self) -> &Path {
        self.sandbox.folder()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.sandbox.folder().join("data")
    }

    pub fn major(&self) -> u32 {
        self.setup.version.major()
    }

    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    /// For the superuser, over TCP.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://{}:{}@127.0.0.1:{}/{database}", Self::USER, Self::PASSWORD, self.port)
    }

    /// The superuser on the unix socket, which works whatever the rules for TCP are.
    #[track_caller]
    pub fn client(&self, database: &str) -> Client {
        self.connect(database).unwrap_or_else(|error| self.sandbox.fail(&format!("cannot connect: {error:?}")))
    }

    #[track_caller]
    pub fn create_database(&self, name: &str) {
        self.execute(&format!(r#"CREATE DATABASE "{}""#, name.replace('"', r#""""#)));
    }

    /// One of this version's programs, run as the cluster's owner and aimed at its unix socket.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.setup.version.bin_dir().join(name));
        command
            .current_dir(self.sandbox.folder())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.sandbox.folder())
            .env("PGDATA", self.data_dir())
            .env("PGHOST", self.socket_dir())
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", Self::USER)
            .env("PGPASSWORD", Self::PASSWORD);
        account::drop_privileges(&mut command);
        command
    }

    /// Shuts down in mode `"fast"` or `"immediate"`, and tells whether that ended in time.
    #[track_caller]
    pub fn stop(&self, mode: &str, timeout: Duration) -> bool {
        self.sandbox.signal(match mode {
            "fast" => libc::SIGINT,
            "immediate" => libc::SIGQUIT,
            _ => panic!("the shutdown mode is \"fast\" or \"immediate\", not {mode:?}"),
        });
        self.sandbox.wait_for_exit(timeout).is_some()
    }

    /// Starts the stopped cluster on the same port.
    #[track_caller]
    pub fn start_again(&self) {
        self.sandbox.spawn(self.tool("postgres").args(["-p", &self.port.to_string(), "-k"]).arg(self.socket_dir()));
        self.sandbox.wait_until("it accepts connections", PATIENCE, || self.connect("postgres").ok());
    }

    /// Starts a streaming standby with this server's set-up and the given settings.
    /// It uses the physical slot that its [`Self::standby_slot`] names.
    pub fn standby(&self, settings: &[(&str, &str)]) -> Self {
        let setup = settings.iter().fold(self.setup.clone(), |setup, (name, value)| setup.setting(name, value));
        let standby = Self::without_data(setup);
        let slot = standby.standby_slot();
        run(self
            .tool("pg_basebackup")
            .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--create-slot", "--slot", &slot, "-D"])
            .arg(standby.data_dir()));
        // Slot synchronisation needs a database name, which pg_basebackup leaves out before version 17.
        let (host, port, user) = (self.socket_dir().display(), self.port, Self::USER);
        let recovery = fs::read_to_string(standby.data_dir().join("postgresql.auto.conf")).expect("no recovery file");
        let conninfo = format!("primary_conninfo = 'host={host} port={port} user={user} dbname=postgres'\n");
        standby.write_data_file("postgresql.auto.conf", &(recovery + &conninfo));
        standby.configure();
        standby.start_again();
        standby
    }

    /// The slot that this standby holds on its primary.
    pub fn standby_slot(&self) -> String {
        format!("standby_{}", self.port)
    }

    /// Makes this standby a primary.
    pub fn promote(&self) {
        run(self.tool("pg_ctl").args(["promote", "--wait", "--timeout", &PATIENCE.as_secs().to_string()]));
    }

    /// Copies this cleanly stopped cluster into a new one with `pg_upgrade`, and starts that on a new port.
    pub fn upgrade_to(&self, version: PgVersion) -> Self {
        assert!(self.sandbox.pid().is_none(), "stop PostgreSQL before upgrading it");
        let upgraded = Self::without_data(self.setup.clone().version(version));
        upgraded.initialise();
        run(upgraded
            .tool("pg_upgrade")
            .env("PGBINOLD", self.setup.version.bin_dir())
            .env("PGDATAOLD", self.data_dir())
            .env("PGDATANEW", upgraded.data_dir())
            .args((version.major() >= 15).then_some("--no-sync")));
        upgraded.start_again();
        upgraded
    }

    fn without_data(setup: PostgresBuilder) -> Self {
        let sandbox = Sandbox::ended_by("postgres", libc::SIGQUIT);
        account::hand_over(sandbox.folder());
        Self { setup, port: free_port(), sandbox }
    }

    fn initialise(&self) {
        let password_file = self.sandbox.write("password", Self::PASSWORD);
        account::hand_over(&password_file);
        // pg_upgrade wants the same checksum setting on both sides, and the default differs between versions.
        run(self
            .tool("initdb")
            .args(["--no-sync", "--no-locale", "--encoding=UTF8", "--data-checksums", "--auth=scram-sha-256"])
            .args(["--username", Self::USER, "--pwfile"])
            .arg(password_file));
        self.configure();
    }

    fn configure(&self) {
        for (name, content) in self.setup.files() {
            self.write_data_file(&name, &content);
        }
    }

    fn write_data_file(&self, name: &str, content: &str) {
        let path = self.sandbox.write(&format!("data/{name}"), content);
        fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("cannot make a file private");
        account::hand_over(&path);
    }

    /// Like [`Self::client`], for a server that may be down.
    pub fn connect(&self, database: &str) -> Result<Client, postgres::Error> {
        let mut config = Client::configure();
        config.host_path(self.socket_dir()).port(self.port).user(Self::USER).password(Self::PASSWORD);
        config.dbname(database).connect(NoTls)
    }

    #[track_caller]
    fn execute(&self, statement: &str) {
        if let Err(error) = self.client("postgres").batch_execute(statement) {
            self.sandbox.fail(&format!("{statement} failed: {error:?}"));
        }
    }
}
