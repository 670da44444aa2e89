//! A Kafka sink as the config and the commands see it.

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::format::Format;
use wakeline_actors::sink::Sink;

use super::{Kafka, Settings};
use crate::check::{Finding, TableKey};
use crate::format::layout::Layout;
use crate::sink::Downstream;

#[async_trait(?Send)]
impl Downstream for Settings {
    fn sink(&self, format: Box<dyn Format>, _rows: Option<Layout>) -> (Box<dyn Sink>, Box<dyn Format>) {
        (Box::new(Kafka(self.clone())), format)
    }

    async fn check(&self, _tables: &[TableKey]) -> Result<Vec<Finding>, Fault> {
        Ok(vec![Finding::usable(&self.brokers, Kafka(self.clone()).check().await)])
    }

    fn has_keys(&self) -> bool {
        true
    }

    fn has_partitions(&self) -> bool {
        true
    }
}
