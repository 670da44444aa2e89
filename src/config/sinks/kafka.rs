//! The keys of a Kafka sink.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use toml::Spanned;
use wakeline_actors::{Backpressure, LagLimit};

use crate::config::keys::sink::{Compression, Sink};
use crate::config::parse::Mistake;
use crate::config::{TOPIC_RULE, keys, value};
use crate::format::topic;
use crate::secret_command::SecretCommand;
use crate::sink::kafka;

pub fn settings(name: &Spanned<String>, section: &Sink, base: &Path) -> Result<kafka::Settings, Mistake> {
    let brokers = value(&section.brokers).map(|brokers| brokers.0).filter(|brokers| !brokers.trim().is_empty());
    if let Some(properties) = &section.properties
        && let Some(reason) = properties.get_ref().0.iter().find_map(|(key, value)| kafka::refuse_property(key, value))
    {
        return Err(Mistake::at(properties, reason));
    }
    let mut properties = value(&section.properties).unwrap_or_default().0;
    let mechanism = ["sasl.mechanism", "sasl.mechanisms"].iter().find_map(|key| properties.get(*key));
    match (&section.oauth_token_command, mechanism.map(|name| name.eq_ignore_ascii_case("OAUTHBEARER"))) {
        (Some(command), Some(false)) => {
            return Err(Mistake::at(command, "`oauth_token_command` applies only with the mechanism OAUTHBEARER"));
        }
        (None, Some(true)) => {
            return Err(Mistake::at(name, "OAUTHBEARER needs `oauth_token_command`, a program that prints a token"));
        }
        (Some(_), _) => {
            properties.remove("sasl.mechanisms");
            properties.insert("sasl.mechanism".into(), "OAUTHBEARER".into());
            properties.entry("security.protocol".into()).or_insert("sasl_ssl".into());
        }
        (None, _) => {}
    }
    Ok(kafka::Settings {
        brokers: brokers.ok_or_else(|| Mistake::at(name, "a Kafka sink needs `brokers`, like \"localhost:9092\""))?,
        is_one_stream: section.routes.as_ref().is_some_and(|routes| !routes.get_ref().is_empty())
            || section.merge.is_some()
            || section.outbox.is_some()
            || value(&section.transaction_metadata) == Some(true),
        exactly_once: None,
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
        properties,
        tokens: value(&section.oauth_token_command)
            .map(|command| Arc::new(kafka::Tokens::new(SecretCommand::new("oauth_token_command", command.0, base)))),
    })
}

pub fn transactional(
    source: &str,
    name: &Spanned<String>,
    section: &Sink,
    max_bytes: usize,
) -> Result<kafka::Transactional, Mistake> {
    let prefix = value(&section.topic_prefix).filter(|prefix| prefix != source).map(|prefix| format!(".{prefix}"));
    let usual = Spanned::new(name.span(), format!("_wakeline.{source}.{name}{}", prefix.unwrap_or_default()));
    let state_topic = section.state_topic.clone().unwrap_or(usual);
    if !topic::is_valid(state_topic.get_ref()) {
        return Err(Mistake::at(&state_topic, format!("`state_topic` will not do: {TOPIC_RULE}")));
    }
    let timeout = value(&section.properties).and_then(|all| all.0.get("transaction.timeout.ms")?.parse().ok());
    let timeout = timeout.map_or(kafka::Transactional::USUAL_TIMEOUT, Duration::from_millis);
    Ok(kafka::Transactional { state_topic: state_topic.into_inner(), max_bytes, timeout })
}

pub fn backpressure(section: &keys::Backpressure) -> Result<Backpressure, Mistake> {
    let groups = section.groups.get_ref().clone();
    if groups.is_empty() || groups.iter().any(|group| group.is_empty() || group.contains('\0')) {
        return Err(Mistake::at(&section.groups, "`groups` lists the ids of one or more consumer groups"));
    }
    let pause = value(&section.pause_at).map_or(LagLimit::Messages(1_000_000), |lag| lag.0);
    let part = |divisor: u32| match pause {
        LagLimit::Messages(messages) => LagLimit::Messages(messages / u64::from(divisor)),
        LagLimit::Time(time) => LagLimit::Time(time / divisor),
    };
    if let Some(resume) = &section.resume_at {
        match (resume.get_ref().0, pause) {
            (LagLimit::Messages(resume), LagLimit::Messages(pause)) if resume < pause => {}
            (LagLimit::Time(resume), LagLimit::Time(pause)) if resume < pause => {}
            _ => {
                return Err(Mistake::at(
                    resume,
                    format!("`resume_at` must be less than `pause_at`, {pause}, and in its unit"),
                ));
            }
        }
    }
    let or_part =
        |key: &Option<Spanned<crate::config::values::Lag>>, divisor| value(key).map_or(part(divisor), |lag| lag.0);
    Ok(Backpressure { groups, warn: or_part(&section.warn_at, 10), pause, resume: or_part(&section.resume_at, 2) })
}
