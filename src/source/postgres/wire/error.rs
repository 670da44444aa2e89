use std::fmt;

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::Message;
use wakeline_actors::Fault;

pub mod code {
    pub const READ_ONLY: &str = "25006";
    pub const INVALID_AUTHORIZATION: &str = "28000";
    pub const INVALID_PASSWORD: &str = "28P01";
    pub const UNKNOWN_DATABASE: &str = "3D000";
    pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub const UNDEFINED_COLUMN: &str = "42703";
    pub const UNDEFINED_OBJECT: &str = "42704";
    pub const UNDEFINED_TABLE: &str = "42P01";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const LIMIT_EXCEEDED: &str = "53400";
    pub const WRONG_STATE: &str = "55000";
    pub const LOCK_NOT_AVAILABLE: &str = "55P03";
    pub const CANCELLED: &str = "57014";
    pub const INTERNAL: &str = "XX000";
}

#[derive(Debug)]
pub enum Error {
    /// Only the primary message is kept: the detail can quote a row.
    Server { code: String, message: String },
    /// The connection is unusable.
    Broken(String),
    /// Our own settings rule the connection out.
    Refused(String),
}

impl Error {
    /// From the body of an error or notice message.
    pub fn from_fields(body: &[u8]) -> Self {
        let mut frame = bytes::BytesMut::from(&[&b"E"[..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()[..]);
        let (mut code, mut message) = (String::new(), String::new());
        if let Ok(Some(Message::ErrorResponse(response))) = Message::parse(&mut frame) {
            for field in response.fields().iterator().map_while(Result::ok) {
                match field.type_() {
                    b'C' => code = String::from_utf8_lossy(field.value_bytes()).into_owned(),
                    b'M' => message = String::from_utf8_lossy(field.value_bytes()).into_owned(),
                    _ => {}
                }
            }
        }
        Self::Server { code, message }
    }

    pub fn is(&self, codes: &[&str]) -> bool {
        matches!(self, Self::Server { code, .. } if codes.contains(&code.as_str()))
    }

    pub fn unexpected(what: impl fmt::Display) -> Self {
        Self::Broken(format!("the server sent {what}, which is not what PostgreSQL would"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // A data exception quotes the value that caused it.
            Self::Server { code, message } if code.starts_with("22") => {
                write!(f, "{} (SQLSTATE {code})", message.split([':', '"']).next().unwrap_or_default().trim_end())
            }
            Self::Server { message, .. } | Self::Broken(message) | Self::Refused(message) => f.write_str(message),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        // Unsupported feature, bad data, and syntax or access rule: asking again gives the same answer.
        let recurs = |code: &str| ["0A", "22", "42"].iter().any(|class| code.starts_with(class));
        match &error {
            Error::Server { code, .. } if recurs(code) => Fault::definite(format!("PostgreSQL: {error}")),
            Error::Refused(_) => Fault::definite(error.to_string()),
            _ => Fault::transient(format!("PostgreSQL: {error}")),
        }
    }
}
