//! The wire formats.

pub mod avro;
mod cells;
pub mod debezium;
mod encoding;
pub mod feldera;
pub mod iso8601;
pub mod json;
pub mod labelled;
pub mod layout;
pub mod native;
pub mod pgoutput;
mod rows;
mod signature;
pub mod topic;
pub mod value;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod testing;
