use std::path::PathBuf;
use std::process::Command;

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};

use crate::wait::PATIENCE;
use crate::{Sandbox, free_port, installed, run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    Mysql,
    Mariadb,
}

impl Flavor {
    /// `WAKELINE_TEST_MYSQL` picks another version of MySQL, here and in `install.sh`.
    fn folder(self) -> String {
        match self {
            Self::Mysql => format!("mysql-{}", std::env::var("WAKELINE_TEST_MYSQL").unwrap_or("8.4".into())),
            Self::Mariadb => "mariadb".into(),
        }
    }

    /// A data folder that has been initialised and never used.
    fn template(self) -> Option<PathBuf> {
        installed::find(&format!("{}-data", self.folder()))
    }

    pub fn is_installed(self) -> bool {
        self.template().is_some()
    }

    pub fn program(self) -> PathBuf {
        match self {
            Self::Mysql => {
                installed::find(&self.folder()).unwrap_or_else(|| installed::missing("MySQL")).join("bin/mysqld")
            }
            Self::Mariadb => "/usr/sbin/mariadbd".into(),
        }
    }
}

/// A MySQL or MariaDB server with default settings but for a row binlog, small files and no syncs.
pub struct Mysql {
    pub flavor: Flavor,
    sandbox: Sandbox,
    port: u16,
    options: Vec<String>,
}

impl Mysql {
    /// It has the privileges that `docs/mysql.md` asks for, and no more.
    pub const USER: &str = "cdc";
    pub const PASSWORD: &str = "open-sesame";

    /// `options` are the server's own, separated by spaces.
    pub fn start(flavor: Flavor, options: &str) -> Self {
        let (sandbox, port) = (Sandbox::new(&format!("{flavor:?}").to_lowercase()), free_port());
        let template = flavor.template().unwrap_or_else(|| installed::missing(&format!("{flavor:?}")));
        run(Command::new("cp").args(["-r", "--sparse=always"]).arg(template).arg(sandbox.folder().join("data")));
        let own = match flavor {
            // As in 8.4: 9.6 has GTIDs by default.
            Flavor::Mysql => {
                "--gtid-mode=OFF --enforce-gtid-consistency=OFF --mysqlx=0 --innodb-redo-log-capacity=32M --loose-innodb-doublewrite=0"
            }
            Flavor::Mariadb => "--log-bin=binlog --binlog-format=ROW --innodb-log-file-size=32M",
        };
        let usual = format!(
            "--no-defaults --user=root --bind-address=127.0.0.1 --port={port} --server-id={port} --pid-file=pid \
             --sync-binlog=0 --innodb-flush-log-at-trx-commit=2 --relay-log=relay {own} {options}"
        );
        let folder = sandbox.folder().display();
        let paths =
            [format!("--datadir={folder}/data"), format!("--socket={folder}/socket"), format!("--tmpdir={folder}")];
        let options = usual.split_whitespace().map(str::to_owned).chain(paths).collect();
        let server = Self { flavor, sandbox, port, options };
        server.start_again();
        let (user, password) = (Self::USER, Self::PASSWORD);
        server.run(&format!(
            "SET sql_log_bin = 0; DELETE FROM mysql.user WHERE user = ''; FLUSH PRIVILEGES;
             CREATE USER {user} IDENTIFIED BY '{password}';
             GRANT SELECT, LOCK TABLES, PROCESS, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
        ));
        server
    }

    pub fn start_again(&self) {
        self.sandbox.spawn(Command::new(self.flavor.program()).args(&self.options));
        self.sandbox.wait_until("it takes connections", PATIENCE, || Conn::new(self.as_root("")).ok());
    }

    /// SIGTERM shuts it down cleanly.
    pub fn stop(&self, signal: i32) {
        self.sandbox.stop(signal, PATIENCE);
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn socket(&self) -> PathBuf {
        self.sandbox.folder().join("socket")
    }

    pub fn url(&self, database: &str) -> String {
        format!("mysql://{}:{}@127.0.0.1:{}/{database}", Self::USER, Self::PASSWORD, self.port)
    }

    pub fn as_root(&self, database: &str) -> OptsBuilder {
        let options = OptsBuilder::new().user(Some("root")).socket(self.socket().to_str());
        options.db_name(Some(database).filter(|name| !name.is_empty())).init(vec!["SET NAMES utf8mb4"])
    }

    #[track_caller]
    pub fn client(&self, database: &str) -> Conn {
        Conn::new(self.as_root(database)).unwrap_or_else(|error| self.sandbox.fail(&format!("cannot connect: {error}")))
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        Self::run_on(&mut self.client(""), sql);
    }

    /// Several statements, in one session.
    #[track_caller]
    pub fn run_on(client: &mut Conn, sql: &str) {
        if let Err(error) = Self::try_on(client, sql) {
            panic!("{sql}: {error}");
        }
    }

    /// Stops at the first statement that fails.
    pub fn try_on(client: &mut Conn, sql: &str) -> mysql::Result<()> {
        let mut results = client.query_iter(sql)?;
        while let Some(mut rows) = results.iter() {
            rows.try_for_each(|row| row.map(drop))?;
        }
        Ok(())
    }

    pub fn version(&self) -> [u32; 2] {
        let (major, minor, _) = self.client("").server_version();
        [major.into(), minor.into()]
    }

    /// The current file, and its length.
    pub fn log_end(&self) -> (String, u64) {
        let mut last = self.client("").query::<mysql::Row, _>("SHOW BINARY LOGS").expect("it has a binlog").pop();
        last.as_mut().and_then(|row| row.take(0).zip(row.take(1))).expect("it has a file")
    }

    /// Makes it a replica, by GTID.
    pub fn follow(&self, primary: &Self) {
        let (user, password, port) = (Self::USER, Self::PASSWORD, primary.port);
        self.run(&match self.flavor {
            Flavor::Mysql => format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = '{user}',
                 SOURCE_PASSWORD = '{password}', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1; START REPLICA"
            ),
            Flavor::Mariadb => format!(
                "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = '{user}',
                 MASTER_PASSWORD = '{password}', MASTER_USE_GTID = slave_pos; START REPLICA"
            ),
        });
    }

    /// Waits until it has all that `primary` has, and stops following.
    pub fn promote(&self, primary: &Self) {
        let variable = if self.flavor == Flavor::Mysql { "gtid_executed" } else { "gtid_binlog_pos" };
        let executed =
            |server: &Self| server.client("").query_first::<String, _>(format!("SELECT @@global.{variable}")).unwrap();
        self.sandbox.wait_until("it has caught up", PATIENCE, || (executed(self) == executed(primary)).then_some(()));
        self.run("STOP REPLICA; RESET REPLICA ALL");
    }
}
