//! OAUTHBEARER tokens, from a program of the user's. All of a sink's clients share each token.

use std::ffi::CString;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use rdkafka::bindings as c;
use rdkafka::client::{Client, ClientContext, OAuthToken};
use wakeline_actors::Fault;
use wakeline_actors::model::now_us;

use crate::secret_command::SecretCommand;

/// For a token that does not say.
const ASSUMED_LIFETIME_MS: i64 = 5 * 60_000;
/// librdkafka needs one, and the broker goes by the token.
const PRINCIPAL: &str = "wakeline";

#[derive(Clone)]
struct Token {
    text: String,
    expires_ms: i64,
    /// Half-way to that. librdkafka asks again at four fifths, and so gets a new one.
    stale_ms: i64,
}

pub struct Tokens {
    command: SecretCommand,
    latest: Mutex<Option<Token>>,
}

impl PartialEq for Tokens {
    fn eq(&self, other: &Self) -> bool {
        self.command == other.command
    }
}

impl Tokens {
    pub fn new(command: SecretCommand) -> Self {
        Self { command, latest: Mutex::default() }
    }

    /// Blocks.
    pub(super) fn get(&self) -> Result<OAuthToken, Fault> {
        let (mut latest, now_ms) = (self.latest.lock(), now_us() / 1000);
        let token = match latest.clone().filter(|token| now_ms < token.stale_ms) {
            Some(token) => token,
            None => {
                let text = self.command.run_blocking()?;
                let expires_ms = expiry_ms(&text).unwrap_or(now_ms + ASSUMED_LIFETIME_MS);
                if expires_ms <= now_ms {
                    return Err(Fault::transient("`oauth_token_command` printed a token that has expired"));
                } else if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte)) {
                    return Err(Fault::transient(
                        "`oauth_token_command` must print the token alone, not JSON or other text",
                    ));
                }
                latest.insert(Token { text, expires_ms, stale_ms: now_ms.midpoint(expires_ms) }).clone()
            }
        };
        Ok(OAuthToken { token: token.text, principal_name: PRINCIPAL.into(), lifetime_ms: token.expires_ms })
    }

    /// For a client that would ask for its first token only when it is polled. Blocks.
    pub(super) fn give_to<C: ClientContext>(&self, client: &Client<C>) -> Result<(), Fault> {
        let OAuthToken { token, principal_name, lifetime_ms } = self.get()?;
        let [token, principal] = [token, principal_name].map(|text| CString::new(text).expect("it has no zero byte"));
        let mut reason = [0; 128];
        // SAFETY: the client is alive and copies both strings, and `reason` has the length that is given.
        let code = unsafe {
            c::rd_kafka_oauthbearer_set_token(
                client.native_ptr(),
                token.as_ptr(),
                lifetime_ms,
                principal.as_ptr(),
                std::ptr::null_mut(),
                0,
                reason.as_mut_ptr(),
                reason.len(),
            )
        };
        match code {
            c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
            _ => Err(Fault::transient(
                "the Kafka client refuses the token. Its security.protocol must be sasl_ssl or sasl_plaintext",
            )),
        }
    }
}

/// Of a JSON Web Token.
fn expiry_ms(token: &str) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    Some((serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()? * 1000.0) as i64)
}
