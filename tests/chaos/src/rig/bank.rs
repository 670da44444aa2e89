//! A database with the bank's tables, behind the proxy through which wakeline reaches it.

use std::error::Error;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use mysql::prelude::Queryable;
use wakeline_services::{Flavor, Mysql, PgVersion, Postgres, Proxy, Sandbox};

use super::{SOURCES, Source};
use crate::PATIENCE;
use crate::options::MysqlSetup;
use crate::tables::{self, Row, Table};

const DATABASE: &str = "bank";

pub struct Bank {
    pub source: Source,
    pub description: String,
    pub proxy: Proxy,
    server: Server,
    next_id: AtomicI64,
}

/// Neither syncs its files, but both write their log before they report a commit, so a kill loses none.
enum Server {
    Postgres(Postgres),
    Mysql(Mysql),
}

pub enum Session {
    Postgres(Box<postgres::Client>),
    Mysql(mysql::Conn),
}

impl Session {
    pub fn run(&mut self, sql: &str) -> Result<(), Box<dyn Error>> {
        match self {
            Self::Postgres(client) => Ok(client.batch_execute(sql)?),
            Self::Mysql(client) => Ok(Mysql::try_on(client, sql)?),
        }
    }
}

impl Bank {
    pub fn postgres() -> Self {
        let setup = Postgres::builder().version(PgVersion::newest());
        let server = setup.setting("logical_decoding_work_mem", "64kB").start();
        server.create_database(DATABASE);
        let (description, port) = (format!("PostgreSQL {}", server.major()), server.port());
        let whole_rows = "ALTER TABLE accounts REPLICA IDENTITY FULL; ALTER TABLE receipts REPLICA IDENTITY FULL";
        Self::open(
            SOURCES[0],
            description,
            port,
            Server::Postgres(server),
            &format!("{}; {whole_rows}", tables::setup()),
        )
    }

    pub fn mysql(setup: Option<MysqlSetup>) -> Self {
        let usual = if Flavor::Mysql.is_installed() { MysqlSetup::Gtids } else { MysqlSetup::Mariadb };
        let (flavor, name, gtids) = match setup.unwrap_or(usual) {
            MysqlSetup::Gtids => (Flavor::Mysql, "MySQL", "--gtid-mode=ON --enforce-gtid-consistency=ON"),
            MysqlSetup::NoGtids => (Flavor::Mysql, "MySQL", ""),
            MysqlSetup::Mariadb => (Flavor::Mariadb, "MariaDB", ""),
        };
        // A kill can tear a page. Gap locks would make the tellers deadlock.
        let options =
            "--innodb-doublewrite=1 --transaction-isolation=READ-COMMITTED --loose-innodb-log-writer-threads=0";
        let server = Mysql::start(flavor, &format!("{options} {gtids}"));
        server.run(&format!("CREATE DATABASE {DATABASE}"));
        let ([major, minor], port) = (server.version(), server.port());
        let description = format!("{name} {major}.{minor}{}", if gtids.is_empty() { "" } else { " with GTIDs" });
        Self::open(SOURCES[1], description, port, Server::Mysql(server), &tables::setup())
    }

    fn open(source: Source, description: String, port: u16, server: Server, setup: &str) -> Self {
        let bank = Self { source, description, proxy: Proxy::start(port), server, next_id: AtomicI64::new(1) };
        bank.connect().and_then(|mut session| session.run(setup)).expect("cannot create the tables");
        bank
    }

    pub fn proxied_url(&self) -> String {
        let (url, port) = match &self.server {
            Server::Postgres(server) => (server.url(DATABASE), server.port()),
            Server::Mysql(server) => (server.url(DATABASE), server.port()),
        };
        url.replace(&format!(":{port}/"), &format!(":{}/", self.proxy.port()))
    }

    /// Not through the proxy.
    pub fn connect(&self) -> Result<Session, Box<dyn Error>> {
        Ok(match &self.server {
            Server::Postgres(server) => Session::Postgres(Box::new(server.connect(DATABASE)?)),
            Server::Mysql(server) => Session::Mysql(mysql::Conn::new(server.as_root(DATABASE))?),
        })
    }

    /// The first of `count` ids for transfers.
    pub fn take_ids(&self, count: i64) -> i64 {
        self.next_id.fetch_add(count, Relaxed)
    }

    /// No transfer that has begun has this id, or a higher one.
    pub fn next_id(&self) -> i64 {
        self.next_id.load(Relaxed)
    }

    pub fn rows(&self, table: Table) -> Vec<Row> {
        let query = format!("SELECT {} FROM {}", table.columns().join(", "), table.name());
        let columns = || 0..table.columns().len();
        match &self.server {
            Server::Postgres(server) => {
                let rows = server.client(DATABASE).query(&query, &[]).expect("cannot read a table");
                rows.iter().map(|row| columns().map(|column| row.get(column)).collect()).collect()
            }
            Server::Mysql(server) => {
                let values = |row: mysql::Row| columns().filter_map(|column| row.get::<i64, _>(column)).collect();
                server.client(DATABASE).query_map(query, values).expect("cannot read a table")
            }
        }
    }

    /// Adds a column that the checker ignores, or drops it. On MySQL that moves the others.
    pub fn alter(&self, table: Table) -> Result<(), Box<dyn Error>> {
        let (table, mut session) = (table.name(), self.connect()?);
        let place = if matches!(self.server, Server::Mysql(_)) { "AFTER id" } else { "" };
        session
            .run(&format!("ALTER TABLE {table} ADD COLUMN extra bigint DEFAULT -7 {place}"))
            .or_else(|_| session.run(&format!("ALTER TABLE {table} DROP COLUMN extra")))
    }

    pub fn process(&self) -> &Sandbox {
        match &self.server {
            Server::Postgres(server) => server.sandbox(),
            Server::Mysql(server) => server.sandbox(),
        }
    }

    pub fn shut_down(&self) {
        match &self.server {
            Server::Postgres(server) => assert!(server.stop("fast", PATIENCE), "PostgreSQL could not shut down"),
            Server::Mysql(server) => server.stop(libc::SIGTERM),
        }
    }

    pub fn start_again(&self) {
        match &self.server {
            Server::Postgres(server) => server.start_again(),
            Server::Mysql(server) => server.start_again(),
        }
    }
}
