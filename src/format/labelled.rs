//! Tells a sink which event each record is of, whatever the format. The label is in its last two headers.

use std::sync::Arc;

use wakeline_actors::format::{Encoder, Format, Header, Record, Records, Span, Undeliverable};
use wakeline_actors::model::{Event, Operation, Table};

/// Appends whatever else the sink must know of an event.
pub type Address = Box<dyn Fn(&mut Vec<u8>, Event)>;

type Addresses = Box<dyn Fn(&Table) -> Option<Address> + Send + Sync>;

pub struct Labelled {
    format: Box<dyn Format>,
    address: Addresses,
}

impl Labelled {
    pub fn new(format: Box<dyn Format>, address: impl Fn(&Table) -> Option<Address> + Send + Sync + 'static) -> Self {
        Self { format, address: Box::new(address) }
    }

    pub fn with_ids(format: Box<dyn Format>) -> Box<dyn Format> {
        Box::new(Self::new(format, |_| None))
    }
}

pub struct Label<'a> {
    /// The same span for all records of one event.
    pub id: &'a Span,
    pub address: &'a Span,
    /// The format's own.
    pub headers: &'a [Header],
}

impl<'a> Label<'a> {
    #[inline]
    pub fn of(records: &'a Records, record: &Record) -> Self {
        match &records.headers[record.headers.clone()] {
            [headers @ .., id, address] => Self { id: &id.value, address: &address.value, headers },
            _ => unreachable!("this sink's format is labelled"),
        }
    }
}

impl Format for Labelled {
    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder> {
        Box::new(Labeller { encoder: self.format.encoder(table, ids), address: (self.address)(table) })
    }

    /// Keys never leave through these sinks.
    fn key_signature(&self, _table: &Table) -> String {
        String::new()
    }

    fn marks_transactions(&self) -> bool {
        self.format.marks_transactions()
    }
}

struct Labeller {
    encoder: Box<dyn Encoder>,
    address: Option<Address>,
}

impl Encoder for Labeller {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let (first_record, first_header) = (out.records.len(), out.headers.len());
        self.encoder.encode(event, out)?;
        let start = out.bytes.len();
        event.write_id(&mut out.bytes);
        if event.operation() == Operation::Relation {
            // It stands at the position of the change that it precedes.
            out.bytes.extend_from_slice(b"-r");
        }
        let middle = out.bytes.len();
        if let Some(write) = &self.address {
            write(&mut out.bytes, event);
        }
        let spans = [start..middle, middle..out.bytes.len()];
        out.headers.extend(spans.map(|value| Header { name: "", value, is_json: false }));
        let headers = first_header..out.headers.len();
        out.records[first_record..].iter_mut().for_each(|record| record.headers = headers.clone());
        Ok(())
    }
}
