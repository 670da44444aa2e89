//! Which tables, columns and operations are sent.

use toml::{Table, Value};

use super::properties::split_list;
use super::{Database, Import};

/// Debezium matches a whole name and ignores its letter case, as we do between slashes.
fn pattern(regex: &str) -> String {
    format!("/{regex}/")
}

impl Import {
    pub(super) fn selection(&mut self) {
        let schema = if self.database == Database::Postgres { "schema" } else { "database" };
        for (theirs, ours) in [
            (format!("{schema}.include.list"), "schemas"),
            (format!("{schema}.exclude.list"), "exclude_schemas"),
            ("table.include.list".into(), "tables"),
            ("table.exclude.list".into(), "exclude_tables"),
            ("column.include.list".into(), "columns.include"),
            ("column.exclude.list".into(), "columns.exclude"),
        ] {
            let patterns = self.patterns(&theirs);
            self.source.set_any(ours, patterns);
        }
        self.masks();
        self.keys();
        self.operations();
        self.source.note("Debezium holds no table for a schema change.");
        self.source.set("compatibility", "none");
        self.source.set("on_incompatible", "announce");
    }

    fn patterns(&mut self, key: &str) -> Vec<String> {
        self.properties.take_list(key).iter().map(|regex| pattern(regex)).collect()
    }

    fn masks(&mut self) {
        for (start, ours) in [("column.mask.with.", "columns.mask"), ("column.truncate.to.", "columns.truncate")] {
            let mut lengths = Table::new();
            for key in self.properties.keys_under(start) {
                let length = key[start.len()..].strip_suffix(".chars").and_then(|length| length.parse::<u32>().ok());
                let Some(length) = length else { continue };
                for pattern in self.patterns(&key) {
                    let known = lengths.get(&pattern).and_then(Value::as_integer).unwrap_or(i64::MAX);
                    lengths.insert(pattern, known.min(length.into()).into());
                }
            }
            self.source.set_any(ours, lengths);
        }

        let (mut salts, mut methods) = (Table::new(), Vec::new());
        for key in self.properties.keys_under("column.mask.hash.") {
            let Some((method, salt)) = key["column.mask.hash.".len()..].split_once(".with.salt.") else { continue };
            let (version, algorithm) = method.strip_prefix("v2.").map_or((1, method), |algorithm| (2, algorithm));
            let list = self.properties.take_raw(&key).unwrap_or_default();
            // The key holds the salt, so it is not shown.
            let salt = self.properties.secret(salt, "HASH_SALT", &format!("the salt of column.mask.hash for {list}"));
            salts.extend(split_list(&list).iter().map(|regex| (pattern(regex), salt.as_str().into())));
            methods.push((format!("debezium-v{version}"), algorithm.to_lowercase().replace('-', "")));
        }
        let Some((method, algorithm)) = methods.first().cloned() else { return };
        if methods.iter().any(|other| *other != methods[0]) {
            self.properties
                .refuse("column.mask.hash", "all hashed columns of a source must share one algorithm and version");
        }
        self.source.set_any("columns.hash", salts);
        self.source.set("columns.hash_method", method);
        self.source.set("columns.hash_algorithm", algorithm);
    }

    fn keys(&mut self) {
        const KEY: &str = "message.key.columns";
        let (text, mut keys) = (self.properties.take_literal(KEY).unwrap_or_default(), Table::new());
        for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let Some((table, columns)) = entry.rsplit_once(':') else {
                return self.properties.refuse(KEY, "each entry must be like schema.table:column,column");
            };
            let columns = split_list(columns).into_iter().map(|column| Value::from(pattern(&column)));
            let known = keys.entry(pattern(table.trim())).or_insert(Value::Array(Vec::new()));
            known.as_array_mut().expect("a list").extend(columns);
        }
        self.source.set_any("table_keys", keys);
    }

    fn operations(&mut self) {
        const KEY: &str = "skipped.operations";
        let sends_truncates =
            self.properties.take_choice("truncate.handling.mode", &["skip", "include"]) == Some("include");
        let mut skipped = self.properties.take_list(KEY);
        if !sends_truncates && (skipped.is_empty() || self.is_legacy) {
            self.source.note("Debezium skips truncates by default.");
            skipped.push("t".into());
        }
        let mut operations = Vec::new();
        for letter in skipped {
            match letter.to_lowercase().as_str() {
                "c" => operations.push("insert"),
                "u" => operations.push("update"),
                "d" => operations.push("delete"),
                "t" => operations.push("truncate"),
                "none" | "r" => {}
                _ => self.properties.refuse(KEY, "it takes c, u, d, t or none"),
            }
        }
        self.source.set_any("skip_operations", operations);
        if self.database == Database::Postgres {
            let sends_messages = self.properties.take_choice("message.prefix.exclude.list", &[".*"]).is_none();
            self.source.set("messages", sends_messages);
        }
    }
}
