//! The built binary against real servers. One test binary, so that the tests share those servers.

mod harness;

mod admin;
#[cfg(feature = "amp")]
mod amp;
mod avro;
mod avro_recorded;
mod backpressure;
mod connections;
mod crashes;
mod debezium_live;
mod debezium_recorded;
mod discovery;
mod evolution;
mod examples;
mod failover;
mod feldera;
mod gaps;
mod kafka;
mod managed;
mod mistakes;
mod monitoring;
mod mysql;
mod nats;
mod no_harm;
mod outages;
mod registry;
mod registry_external;
mod reload;
mod setup;
mod shaping;
mod snapshots;
mod spool;
mod state_faults;
mod streaming;
mod supervision;
mod table_versions;
mod tail;
mod tail_slots;
mod takeover;
mod transactions;
mod transforms;
mod types;
mod verify;
mod webhook;
mod whole_rows;
