//! Helps to word messages.

use wakeline_actors::model::TableName;

/// The candidate that `word` looks like a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.82).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// Like "1 table" and "2 tables".
pub fn counted(amount: impl std::fmt::Display, noun: &str) -> String {
    let amount = amount.to_string();
    format!("{amount} {noun}{}", if amount == "1" { "" } else { "s" })
}

/// Like "a, b, c".
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Takes each table with the sink that it is held for.
pub fn list_held(held: &[(String, TableName)]) -> String {
    list(held.iter().map(|(sink, table)| format!("{table} for sink {sink}")))
}
