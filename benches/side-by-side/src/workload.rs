//! One case's database: its table, its rows and its replication slots.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::time::Duration;

use postgres::Client;
use postgres::types::FromSqlOwned;
use wakeline_services::{Postgres, wait_until};

use crate::options::Case;

pub const TABLE: &str = "public.orders";
pub const PUBLICATION: &str = "orders";
/// The slot of the contender whose turn it is.
pub const SLOT: &str = "contender";
/// Made before the backlog is written, and never read: each contender gets a copy.
const BACKLOG_SLOT: &str = "backlog";

pub struct Workload<'a> {
    pub database: String,
    postgres: &'a Postgres,
    client: RefCell<Client>,
    /// Where the backlog starts and ends in the log.
    backlog: Cell<(f64, f64)>,
}

impl<'a> Workload<'a> {
    pub fn create(postgres: &'a Postgres, case: Case) -> Self {
        let database = case.to_string();
        postgres.create_database(&database);
        let client = RefCell::new(postgres.client(&database));
        let workload = Self { database, postgres, client, backlog: Cell::default() };
        workload.execute(include_str!("workload.sql"));
        workload
    }

    pub fn write_backlog(&self, rows: u64, per_transaction: u64) {
        self.drop_slot(BACKLOG_SLOT);
        self.execute(&format!("SELECT pg_create_logical_replication_slot('{BACKLOG_SLOT}', 'pgoutput')"));
        let position = || self.value("SELECT (pg_current_wal_lsn() - '0/0')::float8").unwrap();
        let start = position();
        self.execute(&format!("CALL write_orders(1, {rows}, {per_transaction}, NULL)"));
        self.backlog.set((start, position()));
        // Leaves no hint bits for the first snapshot to set, and no dirty pages to be written during a turn.
        self.execute("VACUUM ANALYZE orders");
        self.execute("CHECKPOINT");
        wakeline_services::run(std::process::Command::new("sync").arg("--file-system").arg(self.postgres.data_dir()));
    }

    /// Gives a job that writes one-row transactions at a steady rate, on a connection of its own.
    pub fn steady_writer(&self, ids: RangeInclusive<u64>, per_second: u64) -> impl FnOnce() + Send + use<> {
        let mut client = self.postgres.client(&self.database);
        let call = format!("CALL write_orders({}, {}, 1, {per_second})", ids.start(), ids.end());
        move || client.batch_execute(&call).expect("cannot write the rows")
    }

    pub fn create_slot_before_backlog(&self) {
        self.execute(&format!("SELECT pg_copy_logical_replication_slot('{BACKLOG_SLOT}', '{SLOT}')"));
    }

    pub fn create_slot_on_empty_table(&self) {
        self.execute("TRUNCATE orders");
        self.execute(&format!("SELECT pg_create_logical_replication_slot('{SLOT}', 'pgoutput')"));
    }

    /// Waits for the slot's reader to be gone. An absent slot is fine.
    pub fn drop_slot(&self, slot: &str) {
        let of_slot = format!("FROM pg_replication_slots WHERE slot_name = '{slot}'");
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

    fn execute(&self, sql: &str) {
        self.client.borrow_mut().batch_execute(sql).unwrap_or_else(|error| panic!("{sql} failed: {error:?}"));
    }

    /// `None` for no row, and for NULL.
    fn value<T: FromSqlOwned>(&self, sql: &str) -> Option<T> {
        let row = self.client.borrow_mut().query_opt(sql, &[]);
        row.unwrap_or_else(|error| panic!("{sql} failed: {error:?}"))?.get(0)
    }
}
