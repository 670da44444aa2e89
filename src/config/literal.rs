//! A config that a command puts together, in place of a file.

use std::path::Path;

use super::Config;

impl Config {
    /// Its strings are taken as they are, and its paths from the current folder.
    pub fn from_table(mut table: toml::Table) -> Result<Self, String> {
        table.iter_mut().for_each(|(_, value)| escape_variables(value));
        Self::from_text(&table.to_string(), Path::new("."), &|_| None).map_err(|mistake| mistake.message)
    }
}

fn escape_variables(value: &mut toml::Value) {
    match value {
        toml::Value::String(text) => *text = text.replace("${", "$${"),
        toml::Value::Array(items) => items.iter_mut().for_each(escape_variables),
        toml::Value::Table(table) => table.iter_mut().for_each(|(_, item)| escape_variables(item)),
        _ => {}
    }
}
