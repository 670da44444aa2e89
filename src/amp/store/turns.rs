use std::sync::Arc;

use parking_lot::RwLock;

use crate::amp::Error;

/// Lets only the newest stream on a store write, so that one which is being replaced, or a commit handle that has
/// outlived it, can do no harm. Its clones share their count.
#[derive(Clone, Default)]
pub struct Turns(Arc<RwLock<u64>>);

#[derive(Clone)]
pub(in crate::amp) struct Turn {
    turns: Turns,
    number: u64,
}

impl Turns {
    /// Returns once no write of an earlier turn is under way.
    pub(in crate::amp) fn take(self) -> Turn {
        let mut latest = self.0.write();
        *latest += 1;
        Turn { number: *latest, turns: self.clone() }
    }
}

impl Turn {
    pub fn write(&self, write: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let latest = self.turns.0.read();
        if *latest == self.number { write() } else { Err(Error::Store("a newer stream has taken it over".into())) }
    }
}
