//! What the tests share: servers, a database each, the service, and ways to compare its output with the tables.

pub mod avro;
mod capture;
pub mod damage;
mod database;
mod events;
pub mod import;
mod load;
pub mod recordings;
pub mod registry;
mod service;
mod tail;
pub mod values;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use wakeline_services::{Certificates, Kafka, PgVersion, Postgres};

pub use capture::{needs_version, statements_in};
pub use database::Database;
pub use events::{Events, Line};
pub use load::Load;
pub use service::Service;

pub const PATIENCE: Duration = Duration::from_secs(90);

/// A test that stops a server, or changes its settings, starts its own.
pub static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| Postgres::builder().version(PgVersion::newest()).start());
pub static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::builder().start());
pub static SECURED_KAFKA: LazyLock<(Kafka, Certificates)> = LazyLock::new(|| {
    let certificates = Certificates::generate();
    (Kafka::builder().secured(&certificates).start(), certificates)
});

/// Runs the test on each installed version of PostgreSQL.
pub fn on_every_version(test: impl Fn(&'static Postgres)) {
    static OLDER: LazyLock<Vec<Postgres>> = LazyLock::new(|| {
        let older = PgVersion::installed().into_iter().filter(|version| version.major() < PgVersion::newest().major());
        older.map(|version| Postgres::builder().version(version).start()).collect()
    });
    for postgres in OLDER.iter().chain([&*POSTGRES]) {
        println!("on PostgreSQL {}", postgres.major());
        test(postgres);
    }
}

fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("t{}", NEXT.fetch_add(1, Relaxed))
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}
