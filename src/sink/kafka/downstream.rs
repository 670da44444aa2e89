//! A Kafka sink as the config and the commands see it.

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::format::Format;
use wakeline_actors::sink::Sink;

use super::{Kafka, Settings};
use crate::check::{Finding, Severity, TableKey};
use crate::format::layout::Layout;
use crate::sink::Downstream;

#[async_trait(?Send)]
impl Downstream for Settings {
    fn sink(&self, format: Box<dyn Format>, _rows: Option<Layout>) -> (Box<dyn Sink>, Box<dyn Format>) {
        (Box::new(Kafka(self.clone())), format)
    }

    async fn check(&self, tables: &[TableKey]) -> Result<Vec<Finding>, Fault> {
        let mut findings = vec![Finding::usable(&self.brokers, Kafka(self.clone()).check().await)];
        let compacts = self.topic_config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
        // No error, since a topic that exists keeps its own policy.
        findings.extend(tables.iter().filter(|table| compacts && table.columns.is_empty()).map(|table| {
            Severity::Warning.finding(format!(
                "{} has no key, so it will be held on the compacted topic that `topic_config` asks for. Give it a key, \
                 or create its topic with cleanup.policy=delete",
                table.name
            ))
        }));
        Ok(findings)
    }

    fn has_keys(&self) -> bool {
        true
    }

    fn has_partitions(&self) -> bool {
        true
    }
}
