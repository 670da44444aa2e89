//! The TLS handshake, and what channel binding needs of it.

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::{ConnInfo, Error, Host};

/// Returns the stream, and the hash of the server's certificate for channel binding.
pub(super) async fn handshake(
    info: &ConnInfo,
    host: &Host,
    tcp: TcpStream,
) -> Result<(SslStream<TcpStream>, Option<Vec<u8>>), Error> {
    let stream = info.tls.handshake(&host.name, tcp).await.map_err(|fault| match fault.is_transient() {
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
