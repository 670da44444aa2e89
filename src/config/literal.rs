//! A config that a command puts together, in place of a file.

use std::path::Path;

use super::Config;
use super::parse::Environment;

impl Config {
    /// Whether the text would load, with these variables.
    pub fn check_text(text: &str, environment: Environment) -> Result<(), String> {
        Self::from_text(text, Path::new("."), environment).map(drop).map_err(|mistake| {
            let line = mistake.span.and_then(|span| text.get(..span.start)?.rsplit('\n').next()?.split_once(" = "));
            line.map_or(mistake.message.clone(), |(key, _)| format!("what would become `{key}`: {}", mistake.message))
        })
    }

    /// Its strings are taken as they are, and its paths from the current folder.
    pub fn from_table(mut table: toml::Table) -> Result<Self, String> {
        table.iter_mut().for_each(|(_, value)| escape_variables(value));
        Self::from_text(&table.to_string(), Path::new("."), &|_| None).map_err(|mistake| mistake.message)
    }
}

fn escape_variables(value: &mut toml::Value) {
    match value {
        toml::Value::String(text) => *text = super::escape(text),
        toml::Value::Array(items) => items.iter_mut().for_each(escape_variables),
        toml::Value::Table(table) => table.iter_mut().for_each(|(_, item)| escape_variables(item)),
        _ => {}
    }
}
