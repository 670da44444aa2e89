//! The HTTP client's settings, wherever a request carries a secret, and how a URL is escaped.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, TlsProvider};
use ureq::typestate::AgentScope;

/// What is escaped in a part of a URL.
pub const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// It uses no proxy and follows no redirect, so a request goes to its address and no other.
/// Without `authorities` it trusts the system's.
pub fn client(authorities: Option<&[Certificate<'static>]>) -> ConfigBuilder<AgentScope> {
    let roots = authorities.map_or(RootCerts::PlatformVerifier, RootCerts::new_with_certs);
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
    ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false).tls_config(tls)
}

pub fn read_authorities(file: &std::path::Path) -> Result<Vec<Certificate<'static>>, String> {
    let pem = std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let certificate = |item| match item {
        PemItem::Certificate(certificate) => Some(certificate),
        _ => None,
    };
    let certificates: Vec<_> = ureq::tls::parse_pem(&pem).map_while(Result::ok).filter_map(certificate).collect();
    if certificates.is_empty() {
        return Err(format!("{} holds no certificate. It must be PEM", file.display()));
    }
    Ok(certificates)
}
