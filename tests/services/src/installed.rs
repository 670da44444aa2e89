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

/// The version in the name of an installed `<artifact>-<version>.jar`.
pub(crate) fn jar_version(folder: &str, artifact: &str) -> String {
    let mut files = find(folder).and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let version = |name: &str| Some(name.strip_prefix(artifact)?.strip_circumfix('-', ".jar")?.to_owned());
    files.find_map(|file| version(file.file_name().to_str()?)).unwrap_or_else(|| missing(artifact))
}

pub(crate) fn missing(what: &str) -> ! {
    panic!("{what} is not installed: run tests/services/install.sh")
}
