//! The `[registry]` section.

use std::collections::BTreeSet;
use std::path::Path;

use percent_encoding::percent_decode_str;
use toml::Spanned;
use ureq::http::Uri;

use super::parse::Mistake;
use super::values::Secret;
use super::{Destination, SourceConfig, TOPIC_RULE, authorities, keys, listen_address};
use crate::format::topic;
use crate::registry::{builtin, external};

const DEFAULT_LISTEN: &str = "127.0.0.1:8081";
const DEFAULT_TOPIC: &str = "_wakeline_schemas";

pub enum RegistryConfig {
    BuiltIn(builtin::Settings),
    External(external::Settings),
}

/// Whether they agree in what does not come from the section itself.
pub fn is_alike(a: &Option<RegistryConfig>, b: &Option<RegistryConfig>) -> bool {
    match (a, b) {
        (Some(RegistryConfig::BuiltIn(a)), Some(RegistryConfig::BuiltIn(b))) => a.kafka == b.kafka,
        _ => a.is_some() == b.is_some(),
    }
}

/// The section is checked even if no sink needs it.
pub fn resolve(
    section: &keys::Registry,
    sources: &[SourceConfig],
    base: &Path,
) -> Result<Option<RegistryConfig>, Mistake> {
    only_if!(section, section.url.is_none(), "the built-in registry, which `url` replaces": listen topic);
    only_if!(section, section.url.is_some(), "`url`": username password ca_file);
    let Some(url) = &section.url else { return Ok(built_in(section, sources)?.map(RegistryConfig::BuiltIn)) };
    let settings = external(section, url, base)?;
    let is_needed = sources.iter().flat_map(|source| &source.sinks).any(|sink| sink.is_avro);
    Ok(is_needed.then_some(RegistryConfig::External(settings)))
}

fn built_in(section: &keys::Registry, sources: &[SourceConfig]) -> Result<Option<builtin::Settings>, Mistake> {
    let listen = listen_address(&section.listen, DEFAULT_LISTEN)?.into_inner();
    if let Some(topic) = section.topic.as_ref().filter(|topic| !topic::is_valid(topic.get_ref())) {
        return Err(Mistake::at(topic, TOPIC_RULE));
    }
    let topic = section.topic.clone().map_or(DEFAULT_TOPIC.into(), Spanned::into_inner);
    let mut sinks = sources.iter().flat_map(|source| &source.sinks);
    let mut clusters = sinks.clone().filter_map(|sink| match &sink.destination {
        Destination::Kafka(kafka) if sink.is_avro => Some((&sink.name, kafka)),
        _ => None,
    });
    let Some((first, kafka)) = clusters.next() else { return Ok(None) };
    if let Some((other, _)) = clusters.find(|(_, other)| broker_set(&other.brokers) != broker_set(&kafka.brokers)) {
        return Err(Mistake::anywhere(format!(
            "the Avro sinks {first} and {other} name different brokers, and the built-in registry lives in one \
             cluster. Give them the same `brokers`, run a wakeline for each cluster, or set `url` in [registry]"
        )));
    }
    if let Some(sink) = sinks.find(|sink| sink.topics.overrides.values().any(|name| *name == topic)) {
        return Err(Mistake::anywhere(format!(
            "the sink {} would write into {topic}, which holds the schemas. Change its `topics`",
            sink.name
        )));
    }
    Ok(Some(builtin::Settings { listen, topic, kafka: kafka.clone() }))
}

fn broker_set(brokers: &str) -> BTreeSet<&str> {
    brokers.split(',').map(str::trim).collect()
}

fn external(section: &keys::Registry, url: &Spanned<Secret>, base: &Path) -> Result<external::Settings, Mistake> {
    let (address, user_info) = split_url(url.get_ref().0.trim()).ok_or_else(|| {
        Mistake::at(
            url,
            "write `url` as one address, like \"https://registry:8081\", and a login in `username` and `password`",
        )
    })?;
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut in_url = user_info.into_iter().flat_map(|login| login.splitn(2, ':')).map(decode);
    let [username, password] = [(&section.username, in_url.next()), (&section.password, in_url.next())]
        .map(|(key, in_url)| key.as_ref().map(|secret| secret.get_ref().0.clone()).or(in_url));
    let login = match (username, password) {
        (None, None) => None,
        (Some(username), Some(password)) if !username.contains(':') => Some((username, password)),
        _ => return Err(Mistake::at(url, "a login needs both a `username`, without a colon, and a `password`")),
    };
    only_if!(section, address.starts_with("https://"), "a `url` that starts with https://": ca_file);
    Ok(external::Settings { url: address, login, authorities: authorities(&section.ca_file, base)? })
}

/// Into the address, which may be shown, and the login.
fn split_url(url: &str) -> Option<(String, Option<&str>)> {
    let (scheme, rest) = url.split_once("://").filter(|(_, rest)| !rest.contains("://"))?;
    // At the last @, so that no part of a password is taken for the address.
    let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
    let address = format!("{}://{}", scheme.to_lowercase(), place.trim_end_matches('/'));
    let uri: Uri = address.parse().ok()?;
    let authority = uri.authority().filter(|authority| !authority.host().is_empty())?;
    let is_valid = matches!(uri.scheme_str(), Some("http" | "https"))
        && (authority.port_u16().is_some() || authority.as_str() == authority.host())
        && !place.contains(['?', '#', ','])
        // Or the @ may be part of a path, and the login would go to another host.
        && !login.is_some_and(|login| login.contains('/'));
    is_valid.then_some((address, login))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const AVRO: &str = "[sources.shop]\nurl = 'postgres://cdc@db/shop'\n\
                        [sinks.events]\ntype = 'kafka'\nbrokers = 'a:1,b:1'\nencoding = 'avro'\n";
    const SECOND: &str = "[sinks.more]\ntype = 'kafka'\nencoding = 'avro'\ntopic_prefix = 'more'\n";

    fn load(text: &str) -> Result<Option<RegistryConfig>, String> {
        let config = Config::from_text(text, Path::new("/nonexistent"), &|_| None);
        config.map(|config| config.registry).map_err(|mistake| mistake.message)
    }

    #[test]
    fn avro_sinks_share_the_built_in_registry_and_json_needs_none() {
        let Ok(Some(RegistryConfig::BuiltIn(settings))) = load(&format!("{AVRO}{SECOND}brokers = 'b:1, a:1'")) else {
            panic!("no built-in registry")
        };
        assert_eq!([settings.listen.to_string(), settings.topic], ["127.0.0.1:8081", "_wakeline_schemas"]);
        assert!(load(&AVRO.replace("avro", "json")).unwrap().is_none());
    }

    #[test]
    fn a_login_is_taken_out_of_the_url() {
        for (keys, password) in [
            ("url = 'HTTPS://me:a%40b@host:1/api/'", "a@b"),
            ("url = 'https://me:b@c:d@host:1/api'", "b@c:d"),
            ("url = 'https://me@host:1/api'\npassword = '%40'", "%40"),
        ] {
            let Ok(Some(RegistryConfig::External(settings))) = load(&format!("{AVRO}[registry]\n{keys}")) else {
                panic!("{keys}")
            };
            assert_eq!((&*settings.url, settings.login), ("https://host:1/api", Some(("me".into(), password.into()))));
        }
    }

    #[test]
    fn mistakes_name_their_remedy_and_no_secret() {
        for (more, expected) in [
            ("format = 'debezium'\ninclude_schema = true", "only with encoding = \"json\""),
            ("[sinks.out]\ntype = 'stdout'\nencoding = 'avro'", "only with type = \"kafka\""),
            (&format!("{SECOND}brokers = 'c:1'"), "Give them the same `brokers`"),
            ("topics = { 'public.a' = '_wakeline_schemas' }", "holds the schemas"),
            ("[registry]\ntopic = 'a b'", "a topic's name"),
            ("[registry]\nlisten = '8081'", "an address and a port"),
            ("[registry]\npassword = '271828'", "only with `url`"),
            ("[registry]\nurl = 'http://r'\ntopic = 'a'", "which `url` replaces"),
            ("[registry]\nurl = 'http://r'\npassword = '271828'", "needs both"),
            ("[registry]\nurl = 'http://r'\nca_file = 'ca'", "starts with https://"),
            ("[registry]\nurl = 'https://r'\nca_file = 'ca'", "cannot read /nonexistent/ca"),
            ("[registry]\nurl = 'me:271828@r:8081'", "as one address"),
            ("[registry]\nurl = 'http://me:271828/a@r'", "as one address"),
            ("[registry]\nurl = 'http://me:271828'", "as one address"),
            ("[registry]\nurl = 'http://a:1,http://b:1'", "as one address"),
        ] {
            let message = load(&format!("{AVRO}{more}")).err().expect(more);
            assert!(message.contains(expected) && !message.contains("271828"), "{more}: {message}");
        }
    }
}
