//! TLS as libpq's `sslmode` and certificate parameters describe it.

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::{ConnInfo, Error, Host};
use crate::source::tls::Tls;

/// Returns the stream, and the hash of the server's certificate for channel binding.
pub(super) async fn handshake(
    info: &ConnInfo,
    host: &Host,
    tcp: TcpStream,
) -> Result<(SslStream<TcpStream>, Option<Vec<u8>>), Error> {
    let tls = Tls {
        mode: info.ssl_mode,
        root_cert: info.ssl_root_cert.as_deref(),
        cert: info.ssl_cert.as_deref(),
        key: info.ssl_key.as_deref(),
        password: info.ssl_password.as_deref(),
    };
    let stream = tls.handshake(&host.name, tcp).await.map_err(|fault| match fault.is_transient() {
        true => Error::Broken(fault.message),
        false => Error::Refused(fault.message),
    })?;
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
