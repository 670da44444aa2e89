//! A batch as it is stored, in an open transaction's spill and in the spool. This layout is part of the state format.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::batch::Slot;
use super::{Batch, Change, Operation, Order, Origin, Place, RowId, Table, TableKind, Transaction};

const NO_ROW: u32 = u32::MAX;
/// A transaction's flags.
const SYNTHETIC: u8 = 1;
const HAS_PLACE: u8 = 2;

impl Batch {
    pub fn write_to(&self, out: &mut Vec<u8>) {
        out.reserve(self.bytes() + 1024);
        put_bytes(out, &serde_json::to_vec(&self.tables).expect("tables are plain data"));
        put_bytes(out, &self.data);
        put_list(out, &self.slots, |out, slot| {
            out.put_u32_le(slot.start);
            out.put_u32_le(slot.length);
        });
        put_list(out, &self.transactions, |out, transaction| {
            out.put_u64_le(transaction.commit);
            out.put_u64_le(transaction.id);
            out.put_i64_le(transaction.commit_time_us);
            out.put_u64_le(transaction.previous_end);
            out.put_u8(u8::from(transaction.synthetic) * SYNTHETIC + u8::from(transaction.place.is_some()) * HAS_PLACE);
            put_list(out, transaction.origin.as_slice(), |out, origin| {
                put_bytes(out, origin.name.as_bytes());
                out.put_u64_le(origin.commit);
            });
            transaction.place.iter().for_each(|place| put_place(out, place));
        });
        put_list(out, &self.changes, |out, change| {
            out.put_u8(change.operation as u8);
            out.put_u32_le(change.table);
            out.put_u32_le(change.transaction);
            out.put_u64_le(change.offset);
            out.put_u32_le(change.index);
            out.put_u32_le(change.before.map_or(NO_ROW, |row| row.0));
            out.put_u32_le(change.after.map_or(NO_ROW, |row| row.0));
        });
        if !self.orders.is_empty() {
            put_list(out, &self.orders, |out, order| {
                out.put_u64_le(order.in_all);
                out.put_u64_le(order.in_table);
            });
        }
    }

    /// `None` if the bytes are damaged. Whatever it returns can be read without a panic.
    pub fn read_from(mut input: &[u8]) -> Option<Self> {
        let input = &mut input;
        let tables: Vec<Arc<Table>> = serde_json::from_slice(get_bytes(input)?).ok()?;
        let data = get_bytes(input)?.to_vec();
        let slots = get_list(input, |input| Some(Slot { start: get_u32(input)?, length: get_u32(input)? }))?;
        let transactions = get_list(input, get_transaction)?;
        let changes = get_list(input, get_change)?;
        let get_order = |input: &mut &[u8]| Some(Order { in_all: get_u64(input)?, in_table: get_u64(input)? });
        let orders = if input.is_empty() { Vec::new() } else { get_list(input, get_order)? };
        let batch = Self { tables, transactions, changes, orders, slots, data, table_indexes: Default::default() };
        (input.is_empty() && batch.is_consistent()).then_some(batch)
    }

    fn is_consistent(&self) -> bool {
        let change_fits = |change: &Change| {
            let Some(table) = self.tables.get(change.table as usize) else { return false };
            let mut rows = [change.before, change.after].into_iter().flatten();
            (change.transaction as usize) < self.transactions.len()
                && happens_in(change.operation, table.kind)
                && rows.all(|row| row.0 as usize + table.columns.len() <= self.slots.len())
        };
        self.slots.iter().filter_map(|slot| slot.range()).all(|range| range.end <= self.data.len())
            && self.tables.iter().all(|table| has_its_columns(table))
            && self.changes.iter().all(change_fits)
    }
}

/// A format chooses its encoder by the table's kind, and each encoder knows only some operations.
fn happens_in(operation: Operation, kind: TableKind) -> bool {
    match operation {
        Operation::Message => matches!(kind, TableKind::Messages | TableKind::Heartbeats),
        Operation::Gap | Operation::SchemaChange => !matches!(kind, TableKind::Rows | TableKind::Messages),
        _ => true,
    }
}

/// Formats read the key's columns by their place, and those of some side streams.
fn has_its_columns(table: &Table) -> bool {
    let is_like = |stream: Table| table.columns.len() == stream.columns.len() && table.key == stream.key;
    match table.kind {
        TableKind::Messages => is_like(Table::messages()),
        TableKind::Transactions => is_like(Table::transactions()),
        TableKind::Statements => is_like(Table::statements()),
        _ => table.key.iter().all(|&column| column < table.columns.len()),
    }
}

fn get_transaction(input: &mut &[u8]) -> Option<Transaction> {
    let get_origin = |input: &mut &[u8]| Some(Arc::new(Origin { name: get_text(input)?, commit: get_u64(input)? }));
    let (commit, id, commit_time_us) = (get_u64(input)?, get_u64(input)?, input.try_get_i64_le().ok()?);
    let (previous_end, flags) = (get_u64(input)?, input.try_get_u8().ok()?);
    Some(Transaction {
        commit,
        id,
        commit_time_us,
        previous_end,
        synthetic: flags & SYNTHETIC != 0,
        origin: get_list(input, get_origin)?.pop(),
        place: if flags & HAS_PLACE == 0 { None } else { Some(Arc::new(get_place(input)?)) },
    })
}

fn put_place(out: &mut Vec<u8>, place: &Place) {
    out.put_u64_le(place.serial);
    put_list(out, place.global_id.as_slice(), |out, id| put_bytes(out, id.as_bytes()));
    put_bytes(out, place.file.as_bytes());
    out.put_u64_le(place.offset);
    out.put_u32_le(place.server);
    put_list(out, place.session.as_slice(), |out, &session| out.put_u32_le(session));
}

fn get_place(input: &mut &[u8]) -> Option<Place> {
    Some(Place {
        serial: get_u64(input)?,
        global_id: get_list(input, get_text)?.pop(),
        file: get_text(input)?.into(),
        offset: get_u64(input)?,
        server: get_u32(input)?,
        session: get_list(input, get_u32)?.pop(),
    })
}

fn get_text(input: &mut &[u8]) -> Option<String> {
    String::from_utf8(get_bytes(input)?.to_vec()).ok()
}

fn get_change(input: &mut &[u8]) -> Option<Change> {
    let row = |id: u32| (id != NO_ROW).then_some(RowId(id));
    Some(Change {
        operation: *Operation::ALL.get(input.try_get_u8().ok()? as usize)?,
        table: get_u32(input)?,
        transaction: get_u32(input)?,
        offset: get_u64(input)?,
        index: get_u32(input)?,
        before: row(get_u32(input)?),
        after: row(get_u32(input)?),
    })
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u64_le(bytes.len() as u64);
    out.put_slice(bytes);
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    out.put_u32_le(items.len() as u32);
    items.iter().for_each(|item| put(out, item));
}

fn get_u32(input: &mut &[u8]) -> Option<u32> {
    input.try_get_u32_le().ok()
}

fn get_u64(input: &mut &[u8]) -> Option<u64> {
    input.try_get_u64_le().ok()
}

fn get_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(get_u64(input)?).ok()?;
    input.split_off(..length)
}

fn get_list<T>(input: &mut &[u8], get: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    let count = get_u32(input)?;
    (0..count).map(|_| get(input)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cell;

    fn sample() -> Batch {
        let mut batch = Batch::default();
        let origin = Some(Arc::new(Origin { name: "east".into(), commit: 4 }));
        let place = Place { serial: 9, global_id: Some("0-1-5".into()), session: Some(2), ..Place::default() };
        let transaction = Transaction { commit: 12, id: 7, origin, place: Some(place.into()), ..Default::default() };
        let transaction = batch.transaction_index(&transaction);
        let table = batch.table_index(&Arc::new(Table::messages()));
        let before = Some(batch.push_row([Cell::Value(b"a"), Cell::Null, Cell::Absent]));
        let after = batch.push_row([Cell::Value(b"b"), Cell::Absent, Cell::Value(b"")]);
        batch.set_fetched(after, 1, Cell::Value(b"large"));
        let operation = Operation::Update;
        batch.changes.push(Change { operation, table, transaction, offset: 3, index: 1, before, after: Some(after) });
        batch
    }

    #[test]
    fn a_copied_and_stored_event_comes_back_whole() {
        let (mut original, mut copy, mut bytes) = (sample(), Batch::default(), Vec::new());
        original.orders.push(Order { in_all: 5, in_table: 2 });
        copy.push_event(original.event(0));
        copy.write_to(&mut bytes);
        let read = Batch::read_from(&bytes).unwrap();

        assert_eq!((&read.tables, &read.transactions), (&original.tables, &original.transactions));
        let event = read.event(0);
        assert_eq!(event.order(), Some(original.orders[0]));
        assert_eq!(event.id(), "0000000000000009-0000000000000003-00000001");
        let (before, after) = (event.before().unwrap(), event.after().unwrap());
        assert_eq!([0, 1, 2].map(|c| before.cell(c)), [Cell::Value(b"a"), Cell::Null, Cell::Absent]);
        assert_eq!([0, 1, 2].map(|c| after.cell(c)), [Cell::Value(b"b"), Cell::Value(b"large"), Cell::Value(b"")]);
        assert_eq!(after.fetched_columns().collect::<Vec<_>>(), [1]);
    }

    #[test]
    fn what_no_encoder_could_take_is_refused() {
        let is_read = |table: Table, operation| {
            let (mut batch, mut bytes) = (sample(), Vec::new());
            (batch.tables[0], batch.changes[0].operation) = (table.into(), operation);
            batch.write_to(&mut bytes);
            Batch::read_from(&bytes).is_some()
        };
        assert!(is_read(Table::messages(), Operation::Message));
        assert!(!is_read(Table::messages(), Operation::Gap));
        assert!(!is_read(Table { kind: TableKind::Rows, ..Table::messages() }, Operation::Message));
        assert!(!is_read(Table { key: vec![2], ..Table::messages() }, Operation::Message));
        assert!(!is_read(Table { kind: TableKind::Statements, ..Table::messages() }, Operation::SchemaChange));
    }

    #[test]
    fn damaged_bytes_are_refused_or_readable() {
        let mut bytes = Vec::new();
        sample().write_to(&mut bytes);
        assert!((0..bytes.len()).all(|length| Batch::read_from(&bytes[..length]).is_none()));

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut damaged = bytes.clone();
            damaged[random.usize(..bytes.len())] = random.u8(..);
            if let Some(batch) = Batch::read_from(&damaged) {
                batch.events().for_each(|event| Batch::default().push_event(event));
            }
        }
    }
}
