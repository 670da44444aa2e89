//! Tells a request of another site's web page from the operator's own.
//!
//! A loopback listener is reachable from any web page that the operator has open. A page's requests to it carry the
//! page's `Origin`, or, if its name was made to resolve to loopback, that name as their `Host`. Both are refused.

use std::net::IpAddr;

use actix_web::dev::RequestHead;
use actix_web::http::header::{HOST, HeaderName, ORIGIN};

/// Whether the request may come from a web page of another site.
pub fn is_foreign(request: &RequestHead, listens_on_loopback: bool) -> bool {
    let host = header(request, HOST).or(request.uri.authority().map(|authority| authority.as_str()));
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| Some(site) == host);
    !header(request, ORIGIN).is_none_or(is_own) || (listens_on_loopback && !host.is_none_or(names_loopback))
}

pub fn header(request: &RequestHead, name: HeaderName) -> Option<&str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or(""))
}

pub fn names_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
