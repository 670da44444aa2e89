//! Keeps imports running one way between the folders.

use std::path::Path;

use regex::Regex;

/// A module may use those of the rows above its own.
const LAYERS: [&[&str]; 10] = [
    &["check", "http", "origin", "pattern", "secret_command", "terminal", "wording"],
    &["format", "logging"],
    &["amp", "shaping", "sink"],
    &["cluster", "registry", "source"],
    &["config"],
    &["import"],
    &["service"],
    &["admin"],
    &["verify"],
    &["cli"],
];

/// The crate's roots, and what only tests use.
const EXEMPT: [&str; 5] = ["lib", "main", "fuzzing", "generated", "layers"];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// Each file's code, without its comments.
fn sources(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    vec![(path.display().to_string(), text.lines().filter(|line| !line.trim_start().starts_with("//")).collect())]
}

#[test]
fn no_module_uses_one_that_is_built_on_it() {
    let (path, word) = (Regex::new(r"crate::(\{[^;]*|\w+)").unwrap(), Regex::new(r"(?:^|[{,] *)(\w+)").unwrap());
    let mut wrong = Vec::new();
    for (file, code) in sources(Path::new("src")) {
        let own = file.split(['/', '.']).nth(1).unwrap();
        let Some(height) = layer(own) else {
            assert!(EXEMPT.contains(&own), "give the module {own} a place in LAYERS");
            continue;
        };
        for found in path.captures_iter(&code) {
            let used = word.captures_iter(&found[1]).map(|name| name[1].to_owned());
            let above = used.filter(|used| used != own && layer(used).is_some_and(|other| other >= height));
            wrong.extend(above.map(|used| format!("{file} uses {used}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}\nMove what they share to a module that lies below both");
}
