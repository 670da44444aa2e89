//! `wakeline verify`: compares Kafka topics with their tables. `compare` says why it raises no false alarm.

mod compare;
mod consumer;
mod expected;
mod fold;
mod keys;
mod record;
mod repair;
mod report;
mod spill;
mod subject;
mod target;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use wakeline_actors::Fault;
use wakeline_actors::model::TableName;

pub use report::{Progress, Report, Verdict};

use self::subject::Subject;
use self::target::Target;
use crate::config::{Config, SinkConfig, SourceConfig};
use crate::pattern::Pattern;
use crate::source::Readable;

pub struct Options {
    /// All, if it is empty.
    pub tables: Vec<Pattern>,
    pub repairs: bool,
    pub may_truncate: bool,
    pub max_keys: usize,
    pub patience: Duration,
    pub temp_dir: Arc<Path>,
}

impl Options {
    pub fn check_temp_dir(&self) -> Result<(), Fault> {
        spill::nameless_file(&self.temp_dir).map(drop).map_err(|error| spill::unusable(&self.temp_dir, error))
    }

    fn selects(&self, table: &TableName) -> bool {
        self.tables.is_empty() || self.tables.iter().any(|pattern| names(pattern, table))
    }
}

/// By its full name or its bare one.
pub fn names(pattern: &Pattern, table: &TableName) -> bool {
    pattern.matches(&table.to_string()) || pattern.matches(&table.name)
}

/// Posts to a path of the admin API, and blocks until it answers.
pub type Post = Arc<dyn Fn(&str, &serde_json::Value) -> Result<serde_json::Value, Fault> + Send + Sync>;

pub struct Run {
    pub options: Options,
    pub post: Post,
    /// Why the service cannot be asked, if it cannot.
    pub service_is_away: Option<String>,
    pub under_way: Mutex<Vec<Arc<Progress>>>,
}

/// Opens a source's tables. The error says why none of them can be verified.
pub async fn open(source: &SourceConfig) -> Result<Readable, String> {
    let readable = source.upstream.read_tables().await.map_err(|fault| fault.message)?;
    readable.ok_or_else(|| format!("the source {} has no tables to read", source.name))
}

impl Run {
    /// Tells `done` of each table as it is finished, or of the sink as a whole if none can be verified.
    pub async fn verify(
        &self,
        config: &Config,
        (source, readable): (&SourceConfig, &Result<Readable, String>),
        sink: &SinkConfig,
        done: &mut impl FnMut(Report),
    ) {
        let blank = || Report { source: source.name.clone(), sink: sink.name.clone(), ..Report::default() };
        let target = Target::new(config, source, sink);
        let (target, Readable { tables, wanted }) = match (&target, readable) {
            (Err(why), _) | (_, Err(why)) => return done(Report { notes: vec![why.clone()], ..blank() }),
            (Ok(target), Ok(readable)) => (target, readable),
        };
        let mut by_topic = HashMap::<String, Vec<&TableName>>::new();
        for (table, _) in wanted.iter().filter(|(table, refusal)| refusal.is_none() && !target.is_outbox(table)) {
            by_topic.entry((target.spec.topic)(table)).or_default().push(table);
        }
        let rate = source.tuning(config).snapshot_rate;
        let one = async |(table, refusal): &(TableName, Option<String>)| {
            let topic = (target.spec.topic)(table);
            let mut report = Report { table: Some(table.to_string()), topic: Some(topic.clone()), ..blank() };
            let sharer = by_topic.get(&topic).into_iter().flatten().find(|other| **other != table);
            let shared =
                sharer.map(|other| format!("it shares its topic with {other}, so their keys cannot be told apart"));
            if let Some(why) = refusal.as_ref().map(|why| format!("it is not captured: {why}")).or(shared) {
                return Report { notes: vec![why], ..report };
            }
            let progress = Arc::new(Progress { subject: report.subject(), ..Progress::default() });
            self.under_way.lock().push(progress.clone());
            let subject =
                Subject { run: self, source, tables, rate, sink: target, table: table.clone(), topic, progress };
            if let Err(fault) = subject.verify(&mut report).await {
                report.notes.push(fault.message);
            }
            self.under_way.lock().retain(|other| !Arc::ptr_eq(other, &subject.progress));
            report
        };
        // Mostly so that small tables wait for the service together.
        let at_once = if rate.is_some() { 1 } else { source.spec(config).snapshot_threads };
        let chosen = wanted.iter().filter(|(table, _)| self.options.selects(table));
        let mut reports = futures_util::stream::iter(chosen).map(&one).buffer_unordered(at_once);
        while let Some(report) = reports.next().await {
            done(report);
        }
    }
}
