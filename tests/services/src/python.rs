//! Runs the Python environment that `install.sh` made.

use std::process::Command;

use crate::installed;

/// A Python that has Confluent's Kafka client and its Avro deserializer.
pub fn python_with_avro_client() -> Command {
    let folder = installed::find("avro-client").unwrap_or_else(|| installed::missing("Confluent's Python client"));
    Command::new(folder.join("bin/python"))
}
