//! The keys of what the operator has set, which are part of the state format too.

use super::Key;

impl Key {
    pub fn paused(source: &str) -> Self {
        Self::source(source).text("paused")
    }

    /// The names of the sinks that it last had.
    pub fn roster(source: &str) -> Self {
        Self::source(source).text("roster")
    }

    pub fn last_part(&self) -> String {
        String::from_utf8_lossy(self.0.rsplit(|&byte| byte == 0).nth(1).unwrap_or_default()).into_owned()
    }

    /// What the program around the engine keeps.
    pub(super) fn note(name: &str) -> Self {
        Self::source("").text("note").text(name)
    }
}
