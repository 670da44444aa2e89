//! A `[sinks.NAME]` section, and what the engine is given for it.

mod kafka;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::Spanned;
use wakeline_actors::format::Format;
use wakeline_actors::sink::Sink;
use wakeline_actors::{SinkSpec, SinkTuning};

use super::keys::sink::{self as keys, Encoding, FormatName, SinkKind};
use super::parse::Mistake;
use super::{SourceConfig, TOPIC_RULE, check_name, value};
use crate::format::avro::{DebeziumAvro, NativeAvro};
use crate::format::debezium::{self, Debezium, SourceInfo};
use crate::format::native::Native;
use crate::format::topic;
use crate::sink;
use crate::source::Finding;

pub enum Destination {
    Kafka(sink::kafka::Settings),
    File(PathBuf),
    Stdout,
}

pub struct SinkConfig {
    pub name: String,
    pub destination: Destination,
    pub is_avro: bool,
    pub(super) tuning: SinkTuning,
    topic_prefix: String,
    pub(super) topics: BTreeMap<String, String>,
    /// `None` is the native format.
    debezium: Option<debezium::Options>,
}

impl SinkConfig {
    /// What `check` says of it.
    pub async fn check(&self) -> Vec<Finding> {
        vec![match &self.destination {
            Destination::Kafka(settings) => {
                Finding::usable(&settings.brokers, sink::kafka::Kafka(settings.clone()).connection().probe().await)
            }
            Destination::File(path) => Finding::usable(path.display(), sink::file::check(path)),
            Destination::Stdout => Finding::usable("stdout", Ok(())),
        }]
    }

    pub fn spec(&self, source: &SourceConfig) -> SinkSpec {
        let sink: Box<dyn Sink> = match &self.destination {
            Destination::Kafka(settings) => Box::new(sink::kafka::Kafka(settings.clone())),
            Destination::File(path) => Box::new(sink::file::sink(path.clone())),
            Destination::Stdout => Box::new(sink::stdout::sink()),
        };
        let (prefix, topics) = (self.topic_prefix.clone(), self.topics.clone());
        let origin = SourceInfo {
            connector: source.upstream.connector(),
            name: prefix.clone(),
            database: source.upstream.database().to_owned(),
        };
        let format: Box<dyn Format> = match &self.debezium {
            Some(options) if self.is_avro => Box::new(DebeziumAvro::new(options.clone(), origin)),
            None if self.is_avro => Box::new(NativeAvro::new(&prefix)),
            Some(options) => Box::new(Debezium::new(options.clone(), origin)),
            None => Box::new(Native::new(matches!(self.destination, Destination::Kafka(_)))),
        };
        SinkSpec {
            name: self.name.clone(),
            sink,
            format,
            registrar: None,
            topic: Box::new(move |table| topic::name(&prefix, &topics, table)),
        }
    }
}

/// Gives each source its sinks.
pub fn attach(
    sections: &BTreeMap<Spanned<String>, keys::Sink>,
    sources: &mut [SourceConfig],
    base: &Path,
) -> Result<(), Mistake> {
    let names = sources.iter().map(|source| &*source.name).collect::<Vec<_>>().join(", ");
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
        let sink = resolve(name, section, &sources[index].name, base)?;
        if let Some(other) = sources.iter().flat_map(|source| &source.sinks).find(|other| collide(other, &sink)) {
            let remedy = if section.r#type.0 == SinkKind::File { "path" } else { "topic_prefix" };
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

fn collide(a: &SinkConfig, b: &SinkConfig) -> bool {
    match (&a.destination, &b.destination) {
        (Destination::File(path), Destination::File(other)) => path == other,
        (Destination::Kafka(kafka), Destination::Kafka(other)) => {
            kafka.brokers == other.brokers && a.topic_prefix == b.topic_prefix
        }
        _ => false,
    }
}

fn resolve(name: &Spanned<String>, section: &keys::Sink, source: &str, base: &Path) -> Result<SinkConfig, Mistake> {
    let (kind, is_debezium) = (section.r#type.0, section.format.0 == FormatName::Debezium);
    only_if!(section, kind == SinkKind::File, "type = \"file\"": path);
    only_if!(section, kind == SinkKind::Kafka, "type = \"kafka\"": brokers partitions replication_factor topic_config compression max_record_size properties oauth_token_command backpressure);
    only_if!(section, is_debezium, "format = \"debezium\"": include_schema decimals times binary bigint_unsigned tombstones);
    let avro = section.encoding.as_ref().filter(|encoding| encoding.get_ref().0 == Encoding::Avro);
    if let Some(avro) = avro.filter(|_| kind != SinkKind::Kafka) {
        return Err(Mistake::at(avro, "encoding = \"avro\" applies only with type = \"kafka\""));
    }
    let is_avro = avro.is_some();
    only_if!(section, !is_avro, "encoding = \"json\"": include_schema);

    if let Some(prefix) = section.topic_prefix.as_ref().filter(|prefix| !topic::is_valid(prefix.get_ref())) {
        return Err(Mistake::at(prefix, TOPIC_RULE));
    }
    if let Some(topics) =
        section.topics.as_ref().filter(|topics| !topics.get_ref().0.values().all(|topic| topic::is_valid(topic)))
    {
        return Err(Mistake::at(topics, TOPIC_RULE));
    }
    let destination = match kind {
        SinkKind::Kafka => Destination::Kafka(kafka::settings(name, section, base)?),
        SinkKind::File => Destination::File(
            base.join(value(&section.path).ok_or_else(|| Mistake::at(name, "a file sink needs `path`"))?),
        ),
        SinkKind::Stdout => Destination::Stdout,
    };
    let debezium = is_debezium.then(|| debezium::Options {
        include_schema: value(&section.include_schema).unwrap_or(false),
        decimals: value(&section.decimals).unwrap_or_default().0,
        times: value(&section.times).unwrap_or_default().0,
        binary: value(&section.binary).unwrap_or_default().0,
        tombstones: value(&section.tombstones).unwrap_or(true),
        bigint_unsigned: value(&section.bigint_unsigned).unwrap_or_default().0,
        ..Default::default()
    });
    let (topic_prefix, topics) =
        (value(&section.topic_prefix).unwrap_or(source.to_owned()), value(&section.topics).unwrap_or_default().0);
    if let Some(size) = section.batch_size.as_ref().filter(|size| !(1 << 10..=16 << 20).contains(&size.get_ref().0)) {
        return Err(Mistake::at(size, "`batch_size` is from 1KiB to 16MiB"));
    }
    let batch_bytes = value(&section.batch_size).map_or(128 << 10, |size| size.0 as usize);
    let backpressure = section.backpressure.as_ref().map(|keys| kafka::backpressure(keys.get_ref())).transpose()?;
    Ok(SinkConfig {
        name: name.get_ref().clone(),
        destination,
        is_avro,
        tuning: SinkTuning { batch_bytes, backpressure },
        topic_prefix,
        topics,
        debezium,
    })
}
