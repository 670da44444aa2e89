//! Everything of wakeline that touches the outside. The engine is the `wakeline-actors` crate.

pub mod admin;
#[cfg(feature = "amp")]
pub mod amp;
pub mod check;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(test)]
mod generated;
pub mod http;
pub mod import;
#[cfg(test)]
mod layers;
pub mod logging;
mod origin;
pub mod pattern;
pub mod registry;
pub mod secret_command;
pub mod service;
pub mod shaping;
pub mod sink;
pub mod source;
mod terminal;
pub mod verify;
mod wording;
