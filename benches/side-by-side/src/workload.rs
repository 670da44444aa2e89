//! One case's database: its table, its rows and its replication slots.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::time::Duration;

use postgres::Client;
use postgres::types::FromSqlOwned;
use wakeline_services::{Postgres, wait_until};

use crate::case::Case;
use crate::shapes::Shape;

pub const TABLE: &str = "public.orders";
pub const PUBLICATION: &str = "orders";

pub struct Workload<'a> {
    pub database: String,
    /// That of the contender whose turn it is.
    pub slot: String,
    /// Made before the backlog is written, and never read: each contender gets a copy.
    backlog_slot: String,
    shape: &'static Shape,
    postgres: &'a Postgres,
    client: RefCell<Client>,
    /// Where the backlog starts and ends in the log.
    backlog: Cell<(f64, f64)>,
}

impl<'a> Workload<'a> {
    /// For the case's source of that number.
    pub fn create(postgres: &'a Postgres, case: Case, source: u64) -> Self {
        let database = if source == 0 { case.to_string() } else { format!("{case}-{source}") };
        postgres.create_database(&database);
        let (client, slot, shape) =
            (RefCell::new(postgres.client(&database)), database.replace('-', "_"), case.shape());
        let backlog_slot = format!("{slot}_backlog");
        let workload = Self { database, slot, backlog_slot, shape, postgres, client, backlog: Cell::default() };
        workload.execute(concat!(include_str!("workload.sql"), include_str!("shapes.sql")));
        workload.execute(shape.prepare);
        if shape.tables > 1 {
            workload.execute(&format!("CALL multiply({})", shape.tables));
        }
        workload
    }

    pub fn tables(&self) -> Vec<String> {
        match self.shape.tables {
            1 => vec![TABLE.to_owned()],
            tables => (0..tables).map(|number| format!("{TABLE}_{number}")).collect(),
        }
    }

    /// The lines of a wakeline source that reads the contender's slot.
    pub fn source_keys(&self, url: &str) -> String {
        format!("url = '{url}'\nslot = '{}'\npublication = '{PUBLICATION}'\n", self.slot)
    }

    pub fn write_backlog(&self, ids: RangeInclusive<u64>) {
        let write = format!("CALL write_orders({}, {}, {}, NULL)", ids.start(), ids.end(), self.shape.per_transaction);
        if self.shape.change.is_some() {
            self.execute(&write);
        }
        self.execute(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", self.backlog_slot));
        let position = || self.value("SELECT (pg_current_wal_lsn() - '0/0')::float8").unwrap();
        let start = position();
        self.execute(self.shape.change.unwrap_or(&write));
        self.backlog.set((start, position()));
        // Leaves no hint bits for the first snapshot to set, and no dirty pages to be written during a turn.
        self.execute("VACUUM ANALYZE orders");
        self.execute("CHECKPOINT");
        wakeline_services::run(std::process::Command::new("sync").arg("--file-system").arg(self.postgres.data_dir()));
    }

    /// Frees its disk for the next case.
    pub fn remove(self) {
        let Self { database, postgres, client, .. } = self;
        drop(client);
        let drop_database = format!(r#"DROP DATABASE "{database}" WITH (FORCE)"#);
        postgres.client("postgres").batch_execute(&drop_database).expect("cannot drop the database");
    }

    /// Gives a job that writes one-row transactions at a steady rate, on a connection of its own.
    pub fn steady_writer(&self, ids: RangeInclusive<u64>, per_second: u64) -> impl FnOnce() + Send + use<> {
        let mut client = self.postgres.client(&self.database);
        let call = format!("CALL write_orders({}, {}, 1, {per_second})", ids.start(), ids.end());
        move || client.batch_execute(&call).expect("cannot write the rows")
    }

    pub fn create_slot_before_backlog(&self) {
        self.drop_slot();
        self.execute(&format!("SELECT pg_copy_logical_replication_slot('{}', '{}')", self.backlog_slot, self.slot));
    }

    pub fn create_slot_on_empty_table(&self) {
        self.execute("TRUNCATE orders");
        self.execute(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", self.slot));
    }

    /// Over all databases.
    pub fn slots_being_read(&self) -> u64 {
        let count = "SELECT count(*) FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')";
        self.value::<i64>(count).unwrap_or(0) as u64
    }

    /// Waits for the slot's reader to be gone. An absent slot is fine.
    pub fn drop_slot(&self) {
        let of_slot = format!("FROM pg_replication_slots WHERE slot_name = '{}'", self.slot);
        wait_until("the slot is released", Duration::from_secs(60), || {
            (self.value(&format!("SELECT active {of_slot}")) != Some(true)).then_some(())
        });
        self.execute(&format!("SELECT pg_drop_replication_slot(slot_name) {of_slot}"));
    }

    /// How much of the backlog the server has sent to the one reader, from 0 to 1.
    pub fn fraction_sent(&self) -> f64 {
        let (start, end) = self.backlog.get();
        let sent = self.value("SELECT (sent_lsn - '0/0')::float8 FROM pg_stat_replication").unwrap_or(start);
        ((sent - start) / (end - start)).clamp(0.0, 1.0)
    }

    pub fn execute(&self, sql: &str) {
        self.client.borrow_mut().batch_execute(sql).unwrap_or_else(|error| panic!("{sql} failed: {error:?}"));
    }

    /// `None` for no row, and for NULL.
    fn value<T: FromSqlOwned>(&self, sql: &str) -> Option<T> {
        let row = self.client.borrow_mut().query_opt(sql, &[]);
        row.unwrap_or_else(|error| panic!("{sql} failed: {error:?}"))?.get(0)
    }
}
