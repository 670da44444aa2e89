//! Makes records of an event's key and value, whichever converter wrote those.

use std::sync::Arc;

use wakeline_actors::format::{Records, Span, Undeliverable};
use wakeline_actors::model::{Event, Table, TableKind};

use super::flat::FlatWriter;
use super::headers::Headers;
use super::{Options, SourceInfo};
use crate::format::rows;

pub struct Ending {
    pub flat: Option<FlatWriter>,
    headers: Headers,
    tombstones: bool,
}

impl Ending {
    pub fn new(table: &Arc<Table>, options: &Options, origin: &SourceInfo) -> Self {
        let flat = options.flat.as_ref().filter(|_| table.kind == TableKind::Rows);
        let flat = flat.map(|flat| FlatWriter::new(flat, table, origin, options.tombstones));
        Self { flat, headers: Headers::new(table, options), tombstones: options.tombstones }
    }

    #[inline]
    pub fn has_value(&self, event: Event) -> Result<bool, Undeliverable> {
        self.flat.as_ref().map_or(Ok(true), |flat| flat.has_value(event))
    }

    #[inline]
    pub fn push_records(
        &mut self,
        out: &mut Records,
        event: Event,
        key: Option<Span>,
        value: Option<Span>,
    ) -> Result<(), Undeliverable> {
        let first_header = out.headers.len();
        self.headers.push(out, event)?;
        if let Some(flat) = &self.flat {
            flat.push_records(out, event, key, value, first_header);
        } else if let Some(value) = value {
            rows::push_records(out, event.operation(), key, value, first_header, self.tombstones);
        }
        Ok(())
    }
}
