//! TLS as libpq's `sslmode` and certificate parameters describe it.

use std::path::Path;
use std::pin::Pin;

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::X509VerifyResult;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::{ConnInfo, Error, Host, SslMode};

/// Returns the stream, and the hash of the server's certificate for channel binding.
pub(super) async fn handshake(info: &ConnInfo, host: &Host, tcp: TcpStream) -> Result<(SslStream<TcpStream>, Option<Vec<u8>>), Error> {
    let mut ssl = Ssl::new(&context(info)?).map_err(setup)?;
    let address = host.name.parse::<std::net::IpAddr>();
    if address.is_err() {
        ssl.set_hostname(&host.name).map_err(setup)?;
    }
    if info.ssl_mode == SslMode::VerifyFull {
        match address {
            Ok(address) => ssl.param_mut().set_ip(address),
            Err(_) => ssl.param_mut().set_host(&host.name),
        }
        .map_err(setup)?;
    }
    let mut stream = SslStream::new(ssl, tcp).map_err(setup)?;
    if let Err(error) = Pin::new(&mut stream).connect().await {
        return Err(match stream.ssl().verify_result() {
            verdict if verdict != X509VerifyResult::OK && stream.ssl().verify_mode() != SslVerifyMode::NONE => Error::Refused(format!(
                "the server's certificate is not trusted: {}. Set `sslrootcert` to the CA that signed it, \
                 and with sslmode=verify-full use the host name that it was issued for",
                verdict.error_string()
            )),
            _ => Error::Broken(format!("the TLS handshake failed: {error}")),
        });
    }
    let hash = stream.ssl().peer_certificate().and_then(|certificate| {
        // RFC 5929: the signature's own hash, but never one weaker than SHA-256.
        let digest = match certificate.signature_algorithm().object().nid().signature_algorithms()?.digest {
            Nid::MD5 | Nid::SHA1 => MessageDigest::sha256(),
            digest => MessageDigest::from_nid(digest)?,
        };
        Some(certificate.digest(digest).ok()?.to_vec())
    });
    Ok((stream, hash))
}

/// Built for each connection, so that renewed certificates are picked up.
fn context(info: &ConnInfo) -> Result<SslContext, Error> {
    let mut builder = SslContext::builder(SslMethod::tls_client()).map_err(setup)?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2)).map_err(setup)?;
    builder.set_read_ahead(true);
    builder.set_mode(openssl::ssl::SslMode::ACCEPT_MOVING_WRITE_BUFFER | openssl::ssl::SslMode::ENABLE_PARTIAL_WRITE);
    let verifies = info.ssl_mode >= SslMode::VerifyCa || info.ssl_root_cert.is_some();
    builder.set_verify(if verifies { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
    match info.ssl_root_cert.as_deref().filter(|path| *path != Path::new("system")) {
        Some(path) => builder.set_ca_file(path).map_err(|error| unreadable("sslrootcert", path, error))?,
        // Any public CA signs for anyone, so its word counts only together with the host's name.
        None if verifies && info.ssl_mode != SslMode::VerifyFull => {
            return Err(Error::Refused("this `sslmode` needs `sslrootcert` to name a CA file; or use sslmode=verify-full".into()));
        }
        None if verifies => builder.set_default_verify_paths().map_err(setup)?,
        None => {}
    }
    if let Some(certificate) = &info.ssl_cert {
        builder.set_certificate_chain_file(certificate).map_err(|error| unreadable("sslcert", certificate, error))?;
        let path = info.ssl_key.as_ref().unwrap_or(certificate);
        let pem = std::fs::read(path).map_err(|error| unreadable("sslkey", path, error))?;
        let key = PKey::private_key_from_pem_passphrase(&pem, info.ssl_password.as_deref().unwrap_or("").as_bytes());
        key.and_then(|key| builder.set_private_key(&key)).map_err(|error| unreadable("sslkey", path, error))?;
    }
    Ok(builder.build())
}

fn unreadable(parameter: &str, path: &Path, error: impl std::fmt::Display) -> Error {
    Error::Refused(format!("cannot use {} as `{parameter}`: {error}. It must be a readable PEM file", path.display()))
}

fn setup(error: openssl::error::ErrorStack) -> Error {
    Error::Refused(format!("cannot set up TLS: {error}"))
}
