//! The rows of XA transactions, which the binlog holds where they were prepared and never sends again.
//!
//! They are written to the notebook before any cursor passes their PREPARE, and each mark lists those that are undecided
//! there. They are removed once no reader can start before their outcome.

use std::collections::VecDeque;

use wakeline_actors::Fault;
use wakeline_actors::model::{Batch, Transaction};
use wakeline_actors::source::{Edits, Notebook};

use super::outbox::run_of;
use crate::source::mysql::mark::{Mark, Prepared};

const NOTES: &str = "xa";

pub struct Waiting {
    notebook: Notebook,
    edits: Edits,
    has_new_batches: bool,
    /// Where each was decided, where it was prepared, and its number of batches.
    decided: VecDeque<(u64, u64, u64)>,
}

impl Waiting {
    /// Removes what `mark` does not list: it is decided, or will be read again.
    pub async fn load(notebook: &Notebook, mark: &Mark) -> Result<Self, Fault> {
        let mut waiting = Self {
            notebook: notebook.clone(),
            edits: notebook.edit(),
            has_new_batches: false,
            decided: VecDeque::new(),
        };
        for (position, batches) in notebook.values::<(u64, u64)>(&[NOTES]).await? {
            if mark.prepared.iter().all(|prepared| prepared.position != position) {
                waiting.remove(position, batches);
            }
        }
        Ok(waiting)
    }

    pub async fn has_rows(notebook: &Notebook, prepared: &Prepared) -> Result<bool, Fault> {
        Ok(prepared.batches == 0 || notebook.has_batch(&[NOTES, &prepared.position.to_string(), "0"]).await?)
    }

    pub fn has_new_batches(&self) -> bool {
        self.has_new_batches
    }

    pub fn append(&mut self, prepared: &mut Prepared, batch: &Batch) {
        if !batch.is_empty() {
            let name = prepared.position.to_string();
            self.edits.put_batch(&[NOTES, &name, &prepared.batches.to_string()], batch);
            prepared.batches += 1;
            self.edits.put(&[NOTES, &name], &(prepared.position, prepared.batches));
            self.has_new_batches = true;
        }
    }

    pub async fn save(&mut self) -> Result<(), Fault> {
        if let Some(fault) = std::mem::take(&mut self.has_new_batches).then(|| self.notebook.lacks_room()).flatten() {
            return Err(fault);
        }
        self.edits.save().await
    }

    /// One of its batches, as part of the transaction that commits it.
    pub async fn batch(&mut self, prepared: &Prepared, number: u64, commit: Transaction) -> Result<Batch, Fault> {
        self.save().await?;
        let mut batch = self.notebook.batch(&[NOTES, &prepared.position.to_string(), &number.to_string()]).await?;
        batch.transactions = vec![commit];
        batch.changes.retain_mut(|change| {
            change.transaction = 0;
            !prepared.undone.iter().any(|&(first, last)| (first..=last).contains(&run_of(change)))
        });
        Ok(batch)
    }

    pub fn decide(&mut self, prepared: &Prepared, end: u64) {
        self.decided.extend((prepared.batches > 0).then_some((end, prepared.position, prepared.batches)));
    }

    pub fn forget_before(&mut self, position: u64) {
        while let Some((_, prepared, batches)) = self.decided.pop_front_if(|(end, ..)| *end <= position) {
            self.remove(prepared, batches);
        }
    }

    fn remove(&mut self, position: u64, batches: u64) {
        let name = position.to_string();
        (0..batches).for_each(|number| self.edits.remove_batch(&[NOTES, &name, &number.to_string()]));
        self.edits.remove_value(&[NOTES, &name]);
    }
}
