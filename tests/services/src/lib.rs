//! Real servers for wakeline's tests, demo and benchmark. `tests/services/install.sh` installs them.
//!
//! Each listens on a free loopback port and lives in a [`Sandbox`], so it is gone when its owner is. Every call
//! blocks, and panics with the end of the server's log when it fails.

pub mod amp;
mod certificates;
mod debezium;
mod family;
mod feldera;
mod http;
mod installed;
mod java;
mod kafka;
mod mysql;
mod nats;
mod port;
mod postgres;
mod proxy;
mod python;
mod sandbox;
mod usage;
mod wait;
mod wakeline;

pub use self::mysql::{Flavor, Mysql};
pub use self::postgres::{PgVersion, Postgres, PostgresBuilder};
pub use certificates::Certificates;
pub use debezium::{Debezium, DebeziumBuilder};
pub use feldera::MockFeldera;
pub use http::{HttpRequest, HttpResponse, HttpServer};
pub use kafka::{Kafka, KafkaBuilder, KafkaCluster, Record};
pub use nats::{Nats, NatsMessage};
pub use port::free_port;
pub use proxy::Proxy;
pub use python::python_with_avro_client;
pub use sandbox::{Sandbox, run};
pub use usage::ProcessUsage;
pub use wait::{poll_until, wait_until};
pub use wakeline::WakelineProcess;
