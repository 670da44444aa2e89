//! What sources, sinks and the registry tell `wakeline check`, and what it tells them.

use std::path::Path;

use wakeline_actors::Fault;
use wakeline_actors::model::{Table, TableName};

/// What `check` found out, and the exact statement or setting that mends it.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub text: String,
}

impl Finding {
    /// All that is found by a check that could not go on.
    pub fn failed(fault: Fault) -> Vec<Self> {
        vec![Severity::Error.finding(fault.message)]
    }

    pub fn usable(place: impl std::fmt::Display, outcome: Result<(), Fault>) -> Self {
        match outcome {
            Ok(()) => Severity::Ok.finding(format!("{place} can be used")),
            Err(fault) => Severity::Error.finding(fault.message),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Ok,
    Note,
    Warning,
    Error,
}

impl Severity {
    pub fn finding(self, text: impl Into<String>) -> Finding {
        Finding { severity: self, text: text.into() }
    }
}

/// What `check` found at a source.
pub struct Checked {
    pub findings: Vec<Finding>,
    /// Those that would be captured, as they will be once it runs.
    pub tables: Vec<Table>,
}

#[derive(Clone)]
pub struct TableKey {
    pub name: TableName,
    /// Empty for a keyless table.
    pub columns: Vec<String>,
    /// Whether updates and deletes carry the whole old row.
    pub whole_before: bool,
}

impl TableKey {
    pub fn of(table: &Table) -> Self {
        let columns = table.key_names().map(str::to_owned).collect();
        Self { name: table.name.clone(), columns, whole_before: table.whole_before }
    }
}

/// Whether this process may create files in the path, or else in the nearest folder above it that exists.
pub fn writable(path: &Path) -> std::io::Result<()> {
    let folder = path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    Ok(rustix::fs::access(folder.join("."), rustix::fs::Access::WRITE_OK)?)
}
