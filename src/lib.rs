//! Everything of wakeline that touches the outside. The engine is the `wakeline-actors` crate.
//!
//! A module is public only if a user, a test or a benchmark needs it, so the compiler finds dead code in the others.

mod admin;
#[cfg(feature = "amp")]
pub mod amp;
mod check;
pub mod cli;
mod cluster;
mod config;
pub mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(test)]
mod generated;
pub mod http;
mod import;
#[cfg(test)]
mod layers;
mod logging;
mod origin;
mod pattern;
pub mod registry;
mod secret_command;
mod service;
mod shaping;
pub mod sink;
mod source;
mod terminal;
mod verify;
mod wording;
