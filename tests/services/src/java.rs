//! Runs the Java programs that `install.sh` fetched.

use std::collections::BTreeMap;
use std::process::Command;

use crate::installed;

/// JVM options that give up peak speed for a quick start and little memory.
pub(crate) const QUICK_START: &str = "-Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";

pub(crate) fn command(jar_folders: &[&str], jvm_options: &str, main_class: &str) -> Command {
    let jars = jar_folders.iter().map(|name| installed::find(name).unwrap_or_else(|| installed::missing(name)));
    let mut java = Command::new("java");
    java.args(jvm_options.split_whitespace())
        // A killed JVM would leave its counters file behind.
        .arg("-XX:-UsePerfData")
        .args(["-Dfile.encoding=UTF-8", "-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp"])
        .arg(std::env::join_paths(jars.map(|folder| folder.join("*"))).expect("the cache's path holds a colon"))
        .arg(main_class);
    java
}

/// The content of a `.properties` file. A later value replaces an earlier one.
#[derive(Clone, Default)]
pub(crate) struct Properties(BTreeMap<String, String>);

impl Properties {
    pub(crate) fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    pub(crate) fn set_all(&mut self, other: &Self) -> &mut Self {
        self.0.extend(other.0.clone());
        self
    }

    pub(crate) fn text(&self) -> String {
        self.0.iter().map(|(key, value)| format!("{key}={}\n", value.replace('\\', r"\\"))).collect()
    }
}
