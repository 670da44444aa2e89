//! The keys of a Kafka sink.

use toml::Spanned;

use crate::config::keys::sink::{Compression, Sink};
use crate::config::parse::Mistake;
use crate::config::value;
use crate::sink::kafka;

pub fn settings(name: &Spanned<String>, section: &Sink) -> Result<kafka::Settings, Mistake> {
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
