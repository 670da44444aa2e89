//! Remembers each slot that a source has used, so that one which the config no longer names is not forgotten while it
//! fills its server's disk. The list's JSON is part of the state format.
//!
//! Without the source's login nothing can ask whether the slot still exists, so no message may say that it does.

use std::fmt;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wakeline_actors::{Fault, Store};

use crate::config::{Config, SourceConfig};
use crate::source::Claim;

const NOTE: &str = "claims";

#[derive(Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LeftBehind {
    /// The source that used it last.
    pub source: String,
    pub place: String,
    /// The statement that removes it.
    pub removal: String,
    /// The server's own id.
    server: Option<String>,
}

impl fmt::Display for LeftBehind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, place, removal, .. } = self;
        write!(
            f,
            "{place}, which {source} used, is left behind. If it is still there, the server keeps its log for it. \
             To remove it, run there: {removal}"
        )
    }
}

pub struct Claims {
    store: Store,
    known: Mutex<Vec<LeftBehind>>,
}

impl Claims {
    pub fn load(store: &Store) -> Result<Self, Fault> {
        Ok(Self { known: Mutex::new(store.note(NOTE)?.unwrap_or_default()), store: store.clone() })
    }

    pub(super) fn note(&self, source: &SourceConfig) -> Result<(), Fault> {
        let Some(Claim { place, removal: Some(removal) }) = source.upstream.claim() else { return Ok(()) };
        if self.known.lock().iter().any(|claim| claim.place == place && claim.source == source.name) {
            return Ok(());
        }
        let server = self.store.memo(&source.name)?.and_then(|memo| source.upstream.server_id(&memo));
        let claim = LeftBehind { source: source.name.clone(), place, removal, server };
        // The same slot may have been reached under another address.
        let is_same = |other: &LeftBehind| {
            other.place == claim.place || (other.server == claim.server && other.removal == claim.removal)
        };
        self.replace(is_same, Some(claim.clone()))
    }

    pub fn forget(&self, place: &str) -> Result<(), Fault> {
        self.replace(|claim| claim.place == place, None)
    }

    fn replace(&self, is_replaced: impl Fn(&LeftBehind) -> bool, claim: Option<LeftBehind>) -> Result<(), Fault> {
        let mut known = self.known.lock();
        let updated: Vec<_> = known.iter().filter(|other| !is_replaced(other)).cloned().chain(claim).collect();
        self.store.keep_note(NOTE, &updated)?;
        *known = updated;
        Ok(())
    }

    pub(super) fn left_behind(&self, config: &Config) -> Vec<LeftBehind> {
        self.split(config).1
    }

    pub(super) fn in_use(&self, config: &Config) -> Vec<LeftBehind> {
        self.split(config).0
    }

    fn split(&self, config: &Config) -> (Vec<LeftBehind>, Vec<LeftBehind>) {
        let (wanted, known): (Vec<_>, _) =
            (config.sources.iter().filter_map(|source| source.upstream.claim()).collect(), self.known.lock());
        // Until a source has connected to its new address, a slot of the same name may be the very one.
        let is_unproven = |wanted: &Claim| !known.iter().any(|claim| claim.place == wanted.place);
        known.iter().cloned().partition(|claim| {
            let is_namesake = |wanted: &Claim| wanted.removal.as_ref() == Some(&claim.removal);
            wanted.iter().any(|wanted| wanted.place == claim.place || (is_namesake(wanted) && is_unproven(wanted)))
        })
    }
}
