//! The Feldera sink: one array a request, which Feldera takes whole or not at all.
//!
//! Feldera applies a repeated request again. That is harmless only in a table with a primary key, and only in order, so
//! other tables are refused. A pipeline forgets its tables when it restarts, and then no longer knows its old tokens:
//! the first token that completed is kept as the witness of that.

mod api;
mod program;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use wakeline_actors::format::{Encoder, Format, Records, Undeliverable};
use wakeline_actors::model::{Cell, Event, Table, TableKind, TableName};
use wakeline_actors::sink::Sink;
use wakeline_actors::{Fault, Witness};

use self::api::Api;
use self::program::Program;
use super::http::Server;
use super::http::courier::{Batch, Completion, Courier, Endpoint, Setback};
use super::{Downstream, Namer, blocking};
use crate::check::{Finding, Severity, TableKey};
use crate::format::labelled::Labelled;
use crate::format::layout::{Layout, Silent};
use crate::format::topic::Topics;

#[derive(Clone)]
pub struct Settings {
    pub server: Server,
    pub pipeline: String,
    pub api_key: Option<String>,
    /// By `schema.table`.
    pub table_names: BTreeMap<String, String>,
    /// In Feldera's names.
    pub only_tables: Option<Vec<String>>,
}

impl Settings {
    /// Its name in Feldera.
    fn table_name(&self, table: &TableName) -> String {
        self.table_names.get(&table.to_string()).cloned().unwrap_or_else(|| format!("{}_{}", table.schema, table.name))
    }
}

struct Pipeline {
    settings: Settings,
    api: Api,
    /// Read anew after every failure and retry.
    program: Mutex<Arc<Program>>,
    /// The source's table that each of Feldera's is fed from.
    feeders: Mutex<HashMap<String, TableName>>,
    witness: Mutex<Option<Witness>>,
    /// Nothing has failed since the witness last stood.
    is_continuous: AtomicBool,
}

#[async_trait(?Send)]
impl Downstream for Settings {
    /// The format is made to hold the tables that the pipeline cannot safely take.
    fn sink(&self, format: Box<dyn Format>, _rows: Option<Layout>) -> (Box<dyn Sink>, Box<dyn Format>) {
        let pipeline = Arc::new(Pipeline::new(self.clone()));
        (Box::new(Courier::new(pipeline.clone())), Box::new(Vetted { format: Labelled::with_ids(format), pipeline }))
    }

    async fn check(&self, tables: &[TableKey]) -> Result<Vec<Finding>, Fault> {
        let (settings, tables) = (self.clone(), tables.to_vec());
        blocking(move || check(settings, tables)).await
    }

    fn namer(&self, _topics: Topics) -> Namer {
        let settings = self.clone();
        Box::new(move |table| settings.table_name(table))
    }

    fn takes(&self, table: &TableName) -> bool {
        self.only_tables.as_ref().is_none_or(|only| only.contains(&self.table_name(table)))
    }
}

/// Sends nothing, and blocks.
fn check(settings: Settings, mut tables: Vec<TableKey>) -> Result<Vec<Finding>, Fault> {
    let pipeline = Pipeline::new(settings);
    pipeline.open()?;
    let (name, program) = (&pipeline.api.name, pipeline.program.lock().clone());
    let mut findings = vec![match pipeline.api.is_running() {
        Ok(()) => Severity::Ok.finding(format!("{name} can be used")),
        Err(fault) => Severity::Warning.finding(fault.message),
    }];
    if !program.is_known() {
        findings
            .push(Severity::Warning.finding(format!("{name} does not show its tables, so their keys are not checked")));
    }
    tables.retain(|table| pipeline.settings.takes(&table.name));
    let objection = |table: &TableKey| Some(format!("{}: {}", table.name, pipeline.vet(&program, table).err()?));
    findings.extend(tables.iter().filter_map(objection).map(|text| Severity::Error.finding(text)));
    Ok(findings)
}

impl Pipeline {
    fn new(settings: Settings) -> Self {
        Self {
            api: Api::new(&settings),
            settings,
            program: Mutex::default(),
            feeders: Mutex::default(),
            witness: Mutex::default(),
            is_continuous: AtomicBool::new(false),
        }
    }

    fn vet(&self, program: &Program, table: &TableKey) -> Result<(), String> {
        let name = self.settings.table_name(&table.name);
        program.vet(&name, table)?;
        let mut feeders = self.feeders.lock();
        let feeder = feeders.entry(program.address(&name)).or_insert_with(|| table.name.clone());
        self.refuses_sharing(feeder, &table.name).map_or(Ok(()), Err)
    }

    fn witness(&self) -> Result<Option<String>, Fault> {
        self.witness.lock().as_ref().map_or(Ok(None), Witness::get)
    }

    /// Fails with a gap if the pipeline has lost what it was sent. False if it was sent nothing yet.
    fn verify(&self) -> Result<bool, Fault> {
        let Some(token) = self.witness()? else { return Ok(false) };
        let outcome = self.api.completion(&token);
        self.is_continuous.store(outcome.as_ref().is_ok_and(|it| *it != Completion::Lost), Relaxed);
        match outcome? {
            Completion::Lost => Err(Fault::gap(format!("{} has restarted, and lost what it was sent", self.api.name))),
            _ => Ok(true),
        }
    }
}

impl Endpoint for Pipeline {
    const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

    fn takes_one_table(&self) -> bool {
        true
    }

    fn refuses_sharing(&self, owner: &TableName, table: &TableName) -> Option<String> {
        let is_mapped = |table: &TableName| self.settings.table_names.contains_key(&table.to_string());
        (owner != table && self.settings.takes(table) && !(is_mapped(owner) && is_mapped(table))).then(|| {
            let name = self.settings.table_name(table);
            format!("it would share the Feldera table {name} with {owner}. Give it its own in `table_names`")
        })
    }

    fn probe(&self) -> Result<(), Fault> {
        if self.verify()? { Ok(()) } else { self.api.is_running() }
    }

    fn open(&self) -> Result<(), Fault> {
        *self.program.lock() = Arc::new(self.api.program()?);
        Ok(())
    }

    fn keep_witness(&self, witness: Witness) {
        *self.witness.lock() = Some(witness);
        self.is_continuous.store(false, Relaxed);
    }

    fn post(&self, batch: &Batch) -> Result<Option<String>, Setback> {
        if !self.is_continuous.load(Relaxed) {
            // Only a probe may report the gap, or it would be settled twice.
            self.verify().map_err(|fault| Fault::transient(fault.message))?;
            // A pipeline is mostly restarted to change its SQL.
            let program = self.api.program()?;
            if program != **self.program.lock() {
                return Err(Setback::Outdated(Fault::transient(format!(
                    "the tables of {} have changed",
                    self.api.name
                ))));
            }
        }
        let table = self.program.lock().address(batch.events[0].topic);
        self.api.ingest(&table, batch.body).map(Some).inspect_err(|_| self.is_continuous.store(false, Relaxed))
    }

    fn completion(&self, token: &str) -> Result<Completion, Setback> {
        let completion = self.api.completion(token)?;
        if completion == Completion::Lost {
            self.is_continuous.store(false, Relaxed);
        } else if completion == Completion::Done && self.witness()?.is_none() {
            self.witness.lock().iter().try_for_each(|witness| witness.set(token))?;
        }
        Ok(completion)
    }
}

struct Vetted {
    format: Box<dyn Format>,
    pipeline: Arc<Pipeline>,
}

impl Format for Vetted {
    fn encoder(&self, table: &Arc<Table>, ids: &[u32]) -> Box<dyn Encoder> {
        if table.kind != TableKind::Rows {
            return Box::new(Silent);
        }
        if !self.pipeline.settings.takes(&table.name) {
            tracing::warn!(
                "{} is not in `only_tables`, so Feldera does not get it",
                self.pipeline.settings.table_name(&table.name)
            );
            return Box::new(Silent);
        }
        let (encoder, pipeline) = (self.format.encoder(table, ids), self.pipeline.clone());
        Box::new(VettedEncoder { encoder, pipeline, key: TableKey::of(table), approved_by: None, scales: Vec::new() })
    }

    fn key_signature(&self, table: &Table) -> String {
        self.format.key_signature(table)
    }
}

struct VettedEncoder {
    encoder: Box<dyn Encoder>,
    pipeline: Arc<Pipeline>,
    key: TableKey,
    approved_by: Option<Arc<Program>>,
    scales: Vec<(usize, i16)>,
}

impl Encoder for VettedEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let program = self.pipeline.program.lock();
        if !self.approved_by.as_ref().is_some_and(|approver| Arc::ptr_eq(approver, &program)) {
            self.pipeline.vet(&program, &self.key).map_err(Undeliverable)?;
            self.scales = program.narrower_scales(&self.pipeline.settings.table_name(&self.key.name), event.table());
            self.approved_by = Some(program.clone());
        }
        drop(program);
        for &(column, scale) in &self.scales {
            if let Some(Cell::Value(text)) = event.after().map(|row| row.cell(column))
                && program::exceeds(text, scale)
            {
                return Err(Undeliverable(format!(
                    "Feldera would cut its column {} to {scale} decimal places. Declare that with a larger scale",
                    event.table().columns[column].name
                )));
            }
        }
        self.encoder.encode(event, out)
    }
}
