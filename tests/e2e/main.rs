//! The built binary against real servers. One test binary, so that the tests share those servers.

mod harness;

mod streaming;
