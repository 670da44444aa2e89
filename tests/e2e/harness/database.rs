use std::sync::LazyLock;

use postgres::{Client, SimpleQueryMessage};
use serde_json::Value;
use wakeline_services::{Kafka, Postgres};

use super::{POSTGRES, unique_name};

/// A database of its own for one test. Its name is also its slot's, its publication's and its topics' prefix.
pub struct Database<'a> {
    pub postgres: &'a Postgres,
    pub name: String,
}

impl<'a> Database<'a> {
    /// On the shared server.
    pub fn new(setup: &str) -> Self {
        Self::on(&POSTGRES, setup)
    }

    pub fn on(postgres: &'a Postgres, setup: &str) -> Self {
        let database = Self { postgres, name: unique_name() };
        postgres.create_database(&database.name);
        database.run(setup);
        database
    }

    pub fn client(&self) -> Client {
        self.postgres.client(&self.name)
    }

    /// Several statements run as one transaction, unless they say otherwise.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.client().batch_execute(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    }

    /// The first column of each row, as text. A null is the empty string.
    #[track_caller]
    pub fn column(&self, sql: &str) -> Vec<String> {
        let messages = self.client().simple_query(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        messages.into_iter().filter_map(first).collect()
    }

    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.column(sql).pop().unwrap_or_else(|| panic!("{sql} gave no row"))
    }

    /// Its rows as sorted JSON, which for integers, booleans and text is how the native format writes them.
    pub fn rows(&self, table: &str) -> Vec<String> {
        let rows = self.column(&format!("SELECT row_to_json(whole_row) FROM {table} whole_row"));
        let mut rows: Vec<_> = rows.iter().map(|row| serde_json::from_str::<Value>(row).unwrap().to_string()).collect();
        rows.sort();
        rows
    }

    /// An expression over this database's row of `pg_replication_slots`.
    pub fn slot(&self, expression: &str) -> String {
        self.value(&format!("SELECT {expression} FROM pg_replication_slots WHERE slot_name = '{}'", self.name))
    }

    pub fn url(&self) -> String {
        self.postgres.url(&self.name)
    }

    /// The source `db`, with further `settings`.
    pub fn source(&self, settings: &str) -> String {
        self.source_at(&self.url(), settings)
    }

    pub fn source_at(&self, url: &str, settings: &str) -> String {
        format!("[sources.db]\nurl = '{url}'\nslot = '{0}'\npublication = '{0}'\n{settings}\n", self.name)
    }

    /// The source with the file sink that [`super::Service::events`] reads.
    pub fn to_file(&self, settings: &str) -> String {
        self.source(settings) + super::Service::FILE_SINK
    }

    /// The sink `kafka`, with further `settings`.
    pub fn kafka_sink(&self, kafka: &Kafka, settings: &str) -> String {
        let (brokers, prefix) = (kafka.brokers(), &self.name);
        format!("[sinks.kafka]\ntype = 'kafka'\nbrokers = '{brokers}'\ntopic_prefix = '{prefix}'\n{settings}\n")
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{}.public.{table}", self.name)
    }
}

/// A slot that is left behind would keep the shared server's WAL and use up its slots.
impl Drop for Database<'_> {
    fn drop(&mut self) {
        if std::ptr::eq(self.postgres, LazyLock::get(&POSTGRES).map_or(std::ptr::null(), std::ptr::from_ref)) {
            let _ =
                self.postgres.client("postgres").batch_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
        }
    }
}
