//! What must happen before a sink gets the first row of a table's version: the verdict, the ids of its wire schemas,
//! and its `SCHEMA_CHANGE`. The Publisher sends that event itself, and waits for it, so no row can overtake it.
//!
//! The sink's standing is stored last. After a crash the steps are taken again, and the event keeps its id.

use std::sync::Arc;

use serde_json::json;

use crate::Fault;
use crate::chain::Chain;
use crate::format::{Records, Undeliverable};
use crate::model::{Batch, Cell, Operation, Table, TableKind, now_us};
use crate::recovery::SnapshotRequest;
use crate::registry::{self, Admission, OnIncompatible, Request, Step};
use crate::runtime::Answer;
use crate::sink::Receipt;
use crate::source::Selection;
use crate::status::HoldKind;
use crate::supervisor::backoff;

pub(crate) enum Prepared {
    /// The table as it is to be encoded, and its wire schemas' ids.
    Ready(Arc<Table>, Vec<u32>),
    Held(HoldKind, String),
}

/// Tries until the sink and its registry have answered. With `relaxed`, no column but the key's is required.
pub(super) async fn prepare(chain: &Chain, sink: usize, table: &Arc<Table>, relaxed: bool) -> Result<Prepared, Fault> {
    let (subject, mut failures) = (format!("preparing {} for sink {}", table.name, chain.spec.sinks[sink].name), 0);
    let prepared = loop {
        let mut preparation = Preparation { chain, sink, is_in_transaction: false };
        match preparation.attempt(table, relaxed).await {
            Ok(prepared) => break prepared,
            Err(fault) if preparation.is_in_transaction => return Err(chain.broken_transaction(sink, &fault)),
            Err(fault) => chain.sink_problem(sink, &subject, fault),
        }
        failures += 1;
        tokio::time::sleep(backoff(failures.min(3))).await;
    };
    chain.live.problem(&subject, None);
    Ok(prepared)
}

struct Preparation<'a> {
    chain: &'a Chain,
    sink: usize,
    /// An exactly-once sink has been sent something, which another attempt would repeat.
    is_in_transaction: bool,
}

impl Preparation<'_> {
    async fn attempt(&mut self, table: &Arc<Table>, relaxed: bool) -> Result<Prepared, Fault> {
        let (sink, asked) = (self.sink, table.clone());
        let spec = &self.chain.spec.sinks[sink];
        if let Some(cause) = self.chain.claim_topic(sink, &(spec.topic)(&table.name), &table.name) {
            return Ok(Prepared::Held(HoldKind::Topic, cause));
        }
        let Admission { mut table, unannounced, objection, needs_snapshot, standing } = match table.kind {
            TableKind::Rows => self.ask(|reply| Request::Admit { sink, table: asked, reply }).await?,
            _ => Admission::plain(asked),
        };
        if !matches!(objection, Some((HoldKind::Columns, _))) {
            self.chain.lasting.cleared.add(&table);
        }
        if relaxed {
            let key = registry::key_of(&self.chain.spec.view(&table));
            let columns = Arc::make_mut(&mut table).columns.iter_mut();
            columns.for_each(|column| column.nullable |= !key.iter().any(|keyed| keyed.name == column.name));
        }
        let prepared = match objection {
            Some((kind, cause)) => Prepared::Held(kind, cause),
            None => match self.wire_ids(&table).await? {
                Ok(ids) => Prepared::Ready(table.clone(), ids),
                // It is announced once the registry has taken it.
                Err(Undeliverable(refusal)) => return Ok(Prepared::Held(HoldKind::Registry, refusal)),
            },
        };
        for step in &unannounced {
            self.announce(step).await?;
        }
        if needs_snapshot {
            self.replace_rows(&table).await?;
        }
        if let Some(standing) = standing {
            let (table, is_provisional) = (table.name.clone(), self.is_in_transaction);
            self.ask(|reply| Request::Record { sink, table, standing, is_provisional, reply }).await?;
        }
        Ok(prepared)
    }

    async fn ask<T>(&self, request: impl FnOnce(Answer<T>) -> Request) -> Result<T, Fault> {
        self.chain.shared.ask_registry(&self.chain.spec, request).await
    }

    async fn wire_ids(&self, table: &Table) -> Result<Result<Vec<u32>, Undeliverable>, Fault> {
        let (spec, mut ids) = (&self.chain.spec.sinks[self.sink], Vec::new());
        for schema in spec.format.wire_schemas(table, &(spec.topic)(&table.name)) {
            let registrar = spec.registrar.as_ref().expect("a format with wire schemas comes with a registrar");
            let cache = async |id| match registrar.cache_name() {
                Some(registry) => {
                    self.ask(|reply| Request::WireId { registry, schema: schema.clone(), id, reply }).await
                }
                None => Ok(None),
            };
            if let Some(id) = cache(None).await? {
                ids.push(id);
                continue;
            }
            match registrar.register(&schema).await? {
                Ok(id) => ids.push(cache(Some(id)).await?.unwrap_or(id)),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        Ok(Ok(ids))
    }

    async fn announce(&mut self, step: &Step) -> Result<(), Fault> {
        let (source, sink, stream) =
            (&self.chain.spec.name, &self.chain.spec.sinks[self.sink], Arc::new(Table::schema_changes()));
        let undeliverable =
            |Undeliverable(cause)| Fault::definite(format!("its SCHEMA_CHANGE cannot be sent: {cause}"));
        let ids = self.wire_ids(&stream).await?.map_err(undeliverable)?;
        let (topic, batch) = ((sink.topic)(&stream.name), schema_change(source, &stream, step));
        let mut outlet = self.chain.sinks[self.sink].connection.open(sink.sink.has_topics().then_some(&topic)).await?;
        let mut records = Records { topics: vec![(0, topic.into())], now_us: now_us(), ..Records::default() };
        sink.format.encoder(&stream, &ids).encode(batch.event(0), &mut records).map_err(undeliverable)?;
        let (receipt, outcome) = Receipt::awaited();
        self.is_in_transaction = sink.is_exactly_once();
        outlet.send(records, receipt);
        outcome.await?;
        let labels = [
            ("source", source.clone()),
            ("sink", sink.name.clone()),
            ("compatible", step.verdict.compatible.to_string()),
        ];
        metrics::counter!("wakeline_schema_changes_total", &labels).increment(1);
        Ok(())
    }

    /// Voids the rows under their old keys, and sends them again under the new ones.
    async fn replace_rows(&self, table: &Table) -> Result<(), Fault> {
        let selections = vec![Selection::whole(&table.name)];
        self.chain.snapshot(SnapshotRequest { selections, sinks: vec![self.sink], truncate: true }).await
    }
}

fn schema_change(source: &str, stream: &Arc<Table>, step: &Step) -> Batch {
    let (Step { version, verdict }, table) = (step, &step.version.table);
    let action = match verdict.on_incompatible {
        _ if verdict.compatible => "continue",
        _ if step.is_accepted() => "accepted",
        OnIncompatible::Hold => "hold",
        OnIncompatible::Announce => "announce",
        OnIncompatible::Halt => "halt",
    };
    let is_altered = !verdict.may_have_altered.is_empty();
    let texts = [
        Some(table.name.to_string()),
        Some(source.to_owned()),
        Some(format!("{}:v{}", table.name, table.version - 1)),
        Some(format!("{}:v{}", table.name, table.version)),
        Some(json!(verdict.changes).to_string()),
        Some(if verdict.compatible { "compatible" } else { "incompatible" }.to_owned()),
        Some(action.to_owned()),
        Some(if is_altered { "t" } else { "f" }.to_owned()),
        is_altered.then(|| crate::status::stale_rows_note(source, &table.name, &verdict.may_have_altered)),
        version.statement.clone(),
    ];
    let mut batch = Batch::default();
    let row =
        batch.push_row(texts.iter().map(|text| text.as_ref().map_or(Cell::Null, |text| Cell::Value(text.as_bytes()))));
    batch.push_synthetic(stream, Operation::SchemaChange, version.since.commit, version.id, [Some(row)]);
    batch.transactions[0].commit_time_us = version.time_us;
    batch
}
