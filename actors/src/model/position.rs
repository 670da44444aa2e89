use serde::{Deserialize, Serialize};

/// A place in a source's log, ordered as the changes were committed.
///
/// No part may depend on which tables are captured, because a stored position outlives the config.
/// As a cursor it is exclusive: everything before it is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Where the transaction's commit stands. Reading from here yields that transaction again, whole.
    pub commit: u64,
    /// Where the change itself was logged. Across transactions this goes backwards.
    pub offset: u64,
    /// Tells apart the changes that were logged at one offset.
    pub index: u32,
}

impl Position {
    /// Before every change of a transaction that commits at `commit` or later.
    pub const fn before_commit(commit: u64) -> Self {
        Self { commit, offset: 0, index: 0 }
    }

    /// Before every change of its own transaction.
    pub(crate) const fn transaction_start(self) -> Self {
        Self::before_commit(self.commit)
    }

    /// The cursor that has passed this change and no later one.
    pub const fn passed(self) -> Self {
        Self { index: self.index.saturating_add(1), ..self }
    }
}
