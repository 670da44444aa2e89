//! All that runs during a campaign.

mod bank;
mod config;
mod disk;
mod node;

use std::sync::Mutex;
use std::thread;

use serde_json::{Value, json};
use wakeline_services::{Kafka, KafkaCluster, wait_until};

pub use self::bank::{Bank, Session};
use self::config::Config;
pub use self::node::Node;
use crate::PATIENCE;
use crate::options::{Delivery, Options, name_of};
use crate::tables::{self, Table};

pub const PARTITIONS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub name: &'static str,
    pub schema: &'static str,
}

pub const SOURCES: [Source; 2] =
    [Source { name: "postgres", schema: "public" }, Source { name: "mysql", schema: "bank" }];

/// One sink of one source.
#[derive(Clone, Copy)]
pub struct Stream {
    pub source: Source,
    pub delivery: Delivery,
}

impl Stream {
    /// Of the sink, and the prefix of its topics.
    pub fn name(&self) -> String {
        format!("{}-{}", self.source.name, name_of(&self.delivery))
    }

    pub fn topic(&self, table: Table) -> String {
        format!("{}.{}.{}", self.name(), self.source.schema, table.name())
    }
}

pub struct Rig {
    pub nodes: Vec<Node>,
    pub kafka: KafkaCluster,
    /// In the order of [`SOURCES`].
    pub banks: [Bank; 2],
    pub streams: Vec<Stream>,
    config: Mutex<Config>,
}

impl Rig {
    /// Starts all but wakeline.
    pub fn start(options: &Options) -> Self {
        let binary = options.binary();
        let nodes: Vec<Node> = (0..options.node_count()).map(|_| Node::new(&binary)).collect();
        let (kafka, banks) = thread::scope(|scope| {
            let banks = scope.spawn(|| [Bank::postgres(), Bank::mysql(options.mysql)]);
            (KafkaCluster::start(), banks.join().expect("a database did not start"))
        });
        let streams_of = |source| options.deliveries().into_iter().map(move |delivery| Stream { source, delivery });
        let streams: Vec<Stream> = SOURCES.into_iter().flat_map(streams_of).collect();
        for topic in streams.iter().flat_map(|stream| tables::ALL.map(|table| stream.topic(table))) {
            kafka.nodes[0].create_topic(&topic, PARTITIONS, &[]);
        }
        let rig = Self { nodes, kafka, banks, streams, config: Mutex::new(Config::new(options)) };
        rig.configure(|_| {});
        rig
    }

    pub fn describe(&self) -> String {
        let [postgres, mysql] = self.banks.each_ref().map(|bank| &bank.description);
        let nodes = if self.nodes.len() > 1 { "a cluster of two nodes" } else { "one node" };
        format!("{nodes}, {postgres}, {mysql}, three brokers of Kafka {}", Kafka::version())
    }

    pub fn reload(&self, change: impl FnOnce(&mut Config)) {
        self.configure(change);
        for node in &self.nodes {
            post_to_any(std::slice::from_ref(node), "/config/reload", &json!({}));
        }
    }

    /// In a cluster only the source's owner accepts it.
    pub fn command(&self, source: Source, command: &str, body: &Value) {
        post_to_any(&self.nodes, &format!("/sources/{}/{command}", source.name), body);
    }

    /// Until every source is healthy, and has no snapshot under way.
    pub fn wait_until_settled(&self) {
        for source in SOURCES {
            let is_settled = |status: Value| status["health"] == "HEALTHY" && status["snapshots"][0].is_null();
            wait_until(&format!("{} is healthy", source.name), PATIENCE, || {
                self.nodes.iter().for_each(Node::assert_running);
                let path = format!("/sources/{}", source.name);
                self.nodes.iter().filter_map(|node| node.get(&path)).any(is_settled).then_some(())
            });
        }
    }

    /// By file name.
    pub fn logs(&self) -> Vec<(String, String)> {
        let mut logs = Vec::new();
        for (number, node) in (1..).zip(&self.nodes) {
            logs.push((format!("wakeline-{number}.log"), node.process.log()));
            logs.extend(node.get("/status").map(|status| (format!("status-{number}.json"), format!("{status:#}"))));
        }
        logs.extend(
            (1..).zip(&self.kafka.nodes).map(|(number, broker)| (format!("broker-{number}.log"), broker.log())),
        );
        logs.extend(self.banks.iter().map(|bank| (format!("{}.log", bank.source.name), bank.process().log())));
        logs
    }

    fn configure(&self, change: impl FnOnce(&mut Config)) {
        let mut config = self.config.lock().unwrap();
        change(&mut config);
        let text = config.text(self);
        self.nodes.iter().for_each(|node| node.configure(&text));
    }
}

/// Asks until one agrees, since other faults may have it down.
fn post_to_any(nodes: &[Node], path: &str, body: &Value) {
    let mut refusals = vec![String::new(); nodes.len()];
    let accepted = wakeline_services::poll_until(PATIENCE, || {
        let mut answers = nodes.iter().zip(&mut refusals);
        answers.find_map(|(node, refusal)| node.post(path, body).map_err(|error| *refusal = error).ok())
    });
    assert!(accepted.is_some(), "POST {path} was not accepted within {PATIENCE:?}: {refusals:?}");
}
