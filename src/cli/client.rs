//! Talks to a running service's admin API.

use std::time::Duration;

use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request};

use super::Failure;
use crate::config::DEFAULT_ADMIN;

#[derive(Args)]
pub struct Client {
    /// The service's admin API
    #[arg(long, value_name = "URL", global = true, env = "WAKELINE_ADMIN", default_value = DEFAULT_ADMIN)]
    admin: String,
    /// The config's [admin] token
    #[arg(long, global = true, env = "WAKELINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

/// As one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Client {
    pub(super) fn get(&self, path: &str) -> Result<Value, Failure> {
        self.call(Method::GET, path, String::new())
    }

    pub(super) fn post(&self, path: &str, request: &impl serde::Serialize) -> Result<Value, Failure> {
        self.call(Method::POST, path, serde_json::json!(request).to_string())
    }

    fn call(&self, method: Method, path: &str, body: String) -> Result<Value, Failure> {
        let base =
            format!("{}{}", if self.admin.contains("://") { "" } else { "http://" }, self.admin.trim_end_matches('/'));
        let mut request =
            Request::builder().method(method).uri(format!("{base}{path}")).header("Content-Type", "application/json");
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let request = request.body(body).ok().filter(|_| base.starts_with("http://"));
        let request = request.ok_or_else(|| {
            Failure::Usage(format!("--admin must be like http://{DEFAULT_ADMIN}, and --token plain ASCII"))
        })?;
        // The token goes to this address and no other.
        let config = ureq::config::Config::builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(60))).build().new_agent();
        let mut response = agent.run(request).map_err(|error| {
            Failure::Runtime(format!(
                "cannot reach wakeline at {base}: {error}. Is it running? Its [admin] listen goes in --admin"
            ))
        })?;
        let answer =
            response.body_mut().read_to_vec().ok().and_then(|body| serde_json::from_slice::<Value>(&body).ok());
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
