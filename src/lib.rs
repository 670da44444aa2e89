//! Everything of wakeline that touches the outside. The engine is the `wakeline-actors` crate.

pub mod admin;
#[cfg(feature = "amp")]
pub mod amp;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod format;
#[cfg(test)]
mod generated;
pub mod http;
pub mod import;
pub mod logging;
pub mod pattern;
pub mod registry;
pub mod secret_command;
pub mod service;
pub mod shaping;
pub mod sink;
pub mod source;
pub mod verify;
