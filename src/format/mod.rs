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

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), allow(unused))]
mod properties;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), allow(unused))]
pub(crate) mod testing;
