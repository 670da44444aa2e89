//! Where changes are delivered.

pub mod file;
pub mod kafka;
mod lines;
pub mod stdout;
