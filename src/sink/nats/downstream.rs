//! A NATS sink as the config and the commands see it.

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::format::Format;
use wakeline_actors::sink::Sink;

use super::{Nats, Settings, session, subject};
use crate::check::{Finding, TableKey};
use crate::format::labelled::Labelled;
use crate::format::layout::Layout;
use crate::format::topic::{self, Topics};
use crate::sink::{Downstream, Namer};

#[async_trait(?Send)]
impl Downstream for Settings {
    fn sink(&self, format: Box<dyn Format>, rows: Option<Layout>) -> (Box<dyn Sink>, Box<dyn Format>) {
        let prefix = self.prefix.clone();
        let address = move |table: &_| Some(subject::address(&prefix, table, rows));
        (Box::new(Nats(self.clone())), Box::new(Labelled::new(format, address)))
    }

    async fn check(&self, _tables: &[TableKey]) -> Result<Vec<Finding>, Fault> {
        session::check(self).await
    }

    fn namer(&self, topics: Topics) -> Namer {
        Box::new(move |table| topic::escaped(&topics.prefix, table))
    }
}
