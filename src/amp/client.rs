//! The two Flight calls that Amp answers.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::decode::FlightDataDecoder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightDescriptor, Ticket};
use bytes::Bytes;
use futures_util::{TryFutureExt, TryStreamExt};
use prost::Message;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri};
use tonic::{Request, Status};

use super::{BlockRange, Error, Id, Violation, range};

/// In blocks.
pub const DEFAULT_RETENTION: u64 = 128;

const DEFAULT_PORT: u16 = 1602;
const STATEMENT_TYPE: &str = "type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery";
/// Four times what Amp's own client accepts.
const MAX_MESSAGE_BYTES: usize = 128 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;
const MAX_QUOTED_CHARACTERS: usize = 1000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PLANNING_TIMEOUT: Duration = Duration::from_secs(60);

/// Where an Amp server is, and how to be let in. It connects only when a stream is opened.
#[derive(Clone)]
pub struct Client {
    host: String,
    port: u16,
    uses_tls: bool,
    authorities: Option<Certificate>,
    token: Option<Arc<str>>,
    ping_interval: Duration,
}

/// Streaming SQL, from which [`protocol`](Self::protocol), [`transactional`](Self::transactional) or
/// [`cdc`](Self::cdc) opens a stream.
#[derive(Clone)]
pub struct Query {
    pub(super) client: Client,
    pub(super) sql: String,
    pub(super) label: String,
    pub(super) retention: u64,
    pub(super) first_id: Id,
    pub(super) merge_bytes: usize,
}

/// Flight SQL's `CommandStatementQuery`.
#[derive(Message)]
struct Statement {
    #[prost(string, tag = "1")]
    query: String,
}

/// Protobuf's `Any`, around a statement.
#[derive(Message)]
struct Command {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(message, tag = "2")]
    value: Option<Statement>,
}

impl Client {
    /// Takes `amp://host:port`, or `amps://` for TLS; `http://` and `https://` mean the same. The port is 1602 unless
    /// it is given, or 443 for `https://`.
    pub fn new(url: &str) -> Result<Self, Error> {
        // It may hold a secret, so it is not quoted.
        let unusable = || Error::Settings("write it as amp://host:port or amps://host:port, with nothing else".into());
        let uri: Uri = url.trim().parse().map_err(|_| unusable())?;
        let (uses_tls, default_port) = match uri.scheme_str().map(str::to_ascii_lowercase).as_deref() {
            Some("amp" | "http") => (false, DEFAULT_PORT),
            Some("amps") => (true, DEFAULT_PORT),
            Some("https") => (true, 443),
            _ => return Err(unusable()),
        };
        let (authority, host) = uri.authority().zip(uri.host()).ok_or_else(unusable)?;
        let port = match authority.as_str().strip_prefix(host) {
            Some("") => Some(default_port),
            rest => rest.and_then(|rest| rest.strip_prefix(':')?.parse().ok()),
        };
        let is_bare = !host.is_empty() && matches!(uri.path(), "" | "/") && uri.query().is_none();
        let port = port.filter(|_| is_bare).ok_or_else(unusable)?;
        let ping_interval = Duration::from_secs(30);
        Ok(Self { host: host.to_owned(), port, uses_tls, authorities: None, token: None, ping_interval })
    }

    /// Sends this bearer token with each call.
    pub fn token(self, token: &str) -> Result<Self, Error> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Settings("a token is ASCII without spaces, and not empty".into()));
        }
        Ok(Self { token: Some(token.into()), ..self })
    }

    /// Trusts these certificate authorities, given as PEM, in place of the system's.
    pub fn authorities(self, pem: &[u8]) -> Result<Self, Error> {
        if !self.uses_tls {
            return Err(Error::Settings("certificates apply only with amps://".into()));
        }
        if openssl::x509::X509::stack_from_pem(pem).unwrap_or_default().is_empty() {
            return Err(Error::Settings("it holds no certificate in PEM".into()));
        }
        Ok(Self { authorities: Some(Certificate::from_pem(pem)), ..self })
    }

    /// A server that waits for blocks sends nothing, so it is pinged this often, and the stream fails if an answer
    /// takes as long again. The default is 30 seconds.
    pub fn ping_interval(self, ping_interval: Duration) -> Self {
        Self { ping_interval, ..self }
    }

    /// The URL, which holds no secret.
    pub fn address(&self) -> String {
        format!("{}://{}:{}", if self.uses_tls { "amps" } else { "amp" }, self.host, self.port)
    }

    /// Whether the token would cross a network unencrypted.
    pub fn exposes_token(&self) -> bool {
        let is_local =
            self.bare_host().parse().map_or(self.host == "localhost", |ip: std::net::IpAddr| ip.is_loopback());
        self.token.is_some() && !self.uses_tls && !is_local
    }

    pub fn query(&self, sql: &str) -> Query {
        Query {
            client: self.clone(),
            sql: sql.trim().to_owned(),
            label: String::new(),
            retention: DEFAULT_RETENTION,
            first_id: 0,
            merge_bytes: 0,
        }
    }

    /// Plans the query. Returns its schema in Arrow IPC, and its messages, which are asked for when first polled.
    pub(super) async fn open(&self, sql: &str, resume: &[BlockRange]) -> Result<(Bytes, FlightDataDecoder), Error> {
        let command = Command { type_url: STATEMENT_TYPE.into(), value: Some(Statement { query: sql.into() }) };
        let mut request = self.request(FlightDescriptor::new_cmd(command.encode_to_vec()));
        request.metadata_mut().insert("amp-stream", AsciiMetadataValue::from_static("true"));
        if !resume.is_empty() {
            let unfit = |_| Violation::Malformed("a network's name does not fit in a header".into());
            request.metadata_mut().insert("amp-resume", range::cursor(resume).parse().map_err(unfit)?);
        }
        let plan = async {
            let mut flight =
                FlightServiceClient::new(self.connect().await?).max_decoding_message_size(MAX_MESSAGE_BYTES);
            let info = flight.get_flight_info(request).await.map_err(|status| self.failure(&status))?;
            Ok::<_, Error>((flight, info.into_inner()))
        };
        let late = |_| Error::Connection(format!("{} did not answer within {PLANNING_TIMEOUT:?}", self.address()));
        let (mut flight, info) = tokio::time::timeout(PLANNING_TIMEOUT, plan).await.map_err(late)??;

        let ticket = info.endpoint.into_iter().next().and_then(|endpoint| endpoint.ticket);
        let request = self.request::<Ticket>(ticket.ok_or(Violation::Malformed("the plan has no ticket".into()))?);
        // Even the response's headers may wait for the next block.
        let messages = async move { flight.do_get(request).await.map(tonic::Response::into_inner) };
        Ok((info.schema, FlightDataDecoder::new(messages.try_flatten_stream().map_err(FlightError::from))))
    }

    async fn connect(&self) -> Result<Channel, Error> {
        let unreachable = |error: tonic::transport::Error| {
            Error::Connection(format!("cannot connect to {}: {}", self.address(), root_cause(&error)))
        };
        let url = format!("{}://{}:{}", if self.uses_tls { "https" } else { "http" }, self.host, self.port);
        let mut endpoint = Endpoint::from_shared(url)
            .map_err(unreachable)?
            .connect_timeout(CONNECT_TIMEOUT)
            .max_frame_size(MAX_FRAME_BYTES)
            .http2_keep_alive_interval(self.ping_interval)
            .keep_alive_while_idle(true)
            .keep_alive_timeout(self.ping_interval);
        if self.uses_tls {
            let tls = ClientTlsConfig::new().domain_name(self.bare_host()).timeout(CONNECT_TIMEOUT);
            let tls = match &self.authorities {
                Some(authorities) => tls.ca_certificate(authorities.clone()),
                None => tls.with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(unreachable)?;
        }
        endpoint.connect().await.map_err(unreachable)
    }

    fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            let mut value: AsciiMetadataValue = format!("Bearer {token}").parse().expect("a token is plain ASCII");
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        request
    }

    pub(super) fn failure(&self, status: &Status) -> Error {
        // A status with a cause was made on this side, and says little by itself.
        if let Some(cause) = std::error::Error::source(status) {
            return Error::Connection(format!("the connection to {} broke: {}", self.address(), root_cause(cause)));
        }
        let message =
            self.token.iter().fold(status.message().to_owned(), |text, token| text.replace(&**token, "<token>"));
        let printable = |character: char| if character.is_control() { ' ' } else { character };
        Error::Server {
            code: status.code(),
            message: message.chars().take(MAX_QUOTED_CHARACTERS).map(printable).collect(),
        }
    }
}

fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}

impl Query {
    /// A reorganisation of up to this many blocks can always be undone.
    pub fn retention(self, blocks: u64) -> Self {
        Self { retention: blocks, ..self }
    }

    /// Joins the batches of a microbatch that have already arrived, up to about this size, and never waits for more.
    /// Each batch costs a durable write, so this is much faster where they are small. It is off by default.
    pub fn merge_up_to(self, bytes: usize) -> Self {
        Self { merge_bytes: bytes, ..self }
    }

    /// Stored with the state, where [`Head::label`](super::Head::label) finds it. It may say what the rows were made into.
    pub fn label(self, label: String) -> Self {
        Self { label, ..self }
    }

    /// Where the ids start when the state is empty, if not at 0. It keeps a new stream's ids apart from an old one's.
    pub fn first_id(self, first_id: Id) -> Self {
        Self { first_id, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_host_and_a_port() {
        let address = |url| Client::new(url).map(|client| client.address()).ok();
        assert_eq!(address("amp://node").as_deref(), Some("amp://node:1602"));
        assert_eq!(address("AMPS://[::1]:7/").as_deref(), Some("amps://[::1]:7"));
        assert_eq!(address("https://node").as_deref(), Some("amps://node:443"));
        for url in
            ["node:1602", "amp://", "amp://:1", "amp://n:x", "amp://n:70000", "amp://u:p@n", "amp://n/a", "amp://n?a"]
        {
            assert_eq!(address(url), None, "{url}");
        }
    }
}
