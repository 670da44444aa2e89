//! A `[sinks.NAME]` section, and what the engine is given for it.

mod formats;
mod http;
mod kafka;
mod nats;
#[cfg(test)]
mod tests;
mod transforms;

use std::collections::BTreeMap;
use std::path::Path;

use toml::Spanned;
use wakeline_actors::model::{Operation, Table, TableName};
use wakeline_actors::{Extras, SinkSpec, SinkTuning};

pub use self::formats::FormatConfig;
use super::keys::sink::{self as keys, Delivery, Encoding, SinkKind};
use super::parse::Mistake;
use super::{SourceConfig, TOPIC_RULE, check_name, value};
use crate::check::{Finding, TableKey};
use crate::format::layout::Layout;
use crate::format::topic::{self, Topics};
use crate::shaping::Shaped;
use crate::sink::{self, Downstream};
use crate::wording::list;

/// What decides which of the shared keys a kind of sink takes.
struct Abilities {
    has_url: bool,
    /// Its records go to topics that keys and rows can choose.
    has_topics: bool,
    /// It puts each value into JSON of its own.
    needs_json: bool,
    /// It can be exactly-once.
    commits: bool,
}

impl SinkKind {
    fn abilities(self) -> Abilities {
        match self {
            Self::Kafka => Abilities { has_url: false, has_topics: true, needs_json: false, commits: true },
            Self::Nats => Abilities { has_url: true, has_topics: false, needs_json: false, commits: false },
            Self::Feldera | Self::Http => {
                Abilities { has_url: true, has_topics: false, needs_json: true, commits: false }
            }
            Self::File => Abilities { has_url: false, has_topics: true, needs_json: true, commits: true },
            Self::Stdout => Abilities { has_url: false, has_topics: false, needs_json: false, commits: false },
        }
    }
}

pub enum Destination {
    Kafka(sink::kafka::Settings),
    Nats(sink::nats::Settings),
    Feldera(sink::feldera::Settings),
    Http(sink::http::Settings),
    File(sink::file::Settings),
    Stdout,
}

impl Destination {
    fn downstream(&self) -> &dyn Downstream {
        match self {
            Self::Kafka(settings) => settings,
            Self::Nats(settings) => settings,
            Self::Feldera(settings) => settings,
            Self::Http(settings) => settings,
            Self::File(settings) => settings,
            Self::Stdout => &sink::stdout::Stdout,
        }
    }
}

pub struct SinkConfig {
    pub name: String,
    pub destination: Destination,
    pub is_avro: bool,
    /// Its reader has no rows from an earlier run.
    pub starts_empty: bool,
    pub(super) tuning: SinkTuning,
    pub(super) topics: Topics,
    extras: Extras,
    pub format: FormatConfig,
}

impl SinkConfig {
    /// What `check` says of it, and of the source's tables in it.
    pub async fn check(&self, tables: &[Table]) -> Vec<Finding> {
        let downstream = self.destination.downstream();
        // An outbox's records have keys of their own.
        let outbox = self.format.debezium().and_then(|options| options.outbox.as_ref());
        let tables = tables.iter().filter(|table| outbox.is_none_or(|outbox| !outbox.takes(table)));
        let tables: Vec<_> = tables.map(TableKey::of).collect();
        let mut findings = downstream.check(&tables).await.unwrap_or_else(Finding::failed);
        findings.extend(self.format.check(tables.iter().filter(|table| downstream.takes(&table.name))));
        findings
    }

    /// Only an exactly-once Kafka sink has one.
    pub fn state_topic(&self) -> Option<&str> {
        let Destination::Kafka(settings) = &self.destination else { return None };
        settings.exactly_once.as_ref().map(|transactional| &*transactional.state_topic)
    }

    /// Whether a truncate of the table would hold it.
    pub fn refuses_truncate(&self, table: &TableName) -> bool {
        matches!(self.format, FormatConfig::Feldera(_)) && self.destination.downstream().takes(table)
    }

    pub fn spec(&self, source: &SourceConfig) -> SinkSpec {
        let by_table = source.shapes.iter().flat_map(|shapes| shapes.skipped.iter()).flat_map(|(_, skipped)| skipped);
        let skips_half =
            source.skip_operations.iter().chain(by_table).any(|it| matches!(it, Operation::Insert | Operation::Delete));
        let downstream = self.destination.downstream();
        let layout = Layout {
            writes_keys: downstream.has_keys(),
            joins_key_changes: !downstream.has_partitions() && !skips_half,
        };
        let (sink, format) =
            downstream.sink(self.format.build(self, source, layout), self.format.writes_rows().then_some(layout));
        let topic = downstream.namer(self.topics.clone());
        let format = match source.shapes.clone() {
            Some(shapes) => Box::new(Shaped { format, shapes }),
            None => format,
        };
        SinkSpec { name: self.name.clone(), sink, format, registrar: None, topic, extras: self.extras }
    }
}

/// Gives each source its sinks.
pub fn attach(
    sections: &BTreeMap<Spanned<String>, keys::Sink>,
    sources: &mut [SourceConfig],
    base: &Path,
) -> Result<(), Mistake> {
    let names = list(sources.iter().map(|source| &source.name));
    for (name, section) in sections {
        check_name(name)?;
        let index = match &section.source {
            None if sources.len() == 1 => 0,
            None => return Err(Mistake::at(name, format!("this sink needs `source`, one of {names}"))),
            Some(wanted) => {
                let index = sources.iter().position(|source| source.name == *wanted.get_ref());
                index.ok_or_else(|| Mistake::at(wanted, format!("there is no such source; the sources are {names}")))?
            }
        };
        let sink = resolve(name, section, &sources[index], base)?;
        if let Some(other) = sources.iter().flat_map(|source| &source.sinks).find(|other| collide(other, &sink)) {
            let remedy = if section.r#type.0 == SinkKind::File {
                "path"
            } else if shares_state_topic(other, &sink) {
                "state_topic"
            } else {
                "topic_prefix"
            };
            return Err(Mistake::at(
                name,
                format!("this sink would write over {}. Give it its own `{remedy}`", other.name),
            ));
        }
        sources[index].sinks.push(sink);
    }
    match sources.iter().find(|source| source.sinks.is_empty()) {
        Some(source) => Err(Mistake::anywhere(format!(
            "the source {} has no sink. Add a [sinks.NAME] section; type = \"stdout\" is the simplest",
            source.name
        ))),
        None => Ok(()),
    }
}

fn shares_state_topic(a: &SinkConfig, b: &SinkConfig) -> bool {
    a.state_topic().is_some() && a.state_topic() == b.state_topic()
}

fn collide(a: &SinkConfig, b: &SinkConfig) -> bool {
    match (&a.destination, &b.destination) {
        (Destination::File(file), Destination::File(other)) => file.path == other.path,
        (Destination::Kafka(kafka), Destination::Kafka(other)) => {
            kafka.brokers == other.brokers && (a.topics.prefix == b.topics.prefix || shares_state_topic(a, b))
        }
        (Destination::Nats(nats), Destination::Nats(other)) => {
            nats.servers == other.servers && a.topics.prefix == b.topics.prefix
        }
        (Destination::File(_) | Destination::Kafka(_) | Destination::Nats(_), _) => false,
        // Several may send to one place.
        (Destination::Feldera(_) | Destination::Http(_) | Destination::Stdout, _) => false,
    }
}

fn resolve(
    name: &Spanned<String>,
    section: &keys::Sink,
    source: &SourceConfig,
    base: &Path,
) -> Result<SinkConfig, Mistake> {
    let kind = section.r#type.0;
    only_if!(section, kind == SinkKind::File, "type = \"file\"": path);
    only_if!(section, kind == SinkKind::Kafka, "type = \"kafka\"": brokers partitions topic_config compression max_record_size properties oauth_token_command backpressure);
    only_if!(section, kind == SinkKind::Nats, "type = \"nats\"": stream username password token credentials_file cert_file key_file);
    only_if!(section, kind == SinkKind::Feldera, "type = \"feldera\"": pipeline api_key table_names only_tables);
    only_if!(section, kind == SinkKind::Http, "type = \"http\"": secret headers);
    only_if!(section, matches!(kind, SinkKind::Kafka | SinkKind::Nats), "type = \"kafka\" or \"nats\"": replication_factor);
    let Abilities { has_url, commits, .. } = kind.abilities();
    only_if!(section, has_url, "type = \"nats\", \"feldera\" or \"http\"": url ca_file timeout);
    only_if!(section, !has_url, "type = \"kafka\" or \"file\"": topics);
    let avro = section.encoding.as_ref().filter(|encoding| encoding.get_ref().0 == Encoding::Avro);
    if let Some(avro) = avro.filter(|_| kind != SinkKind::Kafka) {
        return Err(Mistake::at(avro, "encoding = \"avro\" applies only with type = \"kafka\""));
    }
    let exactly_once = section.delivery.as_ref().filter(|delivery| delivery.get_ref().0 == Delivery::ExactlyOnce);
    if let Some(delivery) = exactly_once.filter(|_| !commits) {
        return Err(Mistake::at(
            delivery,
            "delivery = \"exactly-once\" applies only with type = \"kafka\" or \"file\"",
        ));
    }
    if let Some((delivery, reason)) = exactly_once.zip(source.upstream.refuses_exactly_once()) {
        return Err(Mistake::at(delivery, reason));
    }
    only_if!(section, exactly_once.is_some(), "delivery = \"exactly-once\"": max_transaction_size state_topic);
    only_if!(section, kind == SinkKind::Kafka, "type = \"kafka\"": state_topic);
    let transaction_bytes =
        exactly_once.map(|_| value(&section.max_transaction_size).map_or(1 << 30, |size| size.0 as usize));
    let is_avro = avro.is_some();
    only_if!(section, !is_avro, "encoding = \"json\"": include_schema include_key_schema outbox);
    only_if!(section, source.upstream.logs_ddl(), "a MySQL or MariaDB source": ddl_topic);
    let format = FormatConfig::resolve(section, is_avro)?;

    if let Some(prefix) = section.topic_prefix.as_ref().filter(|prefix| !topic::is_valid(prefix.get_ref())) {
        return Err(Mistake::at(prefix, TOPIC_RULE));
    }
    if let Some(topics) =
        section.topics.as_ref().filter(|topics| !topics.get_ref().0.values().all(|topic| topic::is_valid(topic)))
    {
        return Err(Mistake::at(topics, TOPIC_RULE));
    }
    let topics = Topics {
        prefix: value(&section.topic_prefix).unwrap_or(source.name.clone()),
        overrides: value(&section.topics).unwrap_or_default().0,
        merge: format.debezium().and_then(|options| options.merge.as_ref()).map(|merge| merge.route.clone()),
        routes: transforms::routes(&section.routes)?,
    };
    let extras = Extras {
        counts_changes: value(&section.transaction_metadata).unwrap_or(false),
        heartbeat: value(&section.heartbeat).map(|time| time.0),
        statements: value(&section.ddl_topic).unwrap_or(false),
    };
    let destination = match kind {
        SinkKind::Nats => Destination::Nats(nats::settings(name, section, &topics.prefix, base)?),
        SinkKind::Feldera => Destination::Feldera(http::feldera(name, section, base)?),
        SinkKind::Http => Destination::Http(http::webhook(name, section, &format, base)?),
        SinkKind::Kafka => {
            let transactional = transaction_bytes.map(|bytes| kafka::transactional(&source.name, name, section, bytes));
            Destination::Kafka(sink::kafka::Settings {
                exactly_once: transactional.transpose()?,
                ..kafka::settings(name, section, base)?
            })
        }
        SinkKind::File => Destination::File(sink::file::Settings {
            path: base.join(value(&section.path).ok_or_else(|| Mistake::at(name, "a file sink needs `path`"))?),
            max_transaction_bytes: transaction_bytes,
            has_raw_records: section.outbox.is_some(),
        }),
        SinkKind::Stdout => Destination::Stdout,
    };
    if let Some(size) = section.batch_size.as_ref().filter(|size| !(1 << 10..=16 << 20).contains(&size.get_ref().0)) {
        return Err(Mistake::at(size, "`batch_size` is from 1KiB to 16MiB"));
    }
    // Each of Feldera's batches waits for a step of the pipeline.
    let usual_bytes = if kind == SinkKind::Feldera { 1 << 20 } else { 128 << 10 };
    let batch_bytes = value(&section.batch_size).map_or(usual_bytes, |size| size.0 as usize);
    let backpressure = section.backpressure.as_ref().map(|keys| kafka::backpressure(keys.get_ref())).transpose()?;
    Ok(SinkConfig {
        name: name.get_ref().clone(),
        destination,
        is_avro,
        starts_empty: false,
        tuning: SinkTuning { batch_bytes, backpressure },
        topics,
        extras,
        format,
    })
}
