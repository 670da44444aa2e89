//! `wakeline init`

use std::fmt::Write;

use super::{Failure, terminal};
use crate::source::postgres::check::overview;
use crate::source::postgres::{ConnInfo, Settings};

pub async fn init(url: &str) -> Result<(), Failure> {
    let here = std::env::current_dir().unwrap_or_default();
    let mut conninfo =
        ConnInfo::parse(url, &here).map_err(|reason| Failure::Usage(format!("the URL is not usable: {reason}")))?;
    let plain = |character: char| if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '_' };
    let name: String = conninfo.database.chars().map(plain).take(50).collect();
    let variable = format!("{}_PASSWORD", name.to_uppercase().trim_start_matches(|first: char| first.is_ascii_digit()));
    conninfo.password = conninfo.password.or(std::env::var("PGPASSWORD").ok());
    let settings = Settings::new(&name, conninfo);
    let found = overview(&settings).await?;

    let quote = |text: &str| toml::Value::from(text.replace("${", "$${")).to_string();
    let comment = |text: &str, indent: &str| format!("{indent}# {}\n", terminal::printable(text).replace('\n', " "));
    let mut config =
        format!("state_dir = \"state\"\n\n[sources.{name}]\nurl = {}\n", quote(&ConnInfo::without_secrets(url)));
    if settings.conninfo.password.is_some() {
        let _ = writeln!(config, "password = \"${{{variable}}}\"");
        terminal::say(&format!("The password is not written down: set {variable} before `check` and `run`."));
    }
    let schemas = if found.schemas.is_empty() { ["public".to_owned()].into() } else { found.schemas };
    let _ = writeln!(
        config,
        "tables = [{}]",
        schemas.iter().map(|schema| quote(&format!("{schema}.*"))).collect::<Vec<_>>().join(", ")
    );
    if !found.unsafe_tables.is_empty() {
        config += "exclude_tables = [\n";
        for (table, reason) in &found.unsafe_tables {
            let _ = writeln!(config, "{}    {},", comment(reason, "    "), quote(&table.to_string()));
        }
        config += "]\n";
        terminal::say(&format!(
            "{} of the tables cannot be captured as they are; `exclude_tables` says why.",
            found.unsafe_tables.len()
        ));
    }
    config += "# Before images hold at most the key, unless a table has REPLICA IDENTITY FULL. To have wakeline set that:\n\
               # replica_identity = \"full\"\n\n\
               [sinks.events]\ntype = \"stdout\"\n\
               # For Kafka, replace that line with:\n# type = \"kafka\"\n# brokers = \"localhost:9092\"\n\
               # For consumers that were written for Debezium:\n# format = \"debezium\"\n";
    found.obstacles.iter().for_each(|obstacle| terminal::say(&format!("Before it can run: {obstacle}")));
    terminal::print(&config);
    Ok(())
}
