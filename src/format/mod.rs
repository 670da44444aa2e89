//! The wire formats.

pub mod avro;
mod cells;
pub mod debezium;
mod encoding;
pub mod iso8601;
pub mod json;
pub mod native;
mod rows;
mod signature;
pub mod topic;
pub mod value;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod testing;
