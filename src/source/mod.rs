//! The databases that wakeline reads.

pub mod postgres;
mod selection;

pub use selection::TableSelection;

/// What `check` found out, and the exact statement or setting that mends it.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub text: String,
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
