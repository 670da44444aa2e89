//! A sink's `routes`, `flat`, `merge` and `outbox`.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use toml::Spanned;

use crate::config::keys::transforms as keys;
use crate::config::parse::Mistake;
use crate::config::sources::patterns;
use crate::config::{TOPIC_RULE, value};
use crate::format::debezium::{Deletes, Flat, Merge, Outbox, Part, Spelling};
use crate::format::topic::{self, Route};

fn route(from: &Spanned<String>, to: &str) -> Result<Route, Mistake> {
    Route::new(from.get_ref(), to).map_err(|message| Mistake::at(from, message))
}

fn topic_route(from: &Spanned<String>, to: &str) -> Result<Route, Mistake> {
    if topic::is_valid(&to.replace('$', "")) {
        route(from, to)
    } else {
        Err(Mistake::at(from, format!("in `to`, {TOPIC_RULE}")))
    }
}

pub fn routes(routes: &Option<Spanned<Vec<keys::Route>>>) -> Result<Vec<Route>, Mistake> {
    routes.iter().flat_map(Spanned::get_ref).map(|keys| topic_route(&keys.from, &keys.to)).collect()
}

pub fn merge(keys: &keys::Merge) -> Result<Merge, Mistake> {
    Ok(Merge {
        route: topic_route(&keys.from, &keys.to)?,
        key_field: keys.key_field.clone(),
        key_value: keys.key_value.as_ref().map(|keys| route(&keys.from, &keys.to)).transpose()?,
        schema_names: keys.schema_names.map(|choice| choice.0),
    })
}

pub fn flat(keys: &keys::Flat, has_keys: bool) -> Result<Flat, Mistake> {
    let deletes =
        value(&keys.deletes).map_or(if has_keys { Deletes::Tombstone } else { Deletes::Rewrite }, |choice| choice.0);
    if let Some(key) =
        keys.deletes.as_ref().filter(|_| !has_keys && !matches!(deletes, Deletes::Rewrite | Deletes::Drop))
    {
        return Err(Mistake::at(key, "a tombstone is only a key, and this sink sends none. Use \"rewrite\""));
    }
    let part = |entry: &Spanned<String>| {
        let text = entry.get_ref();
        let (path, name) = text
            .split_once(':')
            .map_or((&**text, format!("__{}", text.replace('.', "_"))), |(path, name)| (path, name.into()));
        Ok((Part::named(path).map_err(|message| Mistake::at(entry, message))?, name))
    };
    let header = |entry| part(entry).and_then(|(part, name)| Ok((part, header_name(entry, &name)?)));
    Ok(Flat {
        deletes,
        fields: keys.fields.iter().map(part).collect::<Result<_, _>>()?,
        headers: keys.headers.iter().map(header).collect::<Result<_, _>>()?,
    })
}

pub fn outbox(keys: &keys::Outbox, routes: Vec<Route>) -> Result<Outbox, Mistake> {
    if let Some(topic) = keys.topic.as_ref().filter(|topic| !topic::is_valid(&topic.get_ref().replace("{}", "x"))) {
        return Err(Mistake::at(topic, TOPIC_RULE));
    }
    let column = |key: &Option<String>, usual: &str| key.clone().unwrap_or(usual.into());
    let mut headers = vec![(column(&keys.id, "id"), "id")];
    for entry in &keys.headers {
        let (column, name) = entry.get_ref().split_once(':').unwrap_or((entry.get_ref(), entry.get_ref()));
        headers.push((column.to_owned(), header_name(entry, name)?));
    }
    Ok(Outbox {
        tables: patterns(&keys.tables, 2)?,
        key: column(&keys.key, "aggregateid"),
        payload: column(&keys.payload, "payload"),
        route_by: column(&keys.route_by, "aggregatetype"),
        topic: value(&keys.topic).unwrap_or("outbox.event.{}".into()),
        routes,
        key_as: keys.key_as.map_or(Spelling::Text, |choice| choice.0),
        payload_as: keys.payload_as.map_or(Spelling::Text, |choice| choice.0),
        tombstone_if_empty: keys.tombstone_if_empty,
        headers,
    })
}

/// Each distinct name is kept for good, so that a record's header only has to point at it.
fn header_name(entry: &Spanned<String>, name: &str) -> Result<&'static str, Mistake> {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if name.is_empty() || name.contains(':') || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Mistake::at(entry, "a header's name is ASCII without spaces or colons. Give it one after a colon"));
    }
    let mut names = NAMES.lock();
    let kept = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
    names.insert(kept);
    Ok(kept)
}
