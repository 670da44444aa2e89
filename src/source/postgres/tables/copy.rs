//! Reads COPY's text format into cells, which come out exactly as the stream's do.

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::model::{Batch, Cell, RowId};
use wakeline_actors::source::Rows;

use crate::source::postgres::wire::{Error, Pooled};

pub struct CopyRows {
    connection: Pooled,
    columns: usize,
    unescaped: Vec<u8>,
}

impl CopyRows {
    pub fn new(connection: Pooled, columns: usize) -> Self {
        Self { connection, columns, unescaped: Vec::new() }
    }
}

#[async_trait]
impl Rows for CopyRows {
    async fn next(&mut self, batch: &mut Batch, rows: &mut Vec<RowId>) -> Result<bool, Fault> {
        let connection = &mut *self.connection;
        while !batch.is_full() {
            match connection.frames.next() {
                None => drop(connection.frames.fill(&mut connection.socket).await?),
                Some((b'd', line)) => rows.push(push_row(batch, line, self.columns, &mut self.unescaped)?),
                Some((b'c', _)) => return Ok(connection.answer(|_, _| Ok(())).await.map(|()| false)?),
                Some((b'E', body)) => return Err(Error::from_fields(body).into()),
                Some(_) => {}
            }
        }
        Ok(true)
    }
}

/// The server sends one row in each message.
#[inline]
pub fn push_row(batch: &mut Batch, line: &[u8], columns: usize, unescaped: &mut Vec<u8>) -> Result<RowId, Error> {
    let (row, line) = (batch.begin_row(), line.trim_suffix(b"\n"));
    let has_escapes = memchr::memchr(b'\\', line).is_some();
    let (mut start, mut count) = (0, 0);
    for end in memchr::memchr_iter(b'\t', line).chain([line.len()]).filter(|_| columns > 0) {
        let field = &line[start..end];
        batch.push_cell(if has_escapes { unescape(field, unescaped) } else { Cell::Value(field) });
        (start, count) = (end + 1, count + 1);
    }
    if count == columns { Ok(row) } else { Err(Error::unexpected("a row with other columns than its table")) }
}

fn unescape<'a>(mut field: &'a [u8], out: &'a mut Vec<u8>) -> Cell<'a> {
    if field == b"\\N" {
        return Cell::Null;
    }
    out.clear();
    while let Some(at) = memchr::memchr(b'\\', field).filter(|at| at + 1 < field.len()) {
        out.extend_from_slice(&field[..at]);
        out.push(match field[at + 1] {
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 11,
            other => other,
        });
        field = &field[at + 2..];
    }
    if out.is_empty() {
        return Cell::Value(field);
    }
    out.extend_from_slice(field);
    Cell::Value(out)
}
