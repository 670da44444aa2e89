//! The built binary against real servers. One test binary, so that the tests share those servers.

mod harness;

mod debezium_live;
mod debezium_recorded;
mod streaming;
mod table_versions;
mod transactions;
mod types;
mod whole_rows;
