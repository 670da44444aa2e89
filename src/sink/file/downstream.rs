//! A file sink as the config and the commands see it.

use std::path::PathBuf;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::format::Format;
use wakeline_actors::sink::Sink;

use crate::check::{Finding, TableKey};
use crate::format::layout::Layout;
use crate::sink::Downstream;

#[derive(Clone)]
pub struct Settings {
    pub path: PathBuf,
    /// Given if it is exactly-once.
    pub max_transaction_bytes: Option<usize>,
    /// Whether a key, a value or a header may be any bytes, as an outbox's are.
    pub has_raw_records: bool,
}

#[async_trait(?Send)]
impl Downstream for Settings {
    fn sink(&self, format: Box<dyn Format>, _rows: Option<Layout>) -> (Box<dyn Sink>, Box<dyn Format>) {
        (Box::new(super::sink(self.clone())), format)
    }

    async fn check(&self, _tables: &[TableKey]) -> Result<Vec<Finding>, Fault> {
        Ok(vec![Finding::usable(self.path.display(), super::check(&self.path))])
    }

    fn has_keys(&self) -> bool {
        true
    }
}
