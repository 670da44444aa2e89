//! `wakeline init`

use std::fmt::Write;

use super::{Failure, terminal};
use crate::source::starter::{Database, Setback, Starter, starter};
use crate::wording::list;

const STATE: &str = "state_dir = \"state\"\n\n";
const SINK: &str = "\n[sinks.events]\ntype = \"stdout\"\n\
    # For Kafka, replace that line with:\n# type = \"kafka\"\n# brokers = \"localhost:9092\"\n\
    # For consumers that were written for Debezium:\n# format = \"debezium\"\n";

pub async fn init(url: &str) -> Result<(), Failure> {
    let section = match starter(url, &std::env::current_dir().unwrap_or_default()).await {
        Ok(Starter::Database(found)) => section(&found),
        Ok(Starter::Example(section)) => section,
        Err(Setback::Url(reason)) => return Err(Failure::Usage(format!("the URL is not usable: {reason}"))),
        Err(Setback::Server(fault)) => return Err(fault.into()),
    };
    terminal::print(&format!("{STATE}{section}{SINK}"));
    Ok(())
}

/// Says on stderr what is left for the user to do.
fn section(found: &Database) -> String {
    let name = &found.name;
    let variable = format!("{}_PASSWORD", name.to_uppercase().trim_start_matches(|first: char| first.is_ascii_digit()));

    let quote = |text: &str| toml::Value::from(crate::config::escape(text)).to_string();
    let mut config = format!("[sources.{name}]\nurl = {}\n", quote(&found.url));
    if found.has_password {
        let _ = writeln!(config, "password = \"${{{variable}}}\"");
        terminal::say(&format!("The password is not written down: set {variable} before `check` and `run`."));
    }
    let _ = writeln!(config, "tables = [{}]", list(found.schemas.iter().map(|schema| quote(&format!("{schema}.*")))));
    if !found.unsafe_tables.is_empty() {
        config += "exclude_tables = [\n";
        for (table, reason) in &found.unsafe_tables {
            let _ = writeln!(config, "    # {}\n    {},", terminal::one_line(reason), quote(&table.to_string()));
        }
        config += "]\n";
        terminal::say(&format!(
            "{} of the tables cannot be captured as they are; `exclude_tables` says why.",
            found.unsafe_tables.len()
        ));
    }
    found.obstacles.iter().for_each(|obstacle| terminal::say(&format!("Before it can run: {obstacle}")));
    config + found.comment
}
