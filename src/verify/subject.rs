//! One table in one sink: compares it, repairs it if asked to, and reports.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use wakeline_actors::Fault;
use wakeline_actors::format::Undeliverable;
use wakeline_actors::model::{Operation, Table, TableName};
use wakeline_actors::shaping::Shaping;
use wakeline_actors::source::Tables;
use wakeline_actors::status::shell_word;

use super::Run;
use super::compare::Comparison;
use super::expected::Expected;
use super::report::{KeyReport, Progress, Report, Verdict};
use super::target::Target;
use crate::admin::requests::{Await, Delivered};
use crate::config::SourceConfig;
use crate::sink::blocking;

const ATTEMPTS: u32 = 3;

pub struct Subject<'a> {
    pub run: &'a Run,
    pub source: &'a SourceConfig,
    pub tables: &'a Arc<dyn Tables>,
    /// Rows a second.
    pub rate: Option<u64>,
    pub sink: &'a Target,
    pub table: TableName,
    pub topic: String,
    pub progress: Arc<Progress>,
}

impl Subject<'_> {
    pub async fn verify(&self, report: &mut Report) -> Result<(), Fault> {
        let mut skipped = self.skipped();
        skipped.retain(|operation| *operation != Operation::Truncate);
        if let Some(operation) = skipped.first() {
            let why = format!("`skip_operations` lists {}, so the topic is not meant to equal it", operation.name());
            return Err(Fault::definite(why));
        } else if self.sink.is_outbox(&self.table) {
            return Err(Fault::definite("it is an outbox, whose rows are sent as messages"));
        }
        let mut comparison = self.compare_patiently().await?;
        self.describe(&comparison, report);
        // Each pass names only so many keys, so it goes on for as long as that helps.
        while self.run.options.repairs && comparison.findings.confirmed.total() > 0 {
            let (before, left) = (comparison.findings.confirmed.total(), self.repair(&mut comparison).await?);
            comparison = self.compare_patiently().await?;
            let after = comparison.findings.confirmed.total();
            report.repaired += before.saturating_sub(after);
            self.describe(&comparison, report);
            report.notes.extend(left.filter(|_| after > 0));
            if after >= before {
                break;
            }
        }
        Ok(())
    }

    async fn compare_patiently(&self) -> Result<Comparison, Fault> {
        for _ in 1..ATTEMPTS {
            match self.compare().await {
                Err(fault) if fault.is_transient() => self.progress.enter(format!("starting again: {fault}")),
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        self.compare().await
    }

    fn describe(&self, comparison: &Comparison, report: &mut Report) {
        let Comparison { expected, findings, is_cut, obstacle, .. } = comparison;
        [report.missing, report.extra, report.differing] = findings.confirmed.counts;
        (report.rows, report.records) = (comparison.rows, comparison.records);
        (report.undecided, report.unsent, report.partial) =
            (findings.undecided.total(), findings.excused, findings.partial);
        report.verdict = match (findings.confirmed.total(), report.undecided + report.unsent) {
            (0, 0) => Verdict::Equal,
            (0, _) => Verdict::Unverified,
            _ => Verdict::Different,
        };

        let names: Vec<_> = expected.view.columns.iter().map(|column| &*column.name).collect();
        let hides = |name| self.source.shapes.as_ref().is_some_and(|shapes| shapes.hides(&self.table, name));
        let is_disguised = expected.view.key_names().any(hides);
        let tallies = [(&findings.confirmed, false), (&findings.undecided, true)];
        let mut listed: Vec<_> =
            tallies.iter().flat_map(|(tally, is_open)| tally.examples.iter().map(move |it| (it, *is_open))).collect();
        // By length first, which puts integers in their order.
        listed.sort_by_key(|(it, is_open)| (*is_open, it.key.len(), &it.key));
        let listed = listed.into_iter().take(self.run.options.max_keys);
        report.keys = listed.map(|(it, is_open)| KeyReport::new(it, !is_open, &names, is_disguised)).collect();

        let (source, table, sink) = (&self.source.name, shell_word(&self.table.to_string()), &self.sink.spec.name);
        let remedy = format!("To send all rows: wakeline snapshot {source} {table} --sink {sink}");
        let cause = if *is_cut { "retention has cut the topic" } else { "the source has snapshot = \"never\"" };
        let notes = [
            (report.undecided, ["key does", "keys do"], format!("not match yet, but {obstacle}")),
            (report.unsent, ["row has", "rows have"], format!("no record, and {cause}. {remedy}")),
            (
                report.partial,
                ["row was", "rows were"],
                "compared in part: a record lacks a column, or predates its type".into(),
            ),
        ];
        let notes = notes.into_iter().filter(|(count, ..)| *count > 0);
        report.notes =
            notes.map(|(count, subject, note)| format!("{count} {} {note}", subject[usize::from(count > 1)])).collect();
    }

    pub fn skipped(&self) -> Vec<Operation> {
        let of_table = self.source.shapes.as_ref().map_or(&[][..], |shapes| shapes.skips(&self.table));
        [&self.source.skip_operations, of_table].concat()
    }

    pub fn expect(&self, table: &Arc<Table>) -> Result<Expected, Fault> {
        let view = self.source.shapes.as_ref().map_or_else(|| Ok(Table::clone(table)), |shapes| shapes.view(table));
        let view = view.map_err(|Undeliverable(cause)| Fault::definite(cause))?;
        if view.key.is_empty() {
            return Err(Fault::definite(
                "it has no key to fold its records by. Give it one, or choose one in `table_keys`",
            ));
        }
        Expected::new(&self.sink.spec, self.sink.dialect, table.clone(), view)
    }

    /// Until the topic has all that is committed now. Without the service, it knows and waits for nothing.
    pub async fn await_delivery(&self) -> Result<Delivered, Fault> {
        if self.run.service_is_away.is_some() {
            return Ok(Delivered::default());
        }
        self.progress.enter("waiting for the service to catch up");
        let (table, sink) = (self.table.to_string(), self.sink.spec.name.clone());
        let request = Await { table, sink, seconds: Some(self.run.options.patience.as_secs()) };
        serde_json::from_value(self.command("await", &request).await?)
            .map_err(|_| Fault::definite("the service is of another version"))
    }

    pub async fn command(&self, name: &str, request: &impl Serialize) -> Result<serde_json::Value, Fault> {
        let (post, path) = (self.run.post.clone(), format!("/sources/{}/{name}", self.source.name));
        let body = serde_json::json!(request);
        blocking(move || post(&path, &body)).await
    }
}
