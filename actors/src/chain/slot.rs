//! What a source keeps from one generation to the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::{Chain, Halt, Shared};
use crate::recovery::Decision;
use crate::status::SinkReport;
use crate::store::{Key, Kind, Store};
use crate::watch::{Meter, Recent};
use crate::{SourceSpec, Tunable, shaping};

pub(crate) struct Slot {
    pub name: String,
    pub spec: Tunable<SourceSpec>,
    pub store: Store,
    pub lasting: Arc<Lasting>,
    /// Taken to end a generation, so that one request does not cut short another's draining.
    pub turn: tokio::sync::Mutex<()>,
    /// Generations before this one are being ended.
    pub oldest_wanted: AtomicU64,
    /// The operator's answer to a gap, until it has been carried out.
    pub decision: Mutex<Option<Decision>>,
    pub shared: Mutex<Option<Shared>>,
    pub chain: Mutex<Option<Arc<Chain>>>,
}

impl Slot {
    pub fn new(spec: SourceSpec, store: Store) -> Self {
        // A store that cannot be read halts the source as it starts.
        let paused = AtomicBool::new(store.get(&Key::new(&spec.name, Kind::Paused)).ok().flatten().unwrap_or(false));
        Self {
            name: spec.name.clone(),
            spec: Tunable::new(spec),
            store,
            lasting: Arc::new(Lasting { paused, ..Lasting::default() }),
            turn: Default::default(),
            oldest_wanted: AtomicU64::new(0),
            decision: Mutex::default(),
            shared: Mutex::default(),
            chain: Mutex::default(),
        }
    }
}

/// The part of a slot that its actors use.
#[derive(Default)]
pub(crate) struct Lasting {
    pub paused: AtomicBool,
    /// By sink, whether it is held back for its consumers.
    pub consumers_lag: Mutex<HashMap<String, bool>>,
    /// The exactly-once sinks whose last transaction was abandoned.
    pub spools_first: Mutex<HashSet<String>>,
    pub meter: Mutex<Meter>,
    pub recent: Recent,
    pub cleared: shaping::Cleared,
    /// As they stood when the last generation ended. Their spools are still there.
    pub last_sinks: Mutex<Vec<SinkReport>>,
    /// Outlasts its generation, so that status can name the command that mends it.
    pub last_halt: Mutex<Option<Halt>>,
}
