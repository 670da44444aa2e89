//! What the databases' URLs have in common. One may hold a password, so no error quotes it.

use std::collections::BTreeMap;

use percent_encoding::{percent_decode_str, utf8_percent_encode};

use crate::http::ESCAPED;

pub type Pairs = BTreeMap<String, String>;

/// Of what follows `://`. Its parts become `user`, `password`, `host`, `port` and `dbname`.
pub fn url_pairs(url: &str) -> Result<Pairs, String> {
    let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err("a % escape in it is not UTF-8 text. Write a literal % as %25".to_owned()),
    };
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = url.split_once('/').unwrap_or((url, ""));
    if database.contains('@') {
        return Err("it has an @ after its first /. Write a password's / as %2F, or use `password`".into());
    }
    let (credentials, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let split = |address| match str::strip_prefix(address, '[').and_then(|bracketed: &str| bracketed.split_once(']')) {
        Some((host, port)) => (host, port.trim_start_matches(':')),
        None => address.split_once(':').unwrap_or((address, "")),
    };
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(split).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs =
        vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        pairs.push(parameter.split_once('=').ok_or("each parameter after the ? must be written as key=value")?);
    }
    pairs.into_iter().map(|(key, value)| Ok((decode(key)?, decode(value)?))).collect()
}

pub fn choice<T: Copy>(pairs: &Pairs, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
    let Some(value) = pairs.get(key) else { return Ok(None) };
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)).map(|(_, choice)| Some(*choice));
    chosen.ok_or_else(|| {
        format!("`{key}` must be one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
    })
}

pub fn port(text: &str) -> Result<u16, &'static str> {
    text.parse()
        .map_err(|_| "the port is not a number up to 65535. In a URL, write a password's / ? @ % as %2F %3F %40 %25")
}

/// The seconds of `connect_timeout`.
pub fn connect_timeout(pairs: &Pairs) -> Result<u64, &'static str> {
    let seconds = pairs.get("connect_timeout").map_or(Ok(10), |text| text.parse());
    seconds.map_err(|_| "`connect_timeout` must be a number of seconds")
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The pairs as the end of a URL, with its `?` if there are any, and without their secrets.
pub fn shown_query(pairs: &Pairs) -> String {
    let shown = pairs.iter().filter(|(key, _)| !["password", "sslpassword"].contains(&key.as_str()));
    let query: Vec<_> = shown.map(|(key, value)| format!("{key}={}", encode(value).replace("%2F", "/"))).collect();
    if query.is_empty() { String::new() } else { format!("?{}", query.join("&")) }
}
