//! Requests to one server.

use std::time::{Duration, SystemTime};

use actix_web::http::header::HttpDate;
use ureq::http::request::Builder;
use ureq::tls::Certificate;
use wakeline_actors::Fault;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Server {
    /// Its path and query may hold a secret.
    pub url: String,
    /// Its scheme, host and port, which may be shown.
    pub origin: String,
    /// `None` trusts the system's.
    pub authorities: Option<Vec<Certificate<'static>>>,
    pub timeout: Duration,
}

pub struct Client {
    agent: ureq::Agent,
    /// Like "the webhook at https://host".
    pub name: String,
    max_answer_bytes: u64,
}

pub struct Answer {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// Empty if it was too long, or was cut off.
    pub body: Vec<u8>,
}

impl Client {
    pub fn new(kind: &str, server: &Server, max_answer_bytes: u64) -> Self {
        let config = crate::http::client(server.authorities.as_deref())
            .timeout_global(Some(server.timeout))
            .user_agent(concat!("wakeline/", env!("CARGO_PKG_VERSION")));
        Self { agent: config.build().new_agent(), name: format!("{kind} at {}", server.origin), max_answer_bytes }
    }

    /// Blocks. Any answer is a success.
    pub fn call(&self, request: Builder, body: Option<&[u8]>) -> Result<Answer, Fault> {
        let response = match body {
            Some(body) => request.header("Content-Type", "application/json").body(body).map(|it| self.agent.run(it)),
            None => request.body(()).map(|it| self.agent.run(it)),
        };
        let mut response = response.map_err(Into::into).flatten().map_err(|error| self.unreachable(&error))?;
        let retry_after = response.headers().get("Retry-After").and_then(|value| retry_after(value.to_str().ok()?));
        let body = response.body_mut().with_config().limit(self.max_answer_bytes).read_to_vec().unwrap_or_default();
        Ok(Answer { status: response.status().as_u16(), retry_after, body })
    }

    pub fn unreachable(&self, error: &ureq::Error) -> Fault {
        let name = &self.name;
        match error {
            ureq::Error::NativeTls(error) if error.to_string().contains("certificate verify failed") => {
                Fault::definite(format!(
                    "the certificate of {name} is not trusted: {error}. Set `ca_file` to the CA that signed it, and use \
                     the host name that it was issued for"
                ))
            }
            ureq::Error::Timeout(_) => Fault::transient(format!("{name} did not answer within the sink's `timeout`")),
            // These would quote the URL.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                Fault::definite(format!("no request can be made to {name}"))
            }
            error => {
                Fault::transient(format!("cannot reach {name}: {error}. Check that it is running, and its address"))
            }
        }
    }

    /// For an answer that concerns every request. `credentials` names the keys that hold them.
    pub fn fault(&self, answer: &Answer, credentials: &str) -> Fault {
        let text = format!("{} answered {}", self.name, answer.status);
        match answer.status {
            300..=399 => Fault::definite(format!("{text}, a redirect, which is not followed. Correct its address")),
            401 | 403 | 407 => Fault::definite(format!("{text}. Correct {credentials}")),
            408 | 409 | 425 | 429 | 500.. => Fault::transient(text),
            _ => Fault::definite(format!("{text}. Check its address")),
        }
    }
}

/// In seconds, or as a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until_date = || SystemTime::from(text.parse::<HttpDate>().ok()?).duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date).map(|wait| wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let texts =
            ["7", "99999999999", "Fri, 31 Dec 9999 23:59:59 GMT", "Sun, 06 Nov 1994 08:49:37 GMT", "-1", "soon"];
        let seconds = texts.map(|text| retry_after(text).map(|wait| wait.as_secs()));
        assert_eq!(seconds, [Some(7), Some(3600), Some(3600), None, None, None]);
    }
}
