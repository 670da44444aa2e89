//! `wakeline init`

use std::fmt::Write;
use std::path::Path;

use wakeline_actors::model::TableName;

use super::{Failure, terminal};
use crate::source::postgres::ConnInfo;
use crate::source::{mysql, postgres};

const STATE: &str = "state_dir = \"state\"\n\n";
const SINK: &str = "\n[sinks.events]\ntype = \"stdout\"\n\
    # For Kafka, replace that line with:\n# type = \"kafka\"\n# brokers = \"localhost:9092\"\n\
    # For consumers that were written for Debezium:\n# format = \"debezium\"\n";

/// What a database's starter config is made of.
struct Starter {
    name: String,
    /// Without its secrets.
    url: String,
    has_password: bool,
    schemas: Vec<String>,
    unsafe_tables: Vec<(TableName, String)>,
    obstacles: Vec<String>,
    comment: &'static str,
}

pub async fn init(url: &str) -> Result<(), Failure> {
    #[cfg(feature = "amp")]
    if crate::source::is_amp(url) {
        let section = crate::source::amp::starter_section(url).map_err(|error| unusable(error.to_string()))?;
        terminal::print(&format!("{STATE}{section}{SINK}"));
        return Ok(());
    }
    let here = std::env::current_dir().unwrap_or_default();
    let found = if mysql::Url::is_one(url) { for_mysql(url, &here).await } else { for_postgres(url, &here).await }?;
    let name = &found.name;
    let variable = format!("{}_PASSWORD", name.to_uppercase().trim_start_matches(|first: char| first.is_ascii_digit()));

    let quote = |text: &str| toml::Value::from(crate::config::escape(text)).to_string();
    let comment = |text: &str, indent: &str| format!("{indent}# {}\n", terminal::printable(text).replace('\n', " "));
    let mut config = format!("{STATE}[sources.{name}]\nurl = {}\n", quote(&found.url));
    if found.has_password {
        let _ = writeln!(config, "password = \"${{{variable}}}\"");
        terminal::say(&format!("The password is not written down: set {variable} before `check` and `run`."));
    }
    let _ = writeln!(
        config,
        "tables = [{}]",
        found.schemas.iter().map(|schema| quote(&format!("{schema}.*"))).collect::<Vec<_>>().join(", ")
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
    config += found.comment;
    config += SINK;
    found.obstacles.iter().for_each(|obstacle| terminal::say(&format!("Before it can run: {obstacle}")));
    terminal::print(&config);
    Ok(())
}

async fn for_postgres(url: &str, here: &Path) -> Result<Starter, Failure> {
    let mut conninfo = ConnInfo::parse(url, here).map_err(unusable)?;
    conninfo.password = conninfo.password.or(std::env::var("PGPASSWORD").ok());
    let settings = postgres::Settings::new(&plain_name(&conninfo.database), conninfo);
    let found = postgres::check::overview(&settings).await?;
    Ok(Starter {
        name: settings.name,
        url: ConnInfo::without_secrets(url),
        has_password: settings.conninfo.password.is_some(),
        schemas: if found.schemas.is_empty() { vec!["public".to_owned()] } else { Vec::from_iter(found.schemas) },
        unsafe_tables: found.unsafe_tables,
        obstacles: found.obstacles,
        comment: "# Before images hold at most the key, unless a table has REPLICA IDENTITY FULL. To have wakeline set that:\n\
                  # replica_identity = \"full\"\n",
    })
}

async fn for_mysql(text: &str, here: &Path) -> Result<Starter, Failure> {
    let mut url = mysql::Url::parse(text, here).map_err(unusable)?;
    url.password = url.password.or(std::env::var("MYSQL_PWD").ok());
    let name = plain_name(if url.database.is_empty() { url.scheme } else { &url.database });
    let settings = mysql::Settings { name, url, tables: Default::default(), start_at: None };
    let found = mysql::overview(&settings).await?;
    Ok(Starter {
        name: settings.name,
        url: settings.url.without_secrets,
        has_password: settings.url.password.is_some(),
        schemas: found.databases,
        unsafe_tables: found.refused,
        obstacles: found.obstacles,
        comment: "",
    })
}

fn plain_name(database: &str) -> String {
    let plain = |character: char| if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '_' };
    database.chars().map(plain).take(50).collect()
}

fn unusable(reason: String) -> Failure {
    Failure::Usage(format!("the URL is not usable: {reason}"))
}
