//! Turns a Debezium connector's config into the wakeline config that replaces it.
//!
//! Each property is taken out of a bag by the code that understands it. What is left at the end is ignored and listed,
//! or refused: so no property can go unmentioned.

mod connection;
mod document;
mod format;
mod input;
mod leftovers;
mod offsets;
mod producer;
mod properties;
mod selection;
#[cfg(test)]
mod tests;
mod transforms;

pub use input::{Connector, read_properties};

use self::document::Document;
use self::properties::Properties;
use crate::config::Config;

#[derive(Clone, Copy, PartialEq)]
enum Database {
    Postgres,
    Mysql,
    Mariadb,
}

/// The connector, as far as it has been read, and the config, as far as it has been written.
struct Import {
    database: Database,
    /// It is written for Debezium 1.x, where some defaults were different.
    is_legacy: bool,
    prefix: String,
    properties: Properties,
    top: Document,
    source: Document,
    sink: Document,
}

/// The config's text, or each reason why no config would do the same.
pub fn import(connector: Connector, brokers: Option<&str>) -> Result<String, Vec<String>> {
    let mut properties = Properties::new(connector.properties, connector.worker);
    let is_legacy = properties.has("database.server.name") && !properties.has("topic.prefix");
    properties.rename_legacy();
    let database = match properties.take("connector.class").unwrap_or_default().rsplit('.').next() {
        Some("PostgresConnector") => Database::Postgres,
        Some("MySqlConnector") => Database::Mysql,
        Some("MariaDbConnector") => Database::Mariadb,
        _ if properties.has("debezium.source.connector.class") => {
            return Err(vec!["this is a config of Debezium Server, and import reads those of Kafka Connect".into()]);
        }
        _ => {
            return Err(vec![
                "connector.class must be Debezium's PostgresConnector, MySqlConnector or MariaDbConnector, without quotes in a .properties file".into(),
            ]);
        }
    };
    let prefix = properties.take("topic.prefix").unwrap_or_default();
    if prefix.is_empty() {
        properties.refuse("topic.prefix", "it is missing, and Debezium needs it too");
    }
    let name = source_name(&properties.take("name").or(connector.name).unwrap_or(prefix.clone()));
    let [top, source, sink] = Default::default();
    let mut import = Import { database, is_legacy, prefix, properties, top, source, sink };
    import.connection();
    import.position(connector.offsets.as_ref());
    import.selection();
    import.producer(brokers);
    let converters = import.format();
    import.transforms(converters);
    import.leftovers();

    let Import { properties, top, source, sink, .. } = import;
    if !properties.refusals().is_empty() {
        return Err(properties.refusals().to_vec());
    }
    let text = format!(
        "{}{top}\n[sources.{name}]\n{source}\n[sinks.kafka]\n{sink}{}",
        preamble(&properties),
        epilogue(&properties)
    );
    // Whatever the config's own checks refuse, such as a regular expression, is refused now.
    Config::check_text(&text, &|name| Some(stand_in(&text, name).into())).map_err(|mistake| vec![mistake])?;
    Ok(text)
}

/// A value for a variable that suits its key, so that the config can be checked.
fn stand_in(config: &str, variable: &str) -> &'static str {
    let values = [
        ("start_at", "binlog.000001:4"),
        ("registry.url", "http://r"),
        ("protocol\"", "ssl"),
        ("mechanism\"", "PLAIN"),
    ];
    values
        .into_iter()
        .find(|(key, _)| config.contains(&format!("{key} = \"${{{variable}}}")))
        .map_or("1", |(_, value)| value)
}

fn source_name(connector: &str) -> String {
    let plain = |character: char| if character.is_ascii_alphanumeric() { character } else { '_' };
    let name: String = connector.chars().map(plain).take(50).collect();
    if name.is_empty() { "debezium".into() } else { name }
}

fn preamble(properties: &Properties) -> String {
    let mut text = document::comment("Takes over from a Debezium connector. Stop that first: see docs/migration.md.");
    if !properties.variables().is_empty() {
        text += &document::comment("Set these in the environment:");
        text.extend(properties.variables().iter().map(|(name, what)| document::comment(&format!("  {name}: {what}"))));
    }
    text
}

fn epilogue(properties: &Properties) -> String {
    let lines = properties.ignored().iter().map(|(key, why)| document::comment(&format!("  {key}: {why}")));
    if properties.ignored().is_empty() { String::new() } else { format!("\n# Ignored:\n{}", lines.collect::<String>()) }
}
