//! Which topic a table goes to.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use wakeline_actors::model::TableName;

use crate::pattern::whole_match;

const MAX_LENGTH: usize = 249;

#[derive(Clone)]
pub struct Topics {
    pub prefix: String,
    /// By `schema.table`. Nothing else applies to these.
    pub overrides: BTreeMap<String, String>,
    /// For tables, before the routes.
    pub merge: Option<Route>,
    pub routes: Vec<Route>,
}

impl Topics {
    pub fn name(&self, table: &TableName) -> String {
        if let Some(topic) = self.overrides.get(&table.to_string()) {
            return topic.clone();
        }
        let usual = usual(&self.prefix, table);
        let topic = match (&*table.schema, &*table.name) {
            // Debezium has neither, so a route that was written for it does not expect them.
            ("", "_gaps" | "_schema_changes") => return usual,
            ("", "transactions") => format!("{}.transaction", self.prefix),
            ("", "_heartbeat") => format!("__debezium-heartbeat.{}", self.prefix),
            ("", "_ddl") => self.prefix.clone(),
            _ => self.merge.as_ref().and_then(|merge| merge.apply(&usual)).unwrap_or(usual),
        };
        routed(&self.routes, topic)
    }
}

pub fn usual(prefix: &str, table: &TableName) -> String {
    sanitize(&format!("{prefix}.{table}"))
}

/// `<prefix>.<schema>.<table>`. Two tables never share one, and no name can add a token or a wildcard.
pub fn escaped(prefix: &str, table: &TableName) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    let schema = if table.schema.is_empty() { "_wakeline" } else { &table.schema };
    format!("{prefix}.{}.{}", utf8_percent_encode(schema, ESCAPED), utf8_percent_encode(&table.name, ESCAPED))
}

/// Each route takes what the one before it gave.
pub fn routed(routes: &[Route], topic: String) -> String {
    sanitize(&routes.iter().fold(topic, |topic, route| route.apply(&topic).unwrap_or(topic)))
}

/// Renames what a regular expression matches whole.
#[derive(Clone, Debug)]
pub struct Route {
    from: Regex,
    to: String,
}

impl Route {
    /// In `to`, `$1` to `$9` are the groups, whatever follows them.
    pub fn new(from: &str, to: &str) -> Result<Self, String> {
        let from = whole_match(from, false)?;
        let mut parts = to.split('$');
        let mut template = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let group =
                part.get(..1).and_then(|digit| digit.parse().ok()).filter(|&group: &usize| group < from.captures_len());
            let group = group
                .ok_or_else(|| format!("in {to:?}, each $ must be followed by the number of one of `from`'s groups"))?;
            template += &format!("${{{group}}}{}", &part[1..]);
        }
        Ok(Self { from, to: template })
    }

    pub fn apply(&self, name: &str) -> Option<String> {
        let mut renamed = String::new();
        self.from.captures(name)?.expand(&self.to, &mut renamed);
        Some(renamed)
    }
}

/// Turns each UTF-16 unit that Kafka refuses into `_`, as Debezium does.
pub fn sanitize(name: &str) -> String {
    let allowed = |character: &char| character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-');
    name.encode_utf16().map(|unit| char::from_u32(unit.into()).filter(allowed).unwrap_or('_')).collect()
}

pub fn is_valid(name: &str) -> bool {
    sanitize(name) == name && !matches!(name, "" | "." | "..") && name.len() <= MAX_LENGTH
}
