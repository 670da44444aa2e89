//! How a config names tables and columns.

use std::fmt;

use regex::{Regex, RegexBuilder};
use wildmatch::WildMatch;

/// A glob, in which only `*` and `?` are special. Or, between slashes, a regular expression that matches the whole name
/// in any letter case, as Debezium's lists do.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    matcher: Matcher,
}

#[derive(Clone, Debug)]
enum Matcher {
    Glob(WildMatch),
    Regex(Regex),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let matcher = match text.strip_circumfix('/', '/') {
            Some(regex) => Matcher::Regex(whole_match(regex, true)?),
            None => Matcher::Glob(WildMatch::new(text)),
        };
        Ok(Self { text: text.to_owned(), matcher })
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.matcher {
            Matcher::Glob(glob) => glob.matches(name),
            Matcher::Regex(regex) => regex.is_match(name),
        }
    }

    /// Whether it is too short to match a name of that many parts.
    pub fn lacks_parts(&self, parts: usize) -> bool {
        matches!(self.matcher, Matcher::Glob(_)) && !self.text.contains('*') && self.text.split('.').count() < parts
    }

    /// Of two that match, the one that comes first by this decides: a name, and then the longer pattern.
    fn precedence(&self) -> impl Ord + use<> {
        (self.text.contains(['*', '?', '/']), std::cmp::Reverse(self.text.len()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Lists {
    pub include: Option<Vec<Pattern>>,
    pub exclude: Vec<Pattern>,
}

impl Lists {
    pub fn admits(&self, name: &str) -> bool {
        !self.excludes(name)
            && self.include.as_ref().is_none_or(|list| list.iter().any(|pattern| pattern.matches(name)))
    }

    pub fn excludes(&self, name: &str) -> bool {
        self.exclude.iter().any(|pattern| pattern.matches(name))
    }

    pub fn fingerprint(&self) -> String {
        let list = |patterns: &[Pattern]| patterns.iter().map(Pattern::to_string).collect::<Vec<_>>();
        format!("{:?} {:?}", self.include.as_deref().map(list), list(&self.exclude))
    }
}

/// Values by pattern.
#[derive(Clone)]
pub struct Rules<T>(Vec<(Pattern, T)>);

impl<T> Rules<T> {
    pub fn new(mut rules: Vec<(Pattern, T)>) -> Self {
        rules.sort_by_key(|(pattern, _)| pattern.precedence());
        Self(rules)
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.iter().find(|(pattern, _)| pattern.matches(name)).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Pattern, T)> {
        self.0.iter()
    }
}

pub fn whole_match(regex: &str, ignores_case: bool) -> Result<Regex, String> {
    // Alone first, so that its brackets cannot pair with ours.
    let built = Regex::new(regex)
        .and_then(|_| RegexBuilder::new(&format!("^(?:{regex})$")).case_insensitive(ignores_case).build());
    built.map_err(|error| {
        let error = error.to_string();
        format!("the regular expression {regex} is not usable: {}", error.rsplit("error: ").next().unwrap_or(&error))
    })
}
