//! The properties that have yet to be understood, and what was decided about the others.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::input::Map;

/// `${provider:path:key}`, or a bare `${NAME}` that a deployment fills in.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([^}]*)\}").expect("valid"));

pub struct Properties {
    unread: Map,
    worker: Map,
    refusals: Vec<String>,
    ignored: BTreeMap<String, String>,
    /// By name, what each must hold.
    variables: BTreeMap<String, String>,
}

impl Properties {
    pub fn new(properties: Map, worker: Map) -> Self {
        let trim = |map: Map| map.into_iter().map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
        let [unread, worker] = [properties, worker].map(|map| trim(map).collect());
        Self { unread, worker, refusals: Vec::new(), ignored: BTreeMap::new(), variables: BTreeMap::new() }
    }

    /// Gives the properties of Debezium 1.x their later names, unless those are there too.
    pub fn rename_legacy(&mut self) {
        let lists = ["database", "schema", "table", "column"].into_iter().flat_map(|kind| {
            [("whitelist", "include.list"), ("blacklist", "exclude.list")]
                .map(|(old, new)| (format!("{kind}.{old}"), format!("{kind}.{new}")))
        });
        let others = [
            ("database.server.name", "topic.prefix"),
            ("heartbeat.topics.prefix", "topic.heartbeat.prefix"),
            ("database.history.kafka.bootstrap.servers", "schema.history.internal.kafka.bootstrap.servers"),
        ];
        for (old, new) in lists.chain(others.map(|(old, new)| (old.to_owned(), new.to_owned()))) {
            match self.unread.remove(&old) {
                Some(value) if self.has(&new) && self.unread[&new] != value && old.ends_with("list") => {
                    self.refuse(&old, &format!("it differs from {new}. Remove the one that the connector ignores"));
                }
                Some(_) if self.has(&new) => self.ignore(&old, &format!("{new} replaces it")),
                Some(value) => drop(self.unread.insert(new, value)),
                None => {}
            }
        }
    }

    /// Unless both are there.
    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(value) = (!self.has(to)).then(|| self.take_raw(from)).flatten() {
            self.unread.insert(to.to_owned(), value);
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.unread.get(key).is_some_and(|value| !value.is_empty())
    }

    /// Lets the worker's properties under `from` stand in for the connector's under `to`.
    pub fn inherit(&mut self, from: &str, to: &str) {
        for (rest, value) in self.worker.iter().filter_map(|(key, value)| Some((key.strip_prefix(from)?, value))) {
            self.unread.entry(format!("{to}{rest}")).or_insert(value.clone());
        }
    }

    pub fn knows_worker(&self) -> bool {
        !self.worker.is_empty()
    }

    /// As it is written. An empty value counts as none.
    pub fn take_raw(&mut self, key: &str) -> Option<String> {
        self.unread.remove(key).filter(|value| !value.is_empty())
    }

    /// As a string of our config, in which references to Connect's config providers are variables.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.take_raw(key).map(|value| self.with_variables(&value, str::to_owned))
    }

    /// The same, with the literal parts passed through `escape`.
    pub fn with_variables(&mut self, value: &str, escape: impl Fn(&str) -> String) -> String {
        let escape = |literal: &str| crate::config::escape(&escape(literal));
        let (mut text, mut end) = (String::new(), 0);
        for found in REFERENCE.captures_iter(value) {
            let (whole, parts) = (found.get_match(), found[1].split(':').collect::<Vec<_>>());
            let as_it_is = "as it is set for Kafka Connect";
            let reference = match parts[..] {
                [name] | ["env", name] | ["env", "", name] => self.variable(&plain_name(name), as_it_is),
                [.., place, key] if is_provider(parts[0]) => {
                    // Without a prefix, it could be the shell's own USER or HOSTNAME.
                    self.variable(&format!("CDC_{}", plain_name(key).to_uppercase()), &format!("{key} of {place}"))
                }
                _ => {
                    let (name, default) = found[1].trim_start_matches("env:").split_once(':').unwrap_or_default();
                    format!("${{{}:-{}}}", plain_name(name), escape(default.trim_prefix('-')))
                }
            };
            text += &(escape(&value[end..whole.start()]) + &reference);
            end = whole.end();
        }
        text + &escape(&value[end..])
    }

    /// A reference to a variable that holds `what`.
    pub fn variable(&mut self, name: &str, what: &str) -> String {
        let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}_{number}")));
        let name = names.find(|name| self.variables.get(name).is_none_or(|known| known == what)).expect("endless");
        self.variables.insert(name.clone(), what.to_owned());
        format!("${{{name}}}")
    }

    /// A reference in place of a secret, whose own text is never printed.
    pub fn secret(&mut self, value: &str, name: &str, what: &str) -> String {
        // What follows a variable's name is its default, and so a secret.
        let is_reference =
            REFERENCE.captures(value).filter(|found| found[0].len() == value.len()).is_some_and(|found| {
                let parts: Vec<_> = found[1].split(':').collect();
                matches!(parts[..], [_] | ["env", _] | ["env", "", _])
                    || (parts.len() > 2 && is_provider(parts[0]) && !value.contains(":-"))
            });
        if is_reference { self.with_variables(value, str::to_owned) } else { self.variable(name, what) }
    }

    pub fn take_secret(&mut self, key: &str, name: &str) -> Option<String> {
        self.take_raw(key).map(|value| self.secret(&value, name, &format!("the connector's {key}")))
    }

    /// For a value that must be understood now, so that it cannot be a reference.
    pub fn take_literal(&mut self, key: &str) -> Option<String> {
        let value = self.take_raw(key)?;
        if REFERENCE.is_match(&value) {
            self.refuse(key, "import must read its value, so put that in place of the ${…}");
            return None;
        }
        Some(value)
    }

    pub fn take_list(&mut self, key: &str) -> Vec<String> {
        self.take_literal(key).as_deref().map(split_list).unwrap_or_default()
    }

    pub fn take_flag(&mut self, key: &str) -> Option<bool> {
        self.take_choice(key, &["true", "false"]).map(|choice| choice == "true")
    }

    pub fn take_number(&mut self, key: &str) -> Option<i64> {
        let number = self.take_literal(key)?.parse().ok();
        number.or_else(|| {
            self.refuse(key, "it must be a number");
            None
        })
    }

    /// Refuses any value but these.
    pub fn take_choice(&mut self, key: &str, choices: &[&'static str]) -> Option<&'static str> {
        let value = self.take_literal(key)?;
        choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&value)).or_else(|| {
            self.refuse(key, &format!("wakeline does the same only for {}", choices.join(", ")));
            None
        })
    }

    pub fn keys_under(&self, prefix: &str) -> Vec<String> {
        self.unread.keys().filter(|key| key.starts_with(prefix)).cloned().collect()
    }

    pub fn refuse(&mut self, key: &str, why: &str) {
        self.unread.remove(key);
        self.refusals.push(format!("{key}: {why}"));
    }

    pub fn ignore(&mut self, key: &str, why: &str) {
        self.unread.remove(key);
        self.ignored.insert(key.to_owned(), why.to_owned());
    }

    pub fn ignore_under(&mut self, prefix: &str, why: &str) {
        self.keys_under(prefix).iter().for_each(|key| self.ignore(key, why));
    }

    pub fn refusals(&self) -> &[String] {
        &self.refusals
    }

    pub fn ignored(&self) -> &BTreeMap<String, String> {
        &self.ignored
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }
}

/// Variables are named in capitals.
fn is_provider(name: &str) -> bool {
    name != "env" && name.starts_with(|first: char| first.is_ascii_lowercase())
}

fn plain_name(text: &str) -> String {
    let name = text.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    if name.is_empty() { "VALUE".into() } else { name }
}

/// At the commas that are neither escaped nor inside a regular expression's brackets.
pub fn split_list(list: &str) -> Vec<String> {
    let (mut items, mut depth, mut characters) = (vec![String::new()], 0u32, list.chars());
    while let Some(character) = characters.next() {
        let item = items.last_mut().expect("there is one");
        match character {
            ',' if depth == 0 => items.push(String::new()),
            '\\' => match characters.next() {
                Some(',') => item.push(','),
                next => item.extend(['\\'].into_iter().chain(next)),
            },
            _ => {
                depth = (depth + u32::from("{[".contains(character))).saturating_sub("}]".contains(character).into());
                item.push(character);
            }
        }
    }
    items.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
}
