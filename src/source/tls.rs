//! TLS to a database, as libpq's `sslmode` and certificate parameters describe it.

use std::path::{Path, PathBuf};
use std::pin::Pin;

use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::X509VerifyResult;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use wakeline_actors::Fault;

use super::url::{Pairs, choice};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, PartialEq)]
pub struct Tls {
    pub mode: SslMode,
    /// A file, or `system`.
    pub root_cert: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    password: Option<String>,
}

impl Tls {
    /// Paths are taken relative to `base`. Without `sslmode` it is `usual`, unless the system's authorities are named.
    pub fn parse(pairs: &Pairs, base: &Path, modes: &[(&str, SslMode)], usual: SslMode) -> Result<Self, String> {
        let path = |key: &str| pairs.get(key).map(|path| base.join(path));
        let uses_system_roots = pairs.get("sslrootcert").is_some_and(|root| root == "system");
        Ok(Self {
            mode: choice(pairs, "sslmode", modes)?.unwrap_or(if uses_system_roots {
                SslMode::VerifyFull
            } else {
                usual
            }),
            root_cert: if uses_system_roots { Some("system".into()) } else { path("sslrootcert") },
            cert: path("sslcert"),
            key: path("sslkey"),
            password: pairs.get("sslpassword").cloned(),
        })
    }

    /// A fault is definite if the settings or the server's certificate are to blame.
    pub async fn handshake(&self, host: &str, tcp: TcpStream) -> Result<SslStream<TcpStream>, Fault> {
        let context = self.context()?;
        let mut ssl = Ssl::new(&context).map_err(setup)?;
        let address = host.parse::<std::net::IpAddr>();
        if address.is_err() {
            ssl.set_hostname(host).map_err(setup)?;
        }
        if self.mode == SslMode::VerifyFull {
            match address {
                Ok(address) => ssl.param_mut().set_ip(address),
                Err(_) => ssl.param_mut().set_host(host),
            }
            .map_err(setup)?;
        }
        let mut stream = SslStream::new(ssl, tcp).map_err(setup)?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        Err(match stream.ssl().verify_result() {
            verdict if verdict != X509VerifyResult::OK && stream.ssl().verify_mode() != SslVerifyMode::NONE => {
                Fault::definite(format!(
                    "the server's certificate is not trusted: {}. Set `sslrootcert` to the CA that signed it, \
                     and with sslmode=verify-full use the host name that it was issued for",
                    verdict.error_string()
                ))
            }
            _ => Fault::transient(format!("the TLS handshake failed: {error}")),
        })
    }

    /// Built for each connection, so that renewed certificates are picked up.
    fn context(&self) -> Result<SslContext, Fault> {
        use openssl::ssl::SslMode as Writing;
        let mut builder = SslContext::builder(SslMethod::tls_client()).map_err(setup)?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2)).map_err(setup)?;
        builder.set_read_ahead(true);
        builder.set_mode(Writing::ACCEPT_MOVING_WRITE_BUFFER | Writing::ENABLE_PARTIAL_WRITE);
        let verifies = self.mode >= SslMode::VerifyCa || self.root_cert.is_some();
        builder.set_verify(if verifies { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
        match self.root_cert.as_deref().filter(|path| *path != Path::new("system")) {
            Some(path) => builder.set_ca_file(path).map_err(|error| unreadable("sslrootcert", path, error))?,
            // Any public CA signs for anyone, so its word counts only together with the host's name.
            None if verifies && self.mode != SslMode::VerifyFull => {
                return Err(Fault::definite(
                    "this `sslmode` needs `sslrootcert` to name a CA file; or use sslmode=verify-full",
                ));
            }
            None if verifies => builder.set_default_verify_paths().map_err(setup)?,
            None => {}
        }
        if let Some(cert) = self.cert.as_deref() {
            builder.set_certificate_chain_file(cert).map_err(|error| unreadable("sslcert", cert, error))?;
            let path = self.key.as_deref().unwrap_or(cert);
            let pem = std::fs::read(path).map_err(|error| unreadable("sslkey", path, error))?;
            let key = PKey::private_key_from_pem_passphrase(&pem, self.password.as_deref().unwrap_or("").as_bytes());
            key.and_then(|key| builder.set_private_key(&key)).map_err(|error| unreadable("sslkey", path, error))?;
        }
        Ok(builder.build())
    }
}

fn unreadable(parameter: &str, path: &Path, error: impl std::fmt::Display) -> Fault {
    Fault::definite(format!("cannot use {} as `{parameter}`: {error}. It must be a readable PEM file", path.display()))
}

fn setup(error: openssl::error::ErrorStack) -> Fault {
    Fault::definite(format!("cannot set up TLS: {error}"))
}
