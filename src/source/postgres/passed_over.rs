//! The captured tables that had changes under a name that is not captured.
//!
//! The cursors may pass those changes before the next survey judges them, so each sighting is a note, with a number.
//! The memo has the last number that was judged, and is stored together with the gaps, so each is judged once.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_actors::Fault;
use wakeline_actors::source::Notebook;

const NOTE: &[&str] = &["passed-over"];

#[derive(Default)]
pub struct PassedOver {
    notebook: Option<Notebook>,
    /// By oid, the number of its last sighting.
    tables: BTreeMap<u32, u64>,
    count: u64,
}

impl PassedOver {
    pub async fn load(notebook: Option<Notebook>, judged: u64) -> Result<Self, Fault> {
        let mut tables: BTreeMap<u32, u64> = match &notebook {
            Some(notebook) => notebook.values(NOTE).await?.pop().unwrap_or_default(),
            None => BTreeMap::new(),
        };
        tables.retain(|_, number| *number > judged);
        Ok(Self { notebook, count: tables.values().copied().max().unwrap_or(judged), tables })
    }

    pub async fn add(&mut self, oid: u32) -> Result<(), Fault> {
        self.count += 1;
        self.tables.insert(oid, self.count);
        let Some(mut edits) = self.notebook.as_ref().map(Notebook::edit) else { return Ok(()) };
        edits.put(NOTE, &self.tables);
        edits.save().await
    }

    /// The tables that were sighted after the number `judged`, and the last number.
    pub fn since(&self, judged: u64) -> (BTreeSet<u32>, u64) {
        (self.tables.iter().filter(|(_, number)| **number > judged).map(|(oid, _)| *oid).collect(), self.count)
    }
}
