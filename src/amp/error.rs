use std::fmt;

use tonic::Code;

/// Why a stream ended, or a commit failed. Nothing is lost by any of these.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Error {
    /// The URL, the token or the trusted certificates cannot be used.
    Settings(String),
    /// The server cannot be reached.
    Connection(String),
    /// The server failed a call, or the connection broke during one.
    Server { code: Code, message: String },
    /// The server broke the protocol.
    Protocol(Violation),
    /// The chain has taken back a block whose rows are no longer kept. The state is as it was before.
    ReorgTooDeep { network: String, block: u64, oldest_kept: u64 },
    /// The state belongs to other SQL.
    QueryChanged,
    /// The query's columns or their types are not those that the state was made with.
    SchemaChanged,
    /// A store could not be read or written.
    Store(String),
    /// A store is damaged, of a newer format, or does not belong with the other.
    UnusableStore(String),
}

/// How the server broke the protocol.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Violation {
    /// A message is not Arrow, or its metadata not Amp's.
    Malformed(String),
    /// Rows came without block ranges, so they could never be undone.
    MissingRanges,
    /// The networks are not those of the previous message, or one is named twice.
    NetworksChanged,
    /// A range ends before it starts, or its `prev_hash` does not suit its first block.
    InvalidRange { network: String, start: u64 },
    /// The next block is not a child of the last.
    HashMismatch { network: String, block: u64 },
    /// Blocks were left out.
    Gap { network: String, expected: u64, found: u64 },
    /// A range starts too early, and yet claims the last block as its parent.
    InvalidReorg { network: String, start: u64 },
}

impl Error {
    /// For a [`StateStore`](super::StateStore) or [`BatchStore`](super::BatchStore) to report a failure.
    pub fn store(cause: impl fmt::Display) -> Self {
        Self::Store(cause.to_string())
    }

    /// Whether opening the stream again may help.
    pub fn is_transient(&self) -> bool {
        use Code::{InvalidArgument, OutOfRange, PermissionDenied, Unauthenticated, Unimplemented};
        match self {
            Self::Connection(_) | Self::Store(_) => true,
            Self::Server { code, .. } => {
                !matches!(code, InvalidArgument | OutOfRange | PermissionDenied | Unauthenticated | Unimplemented)
            }
            // Given our cursor, the server works out afresh where to start.
            Self::Protocol(violation) => {
                matches!(
                    violation,
                    Violation::HashMismatch { .. } | Violation::Gap { .. } | Violation::InvalidReorg { .. }
                )
            }
            _ => false,
        }
    }
}

impl From<Violation> for Error {
    fn from(violation: Violation) -> Self {
        Self::Protocol(violation)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settings(text) | Self::Connection(text) | Self::UnusableStore(text) => f.write_str(text),
            Self::Server { code, message } => write!(f, "the call to Amp failed ({code:?}): {message}"),
            Self::Protocol(violation) => write!(f, "the server broke Amp's protocol: {violation}"),
            Self::ReorgTooDeep { network, block, oldest_kept } => write!(
                f,
                "a reorganisation of {network:?} is deeper than the retention: it takes back block {block}, \
                 and rows are kept only from block {oldest_kept} on"
            ),
            Self::QueryChanged => f.write_str("the query is not the one that the state was made with"),
            Self::SchemaChanged => f.write_str("the query's columns are not those that the state was made with"),
            Self::Store(cause) => write!(f, "the Amp stream's store failed: {cause}"),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(how) => write!(f, "a message cannot be read: {how}"),
            Self::MissingRanges => f.write_str("rows came without their block ranges"),
            Self::NetworksChanged => f.write_str("the networks changed, or one is named twice"),
            Self::InvalidRange { network, start } => {
                write!(f, "the range of {network:?} from block {start} has an impossible end or parent")
            }
            Self::HashMismatch { network, block } => {
                write!(f, "block {block} of {network:?} is not a child of the block before it")
            }
            Self::Gap { network, expected, found } => {
                write!(f, "block {found} of {network:?} came where block {expected} was due")
            }
            Self::InvalidReorg { network, start } => {
                write!(f, "block {start} of {network:?} claims a parent that does not come before it")
            }
        }
    }
}

impl std::error::Error for Error {}
