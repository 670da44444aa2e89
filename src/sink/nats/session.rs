//! A connection to NATS, and the stream behind it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_nats::connection::State;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, Request, RequestErrorKind};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_actors::Fault;

use super::{Login, Settings};
use crate::check::{Finding, Severity};

const STREAM_NOT_FOUND: u32 = 10059;

#[derive(Deserialize)]
pub struct ApiError {
    pub code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    pub description: String,
}

#[derive(Deserialize)]
struct StreamReply {
    error: Option<ApiError>,
    #[serde(default)]
    config: Value,
}

pub struct Session<'a> {
    pub settings: &'a Settings,
    pub client: Client,
    /// The server answers a forbidden subject with nothing but this.
    complaint: Arc<Mutex<Option<String>>>,
}

impl<'a> Session<'a> {
    pub async fn connect(settings: &'a Settings) -> Result<Self, Fault> {
        let (address, complaint) = (settings.address(), Arc::<Mutex<Option<String>>>::default());
        let noted = complaint.clone();
        let mut options =
            ConnectOptions::new().name("wakeline").skip_subject_validation(true).event_callback(move |event| {
                if let Event::ServerError(error) = event {
                    *noted.lock() = Some(error.to_string());
                }
                std::future::ready(())
            });
        options = match settings.login.clone() {
            Some(Login::Password(user, password)) => options.user_and_password(user, password),
            Some(Login::Token(token)) => options.token(token),
            Some(Login::Seed(seed)) => options.nkey(seed),
            Some(Login::Credentials(text)) => options.credentials(&text).map_err(|_| {
                Fault::definite("`credentials_file` holds neither a user's JWT and seed, nor a seed alone")
            })?,
            None => options,
        };
        if let Some(path) = settings.ca_file.clone() {
            options = options.add_root_certificates(path);
        }
        if let Some((certificate, key)) = settings.identity.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        let client = options.connect(&settings.servers[..]).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                Fault::definite(format!("NATS at {address} refused the login. Correct the sink's credentials"))
            }
            kind if kind == ConnectErrorKind::Tls || error.to_string().contains("certificate") => Fault::definite(format!(
                "TLS with NATS at {address} failed: {error}. Check `ca_file`, the client's certificate, and the host name"
            )),
            _ => Fault::transient(format!("cannot reach NATS at {address}: {error}. Check that it is running, and its address")),
        })?;
        Ok(Self { settings, client, complaint })
    }

    /// The client reconnects by itself, but what was on its way is lost.
    pub fn check_unbroken(&self) -> Result<(), Fault> {
        if self.client.connection_state() == State::Connected && self.client.statistics().connects.load(Relaxed) <= 1 {
            return Ok(());
        }
        Err(Fault::transient(format!("the connection to NATS at {} was lost", self.settings.address())))
    }

    pub fn check_permitted(&self) -> Result<(), Fault> {
        let Settings { prefix, stream, .. } = self.settings;
        match self.complaint.lock().take().filter(|text| text.to_lowercase().contains("permissions violation")) {
            Some(complaint) => Err(Fault::definite(format!(
                "{complaint}. Let the user publish to {prefix}.> and $JS.API.STREAM.*.{stream}, and subscribe to _INBOX.>"
            ))),
            None => Ok(()),
        }
    }

    pub fn silence(&self) -> Fault {
        let (address, timeout) = (self.settings.address(), self.settings.timeout);
        let silent = || Fault::transient(format!("JetStream at {address} did not answer within {timeout:?}"));
        self.check_permitted().err().unwrap_or_else(silent)
    }

    /// The stream's config, or `None` if there is no such stream.
    async fn request(&self, verb: &str, body: String) -> Result<Option<Value>, Fault> {
        let (Settings { stream, timeout, .. }, address) = (self.settings, self.settings.address());
        let request = Request::new().payload(body.into()).timeout(Some(*timeout));
        let reply = self.client.send_request(format!("$JS.API.STREAM.{verb}.{stream}"), request).await;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => {
                Fault::transient(format!("NATS at {address} has no JetStream. Start the server with --jetstream"))
            }
            _ => self.silence(),
        })?;
        let reply = serde_json::from_slice(&reply.payload);
        match reply.map_err(|_| Fault::transient(format!("NATS at {address} did not answer as JetStream would")))? {
            StreamReply { error: None, config } => Ok(Some(config)),
            StreamReply { error: Some(ApiError { err_code: STREAM_NOT_FOUND, .. }), .. } => Ok(None),
            StreamReply { error: Some(ApiError { code, description, .. }), .. } => {
                let text = format!("cannot use the stream {stream}: {description}");
                let remedy = "Create it yourself, or choose another `stream` or `topic_prefix`";
                Err(if code == 503 { Fault::transient(text) } else { Fault::definite(format!("{text}. {remedy}")) })
            }
        }
    }

    /// Creates the stream if it is absent. Returns the size of the largest message.
    pub async fn prepare_stream(&self) -> Result<usize, Fault> {
        let Settings { stream, prefix, replicas, .. } = self.settings;
        let mut config = self.request("INFO", String::new()).await?;
        if config.is_none() {
            // No limit is set, and one that is set later refuses new messages rather than dropping old ones.
            let wanted = json!({
                "name": stream, "subjects": [format!("{prefix}.>")], "storage": "file", "retention": "limits",
                "discard": "new", "num_replicas": replicas,
            });
            config = self.request("CREATE", wanted.to_string()).await?;
            tracing::info!("created the stream {stream}, which keeps every message until it is given a limit");
        }
        let own_limit = config.and_then(|config| config["max_msg_size"].as_u64()).filter(|&limit| limit > 0);
        Ok(self.client.max_payload().min(own_limit.map_or(usize::MAX, |limit| limit as usize)))
    }
}

/// Creates nothing.
pub async fn check(settings: &Settings) -> Result<Vec<Finding>, Fault> {
    let (Settings { stream, prefix, .. }, address) = (settings, settings.address());
    let Some(config) = Session::connect(settings).await?.request("INFO", String::new()).await? else {
        return Ok(vec![Severity::Ok.finding(format!("the stream {stream} will be created at {address}"))]);
    };
    let mut findings = vec![Severity::Ok.finding(format!("the stream {stream} exists at {address}"))];
    let is_set = |limit: &&str| config[limit].as_i64().is_some_and(|limit| limit > 0);
    let evicting: &[_] = if config["discard"] == "old" { &["max_msgs", "max_bytes"] } else { &[] };
    for limit in ["max_age", "max_msgs_per_subject"].iter().chain(evicting).copied().filter(is_set) {
        findings.push(
            Severity::Warning.finding(format!("the {limit} of {stream} drops changes, whether or not they were read")),
        );
    }
    if config["storage"] == "memory" {
        findings
            .push(Severity::Warning.finding(format!("{stream} is kept in memory, so a restart of NATS empties it")));
    }
    let mut subjects = config["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str);
    if !subjects.any(|filter| may_match(filter, prefix)) {
        findings.push(Severity::Error.finding(format!(
            "the stream {stream} does not take the subjects {prefix}.>. Add them, or choose another `stream` or `topic_prefix`"
        )));
    }
    Ok(findings)
}

/// Whether the filter takes any subject of the prefix and three more tokens.
fn may_match(filter: &str, prefix: &str) -> bool {
    let (tokens, length) = (filter.split('.').count(), prefix.split('.').count() + 3);
    let mut pairs = filter.split('.').zip(prefix.split('.')).take_while(|(token, _)| *token != ">");
    (tokens == length || (tokens < length && filter.ends_with('>')))
        && pairs.all(|(token, own)| token == "*" || token == own)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_filter_must_reach_as_deep_as_the_subjects() {
        let takes = |filter| super::may_match(filter, "db");
        assert_eq!([">", "db.>", "*.*.*.*", "db.public.ev.>"].map(takes), [true; 4]);
        assert_eq!(["db", "db.*", "db.*.*", "db.*.*.*.>", "other.>"].map(takes), [false; 5]);
    }
}
