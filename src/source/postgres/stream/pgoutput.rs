//! Decodes pgoutput's messages (protocol 2) into batches.
//!
//! A change's position is its transaction's commit LSN, its own LSN, and its index among the changes logged there.
//! A count of rows within the transaction would shift when the publication changes; these three do not.

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_actors::model::{Batch, Cell, Change, Operation, Origin, Position, RowId, Table, TableName, Transaction};
use wakeline_actors::source::LogItem;

use crate::source::postgres::catalog::{Relation, RelationColumn};
use crate::source::postgres::wire::{Error, Fields};

/// From PostgreSQL's epoch, 2000, to the Unix one.
pub const EPOCH_US: i64 = 946_684_800_000_000;

/// A relation, and the table that it stands for unless it is not captured.
#[derive(Clone)]
pub struct Shape {
    pub relation: Relation,
    pub table: Option<Arc<Table>>,
}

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
    shapes: HashMap<u32, Arc<Shape>>,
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
    shapes: HashMap<u32, Arc<Shape>>,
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
            shapes: HashMap::new(),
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
            (b'I' | b'U' | b'D' | b'T' | b'C' | b'E', Within::Nothing) => return Err(Error::unexpected("a change outside a transaction")),
            (b'I' | b'U' | b'D', _) => self.row_change(tag, lsn, fields)?,
            (b'T', _) => self.truncate(lsn, fields)?,
            (b'M', _) => self.message(fields)?,
            (b'B', Within::Nothing) => {
                let (commit, commit_time_us, id) = (fields.u64()?, time(fields)?, fields.u32()?.into());
                self.transaction = Transaction { commit, id, commit_time_us, previous_end: self.previous_end, ..Transaction::default() };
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
                let (id, _flags, commit, end, commit_time_us) = (fields.u32()?, fields.u8()?, fields.u64()?, fields.u64()?, time(fields)?);
                let Open { shapes, all_shapes, origin, .. } = self.open.remove(&id).unwrap_or_default();
                // From here on the server takes these as known to us.
                self.shapes.extend(shapes);
                let transaction = Transaction { commit, id: id.into(), commit_time_us, previous_end: self.previous_end, origin, synthetic: false };
                return Ok(Some(Need::Commit { transaction, end, shapes: all_shapes }));
            }
            // One can come for a transaction that was never streamed.
            (b'A', _) => {
                let (id, part) = (fields.u32()?, fields.u32()?);
                if id == part {
                    self.open.remove(&id);
                } else if let Some(open) = self.open.get_mut(&id) {
                    // They may have been undone, and the server sends them again.
                    open.shapes.clear();
                }
                self.items.push(LogItem::Abort { transaction: id.into(), part: part.into() });
            }
            _ => return Err(Error::unexpected("a streamed transaction's message out of place")),
        }
        Ok(None)
    }

    pub fn commit(&mut self, transaction: Transaction, end: u64, redescribed: Vec<(Arc<Table>, Arc<Table>)>) {
        for (guessed, table) in &redescribed {
            if let Some(shape) = self.shapes.get_mut(&(table.id as u32)).filter(|shape| shape.table.as_ref() == Some(guessed)) {
                Arc::make_mut(shape).table = Some(table.clone());
            }
        }
        self.previous_end = end;
        self.pass(Position::before_commit(end));
        self.items.push(LogItem::Commit { transaction, through: self.through, redescribed });
    }

    fn relation(&mut self, fields: &mut Fields) -> Result<Option<Need>, Error> {
        let (oid, name) = (fields.u32()?, TableName::new(fields.text()?, fields.text()?));
        let has_full_identity = fields.u8()? == b'f';
        let column = |fields: &mut Fields| {
            let (in_identity, name) = (fields.u8()? & 1 == 1, fields.text()?);
            Ok(RelationColumn { in_identity, name, type_id: (fields.u32()?, fields.u32()? as i32) })
        };
        let columns = (0..fields.u16()?).map(|_| column(fields)).collect::<Result<_, Error>>()?;
        let relation = Relation { oid, name, has_full_identity, columns };
        // It is sent again after every VACUUM. Only a full identity can hide a change of key.
        if let Some(known) = self.shapes.get(&oid).filter(|known| known.relation == relation && !has_full_identity) {
            self.learn(Shape::clone(known));
            return Ok(None);
        }
        Ok(Some(Need::Table { relation, committed: (self.within == Within::Committed).then_some(self.transaction.id) }))
    }

    pub fn learn(&mut self, shape: Shape) {
        self.latest = None;
        let shapes = match self.within {
            Within::Segment(id) => {
                let open = self.open.entry(id).or_default();
                if open.all_shapes.iter().all(|known| known.table != shape.table) {
                    open.all_shapes.push(shape.clone());
                }
                &mut open.shapes
            }
            _ => &mut self.shapes,
        };
        shapes.insert(shape.relation.oid, Arc::new(shape));
    }

    fn find_shape(&mut self, oid: u32) -> Result<Arc<Shape>, Error> {
        if let Some(latest) = self.latest.take().filter(|latest| latest.relation.oid == oid) {
            return Ok(latest);
        }
        let own = if let Within::Segment(id) = self.within { self.open.get(&id).and_then(|open| open.shapes.get(&oid)) } else { None };
        own.or_else(|| self.shapes.get(&oid)).cloned().ok_or_else(|| Error::unexpected("a change to a table that it has not described"))
    }

    fn row_change(&mut self, tag: u8, lsn: u64, fields: &mut Fields) -> Result<(), Error> {
        let index = if self.last_change.0 == lsn { self.last_change.1 + 1 } else { 0 };
        self.last_change = (lsn, index);
        let shape = self.find_shape(fields.u32()?)?;
        if let Some(table) = &shape.table {
            let (mut before, mut after) = (None, None);
            while !fields.0.is_empty() {
                match fields.u8()? {
                    b'N' => after = Some(self.tuple(fields, table, |_| true)?),
                    // The rest of a key's tuple is sent as nulls, and so is that of a partition with a narrower identity.
                    b'K' => before = Some(self.tuple(fields, table, |column| shape.relation.columns[column].in_identity)?),
                    b'O' => before = Some(self.tuple(fields, table, |_| table.whole_before)?),
                    _ => return Err(Error::unexpected("an unknown kind of tuple")),
                }
            }
            let operation = match (tag, before, after) {
                (b'I', None, Some(_)) => Operation::Insert,
                (b'U', _, Some(_)) => Operation::Update,
                (b'D', Some(_), None) => Operation::Delete,
                _ => return Err(Error::unexpected("a change without its row")),
            };
            self.push(table, operation, (lsn, index), before, after);
            if let (Some(before), Some(after)) = (before, after) {
                self.batch.fill_absent(after, before, table.columns.len());
            }
        }
        self.latest = Some(shape);
        Ok(())
    }

    #[inline]
    fn tuple(&mut self, fields: &mut Fields, table: &Table, null_is_real: impl Fn(usize) -> bool) -> Result<RowId, Error> {
        if usize::from(fields.u16()?) != table.columns.len() {
            return Err(Error::unexpected("a row with other columns than its table"));
        }
        let row = self.batch.begin_row();
        for column in 0..table.columns.len() {
            let cell = match fields.u8()? {
                b't' => fields.counted()?.map_or(Cell::Null, Cell::Value),
                b'n' if null_is_real(column) => Cell::Null,
                b'n' | b'u' => Cell::Absent,
                _ => return Err(Error::unexpected("an unknown kind of value")),
            };
            self.batch.push_cell(cell);
        }
        Ok(row)
    }

    fn truncate(&mut self, lsn: u64, fields: &mut Fields) -> Result<(), Error> {
        let (count, _options) = (fields.u32()?, fields.u8()?);
        let mut oids = (0..count).map(|_| fields.u32()).collect::<Result<Vec<_>, _>>()?;
        // The oid serves as the index, since a table's place in the list depends on which others are published.
        oids.sort_unstable();
        for oid in oids {
            if let Some(table) = &self.find_shape(oid)?.table {
                self.push(table, Operation::Truncate, (lsn, oid), None, None);
            }
        }
        Ok(())
    }

    fn message(&mut self, fields: &mut Fields) -> Result<(), Error> {
        let (transactional, end, prefix) = (fields.u8()? & 1 == 1, fields.u64()?, fields.text()?);
        let mut content = b"\\x".to_vec();
        content.extend(fields.counted()?.unwrap_or_default().iter().flat_map(|byte| [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[digit as usize])));
        // Its LSN is where it ends, which is also where the next change may start.
        let offset = end.saturating_sub(1);
        if !transactional {
            // Alone in its batch, so that no cursor ever points into it: reading from there would pass it over.
            self.cut();
            self.transaction = Transaction { commit: offset, commit_time_us: wakeline_actors::model::now_us(), ..Transaction::default() };
        }
        let row = self.batch.push_row([prefix.as_bytes(), &content, if transactional { b"t" } else { b"f" }].map(Cell::Value));
        self.push(&self.messages.clone(), Operation::Message, (offset, 0), None, Some(row));
        if !transactional {
            self.pass(Position::before_commit(end));
            self.cut();
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, table: &Arc<Table>, operation: Operation, (offset, index): (u64, u32), before: Option<RowId>, after: Option<RowId>) {
        let (table, transaction) = (self.batch.table_index(table), self.batch.transaction_index(&self.transaction));
        self.batch.changes.push(Change { operation, table, transaction, offset, index, before, after });
        if self.within == Within::Committed {
            self.pass(Position { commit: self.transaction.commit, offset, index }.passed());
        }
    }
}

fn time(fields: &mut Fields) -> Result<i64, Error> {
    Ok((fields.u64()? as i64).saturating_add(EPOCH_US))
}
