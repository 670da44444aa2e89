//! The `[cluster]` section.

use std::ffi::CStr;
use std::time::Duration;

use toml::Spanned;

use super::parse::Mistake;
use super::{AdminConfig, Destination, SourceConfig, check_name, keys, value};
use crate::cluster::{Group, Settings};
use crate::sink::kafka;

const MAX_NODE_BYTES: usize = 200;

pub fn resolve(
    section: &Spanned<keys::Cluster>,
    sources: &[SourceConfig],
    admin: &AdminConfig,
) -> Result<Settings, Mistake> {
    let mut first = None;
    for sink in sources.iter().flat_map(|source| &source.sinks) {
        match &sink.destination {
            Destination::Kafka(settings) if settings.exactly_once.is_some() => first = first.or(Some(settings)),
            _ => {
                return Err(Mistake::at(
                    section,
                    format!(
                        "a cluster keeps its state in Kafka, so the sink {} needs type = \"kafka\" and delivery = \"exactly-once\"",
                        sink.name
                    ),
                ));
            }
        }
    }
    let keys::Cluster { name, node, session_timeout } = section.get_ref();
    name.iter().try_for_each(check_name)?;
    let is_plain = |node: &str| (1..=MAX_NODE_BYTES).contains(&node.len()) && !node.contains(char::is_control);
    if let Some(node) = node.as_ref().filter(|node| !is_plain(node.get_ref())) {
        return Err(Mistake::at(node, format!("`node` is one line of 1 to {MAX_NODE_BYTES} bytes")));
    }
    let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
    if let Some(timeout) = session_timeout.as_ref().filter(|timeout| !allowed.contains(&timeout.get_ref().0)) {
        return Err(Mistake::at(timeout, "`session_timeout` is from 1s to 1h"));
    }
    // Only what it takes to connect, so that retuning the sink does not make the node leave the group.
    let kafka::Settings { brokers, compression, replication_factor, properties, tokens, .. } =
        first.expect("a source has a sink").clone();
    let group = Group {
        name: value(name).unwrap_or("wakeline".into()),
        node: value(node).unwrap_or_else(|| format!("{}:{}", host_name(), admin.listen.port())),
        session_timeout: value(session_timeout).map_or(Duration::from_secs(6), |time| time.0),
        kafka: kafka::Settings { brokers, compression, replication_factor, properties, tokens, ..Default::default() },
    };
    Ok(Settings { group, sources: sources.iter().map(|source| source.name.clone()).collect() })
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: it is told the buffer's length, less a byte that stays zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}
