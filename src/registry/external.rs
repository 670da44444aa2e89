//! The client of a registry that speaks Confluent's REST API. It only ever adds versions.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use ureq::http::{Method, Request, Uri};
use ureq::tls::Certificate;
use wakeline_actors::Fault;
use wakeline_actors::format::{Registrar, Undeliverable, WireSchema};

use super::{CONTENT_TYPE, MAX_BODY_BYTES, MAX_ID, NOT_PERMITTED};
use crate::check::{Finding, Severity};
use crate::http::ESCAPED;
use crate::origin::names_loopback;

const TIMEOUT: Duration = Duration::from_secs(10);
const REQUESTS_AT_ONCE: usize = 4;
/// Confluent names the field first, and goes on to quote the whole earlier schema.
const MAX_REASON_CHARS: usize = 700;

pub struct Settings {
    /// Without the login and without a final slash.
    pub url: String,
    /// The user's name and password.
    pub login: Option<(String, String)>,
    /// `None` trusts the system's.
    pub authorities: Option<Vec<Certificate<'static>>>,
}

pub struct External {
    url: String,
    authorization: Option<String>,
    agent: ureq::Agent,
    turns: Arc<Semaphore>,
}

struct Answer {
    status: u16,
    /// Null unless it was JSON.
    body: Value,
}

impl Answer {
    fn id(&self) -> Option<u32> {
        let id = u32::try_from(self.body["id"].as_u64()?).ok()?;
        (self.status / 100 == 2 && id <= MAX_ID).then_some(id)
    }

    fn reason(&self) -> String {
        let reason = self.body["message"].as_str().unwrap_or("it gave no reason");
        match reason.char_indices().nth(MAX_REASON_CHARS) {
            Some((end, _)) => format!("{}…", &reason[..end]),
            None => reason.trim_end_matches('.').to_owned(),
        }
    }
}

impl External {
    pub fn new(settings: &Settings) -> Self {
        let config = crate::http::client(settings.authorities.as_deref());
        let config = config.timeout_global(Some(TIMEOUT)).max_idle_connections_per_host(REQUESTS_AT_ONCE);
        let basic =
            |(username, password): &_| format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")));
        Self {
            url: settings.url.clone(),
            authorization: settings.login.as_ref().map(basic),
            agent: config.user_agent("wakeline").build().new_agent(),
            turns: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
        }
    }

    /// `None` if it has no schema with this id.
    pub async fn schema(&self, id: u32) -> Result<Option<String>, Fault> {
        let answer = self.call(Method::GET, &format!("/schemas/ids/{id}"), String::new()).await?;
        match answer.body["schema"].as_str() {
            Some(text) => Ok(Some(text.to_owned())),
            None if answer.status == 404 && answer.body["error_code"].is_number() => Ok(None),
            None => Err(self.unexpected(&answer)),
        }
    }

    /// What means the same for every request is turned into a fault here.
    async fn call(&self, method: Method, path: &str, body: String) -> Result<Answer, Fault> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        request =
            request.header("Content-Type", CONTENT_TYPE).header("Accept", format!("{CONTENT_TYPE}, application/json"));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let (agent, turn) = (self.agent.clone(), self.turns.clone().acquire_owned().await);
        let exchange = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut response = agent.run(request.body(body)?)?;
            let body = response.body_mut().with_config().limit(MAX_BODY_BYTES as u64).read_to_vec()?;
            Ok(Answer { status: response.status().as_u16(), body: serde_json::from_slice(&body).unwrap_or_default() })
        });
        let answer = exchange.await.unwrap_or_else(|error| Err(ureq::Error::Other(error.into())));
        let answer = answer.map_err(|error| self.unreachable(&error))?;
        match answer.status {
            401 => Err(Fault::definite(format!(
                "the schema registry at {} refused the login. Set the right `username` and `password` in [registry]",
                self.url
            ))),
            408 | 429 | 500.. => Err(Fault::transient(format!(
                "the schema registry at {} answered {}: {}",
                self.url,
                answer.status,
                answer.reason()
            ))),
            _ => Ok(answer),
        }
    }

    fn unreachable(&self, error: &ureq::Error) -> Fault {
        let url = &self.url;
        match error {
            // A handshake that is merely cut off may well succeed the next time.
            ureq::Error::NativeTls(error) if error.to_string().contains("certificate verify failed") => {
                Fault::definite(format!(
                    "the certificate of the schema registry at {url} is not trusted: {error}. Set `ca_file` in \
                     [registry] to the CA that signed it, and use the host name that it was issued for"
                ))
            }
            error => Fault::transient(format!(
                "cannot reach the schema registry at {url}: {error}. Check that it is running, and `url` in [registry]"
            )),
        }
    }

    fn unexpected(&self, answer: &Answer) -> Fault {
        let how = if answer.status / 100 == 3 {
            "a redirect, which is not followed"
        } else {
            "not as a schema registry would"
        };
        Fault::definite(format!("{} answered {}, {how}. Correct `url` in [registry]", self.url, answer.status))
    }
}

#[async_trait]
impl Registrar for External {
    fn cache_name(&self) -> Option<String> {
        Some(self.url.clone())
    }

    async fn register(&self, schema: &WireSchema) -> Result<Result<u32, Undeliverable>, Fault> {
        let (url, subject, body) = (&self.url, &schema.subject, json!({ "schema": schema.text }).to_string());
        let path = format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED));
        let answer = self.call(Method::POST, &format!("{path}/versions"), body.clone()).await?;
        if let Some(id) = answer.id() {
            return Ok(Ok(id));
        }
        // Some registries take schemas only from their owners, beforehand.
        let is_read_only = answer.body["error_code"] == NOT_PERMITTED;
        if (answer.status == 403 || is_read_only)
            && let Some(id) = self.call(Method::POST, &path, body).await?.id()
        {
            return Ok(Ok(id));
        }
        let remedy = match answer.status {
            403 => {
                return Err(Fault::definite(format!(
                    "the schema registry at {url} forbids writing to the subject {subject}, which does not have this \
                     schema. Allow wakeline's user to write to it, or register the schema beforehand"
                )));
            }
            409 => "If its consumers can take the change, relax the subject's compatibility in the registry",
            422 if is_read_only => "Set the subject's mode to READWRITE in the registry",
            413 | 422 => "Change the subject's compatibility or the registry's limits so that it takes the schema",
            _ => return Err(self.unexpected(&answer)),
        };
        Ok(Err(Undeliverable(format!(
            "the schema registry refuses its schema for the subject {subject}: {}. {remedy}, then run `wakeline retry`",
            answer.reason()
        ))))
    }
}

/// Only reads, so it cannot tell whether writing is allowed.
pub async fn check(settings: &Settings) -> Result<Vec<Finding>, Fault> {
    let (registry, url) = (External::new(settings), &settings.url);
    let answer = registry.call(Method::GET, "/subjects?limit=1", String::new()).await?;
    let mut findings = vec![match answer.status {
        200 if answer.body.is_array() => Severity::Ok.finding(format!("{url} can be used")),
        403 => Severity::Warning
            .finding(format!("{url} forbids listing subjects. Make sure that wakeline's user may write to its own")),
        _ => return Err(registry.unexpected(&answer)),
    }];
    let is_local = url.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(names_loopback));
    if settings.login.is_some() && url.starts_with("http://") && !is_local {
        findings.push(Severity::Warning.finding("the password crosses the network unencrypted. Use https:// in `url`"));
    }
    Ok(findings)
}
