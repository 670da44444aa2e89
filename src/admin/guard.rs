//! Who may use the admin API and the built-in schema registry.
//!
//! A loopback listener is reachable from any web page that the operator has open. A page's requests to it carry the
//! page's `Origin`, or, if its name was made to resolve to loopback, that name as their `Host`. Both are refused.

use std::net::IpAddr;

use actix_web::dev::RequestHead;
use actix_web::http::StatusCode;
use actix_web::http::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use openssl::sha::sha256;

use super::ApiError;
use crate::config::AdminConfig;

/// `is_open` says that the endpoint needs no token.
pub(super) fn admit(config: &AdminConfig, request: &RequestHead, is_open: bool) -> Result<(), ApiError> {
    let offered = header(request, AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if let (Some(token), Some((_, offered))) = (&config.token, offered)
        // Hashed first, so that not even the length shows in the time taken.
        && openssl::memcmp::eq(&sha256(token.as_bytes()), &sha256(offered.as_bytes()))
    {
        return Ok(());
    }
    if is_foreign(request, config.listen.ip().is_loopback()) {
        return Err(ApiError(
            StatusCode::FORBIDDEN,
            "this request's Origin or Host is foreign. Use 127.0.0.1 or localhost, or send the token".into(),
        ));
    }
    if config.token.is_some() && !is_open {
        return Err(ApiError(
            StatusCode::UNAUTHORIZED,
            "the admin token is missing or wrong. Set WAKELINE_TOKEN, or send Authorization: Bearer TOKEN".into(),
        ));
    }
    Ok(())
}

/// Whether the request may come from a web page of another site.
pub fn is_foreign(request: &RequestHead, listens_on_loopback: bool) -> bool {
    let host = header(request, HOST).or(request.uri.authority().map(|authority| authority.as_str()));
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| Some(site) == host);
    !header(request, ORIGIN).is_none_or(is_own) || (listens_on_loopback && !host.is_none_or(names_loopback))
}

fn header(request: &RequestHead, name: HeaderName) -> Option<&str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or(""))
}

pub fn names_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
