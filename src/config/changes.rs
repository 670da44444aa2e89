//! What differs between the running config and a new one, and how much must restart for it.
//!
//! It compares the keys as they are written, so a key that is added later needs no code here: unless it is listed as
//! tuning, changing it restarts its source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use openssl::sha::sha256;

use super::{Config, SourceConfig};

const SOURCE_TUNING: [&str; 6] =
    ["snapshot_rate", "on_gap", "compatibility", "table_compatibility", "on_incompatible", "max_retained_log"];
const SINK_TUNING: [&str; 2] = ["batch_size", "backpressure"];

/// Each key by its path. With it, for a `*_file` key, a digest of that file.
pub(super) type Written = BTreeMap<Vec<String>, (toml::Value, Option<[u8; 32]>)>;

pub(super) fn flatten(table: toml::Table, base: &Path) -> Written {
    let (mut written, mut tables) = (Written::new(), vec![(Vec::new(), table)]);
    while let Some((section, table)) = tables.pop() {
        for (key, value) in table {
            let file = value.as_str().filter(|_| key.ends_with("_file")).map(|path| base.join(path));
            // A pipe can be read only once.
            let content = file.filter(|file| file.is_file()).and_then(|file| std::fs::read(file).ok());
            let path = [&section[..], &[key]].concat();
            match value {
                toml::Value::Table(inner) if path.len() < 3 => tables.push((path, inner)),
                value => drop(written.insert(path, (value, content.map(|content| sha256(&content))))),
            }
        }
    }
    written
}

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    /// The keys that apply with no restart.
    pub tuned: Vec<String>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
    /// The sources that must restart, each with why.
    pub restarted: BTreeMap<String, BTreeSet<String>>,
    /// The schema registry must restart.
    pub registry: bool,
}

impl Changes {
    /// Fails if the new config can be applied only by restarting the process.
    pub fn between(old: &Config, new: &Config) -> Result<Self, String> {
        let fixed = [
            ("`state_dir`", old.state_dir != new.state_dir),
            ("`listen` in [admin]", old.admin.listen != new.admin.listen),
            ("whether there is a [cluster]", old.cluster.is_some() != new.cluster.is_some()),
            ("whether [admin] uses TLS", old.admin.tls.is_some() != new.admin.tls.is_some()),
        ];
        if let Some((what, _)) = fixed.iter().find(|(_, differs)| *differs) {
            return Err(format!("{what} cannot change while wakeline runs. Put it back, or restart the service"));
        }
        let only_in = |a: &Config, b: &Config| {
            a.sources.iter().map(|source| source.name.clone()).filter(|name| b.source(name).is_none()).collect()
        };
        let mut changes = Self { added: only_in(new, old), removed: only_in(old, new), ..Self::default() };
        let paths: BTreeSet<_> = old.written.keys().chain(new.written.keys()).collect();
        for path in paths.into_iter().filter(|&path| old.written.get(path) != new.written.get(path)) {
            let (source, is_tuning) = match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["sources", name, key] => (old.source(name).and(new.source(name)), SOURCE_TUNING.contains(&key)),
                // Sinks that come, go or move are found below.
                ["sinks", name, key] => {
                    let stays = |source: &&SourceConfig| {
                        has_sink(source, name) && old.source(&source.name).is_some_and(|old| has_sink(old, name))
                    };
                    (new.sources.iter().find(stays).filter(|_| key != "source"), SINK_TUNING.contains(&key))
                }
                ["registry", ..] => {
                    changes.registry = true;
                    continue;
                }
                _ => {
                    changes.tuned.push(path.join("."));
                    continue;
                }
            };
            match source {
                Some(_) if is_tuning => changes.tuned.push(path.join(".")),
                Some(source) => changes.restart(source, format!("{} changed", path.join("."))),
                None => {}
            }
        }
        changes.registry |= !super::registry::is_alike(&old.registry, &new.registry);
        for (before, source) in new.sources.iter().filter_map(|source| Some((old.source(&source.name)?, source))) {
            for (a, b, verb) in [(source, before, "added"), (before, source, "removed")] {
                for sink in a.sinks.iter().filter(|sink| !has_sink(b, &sink.name)) {
                    changes.restart(source, format!("the sink {} was {verb}", sink.name));
                }
            }
            if changes.registry && old.registry.is_some() && source.sinks.iter().any(|sink| sink.is_avro) {
                changes.restart(source, "the schema registry changed".into());
            }
        }
        Ok(changes)
    }

    fn restart(&mut self, source: &SourceConfig, why: String) {
        self.restarted.entry(source.name.clone()).or_default().insert(why);
    }
}

fn has_sink(source: &SourceConfig, name: &str) -> bool {
    source.sinks.iter().any(|sink| sink.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "[sinks.out]\ntype = 'stdout'\n[sources.a]\nurl = 'postgres://u@h/a'\n";
    const OTHER: &str = "[sources.b]\nurl = 'postgres://u@h/b'\n[sinks.more]\ntype = 'stdout'\nsource = 'b'\n";

    fn changes(old: &str, new: &str) -> Result<Changes, String> {
        let [old, new] = [old, new].map(|text| Config::from_text(text, Path::new("/"), &|_| None).unwrap());
        Changes::between(&old, &new)
    }

    #[test]
    fn only_what_differs_restarts() {
        let two = ONE.replace("[sources", "source = 'a'\n[sources") + OTHER;
        assert_eq!(changes(ONE, &format!("# a comment\n{}", ONE.replace('\'', "\""))), Ok(Changes::default()));
        assert_eq!(changes(ONE, &two), Ok(Changes { added: vec!["b".into()], ..Changes::default() }));
        assert_eq!(changes(&two, ONE), Ok(Changes { removed: vec!["b".into()], ..Changes::default() }));

        let tuned =
            changes(ONE, &format!("memory_budget = '9MiB'\nlog.level = 'warn'\n{ONE}on_gap = 'continue'")).unwrap();
        assert_eq!(
            (tuned.tuned.join(" "), tuned.restarted.len()),
            ("log.level memory_budget sources.a.on_gap".into(), 0)
        );
        let restarted = changes(&two, &format!("{two}format = 'debezium'")).unwrap().restarted;
        assert_eq!(restarted, [("b".into(), ["sinks.more.format changed".into()].into())].into());
        assert!(changes(ONE, &format!("state_dir = 'x'\n{ONE}")).unwrap_err().contains("restart the service"));
    }
}
