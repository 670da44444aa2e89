//! Finds what `install.sh` put in the cache.

use std::env::var_os;
use std::path::PathBuf;

/// The folder's real path, or `None` if it was not installed.
pub(crate) fn find(folder: &str) -> Option<PathBuf> {
    let variable = |name| var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("WAKELINE_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("wakeline")))
        .or_else(|| Some(variable("HOME")?.join(".cache/wakeline")))?;
    cache.join(folder).canonicalize().ok()
}

pub(crate) fn missing(what: &str) -> ! {
    panic!("{what} is not installed: run tests/services/install.sh")
}
