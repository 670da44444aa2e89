use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FaultKind {
    /// May pass by itself, so it is retried for ever.
    Transient,
    /// Would recur, so it waits for a person.
    Definite,
    /// Changes are missing from the log; it waits for `recover`.
    Gap,
}

impl FaultKind {
    pub const ALL: [Self; 3] = [Self::Transient, Self::Definite, Self::Gap];

    pub fn name(self) -> &'static str {
        ["transient", "definite", "gap"][self as usize]
    }
}

/// What went wrong and what to do about it. The message never holds a secret or a row's values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

impl Fault {
    pub fn transient(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Transient, message: message.into() }
    }

    pub fn definite(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Definite, message: message.into() }
    }

    pub fn gap(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Gap, message: message.into() }
    }

    pub fn is_transient(&self) -> bool {
        self.kind == FaultKind::Transient
    }

    pub(crate) fn count(&self, source: &str) {
        metrics::counter!("wakeline_errors_total", "source" => source.to_owned(), "kind" => self.kind.name())
            .increment(1);
    }

    /// Of several attempts that have all failed. It is worth retrying if any of them is.
    pub fn of_all(faults: &[Self]) -> Self {
        let message = faults.iter().map(Self::to_string).collect::<Vec<_>>().join("; ");
        if faults.iter().any(Self::is_transient) { Self::transient(message) } else { Self::definite(message) }
    }

    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
