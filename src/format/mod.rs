//! The wire formats.

mod cells;
pub mod debezium;
mod iso8601;
pub mod json;
pub mod native;
mod rows;
pub mod value;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod testing;
