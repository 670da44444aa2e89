//! Talks to a running service's admin API.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request};

use super::{Failure, terminal};
use crate::config::{AdminConfig, DEFAULT_ADMIN};

#[derive(Args)]
pub struct Client {
    /// The service's admin API
    #[arg(long, value_name = "URL", global = true, env = "WAKELINE_ADMIN", default_value = DEFAULT_ADMIN)]
    admin: String,
    /// The config's [admin] token
    #[arg(long, global = true, env = "WAKELINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The authority that signed an https:// service's certificate [default: the system's]
    #[arg(long, value_name = "FILE", global = true, env = "WAKELINE_CA_FILE")]
    ca_file: Option<PathBuf>,
}

/// As one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Of an answer's array. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Client {
    /// Takes from the config whatever the command line leaves open.
    pub(super) fn or_configured(mut self, config: &AdminConfig) -> Self {
        if self.admin == DEFAULT_ADMIN {
            let (listen, scheme) = (config.listen, if config.tls.is_some() { "https" } else { "http" });
            // A certificate is more likely to name this machine than its address.
            let is_named = listen.ip().is_unspecified() || (listen.ip().is_loopback() && config.tls.is_some());
            let address = if is_named { format!("localhost:{}", listen.port()) } else { listen.to_string() };
            self.admin = format!("{scheme}://{address}");
        }
        Self { token: self.token.or(config.token.clone()), ..self }
    }

    pub(super) fn get(&self, path: &str) -> Result<Value, Failure> {
        self.call(Method::GET, path, String::new())
    }

    pub(super) fn post(&self, path: &str, request: &impl serde::Serialize) -> Result<Value, Failure> {
        self.call(Method::POST, path, serde_json::json!(request).to_string())
    }

    /// Posts a command, and says what the service did.
    pub(super) fn command(&self, path: &str, request: &impl serde::Serialize) -> Result<(), Failure> {
        let answer = self.post(path, request)?;
        match answer["done"].as_array() {
            Some(steps) => steps.iter().for_each(|step| terminal::say(text(step))),
            None => terminal::say(text(&answer["message"])),
        }
        Ok(())
    }

    fn call(&self, method: Method, path: &str, body: String) -> Result<Value, Failure> {
        // A command may wait for its sinks to drain.
        let timeout = Duration::from_secs(if method == Method::GET { 30 } else { 900 });
        let base =
            format!("{}{}", if self.admin.contains("://") { "" } else { "http://" }, self.admin.trim_end_matches('/'));
        let mut request =
            Request::builder().method(method).uri(format!("{base}{path}")).header("Content-Type", "application/json");
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let request = request.body(body).ok().filter(|_| base.starts_with("http://") || base.starts_with("https://"));
        let request = request.ok_or_else(|| {
            Failure::Usage(format!("--admin must be like http://{DEFAULT_ADMIN}, and --token plain ASCII"))
        })?;
        let authorities =
            self.ca_file.as_deref().map(crate::http::read_authorities).transpose().map_err(Failure::Usage)?;
        let config = crate::http::client(authorities.as_deref()).timeout_connect(Some(Duration::from_secs(10)));
        let agent = config.timeout_global(Some(timeout)).build().new_agent();
        let mut response = agent.run(request).map_err(|error| {
            Failure::Runtime(format!(
                "cannot reach wakeline at {base}: {error}. Is it running? Its [admin] listen goes in --admin, \
                 with https:// and --ca-file if it uses TLS"
            ))
        })?;
        let answer = response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_vec()
            .ok()
            .and_then(|body| serde_json::from_slice::<Value>(&body).ok());
        match answer {
            Some(answer) if response.status().is_success() => Ok(answer),
            Some(ref answer) if let Some(error) = answer["error"].as_str() => Err(Failure::Runtime(error.to_owned())),
            _ => Err(Failure::Runtime(format!(
                "{base} answered {}, and not as wakeline would. Check --admin",
                response.status()
            ))),
        }
    }
}
