use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::SourceSpec;
use crate::model::Table;
use crate::source::{Plan, Selection};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Part {
    length: u64,
    unread: Vec<Range<u64>>,
}

/// A snapshot of one table and how far it has come, as it is stored for each sink.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub id: u64,
    pub selection: Selection,
    /// A truncate is still owed ahead of the rows.
    pub truncate: bool,
    pub rows: u64,
    /// `None` until it has been planned.
    parts: Option<BTreeMap<String, Part>>,
    /// The last [`Plan::notes`].
    #[serde(default)]
    pub notes: Option<String>,
    /// They may hold the key's values, and the config hides part of that.
    #[serde(default)]
    pub notes_are_hidden: bool,
}

impl Job {
    pub fn new(id: u64, selection: Selection, truncate: bool) -> Self {
        Self { id, selection, truncate, rows: 0, parts: None, notes: None, notes_are_hidden: false }
    }

    pub fn is_untouched(&self) -> bool {
        self.parts.is_none()
    }

    pub fn is_finished(&self) -> bool {
        self.parts.is_some() && self.unread().next().is_none()
    }

    /// Follows a new plan. A part that keeps its name keeps its progress, and its length: rows that were added to it
    /// since have come as events.
    pub fn lay_out(&mut self, planned: Vec<(String, u64)>) {
        let mut known = self.parts.take().unwrap_or_default();
        let part = |(name, length): (String, u64)| {
            let whole =
                || Part { length, unread: std::iter::once(0..length).filter(|units| !units.is_empty()).collect() };
            let part = known.remove(&name).unwrap_or_else(whole);
            (name, part)
        };
        self.parts = Some(planned.into_iter().map(part).collect());
    }

    /// Keeps the plan's notes, and takes in any part that it has added.
    pub fn follow(&mut self, plan: &dyn Plan) {
        if self.notes.is_some() {
            self.lay_out(plan.parts());
        }
        self.notes = plan.notes(&self.unread().collect::<Vec<_>>());
    }

    pub fn note_hidden(&mut self, plan: &dyn Plan, spec: &SourceSpec) {
        let Table { name, key, columns, .. } = &**plan.table();
        self.notes_are_hidden = key.iter().any(|&column| spec.hides(name, &columns[column].name));
    }

    pub fn unread(&self) -> impl Iterator<Item = (&String, &Range<u64>)> {
        self.parts.iter().flatten().flat_map(|(name, part)| part.unread.iter().map(move |units| (name, units)))
    }

    pub fn mark_read(&mut self, part: &str, read: &Range<u64>, rows: u64) {
        self.rows += rows;
        if let Some(part) = self.parts.as_mut().and_then(|parts| parts.get_mut(part)) {
            let around =
                |units: &Range<u64>| [units.start..units.end.min(read.start), units.start.max(read.end)..units.end];
            part.unread = part.unread.iter().flat_map(around).filter(|units| !units.is_empty()).collect();
        }
    }

    pub fn done(&self) -> f64 {
        let length: u64 = self.parts.iter().flatten().map(|(_, part)| part.length).sum();
        let unread: u64 = self.unread().map(|(_, units)| units.end - units.start).sum();
        (length - unread) as f64 / length.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TableName;

    #[test]
    fn a_new_plan_keeps_the_progress_of_unchanged_parts_only() {
        let mut job = Job::new(1, Selection { table: TableName::new("s", "t"), filter: None, part: None }, false);
        job.lay_out(vec![("a".into(), 100), ("b".into(), 50), ("empty".into(), 0)]);
        job.mark_read("a", &(20..40), 7);
        job.mark_read("b", &(0..50), 9);
        job.lay_out(vec![("a".into(), 120), ("b rewritten".into(), 30)]);

        let unread: Vec<_> = job.unread().map(|(part, units)| (part.clone(), units.clone())).collect();
        assert_eq!(unread, [("a".into(), 0..20), ("a".into(), 40..100), ("b rewritten".into(), 0..30)]);
        assert!(!job.is_finished());
        unread.iter().for_each(|(part, units)| job.mark_read(part, units, 0));
        assert!(job.is_finished());
    }
}
