//! A thin PostgreSQL client. The usual crates lack the replication protocol, and one client for streaming, catalogue
//! queries and COPY means one implementation of TLS, authentication and failover.

mod auth;
mod conninfo;
mod error;
mod frames;
mod pool;
mod provider;
mod startup;
mod tls;

use std::str::FromStr;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;

pub use conninfo::{ConnInfo, Host};
pub use error::{Error, code};
pub use frames::{Fields, Frames};
pub use pool::{Pool, Pooled};
pub use postgres_protocol::escape::escape_identifier as quote_name;
pub use provider::Provider;
pub use startup::Mode;

pub use crate::source::socket::Socket;

/// Longer than the server's own `statement_timeout`, so this one means that the server is gone.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(25);

/// Right because `standard_conforming_strings` is pinned, and the only form that replication commands take.
pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A value for an array parameter.
pub fn array(items: impl IntoIterator<Item = Option<impl ToString>>) -> String {
    let quote = |item: Option<_>| match item.as_ref().map(ToString::to_string) {
        Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        None => "NULL".to_owned(),
    };
    format!("{{{}}}", items.into_iter().map(quote).collect::<Vec<_>>().join(","))
}

pub struct Row(Vec<Option<String>>);

impl Row {
    pub fn optional<T: FromStr>(&self, column: usize) -> Result<Option<T>, Error> {
        let parse =
            |text: &String| text.parse().map_err(|_| Error::unexpected(format!("an odd value in column {column}")));
        self.0.get(column).and_then(Option::as_ref).map(parse).transpose()
    }

    pub fn get<T: FromStr>(&self, column: usize) -> Result<T, Error> {
        self.optional(column)?.ok_or_else(|| Error::unexpected(format!("a null in column {column}")))
    }

    pub fn flag(&self, column: usize) -> bool {
        self.0.get(column).is_some_and(|value| value.as_deref() == Some("t"))
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T, Error> {
        let text = self.0.get(column).and_then(Option::as_deref).unwrap_or("null");
        serde_json::from_str(text)
            .map_err(|error| Error::unexpected(format!("an odd answer about its catalogue ({error})")))
    }
}

pub struct Connection {
    pub socket: Box<dyn Socket>,
    pub frames: Frames,
    /// A second handle on the socket, for its options.
    pub tcp: Option<socket2::Socket>,
    pub process_id: u32,
    /// The major version.
    pub version: u32,
    pub is_standby: bool,
    pub money_scale: u8,
    /// No answer is outstanding and no transaction is open.
    is_idle: bool,
    /// The prepared statements, each named by its index.
    prepared: Vec<String>,
}

impl Connection {
    fn over(socket: Box<dyn Socket>, tcp: Option<socket2::Socket>) -> Self {
        Self {
            socket,
            frames: Frames::default(),
            tcp,
            process_id: 0,
            version: 0,
            is_standby: false,
            money_scale: 2,
            is_idle: false,
            prepared: Vec::new(),
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<(), Error> {
        let mut out = BytesMut::new();
        write(&mut out)
            .map_err(|error| Error::Refused(format!("cannot put that into a message for PostgreSQL: {error}")))?;
        self.is_idle = false;
        self.socket.write_all(&out).await?;
        Ok(self.socket.flush().await?)
    }

    pub async fn receive(&mut self) -> Result<(u8, &[u8]), Error> {
        while !self.frames.has_next() {
            self.frames.fill(&mut self.socket).await?;
        }
        Ok(self.frames.next().expect("a whole message has arrived"))
    }

    /// Runs one or more statements, and returns the rows of the last that has any.
    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.send_query(sql).await?;
        self.collect().await
    }

    pub async fn row(&mut self, sql: &str) -> Result<Row, Error> {
        only(self.rows(sql).await?)
    }

    /// Runs exactly one statement.
    pub async fn rows_with(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Row>, Error> {
        self.send_with(sql, parameters).await?;
        self.collect().await
    }

    pub async fn row_with(&mut self, sql: &str, parameters: &[&str]) -> Result<Row, Error> {
        only(self.rows_with(sql, parameters).await?)
    }

    /// For a query that is asked of each table, and takes longer to plan than to run. The connection keeps its plan.
    pub async fn rows_prepared(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Row>, Error> {
        let known = self.prepared.iter().position(|prepared| prepared == sql);
        let name = format!("wakeline_{}", known.unwrap_or(self.prepared.len()));
        self.send_statement(&name, known.is_none().then_some(sql), parameters).await?;
        let rows = self.collect().await?;
        self.prepared.extend(known.is_none().then(|| sql.to_owned()));
        Ok(rows)
    }

    pub async fn row_prepared(&mut self, sql: &str, parameters: &[&str]) -> Result<Row, Error> {
        only(self.rows_prepared(sql, parameters).await?)
    }

    pub async fn send_with(&mut self, sql: &str, parameters: &[&str]) -> Result<(), Error> {
        self.send_statement("", Some(sql), parameters).await
    }

    async fn send_statement(&mut self, name: &str, new_sql: Option<&str>, parameters: &[&str]) -> Result<(), Error> {
        let serialize = |parameter: &&str, out: &mut BytesMut| {
            out.extend_from_slice(parameter.as_bytes());
            Ok(IsNull::No)
        };
        self.send(|out| {
            if let Some(sql) = new_sql {
                // A first run that failed may have left the name taken.
                frontend::close(b'S', name, out)?;
                frontend::parse(name, sql, [], out)?;
            }
            frontend::bind("", name, [], parameters, serialize, [], out)
                .map_err(|_| std::io::Error::other("too many values"))?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })
        .await
    }

    /// Does not wait for the answer.
    pub async fn send_query(&mut self, sql: &str) -> Result<(), Error> {
        self.send(|out| frontend::query(sql, out)).await
    }

    async fn collect(&mut self) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        self.answer(|tag, cells| {
            match tag {
                b'T' => rows.clear(),
                _ => rows.push(Row(cells
                    .iter()
                    .map(|cell| cell.map(|text| String::from_utf8_lossy(text).into_owned()))
                    .collect())),
            }
            Ok(())
        })
        .await?;
        Ok(rows)
    }

    /// Reads until the server is ready again or starts to stream. Passes on each row (`D`) and each start of rows (`T`).
    pub async fn answer(
        &mut self,
        mut on_row: impl FnMut(u8, &[Option<&[u8]>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut failure = None;
        loop {
            let received = tokio::time::timeout(ANSWER_TIMEOUT, self.receive()).await;
            let (tag, body) =
                match received.unwrap_or_else(|_| Err(Error::Broken(format!("no answer within {ANSWER_TIMEOUT:?}")))) {
                    Ok(message) => message,
                    // A fatal error is followed by the end of the connection, and says more.
                    Err(error) => return Err(failure.unwrap_or(error)),
                };
            match tag {
                b'T' => on_row(tag, &[])?,
                b'D' => {
                    let mut fields = Fields(body);
                    on_row(tag, &(0..fields.u16()?).map(|_| fields.counted()).collect::<Result<Vec<_>, _>>()?)?
                }
                b'E' => failure = Some(Error::from_fields(body)),
                b'W' => return Ok(()),
                b'Z' => {
                    self.is_idle = body == b"I";
                    return failure.map_or(Ok(()), Err);
                }
                _ => {}
            }
        }
    }
}

fn only(mut rows: Vec<Row>) -> Result<Row, Error> {
    rows.pop().ok_or_else(|| Error::unexpected("no row"))
}
