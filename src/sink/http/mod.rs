//! What the sinks that speak HTTP share, and the plainest of them: a webhook.

pub(super) mod client;
pub(super) mod courier;
mod webhook;

pub use client::Server;
pub use webhook::{Settings, signing_key};
