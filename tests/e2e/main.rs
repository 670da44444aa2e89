//! The built binary against real servers. One test binary, so that the tests share those servers.

mod harness;

mod admin;
mod crashes;
mod kafka;
mod mistakes;
mod outages;
mod snapshots;
mod spool;
mod streaming;
mod supervision;
