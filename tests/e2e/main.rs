//! The built binary against real servers. One test binary, so that the tests share those servers.

mod harness;

mod connections;
mod discovery;
mod failover;
mod gaps;
mod no_harm;
mod setup;
mod streaming;
