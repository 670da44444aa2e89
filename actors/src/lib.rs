//! wakeline's engine. It moves changes from a [`source::Source`] through a [`format::Format`] into a [`sink::Sink`],
//! and knows no database, broker or wire format. `docs/architecture.md` explains how the actors fit together.

mod assembler;
mod chain;
mod checkpoint;
mod connector;
mod credits;
mod engine;
mod fault;
pub mod format;
mod ledger;
mod mirror;
pub mod model;
mod notebook;
mod publisher;
mod recovery;
mod registry;
mod roster;
mod runtime;
pub mod shaping;
#[cfg(test)]
mod simulation;
pub mod sink;
mod snapshotter;
pub mod source;
mod spec;
pub mod status;
mod store;
mod supervisor;
mod watch;
mod witness;

pub use engine::{Engine, Refusal, SourceHandle};
pub use fault::{Fault, FaultKind};
pub use mirror::empty_copy;
pub use publisher::Release;
pub use registry::{ChangeKind, ColumnChange, Compatibility, JudgedChange, OnIncompatible, Verdict, Version};
pub use snapshotter::scan;
pub use spec::{
    Backpressure, Extras, GapPolicy, LagLimit, Lease, SinkSpec, SinkTuning, SourceSpec, SupervisionSpec, Tunable,
    Tuning,
};
pub use store::{Store, StoreLimits};
pub use supervisor::backoff_between;
pub use witness::Witness;
