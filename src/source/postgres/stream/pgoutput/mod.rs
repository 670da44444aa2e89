//! Decodes pgoutput's messages (protocol 2) into batches.
//!
//! A change's position is its transaction's commit LSN, its own LSN, and its index among the changes logged there.
//! A count of rows within the transaction would shift when the publication changes; these three do not.

mod changes;
mod shapes;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_actors::model::{Batch, Origin, Position, Table, Transaction};
use wakeline_actors::source::LogItem;

pub use self::shapes::Shape;
use self::shapes::Shapes;
use crate::source::postgres::catalog::Relation;
use crate::source::postgres::wire::{Error, Fields};

/// From PostgreSQL's epoch, 2000, to the Unix one.
pub const EPOCH_US: i64 = 946_684_800_000_000;

/// What the decoder cannot finish without the catalogue.
pub enum Need {
    /// Answer with [`Decoder::learn`]. `committed` is the transaction that it came in, unless that is still open.
    Table { relation: Relation, committed: Option<u64> },
    /// Answer with [`Decoder::commit`], having described the transaction's tables again now that it can be seen.
    Commit { transaction: Transaction, end: u64, shapes: Vec<Shape> },
}

/// A transaction that the server streams while it is still open.
#[derive(Default)]
struct Open {
    /// Its own view of the tables, which it may have altered.
    shapes: Shapes,
    /// Every shape that its changes have had.
    all_shapes: Vec<Shape>,
    origin: Option<Arc<Origin>>,
    last_change: (u64, u32),
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Nothing,
    Committed,
    Segment(u32),
}

pub struct Decoder {
    shapes: Shapes,
    /// How many shapes have been learned.
    learned: u64,
    /// The shape of the latest change, which the next one usually shares.
    latest: Option<Arc<Shape>>,
    open: HashMap<u32, Open>,
    within: Within,
    transaction: Transaction,
    previous_end: u64,
    /// Its LSN and index.
    last_change: (u64, u32),
    messages: Arc<Table>,
    /// The built-in base of each domain that the log has named, for when the domain has been dropped since.
    pub base_types: HashMap<u32, String>,
    batch: Batch,
    through: Position,
    /// Something has come since the last [`Decoder::take`].
    has_news: bool,
    items: Vec<LogItem>,
}

impl Decoder {
    pub fn new(start: u64) -> Self {
        Self {
            shapes: Shapes::default(),
            learned: 0,
            latest: None,
            open: HashMap::new(),
            within: Within::Nothing,
            transaction: Transaction::default(),
            previous_end: 0,
            last_change: (0, 0),
            messages: Arc::new(Table::messages()),
            base_types: HashMap::new(),
            batch: Batch::default(),
            through: Position::before_commit(start),
            has_news: false,
            items: Vec::new(),
        }
    }

    /// Whether it is time to [`Decoder::take`], however much more has arrived.
    pub fn is_full(&self) -> bool {
        self.batch.is_full() || !self.items.is_empty()
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn take(&mut self) -> Vec<LogItem> {
        self.cut();
        if std::mem::take(&mut self.has_news) && self.items.is_empty() {
            self.items.push(LogItem::Committed { batch: Batch::default(), through: self.through });
        }
        std::mem::take(&mut self.items)
    }

    /// When the transaction being read committed, unless it is still open.
    pub fn commit_time_us(&self) -> Option<i64> {
        Some(self.transaction.commit_time_us).filter(|&time| time != 0)
    }

    /// The server has sent every transaction that commits before `sent`, or is in the middle of one.
    pub fn keepalive(&mut self, sent: u64) {
        self.has_news = true;
        if self.within == Within::Nothing {
            self.pass(Position::before_commit(sent));
        }
    }

    fn pass(&mut self, position: Position) {
        self.through = self.through.max(position);
    }

    fn cut(&mut self) {
        if !self.batch.is_empty() {
            let batch = self.batch.take();
            self.items.push(match self.within {
                Within::Segment(transaction) => LogItem::Uncommitted { transaction: transaction.into(), batch },
                _ => LogItem::Committed { batch, through: self.through },
            });
        }
    }

    pub fn decode(&mut self, lsn: u64, message: &[u8]) -> Result<Option<Need>, Error> {
        self.has_news = true;
        let fields = &mut Fields(message);
        let tag = fields.u8()?;
        if matches!(self.within, Within::Segment(_)) && b"IUDTRYM".contains(&tag) {
            self.transaction.id = fields.u32()?.into();
        }
        match (tag, self.within) {
            (b'I' | b'U' | b'D' | b'T' | b'C' | b'E', Within::Nothing) => {
                return Err(Error::unexpected("a change outside a transaction"));
            }
            (b'I' | b'U' | b'D', _) => self.row_change(tag, lsn, fields)?,
            (b'T', _) => self.truncate(lsn, fields)?,
            (b'M', _) => self.message(fields)?,
            (b'B', Within::Nothing) => {
                let (commit, commit_time_us, id) = (fields.u64()?, time(fields)?, fields.u32()?.into());
                self.transaction = Transaction {
                    commit,
                    id,
                    commit_time_us,
                    previous_end: self.previous_end,
                    ..Transaction::default()
                };
                (self.within, self.last_change) = (Within::Committed, (0, 0));
            }
            (b'C', Within::Committed) => {
                let (_flags, _commit) = (fields.u8()?, fields.u64()?);
                self.previous_end = fields.u64()?;
                self.within = Within::Nothing;
                self.pass(Position::before_commit(self.previous_end));
            }
            (b'O', _) => {
                let origin = Some(Arc::new(Origin { commit: fields.u64()?, name: fields.text()? }));
                match self.within {
                    Within::Segment(transaction) => self.open.entry(transaction).or_default().origin = origin,
                    _ => self.transaction.origin = origin,
                }
            }
            (b'R', _) => return self.relation(fields),
            (b'Y', _) => {
                let (oid, schema, name) = (fields.u32()?, fields.text()?, fields.text()?);
                self.base_types.extend(schema.is_empty().then_some((oid, name)));
            }
            (b'S' | b'E' | b'c' | b'A', _) => return self.streamed(tag, fields),
            _ => return Err(Error::unexpected(format!("the pgoutput message {:?} out of place", tag as char))),
        }
        Ok(None)
    }

    fn streamed(&mut self, tag: u8, fields: &mut Fields) -> Result<Option<Need>, Error> {
        self.cut();
        self.latest = None;
        match (tag, self.within) {
            (b'S', Within::Nothing) => {
                let id = fields.u32()?;
                self.last_change = self.open.entry(id).or_default().last_change;
                (self.within, self.transaction) = (Within::Segment(id), Transaction::default());
            }
            (b'E', Within::Segment(id)) => {
                self.open.entry(id).or_default().last_change = self.last_change;
                self.within = Within::Nothing;
            }
            (b'c', Within::Nothing) => {
                let (id, _flags, commit, end, commit_time_us) =
                    (fields.u32()?, fields.u8()?, fields.u64()?, fields.u64()?, time(fields)?);
                let Open { shapes, all_shapes, origin, .. } = self.open.remove(&id).unwrap_or_default();
                // From here on the server takes these as known to us.
                self.shapes.adopt(shapes);
                let transaction = Transaction {
                    commit,
                    id: id.into(),
                    commit_time_us,
                    previous_end: self.previous_end,
                    origin,
                    ..Transaction::default()
                };
                return Ok(Some(Need::Commit { transaction, end, shapes: all_shapes }));
            }
            // One can come for a transaction that was never streamed.
            (b'A', _) => {
                let (id, part) = (fields.u32()?, fields.u32()?);
                if id == part {
                    self.open.remove(&id);
                } else if let Some(open) = self.open.get_mut(&id) {
                    // They may have been undone, and the server sends them again.
                    open.shapes = Shapes::default();
                }
                self.items.push(LogItem::Abort { transaction: id.into(), part: part.into() });
            }
            _ => return Err(Error::unexpected("a streamed transaction's message out of place")),
        }
        Ok(None)
    }

    pub fn commit(&mut self, transaction: Transaction, end: u64, redescribed: Vec<(Arc<Table>, Arc<Table>)>) {
        redescribed.iter().for_each(|(guessed, table)| self.shapes.redescribe(guessed, table));
        self.previous_end = end;
        self.pass(Position::before_commit(end));
        self.items.push(LogItem::Commit { transaction, through: self.through, redescribed });
    }
}

fn time(fields: &mut Fields) -> Result<i64, Error> {
    Ok((fields.u64()? as i64).saturating_add(EPOCH_US))
}
