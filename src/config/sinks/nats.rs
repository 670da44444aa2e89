//! The keys of a NATS sink.

use std::path::Path;
use std::time::Duration;

use async_nats::ServerAddr;
use percent_encoding::percent_decode_str;
use toml::Spanned;

use crate::config::keys::sink::Sink;
use crate::config::parse::Mistake;
use crate::config::{authorities, read, value};
use crate::sink::nats::{Login, Settings};

const URL_RULE: &str = "write `url` like \"nats://localhost:4222\" or \"tls://USER:PASSWORD@host:4222\"";

pub fn settings(name: &Spanned<String>, section: &Sink, prefix: &str, base: &Path) -> Result<Settings, Mistake> {
    let url = section
        .url
        .as_ref()
        .ok_or_else(|| Mistake::at(name, "a NATS sink needs `url`, like \"nats://localhost:4222\""))?;
    let servers: Option<Vec<_>> = url.get_ref().0.split(',').map(|text| server(text.trim())).collect();
    let (servers, logins): (Vec<_>, Vec<_>) = servers.ok_or_else(|| Mistake::at(url, URL_RULE))?.into_iter().unzip();
    if let Some(given) = section.topic_prefix.as_ref().filter(|_| prefix.split('.').any(str::is_empty)) {
        return Err(Mistake::at(given, "in a subject, each dot of `topic_prefix` must stand between two words"));
    }
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic() && !b".*>/\\".contains(&byte));
    if let Some(stream) =
        section.stream.as_ref().filter(|it| !is_plain(it.get_ref()) || !(1..256).contains(&it.get_ref().len()))
    {
        return Err(Mistake::at(stream, "`stream` has up to 255 ASCII characters, and no space, ., *, >, / or \\"));
    }
    authorities(&section.ca_file, base)?;
    let identity = match (&section.cert_file, &section.key_file) {
        (Some(certificate), Some(key)) => Some((read(certificate, base)?.0, read(key, base)?.0)),
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(Mistake::at(alone, "`cert_file` and `key_file` go together"));
        }
        (None, None) => None,
    };
    Ok(Settings {
        servers,
        login: login(name, section, logins.into_iter().flatten().next(), base)?,
        ca_file: value(&section.ca_file).map(|path| base.join(path)),
        identity,
        stream: value(&section.stream).unwrap_or_else(|| prefix.replace('.', "_")),
        prefix: prefix.to_owned(),
        replicas: value(&section.replication_factor).map_or(1, |count| count.get().into()),
        timeout: value(&section.timeout).map_or(Duration::from_secs(10), |time| time.0),
    })
}

/// Parts the address, which may be shown, from the login.
fn server(text: &str) -> Option<(ServerAddr, Option<Login>)> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("nats", text));
    let (user_info, place) = rest.rsplit_once('@').map_or((None, rest), |(user_info, place)| (Some(user_info), place));
    let address: ServerAddr = format!("{scheme}://{}", place.trim_end_matches('/')).parse().ok()?;
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = user_info.map(|user_info| match user_info.split_once(':') {
        Some((user, password)) => Login::Password(decode(user), decode(password)),
        None => Login::Token(decode(user_info)),
    });
    (!address.is_websocket() && !address.host().is_empty()).then_some((address, login))
}

fn login(name: &Spanned<String>, section: &Sink, in_url: Option<Login>, base: &Path) -> Result<Option<Login>, Mistake> {
    let [username, password, token] =
        [&section.username, &section.password, &section.token].map(|it| Some(value(it)?.0));
    let user_in_url = in_url.as_ref().and_then(|login| match login {
        Login::Password(user, _) | Login::Token(user) => Some(user.clone()),
        _ => None,
    });
    match (username, password, token, &section.credentials_file) {
        (None, None, None, None) => Ok(in_url),
        (None, None, Some(token), None) => Ok(Some(Login::Token(token))),
        (None, None, None, Some(file)) => {
            let text = read(file, base)?.1;
            Ok(Some(if text.contains("-----") { Login::Credentials(text) } else { Login::Seed(text.trim().into()) }))
        }
        (username, Some(password), None, None) if username.is_some() || user_in_url.is_some() => {
            Ok(username.or(user_in_url).map(|user| Login::Password(user, password)))
        }
        _ => Err(Mistake::at(name, "log in with one of `username` and `password`, `token`, or `credentials_file`")),
    }
}
