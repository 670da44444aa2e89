//! The built binary against real servers. One test binary, so that the tests share those servers.

mod harness;

mod admin;
mod crashes;
mod debezium_live;
mod debezium_recorded;
mod kafka;
mod mistakes;
mod outages;
mod snapshots;
mod spool;
mod streaming;
mod supervision;
mod table_versions;
mod transactions;
mod types;
mod whole_rows;
