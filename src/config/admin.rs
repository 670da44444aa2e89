//! The `[admin]` and `[otlp]` sections.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslContext, SslMethod};
use toml::Spanned;

use super::parse::Mistake;
use super::{keys, listen_address, value};
use crate::logging::otlp;

pub const DEFAULT_ADMIN: &str = "127.0.0.1:8686";

pub struct AdminConfig {
    pub listen: SocketAddr,
    pub token: Option<String>,
    /// Holds the certificate and its key.
    pub tls: Option<SslContext>,
    pub show_rows: bool,
}

pub fn resolve(section: &keys::Admin, base: &Path) -> Result<AdminConfig, Mistake> {
    let listen = listen_address(&section.listen, DEFAULT_ADMIN)?;
    let is_usable = |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    match &section.token {
        Some(token) if !is_usable(&token.get_ref().0) => {
            return Err(Mistake::at(token, "`token` must be ASCII without spaces, and not empty"));
        }
        None if !listen.get_ref().ip().is_loopback() => {
            return Err(Mistake::at(&listen, "other machines can reach this address, so [admin] needs a `token`"));
        }
        _ => {}
    }
    let tls = match (&section.cert_file, &section.key_file) {
        (Some(certificate), Some(key)) => Some(tls(certificate, key, base)?),
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(Mistake::at(alone, "TLS needs both `cert_file` and `key_file`"));
        }
        (None, None) => None,
    };
    let token = value(&section.token).map(|token| token.0);
    Ok(AdminConfig { listen: listen.into_inner(), token, tls, show_rows: section.show_rows })
}

fn tls(certificate: &Spanned<PathBuf>, key: &Spanned<PathBuf>, base: &Path) -> Result<SslContext, Mistake> {
    let unusable = |path: &Spanned<PathBuf>, what: &str| {
        Mistake::at(path, format!("{} must be a readable PEM file with {what}", base.join(path.get_ref()).display()))
    };
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())
        .map_err(|error| Mistake::at(certificate, format!("cannot set up TLS: {error}")))?;
    builder
        .set_certificate_chain_file(base.join(certificate.get_ref()))
        .map_err(|_| unusable(certificate, "the certificate, then its chain"))?;
    // With a passphrase given, OpenSSL does not ask the terminal for one.
    let pem = std::fs::read(base.join(key.get_ref())).ok();
    pem.and_then(|pem| PKey::private_key_from_pem_passphrase(&pem, b"").ok())
        .and_then(|key| builder.set_private_key(&key).and_then(|()| builder.check_private_key()).ok())
        .ok_or_else(|| unusable(key, "that certificate's key, not encrypted"))?;
    Ok(builder.build().into_context())
}

pub fn otlp(section: &keys::Otlp) -> Result<Option<otlp::Collector>, Mistake> {
    only_if!(section, section.url.is_some(), "`url`": authorization);
    let Some(url) = &section.url else { return Ok(None) };
    let collector = otlp::Collector::new(url.get_ref().0.trim(), value(&section.authorization).map(|secret| secret.0));
    collector.map(Some).ok_or_else(|| {
        Mistake::at(url, "write `url` like \"http://localhost:4318\", and any login in `authorization`, as plain ASCII")
    })
}
