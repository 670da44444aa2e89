//! A `[sinks.NAME]` section, and what the engine is given for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::Spanned;
use wakeline_actors::SinkSpec;
use wakeline_actors::format::Format;
use wakeline_actors::sink::Sink;

use super::file::{self, Compression, Encoding, FormatName, SinkKind};
use super::parse::Mistake;
use super::{SourceConfig, TOPIC_RULE, check_name};
use crate::format::avro::{DebeziumAvro, NativeAvro};
use crate::format::debezium::{self, Debezium, SourceInfo};
use crate::format::native::Native;
use crate::format::topic;
use crate::sink::{self, kafka};

pub enum Destination {
    Kafka(kafka::Settings),
    File(PathBuf),
    Stdout,
}

pub struct SinkConfig {
    pub name: String,
    pub destination: Destination,
    pub is_avro: bool,
    topic_prefix: String,
    pub(super) topics: BTreeMap<String, String>,
    /// `None` is the native format.
    debezium: Option<debezium::Options>,
}

impl SinkConfig {
    pub fn spec(&self, source: &SourceConfig) -> SinkSpec {
        let sink: Box<dyn Sink> = match &self.destination {
            Destination::Kafka(settings) => Box::new(kafka::Kafka(settings.clone())),
            Destination::File(path) => Box::new(sink::file::sink(path.clone())),
            Destination::Stdout => Box::new(sink::stdout::sink()),
        };
        let (prefix, topics) = (self.topic_prefix.clone(), self.topics.clone());
        let origin = SourceInfo {
            connector: "postgresql",
            name: prefix.clone(),
            database: source.postgres.conninfo.database.clone(),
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
    sections: &BTreeMap<Spanned<String>, file::Sink>,
    sources: &mut [SourceConfig],
    base: &Path,
) -> Result<(), Mistake> {
    let names = sources.iter().map(SourceConfig::name).collect::<Vec<_>>().join(", ");
    for (name, section) in sections {
        check_name(name)?;
        let index = match &section.source {
            None if sources.len() == 1 => 0,
            None => return Err(Mistake::at(name, format!("this sink needs `source`, one of {names}"))),
            Some(wanted) => {
                let index = sources.iter().position(|source| source.name() == wanted.get_ref());
                index.ok_or_else(|| Mistake::at(wanted, format!("there is no such source; the sources are {names}")))?
            }
        };
        let sink = resolve(name, section, sources[index].name(), base)?;
        if let Some(other) = sources.iter().flat_map(|source| &source.sinks).find(|other| collide(other, &sink)) {
            let remedy = if section.kind.0 == SinkKind::File { "path" } else { "topic_prefix" };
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
            source.name()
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

fn resolve(name: &Spanned<String>, section: &file::Sink, source: &str, base: &Path) -> Result<SinkConfig, Mistake> {
    let (kind, is_debezium) = (section.kind.0, section.format.0 == FormatName::Debezium);
    only_if!(section, kind == SinkKind::File, "type = \"file\"": path);
    only_if!(section, kind == SinkKind::Kafka, "type = \"kafka\"": brokers partitions replication_factor topic_config compression max_record_size properties);
    only_if!(section, is_debezium, "format = \"debezium\"": include_schema decimals times binary tombstones);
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
        SinkKind::Kafka => Destination::Kafka(kafka_settings(name, section)?),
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
    });
    let (topic_prefix, topics) =
        (value(&section.topic_prefix).unwrap_or(source.to_owned()), value(&section.topics).unwrap_or_default().0);
    Ok(SinkConfig { name: name.get_ref().clone(), destination, is_avro, topic_prefix, topics, debezium })
}

fn kafka_settings(name: &Spanned<String>, section: &file::Sink) -> Result<kafka::Settings, Mistake> {
    let brokers = value(&section.brokers).map(|brokers| brokers.0).filter(|brokers| !brokers.trim().is_empty());
    if let Some(properties) = &section.properties
        && let Some(reason) = properties.get_ref().0.iter().find_map(|(key, value)| kafka::refuse_property(key, value))
    {
        return Err(Mistake::at(properties, reason));
    }
    Ok(kafka::Settings {
        brokers: brokers.ok_or_else(|| Mistake::at(name, "a Kafka sink needs `brokers`, like \"localhost:9092\""))?,
        compression: match value(&section.compression).unwrap_or_default().0 {
            Compression::Lz4 => "lz4",
            Compression::None => "none",
            Compression::Gzip => "gzip",
            Compression::Snappy => "snappy",
            Compression::Zstd => "zstd",
        },
        partitions: value(&section.partitions).map(|count| count.get().into()),
        replication_factor: value(&section.replication_factor).map(|count| count.get().into()),
        topic_config: value(&section.topic_config).unwrap_or_default().0,
        max_record_bytes: value(&section.max_record_size).map(|size| size.0 as usize),
        properties: value(&section.properties).unwrap_or_default().0,
    })
}

fn value<T: Clone>(key: &Option<Spanned<T>>) -> Option<T> {
    key.clone().map(Spanned::into_inner)
}
