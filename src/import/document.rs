//! One section of a commented TOML file.

use std::fmt;

use toml::Value;

use crate::terminal::one_line;

#[derive(Default)]
pub struct Document(String);

impl Document {
    /// `key` is ours, and may be dotted.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0 += &format!("{key} = {}\n", value.into());
    }

    /// Leaves out an empty list or table.
    pub fn set_any(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.as_array().is_some_and(Vec::is_empty) && !value.as_table().is_some_and(toml::Table::is_empty) {
            self.set(key, value);
        }
    }

    pub fn note(&mut self, text: &str) {
        self.0 += &comment(text);
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn comment(text: &str) -> String {
    format!("# {}\n", one_line(text))
}
