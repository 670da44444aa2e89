//! A chunk's rows as they arrive.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OwnedMutexGuard;
use wakeline_actors::Fault;
use wakeline_actors::model::{Batch, Cell, RowId, Table};
use wakeline_actors::source::Rows;

use super::floor::end_view;
use super::seam::View;
use crate::source::mysql::session::Shared;
use crate::source::mysql::values::Decoder;
use crate::source::mysql::wire::{Error, Fields, Pooled, is_end};

pub struct ChunkRows {
    table: Arc<Table>,
    decoders: Arc<[Decoder]>,
    connection: Option<Pooled>,
    /// Gets the connection back at the end.
    view: Option<OwnedMutexGuard<View>>,
    zero_dates: metrics::Counter,
    /// The server may keep even the start of its answer back until it has found some rows.
    has_begun: bool,
}

impl ChunkRows {
    pub fn new(
        shared: &Shared,
        table: &Arc<Table>,
        decoders: &Arc<[Decoder]>,
        connection: Pooled,
        view: Option<OwnedMutexGuard<View>>,
    ) -> Box<Self> {
        let zero_dates = shared.zero_dates.clone();
        Box::new(Self {
            table: table.clone(),
            decoders: decoders.clone(),
            connection: Some(connection),
            view,
            zero_dates,
            has_begun: false,
        })
    }
}

#[async_trait]
impl Rows for ChunkRows {
    async fn next(&mut self, batch: &mut Batch, rows: &mut Vec<RowId>) -> Result<bool, Fault> {
        let Some(connection) = &mut self.connection else { return Ok(false) };
        if !std::mem::replace(&mut self.has_begun, true) {
            connection.skip_columns().await?;
        }
        while !batch.is_full() {
            let Some(packet) = connection.buffered()? else {
                connection.fill().await?;
                continue;
            };
            if is_end(packet) {
                connection.end_query();
                match &mut self.view {
                    Some(view) => view.connection = self.connection.take(),
                    None => end_view(connection).await?,
                }
                return Ok(false);
            }
            let mut fields = Fields(packet);
            rows.push(batch.begin_row());
            for (decoder, column) in self.decoders.iter().zip(&self.table.columns) {
                let Some(text) = fields.nullable().map_err(Error::from)? else {
                    batch.push_cell(Cell::Null);
                    continue;
                };
                let count = |has_value: &bool| {
                    if !has_value {
                        self.zero_dates.increment(1)
                    }
                };
                batch.write_cell(|out| decoder.read_selected(out, text).inspect(count)).map_err(|cause| {
                    Fault::definite(format!(
                        "column {:?} of {} {}. Mend the value in the table",
                        column.name, self.table.name, cause.0
                    ))
                })?;
            }
        }
        Ok(true)
    }
}
