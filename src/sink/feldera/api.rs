//! Feldera's REST API, for one pipeline. Its error messages quote rows, so only their codes and fields are passed on.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use ureq::http::{Method, Request};
use wakeline_actors::Fault;

use super::Settings;
use super::program::Program;
use crate::sink::http::client::{Answer, Client};
use crate::sink::http::courier::{Completion, Setback};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// A pipeline's description holds its whole program.
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const MAX_QUOTED_CHARS: usize = 100;

pub struct Api {
    client: Client,
    /// Like "the pipeline shop of Feldera at http://host".
    pub name: String,
    url: String,
    authorization: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    token: Option<String>,
    status: Value,
    error_code: String,
    details: Value,
}

impl Reply {
    fn of(answer: &Answer) -> Self {
        serde_json::from_slice(&answer.body).unwrap_or_default()
    }
}

impl Api {
    pub fn new(settings: &Settings) -> Self {
        let client = Client::new("Feldera", &settings.server, MAX_ANSWER_BYTES);
        let (base, pipeline) = (settings.server.url.trim_end_matches('/'), &settings.pipeline);
        Self {
            name: format!("the pipeline {pipeline} of {}", client.name),
            url: format!("{base}/v0/pipelines/{}", utf8_percent_encode(pipeline, ESCAPED)),
            authorization: settings.api_key.as_ref().map(|key| format!("Bearer {key}")),
            client,
        }
    }

    fn call(&self, path: &str, body: Option<&[u8]>) -> Result<Answer, Fault> {
        let request = Request::builder().method(if body.is_some() { Method::POST } else { Method::GET });
        let request = self.authorization.iter().fold(request, |request, value| request.header("Authorization", value));
        self.client.call(request.uri(format!("{}{path}", self.url)), body)
    }

    fn fault(&self, answer: &Answer) -> Fault {
        let (name, code) = (&self.name, shorten(&Reply::of(answer).error_code));
        match answer.status {
            404 if code == "UnknownPipelineName" => {
                Fault::definite(format!("{name} does not exist. Correct `pipeline`"))
            }
            410 | 503 => Fault::transient(format!("{name} is not running ({} {code}). Start it", answer.status)),
            _ => self.client.fault(answer, "`api_key`"),
        }
    }

    /// An empty one where the server, or a proxy before it, offers only ingress.
    pub fn program(&self) -> Result<Program, Fault> {
        let answer = self.call("", None)?;
        match answer.status {
            200 => Program::parse(&answer.body).map_err(|why| Fault::transient(format!("{} {why}", self.name))),
            404 if Reply::of(&answer).error_code == "UnknownPipelineName" => Err(self.fault(&answer)),
            400 | 403..=405 | 501 => Ok(Program::default()),
            _ => Err(self.fault(&answer)),
        }
    }

    /// Asks after a token that cannot exist: only a pipeline that runs gets as far as objecting to that.
    pub fn is_running(&self) -> Result<(), Fault> {
        let answer = self.call("/completion_status?token=none", None)?;
        let is_gone = ["UnknownPipelineName", "Terminating"].contains(&&*Reply::of(&answer).error_code);
        if is_gone || matches!(answer.status, 300..=399 | 401 | 403 | 502..=504) {
            Err(self.fault(&answer))
        } else {
            Ok(())
        }
    }

    /// Returns the completion token.
    pub fn ingest(&self, table: &str, array: &[u8]) -> Result<String, Setback> {
        let query = "format=json&update_format=insert_delete&array=true";
        let answer = self.call(&format!("/ingress/{}?{query}", utf8_percent_encode(table, ESCAPED)), Some(array))?;
        let Reply { token, error_code, details, .. } = Reply::of(&answer);
        let refusal = match (answer.status, &*error_code, token) {
            (200, _, Some(token)) => return Ok(token),
            (200, ..) => {
                let text = format!("{} gave no completion token. Check its address, or upgrade Feldera", self.name);
                return Err(Fault::definite(text).into());
            }
            (400, "ParseErrors", _) => {
                let field = details["errors"][0]["field"].as_str();
                let part = field.map_or("its row".into(), |field| format!("its column {}", shorten(field)));
                format!("Feldera cannot parse {part}. Declare the table {table} with types that fit the values")
            }
            (404, "UnknownInputStream", _) => super::program::missing(table),
            (413, ..) => "its row is larger than Feldera takes. Raise the limit of the server, or of its proxy".into(),
            _ => return Err(Setback::Retry(self.fault(&answer), answer.retry_after)),
        };
        Err(Setback::Refused(refusal))
    }

    pub fn completion(&self, token: &str) -> Result<Completion, Fault> {
        let answer = self.call(&format!("/completion_status?token={}", utf8_percent_encode(token, ESCAPED)), None)?;
        let reply = Reply::of(&answer);
        match (answer.status, reply.status.as_str()) {
            (200 | 202, Some("complete")) => Ok(Completion::Done),
            (200 | 202, Some("inprogress")) => Ok(Completion::Pending),
            (400 | 410, _) if reply.error_code != "Terminating" => Ok(Completion::Lost),
            _ => Err(self.fault(&answer)),
        }
    }
}

fn shorten(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).collect()
}
