//! The keys of the sinks that speak HTTP: Feldera and the webhook.

use std::path::Path;
use std::time::Duration;

use toml::Spanned;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::formats::FormatConfig;
use crate::config::keys::sink::Sink;
use crate::config::parse::Mistake;
use crate::config::{authorities, value};
use crate::sink::feldera;
use crate::sink::http::{self, Server};

const OWN_HEADERS: [&str; 8] = [
    "content-length",
    "content-type",
    "transfer-encoding",
    "idempotency-key",
    "wakeline-topic",
    "webhook-id",
    "webhook-signature",
    "webhook-timestamp",
];

pub fn feldera(name: &Spanned<String>, section: &Sink, base: &Path) -> Result<feldera::Settings, Mistake> {
    let server = server(name, section, "http://localhost:8080", base)?;
    if let Some(url) = section.url.as_ref().filter(|_| server.url.contains('?')) {
        return Err(Mistake::at(url, "Feldera's `url` is its base address, without a query"));
    }
    let pipeline = value(&section.pipeline).filter(|pipeline| !pipeline.is_empty());
    if let Some(key) = section.api_key.as_ref().filter(|key| !key.get_ref().0.bytes().all(|it| it.is_ascii_graphic())) {
        return Err(Mistake::at(key, "`api_key` must be ASCII without spaces"));
    }
    let is_wrong = |(from, to): (&String, &String)| !from.contains('.') || to.is_empty();
    if let Some(names) = section.table_names.as_ref().filter(|names| names.get_ref().0.iter().any(is_wrong)) {
        return Err(Mistake::at(
            names,
            "`table_names` maps schema.table to a name, like \"public.orders\" = \"orders\"",
        ));
    }
    let table_names = value(&section.table_names).unwrap_or_default().0;
    // A name that matches nothing would drop every change, and say nothing.
    let is_wrong =
        |name: &String| name.is_empty() || (name.contains('.') && !table_names.values().any(|to| to == name));
    if let Some(only) =
        section.only_tables.as_ref().filter(|it| it.get_ref().is_empty() || it.get_ref().iter().any(is_wrong))
    {
        return Err(Mistake::at(only, "`only_tables` lists Feldera's names for the tables, like public_orders"));
    }
    Ok(feldera::Settings {
        server,
        pipeline: pipeline.ok_or_else(|| Mistake::at(name, "a Feldera sink needs `pipeline`"))?,
        api_key: value(&section.api_key).map(|key| key.0).filter(|key| !key.is_empty()),
        table_names,
        only_tables: value(&section.only_tables),
    })
}

pub fn webhook(
    name: &Spanned<String>,
    section: &Sink,
    format: &FormatConfig,
    base: &Path,
) -> Result<http::Settings, Mistake> {
    let mut headers = HeaderMap::new();
    if let Some(given) = &section.headers {
        for (header, text) in given.get_ref() {
            let (Ok(header), Ok(text)) = (header.parse::<HeaderName>(), text.0.parse::<HeaderValue>()) else {
                return Err(Mistake::at(given, "a header's name is one word of ASCII, and its value one line"));
            };
            if OWN_HEADERS.contains(&header.as_str()) {
                return Err(Mistake::at(given, format!("wakeline sets the header {header} itself")));
            }
            headers.insert(header, text);
        }
    }
    let key = |secret: &Spanned<crate::config::values::Secret>| {
        http::signing_key(&secret.get_ref().0)
            .ok_or_else(|| Mistake::at(secret, "`secret` must not be empty, and after whsec_ it must be base64"))
    };
    Ok(http::Settings {
        server: server(name, section, "https://example.com/hook", base)?,
        headers,
        signing_key: section.secret.as_ref().map(key).transpose()?,
        names_topic: matches!(format, FormatConfig::Feldera(_)),
    })
}

fn server(name: &Spanned<String>, section: &Sink, example: &str, base: &Path) -> Result<Server, Mistake> {
    let url =
        section.url.as_ref().ok_or_else(|| Mistake::at(name, format!("this sink needs `url`, like \"{example}\"")))?;
    let text = url.get_ref().0.trim();
    let origin =
        origin(text).ok_or_else(|| Mistake::at(url, format!("write `url` like \"{example}\", without a login")))?;
    only_if!(section, origin.starts_with("https://"), "a `url` that starts with https://": ca_file);
    Ok(Server {
        url: text.to_owned(),
        origin,
        authorities: authorities(&section.ca_file, base)?,
        timeout: value(&section.timeout).map_or(Duration::from_secs(30), |time| time.0),
    })
}

fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let (scheme, authority) = (uri.scheme_str().filter(|it| ["http", "https"].contains(it))?, uri.authority()?);
    let port = authority.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
    let is_bare = !authority.host().is_empty() && authority.as_str() == format!("{}{port}", authority.host());
    is_bare.then(|| format!("{scheme}://{authority}"))
}
