//! Shared servers, a database each, and the comparison of events with tables.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use mysql::Conn;
use mysql::consts::ColumnType;
use mysql::prelude::Queryable;
use serde_json::{Map, Value};
pub use wakeline_services::{Flavor, Mysql, wait_until};

use crate::harness::Load;
use crate::harness::values::leave_out;
pub use crate::harness::{Events, KAFKA, PATIENCE, Service, assert_contains};

pub const GTIDS: &str = "--gtid-mode=ON --enforce-gtid-consistency=ON";

/// With default settings, so without GTIDs. A test that stops a server, or changes its settings, starts its own.
static MYSQL: LazyLock<Mysql> = LazyLock::new(|| Mysql::start(Flavor::Mysql, ""));
static MARIADB: LazyLock<Mysql> = LazyLock::new(|| Mysql::start(Flavor::Mariadb, ""));
static FULL_MYSQL: LazyLock<Mysql> =
    LazyLock::new(|| Mysql::start(Flavor::Mysql, &format!("{GTIDS} --binlog-row-metadata=FULL")));
static FULL_MARIADB: LazyLock<Mysql> = LazyLock::new(|| {
    Mysql::start(Flavor::Mariadb, "--binlog-row-metadata=FULL --log-bin-compress --log-bin-compress-min-len=10")
});

pub fn has_mysql() -> bool {
    Flavor::Mysql.is_installed() || {
        leave_out("MySQL");
        false
    }
}

pub fn flavors() -> impl Iterator<Item = Flavor> {
    has_mysql()
        .then_some(Flavor::Mysql)
        .into_iter()
        .chain([Flavor::Mariadb])
        .inspect(|flavor| println!("on {flavor:?}"))
}

pub fn shared(flavor: Flavor) -> &'static Mysql {
    if flavor == Flavor::Mysql { &MYSQL } else { &MARIADB }
}

/// With full row metadata. MySQL has GTIDs too, and MariaDB compresses its events.
pub fn shared_full(flavor: Flavor) -> &'static Mysql {
    println!("with full metadata");
    if flavor == Flavor::Mysql { &FULL_MYSQL } else { &FULL_MARIADB }
}

pub fn default_servers() -> impl Iterator<Item = &'static Mysql> {
    flavors().map(shared)
}

pub fn all_servers() -> impl Iterator<Item = &'static Mysql> {
    flavors().flat_map(|flavor| [shared, shared_full].into_iter().map(move |server| server(flavor)))
}

pub struct Db<'a> {
    pub server: &'a Mysql,
    pub name: String,
}

impl<'a> Db<'a> {
    #[track_caller]
    pub fn new(server: &'a Mysql, setup: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let db = Self { server, name: format!("m{}", NEXT.fetch_add(1, Relaxed)) };
        server.run(&format!("CREATE DATABASE {} CHARACTER SET utf8mb4", db.name));
        db.run(setup);
        db
    }

    pub fn at<'b>(&self, server: &'b Mysql) -> Db<'b> {
        Db { server, name: self.name.clone() }
    }

    pub fn is_mysql(&self) -> bool {
        self.server.flavor == Flavor::Mysql
    }

    pub fn client(&self) -> Conn {
        self.server.client(&self.name)
    }

    /// In a session that lasts as long as the result. `$DB` stands for the database.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Conn {
        let mut client = self.client();
        Mysql::run_on(&mut client, &sql.replace("$DB", &self.name));
        client
    }

    #[track_caller]
    pub fn column(&self, sql: &str) -> Vec<String> {
        self.client().query(sql.replace("$DB", &self.name)).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Until a session of this database matches the condition. Returns its id.
    pub fn wait_for_session(&self, condition: &str) -> String {
        let sql = format!("SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND {condition}");
        wait_until(condition, PATIENCE, || self.column(&sql).pop())
    }

    /// Its rows as sorted JSON. For integers, text and decimals that is how the native format writes them.
    pub fn rows(&self, table: &str) -> Vec<String> {
        let rows: Vec<mysql::Row> = self.client().query(format!("SELECT * FROM {table}")).unwrap();
        let object = |row: &mysql::Row| {
            let member = |(place, column): (usize, &mysql::Column)| {
                let is_integer =
                    column.column_type().is_numeric_type() && column.column_type() != ColumnType::MYSQL_TYPE_NEWDECIMAL;
                let text: Option<String> = row.get(place).unwrap();
                let value = text.map(|text| if is_integer { text.parse().unwrap() } else { Value::from(text) });
                (column.name_str().into_owned(), value.unwrap_or_default())
            };
            Value::from(row.columns_ref().iter().enumerate().map(member).collect::<Map<_, _>>()).to_string()
        };
        let mut rows: Vec<_> = rows.iter().map(object).collect();
        rows.sort();
        rows
    }

    /// The source `db`, with further `settings`.
    pub fn source(&self, settings: &str) -> String {
        format!("[sources.db]\nurl = '{}'\n{}\n", self.server.url(&self.name), settings.replace("$DB", &self.name))
    }

    pub fn to_file(&self, settings: &str) -> String {
        self.source(settings) + Service::FILE_SINK
    }

    /// Until the service is healthy and every sink has all that has been committed by now.
    #[track_caller]
    pub fn catch_up(&self, service: &Service) -> Events {
        service.wait_until_healthy();
        // A commit of its own, which the sinks' cursors pass only after the snapshots' last rows.
        self.run("DROP VIEW IF EXISTS caught_up");
        self.wait_until_delivered(service);
        service.events()
    }

    #[track_caller]
    pub fn wait_until_delivered(&self, service: &Service) -> Value {
        let end = self.server.log_end();
        let is_past = |sink: &Value| {
            let (file, offset) = sink["position"].as_str().unwrap().split_once(':').unwrap();
            (file.to_owned(), offset.parse().unwrap()) >= end
        };
        service.wait_for("it has caught up", |status| {
            status["sinks"].as_array().is_some_and(|sinks| !sinks.is_empty() && sinks.iter().all(is_past))
        })
    }

    #[track_caller]
    pub fn assert_mirrored(&self, events: &Events, tables: &[&str]) {
        for table in tables {
            let (delivered, rows) = (events.of(table).fold(), self.rows(table));
            let odd = delivered.iter().zip(&rows).find(|(delivered, row)| delivered != row);
            assert!(delivered == rows, "{table}: {} rows were delivered of {}; {odd:?}", delivered.len(), rows.len());
        }
    }
}

/// `FROM` this for the numbers `n` from 1 to `count`, up to a million.
pub fn numbers(count: u32) -> String {
    let digits =
        format!("({})", (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ALL "));
    let places = 0..(count - 1).max(1).ilog10() + 1;
    let sum: Vec<_> = places.clone().map(|place| format!("p{place}.d * {}", 10u32.pow(place))).collect();
    let tables: Vec<_> = places.map(|place| format!("{digits} p{place}")).collect();
    format!("(SELECT 1 + {} n FROM {} HAVING n <= {count}) numbers", sum.join(" + "), tables.join(", "))
}

/// Each event's operation and `id`.
pub fn story(events: &Events) -> Vec<String> {
    let rows = events.iter().filter(|line| !line.topic.contains("._"));
    rows.map(|line| format!("{} {}", line.operation(), line.key["id"])).collect()
}

pub fn load_table(name: &str, key: &str, rows: u32) -> String {
    format!(
        "CREATE TABLE {name} (id int {key}, n int NOT NULL, note text);
         INSERT INTO {name} SELECT n, 0, REPEAT(HEX(n), 20) FROM {};",
        numbers(rows)
    )
}

/// On tables made by [`load_table`].
pub fn start_load(db: &Db, tables: &'static [&'static str], keys: u32) -> Load {
    Load::of(|| {
        let (options, mut client) = (db.server.as_root(&db.name), None);
        move |random| {
            let statements: String = (0..random.usize(1..4)).map(|_| change(random, tables, keys)).collect();
            // After a clash of keys or a deadlock, closing the session rolls back.
            client = client.take().or_else(|| Conn::new(options.clone()).ok());
            client.take_if(|client| Mysql::try_on(client, &format!("BEGIN; {statements} COMMIT")).is_err());
            client.is_some()
        }
    })
}

fn change(random: &mut fastrand::Rng, tables: &[&str], keys: u32) -> String {
    let (table, id, other) = (tables[random.usize(..tables.len())], random.u32(1..=keys), random.u32(1..=keys));
    match random.u8(..10) {
        0..4 => format!("INSERT INTO {table} VALUES ({id}, 0, 'new') ON DUPLICATE KEY UPDATE n = n + 1;"),
        4..7 => format!("UPDATE {table} SET n = n + 1 WHERE id BETWEEN {id} AND {id} + 5;"),
        7..9 => format!("DELETE FROM {table} WHERE id = {id};"),
        _ => format!("UPDATE IGNORE {table} SET id = {other} WHERE id = {id};"),
    }
}
