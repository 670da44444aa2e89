//! `wakeline import`

use std::path::PathBuf;

use clap::Args;

use super::{Failure, terminal};
use crate::import::{Connector, import, read_properties};

#[derive(Args)]
pub struct Import {
    /// A .json or .properties file, a Strimzi resource in .yaml, or a URL like http://HOST:8083/connectors/NAME
    connector: String,
    /// Kafka's address, where the connector names none
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// The Connect worker's properties, for its brokers, login and converters
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
    /// For MySQL and MariaDB, the stopped connector's offset as JSON
    #[arg(long, value_name = "FILE")]
    offsets: Option<PathBuf>,
}

impl Import {
    pub(super) fn execute(&self) -> Result<(), Failure> {
        let mut connector = Connector::read(&self.connector).map_err(Failure::Usage)?;
        if let Some(file) = &self.worker {
            connector.worker = read_properties(file).map_err(Failure::Usage)?;
        }
        self.offsets.iter().try_for_each(|file| connector.read_offsets(file)).map_err(Failure::Usage)?;
        let config = import(connector, self.brokers.as_deref()).map_err(|refusals| {
            Failure::Usage(format!("wakeline would not do what this connector does:\n{}", refusals.join("\n")))
        })?;
        terminal::print(&config);
        Ok(())
    }
}
