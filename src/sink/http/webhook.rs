//! A webhook, signed as Standard Webhooks specifies.

use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::Sha256;
use openssl::sign::Signer;
use parking_lot::Mutex;
use ureq::http::{HeaderMap, Request, Uri};
use wakeline_actors::Fault;
use wakeline_actors::format::Format;
use wakeline_actors::sink::Sink;

use super::client::{Client, Server};
use super::courier::{Batch, Courier, Endpoint, Setback};
use crate::check::{Finding, Severity, TableKey};
use crate::format::labelled::Labelled;
use crate::format::layout::Layout;
use crate::format::topic::{self, Topics};
use crate::sink::{Downstream, Namer};

/// For how long an answer, or an open port, vouches for an idle webhook.
const TRUSTED_FOR: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// An answer's body is read only so that the connection can be used again.
const MAX_ANSWER_BYTES: u64 = 64 * 1024;

#[derive(Clone)]
pub struct Settings {
    pub server: Server,
    pub headers: HeaderMap,
    pub signing_key: Option<Vec<u8>>,
    /// The format does not name the table, so a header must.
    pub names_topic: bool,
}

#[async_trait(?Send)]
impl Downstream for Settings {
    fn sink(&self, format: Box<dyn Format>, _rows: Option<Layout>) -> (Box<dyn Sink>, Box<dyn Format>) {
        (Box::new(Webhook::courier(self.clone())), Labelled::with_ids(format))
    }

    async fn check(&self, _tables: &[TableKey]) -> Result<Vec<Finding>, Fault> {
        Webhook::courier(self.clone()).connection().probe().await?;
        Ok(vec![Severity::Ok.finding(format!("{} takes connections", self.server.origin))])
    }

    fn namer(&self, topics: Topics) -> Namer {
        Box::new(move |table| topic::escaped(&topics.prefix, table))
    }
}

struct Webhook {
    settings: Settings,
    client: Client,
    last_seen: Mutex<Option<Instant>>,
}

/// A secret is its own bytes, or base64 after `whsec_`.
pub fn signing_key(secret: &str) -> Option<Vec<u8>> {
    let key = secret.strip_prefix("whsec_").map_or(Some(secret.into()), |key| BASE64_STANDARD.decode(key).ok());
    key.filter(|key| !key.is_empty())
}

impl Webhook {
    fn courier(settings: Settings) -> impl Sink {
        let client = Client::new("the webhook", &settings.server, MAX_ANSWER_BYTES);
        Courier::new(Arc::new(Self { settings, client, last_seen: Mutex::default() }))
    }

    fn connect(&self) -> Result<(), ureq::Error> {
        let uri: Uri = self.settings.server.origin.parse().map_err(ureq::http::Error::from)?;
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let mut outcome = Err(ureq::Error::HostNotFound);
        for address in (uri.host().unwrap_or_default().trim_matches(['[', ']']), port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| Ok(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).map(drop)?));
        }
        outcome
    }
}

impl Endpoint for Webhook {
    const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

    fn takes_one_table(&self) -> bool {
        self.settings.names_topic
    }

    /// No request is known to be harmless, so it only connects.
    fn probe(&self) -> Result<(), Fault> {
        if self.last_seen.lock().is_none_or(|seen| seen.elapsed() > TRUSTED_FOR) {
            self.connect().map_err(|error| self.client.unreachable(&error))?;
            *self.last_seen.lock() = Some(Instant::now());
        }
        Ok(())
    }

    fn post(&self, batch: &Batch) -> Result<Option<String>, Setback> {
        let (id, now) = (batch_id(batch), wakeline_actors::model::now_us() / 1_000_000);
        let mut request = Request::post(&self.settings.server.url);
        request = self.settings.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        request = request.header("Idempotency-Key", &id).header("Webhook-Id", &id).header("Webhook-Timestamp", now);
        if let Some(key) = &self.settings.signing_key {
            let signature = sign(key, &id, now, batch.body);
            let signature =
                signature.map_err(|error| Fault::definite(format!("cannot sign with `secret`: {error}")))?;
            request = request.header("Webhook-Signature", signature);
        }
        if self.settings.names_topic {
            request = request.header("Wakeline-Topic", batch.events[0].topic);
        }
        let answer = self.client.call(request, Some(batch.body))?;
        *self.last_seen.lock() = Some(Instant::now());
        match answer.status {
            200..300 => Ok(None),
            status @ 400..500 if ![401, 403, 404, 405, 407, 408, 409, 410, 425, 429].contains(&status) => {
                Err(Setback::Refused(format!("{} answers {status} to its event. Mend the receiver", self.client.name)))
            }
            _ => {
                Err(Setback::Retry(self.client.fault(&answer, "the sink's `secret` or `headers`"), answer.retry_after))
            }
        }
    }
}

/// Equal for two batches exactly if they hold the same events.
fn batch_id(batch: &Batch) -> String {
    let mut hash = Sha256::new();
    for events in batch.events.chunk_by(|a, b| a.topic == b.topic) {
        hash.update(events[0].topic.as_bytes());
        events.iter().for_each(|event| hash.update(event.id));
    }
    format!("msg_{}", BASE64_URL_SAFE_NO_PAD.encode(&hash.finish()[..18]))
}

fn sign(key: &[u8], id: &str, timestamp: i64, body: &[u8]) -> Result<String, ErrorStack> {
    let key = PKey::hmac(key)?;
    let mut signer = Signer::new(MessageDigest::sha256(), &key)?;
    signer.update(format!("{id}.{timestamp}.").as_bytes())?;
    signer.update(body)?;
    Ok(format!("v1,{}", BASE64_STANDARD.encode(signer.sign_to_vec()?)))
}
