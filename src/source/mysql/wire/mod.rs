//! A thin MySQL client: one implementation of TLS and login for the binlog, the catalogue and snapshots, whose rows are
//! read in place.

mod login;
mod packets;
mod pool;
mod url;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

pub use packets::{Fields, Garbled, MAX_PACKET_BYTES, Packets};
pub use pool::{Pool, Pooled};
pub use url::{Host, Url};

use crate::source::socket::Socket;

/// Of a short query. Snapshots wait for as long as the connection lives.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(25);
const QUERY: u8 = 3;

pub mod code {
    pub const DATABASE_DENIED: u16 = 1044;
    pub const LOGIN_DENIED: u16 = 1045;
    pub const UNKNOWN_DATABASE: u16 = 1049;
    pub const SYNTAX: u16 = 1064;
    pub const TABLE_DENIED: u16 = 1142;
    pub const COLUMN_DENIED: u16 = 1143;
    pub const UNKNOWN_TABLE: u16 = 1146;
    pub const LOCK_TIMEOUT: u16 = 1205;
    pub const PRIVILEGE_DENIED: u16 = 1227;
    pub const BINLOG_UNREADABLE: u16 = 1236;
    pub const XA_FAILED: u16 = 1401;
    pub const DEFINITION_CHANGED: u16 = 1412;
    pub const DENIED: [u16; 5] = [DATABASE_DENIED, LOGIN_DENIED, TABLE_DENIED, COLUMN_DENIED, PRIVILEGE_DENIED];
    pub const ABSENT: [u16; 2] = [UNKNOWN_DATABASE, UNKNOWN_TABLE];
}

#[derive(Debug)]
pub enum Error {
    Server {
        code: u16,
        message: String,
    },
    /// The connection is lost or makes no sense.
    Broken(String),
    /// The settings cannot work.
    Refused(String),
}

impl Error {
    pub fn unexpected(what: impl fmt::Display) -> Self {
        Self::Broken(format!("the server sent {what}"))
    }

    pub fn is(&self, codes: &[u16]) -> bool {
        matches!(self, Self::Server { code, .. } if codes.contains(code))
    }

    /// Passes every packet that is no error.
    #[inline]
    pub fn check(packet: &[u8]) -> Result<&[u8], Self> {
        let [0xff, low, high, text @ ..] = packet else { return Ok(packet) };
        let text = text.strip_prefix(b"#").and_then(|state| state.get(5..)).unwrap_or(text);
        Err(Self::Server { code: u16::from_le_bytes([*low, *high]), message: String::from_utf8_lossy(text).into() })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server { code, message } => write!(f, "{} (error {code})", message.trim_end_matches('.')),
            Self::Broken(text) | Self::Refused(text) => f.write_str(text),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

impl From<Garbled> for Error {
    fn from(_: Garbled) -> Self {
        Self::unexpected("a packet that makes no sense")
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(text) => Self::definite(text),
            _ if error.is(&code::DENIED) => Self::definite(format!("{error}. `wakeline check` prints the GRANT")),
            _ => Self::transient(error.to_string()),
        }
    }
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_table(table: &TableName) -> String {
    format!("{}.{}", quote_name(&table.schema), quote_name(&table.name))
}

/// The condition that finds a table's rows in `information_schema`.
pub fn is_table(table: &TableName) -> String {
    format!("table_schema = {} AND table_name = {}", quote_text(&table.schema), quote_text(&table.name))
}

/// Right because `sql_mode` is pinned.
pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().copied().flat_map(crate::format::value::binary::hex_digits).map(char::from).collect()
}

pub struct Row(pub Vec<Option<Vec<u8>>>);

impl Row {
    pub fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.0.get(column)?.as_deref()
    }

    /// Empty for a null.
    pub fn text(&self, column: usize) -> String {
        String::from_utf8_lossy(self.bytes(column).unwrap_or_default()).into_owned()
    }

    pub fn get<T: FromStr>(&self, column: usize) -> Result<T, Error> {
        self.text(column).parse().map_err(|_| Error::unexpected(format!("an odd value in column {column}")))
    }

    /// Of the first two columns.
    pub fn table(&self) -> TableName {
        TableName::new(self.text(0), self.text(1))
    }
}

pub struct Connection {
    socket: Box<dyn Socket>,
    packets: Packets,
    /// No answer is under way.
    is_idle: bool,
    /// Set by whoever starts a transaction or takes a lock.
    pub holds_something: bool,
    /// The server's number for the session, once a pool has asked.
    pub id: u64,
}

impl Connection {
    pub async fn command(&mut self, command: u8, body: &[u8]) -> Result<(), Error> {
        self.is_idle = false;
        self.send(0, &[&[command], body].concat()).await
    }

    async fn send(&mut self, first_sequence: u8, body: &[u8]) -> Result<(), Error> {
        let ending = body.len().is_multiple_of(packets::FULL_PART).then_some(&[][..]);
        let mut framed = Vec::with_capacity(body.len() + 4);
        for (index, part) in body.chunks(packets::FULL_PART).chain(ending).enumerate() {
            framed.extend_from_slice(&part.len().to_le_bytes()[..3]);
            framed.push(first_sequence.wrapping_add(index as u8));
            framed.extend_from_slice(part);
        }
        self.socket.write_all(&framed).await?;
        Ok(self.socket.flush().await?)
    }

    /// Reads what has arrived. It may be cancelled without loss.
    pub async fn fill(&mut self) -> Result<(), Error> {
        self.packets.fill(&mut self.socket).await
    }

    /// The next packet, if it has arrived.
    #[inline]
    pub fn buffered(&mut self) -> Result<Option<&[u8]>, Error> {
        self.packets.next().map(Error::check).transpose()
    }

    pub async fn receive(&mut self) -> Result<&[u8], Error> {
        while !self.packets.has_next() {
            self.fill().await?;
        }
        Ok(self.buffered()?.unwrap_or_default())
    }

    pub async fn send_query(&mut self, sql: &str) -> Result<(), Error> {
        self.command(QUERY, sql.as_bytes()).await
    }

    /// Passes over the descriptions of an answer's columns. Returns how many there are; with none, no rows follow.
    pub async fn skip_columns(&mut self) -> Result<usize, Error> {
        let columns = Fields(self.receive().await?).packed()? as usize;
        self.is_idle = columns == 0;
        while !self.is_idle && !is_end(self.receive().await?) {}
        Ok(columns)
    }

    /// Call it when [`is_end`] has said that the rows are over.
    pub fn end_query(&mut self) {
        self.is_idle = true;
    }

    /// For a query that may take long.
    pub async fn rows_patiently(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        let outcome = async {
            self.send_query(sql).await?;
            let (columns, mut rows) = (self.skip_columns().await?, Vec::new());
            while !self.is_idle {
                let mut fields = Fields(self.receive().await?);
                if is_end(fields.0) {
                    self.end_query();
                } else {
                    let values = (0..columns).map(|_| Ok(fields.nullable()?.map(<[u8]>::to_vec)));
                    rows.push(Row(values.collect::<Result<_, Garbled>>()?));
                }
            }
            Ok(rows)
        };
        let outcome = outcome.await;
        self.is_idle |= matches!(outcome, Err(Error::Server { .. }));
        outcome
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        let outcome = tokio::time::timeout(ANSWER_TIMEOUT, self.rows_patiently(sql)).await;
        outcome.unwrap_or_else(|_| Err(Error::Broken(format!("the server did not answer within {ANSWER_TIMEOUT:?}"))))
    }

    pub async fn row(&mut self, sql: &str) -> Result<Row, Error> {
        self.rows(sql).await?.pop().ok_or_else(|| Error::unexpected("no row where one was due"))
    }

    /// `None` if the server answers with one of these errors.
    pub async fn rows_unless(&mut self, sql: &str, codes: &[u16]) -> Result<Option<Vec<Row>>, Error> {
        match self.rows(sql).await {
            Err(error) if error.is(codes) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

/// A row can start with the same byte, but only if it is long.
#[inline]
pub fn is_end(packet: &[u8]) -> bool {
    packet.len() < 9 && packet.first() == Some(&0xfe)
}
