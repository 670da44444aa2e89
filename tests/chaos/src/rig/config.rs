//! wakeline's config, with short waits so that it recovers between faults.

use std::collections::BTreeMap;

use serde_json::json;

use super::{PARTITIONS, Rig, SOURCES};
use crate::options::{Options, name_of};

const PROPERTIES: [(&str, &str); 2] =
    [("reconnect.backoff.max.ms", "500"), ("topic.metadata.refresh.interval.ms", "2000")];

pub struct Config {
    is_cluster: bool,
    properties: BTreeMap<String, String>,
    /// By source. A change restarts that source.
    pub snapshot_threads: [u32; SOURCES.len()],
    pub shutdown_timeout_s: u64,
}

impl Config {
    pub fn new(options: &Options) -> Self {
        let usual = PROPERTIES.into_iter().map(|(key, value)| (key.into(), value.into()));
        let properties = usual.chain(options.properties.clone()).collect();
        Self { is_cluster: options.cluster, properties, snapshot_threads: [1; SOURCES.len()], shutdown_timeout_s: 3 }
    }

    pub fn text(&self, rig: &Rig) -> String {
        let mut text = format!(
            "state_dir = 'disk/state'
             min_free_disk = '1MiB'
             shutdown_timeout = '{}s'
             admin.listen = '${{CHAOS_ADMIN}}'
             supervision = {{ breaker_cooldown = '1s', blocked_after = '2s' }}\n",
            self.shutdown_timeout_s
        );
        if self.is_cluster {
            text += "[cluster]\n";
        }
        for (bank, threads) in rig.banks.iter().zip(self.snapshot_threads) {
            // Snapshots are slow enough for the next faults to interrupt them.
            text += &format!(
                "[sources.{}]
                 url = '{}'
                 compatibility = 'none'
                 snapshot_rate = 400
                 snapshot_threads = {threads}\n",
                bank.source.name,
                bank.proxied_url()
            );
        }
        for stream in &rig.streams {
            text += &format!(
                "[sinks.{name}]
                 type = 'kafka'
                 source = '{}'
                 delivery = '{}'
                 brokers = '{}'
                 topic_prefix = '{name}'
                 partitions = {PARTITIONS}
                 replication_factor = 3\n",
                stream.source.name,
                name_of(&stream.delivery),
                rig.kafka.proxied_brokers(),
                name = stream.name(),
            );
            // A string in JSON is one in TOML too.
            text.extend(
                self.properties.iter().map(|(key, value)| format!("properties.{} = {}\n", json!(key), json!(value))),
            );
        }
        text
    }
}
