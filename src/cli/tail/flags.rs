//! The command line of `tail`, and the config that it stands for.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use toml::{Table, Value};

/// Names the source, and is the `name` in Debezium's records.
pub const SOURCE: &str = "wakeline";

#[derive(Args)]
pub struct Flags {
    /// Like postgres://USER:PASSWORD@HOST/DATABASE, libpq's key=value form, mysql://… or amp://…
    #[arg(short, long, value_name = "URL", env = "WAKELINE_CONNECTION", hide_env_values = true)]
    connection: String,
    /// The slot to read and move on, so that the next run continues there [default: a temporary one]
    #[arg(short, long, value_name = "NAME")]
    pub slot: Option<String>,
    /// An existing publication [default: one of every table that can safely be published]
    #[arg(short, long, value_name = "NAME")]
    pub publication: Option<String>,
    /// Create --slot if it does not exist
    #[arg(long)]
    pub create_slot: bool,
    /// Pass over the slot's transactions that commit before this position
    #[arg(long, value_name = "LSN")]
    pub start_lsn: Option<String>,
    /// What stdout and NATS get
    #[arg(short, long, default_value = "json", ignore_case = true)]
    pub format: Format,
    /// Where to send changes, with commas [default: stdout, and each whose address is given]
    #[arg(short, long, ignore_case = true, value_parser = Target::parse, value_delimiter = ',', value_name = "stdout,nats,feldera")]
    target: Vec<Target>,
    /// Send the tables' present rows first
    #[arg(long)]
    pub snapshot: bool,
    /// Deliver what is committed now, then exit
    #[arg(long)]
    pub once: bool,
    /// Globs on schema.table, with commas
    #[arg(long, value_delimiter = ',', value_name = "GLOBS")]
    tables: Vec<String>,
    /// Likewise
    #[arg(long, value_delimiter = ',', value_name = "GLOBS")]
    exclude_tables: Vec<String>,
    /// Leave out these of insert, update, delete and truncate
    #[arg(long, value_delimiter = ',', value_name = "OPERATIONS")]
    skip_operations: Vec<String>,
    /// Lose an event that the format or a target cannot carry, and say so, rather than stop there
    #[arg(long)]
    pub skip_undeliverable: bool,
    /// When changes are missing, or Feldera has restarted empty: halt, resnapshot or continue
    #[arg(long, value_name = "ACTION")]
    on_gap: Option<String>,
    /// In the feldera format: typed, or text for every value as the database's text
    #[arg(long, value_name = "SPELLING")]
    values: Option<String>,
    /// In the debezium format: precise, string or double
    #[arg(long, value_name = "SPELLING")]
    decimals: Option<String>,
    /// In the debezium format: adaptive, connect, isostring or nanoseconds
    #[arg(long, value_name = "SPELLING")]
    times: Option<String>,
    /// For Amp, the streaming SQL
    #[arg(long, value_name = "SQL")]
    query: Option<String>,
    /// The name of that query's rows
    #[arg(long, value_name = "NAME", requires = "query")]
    table: Option<String>,
    /// The columns that tell those rows apart
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', requires = "query")]
    key: Vec<String>,
    /// Amp's bearer token
    #[arg(long, env = "AMP_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// Like nats://USER:PASSWORD@HOST:4222, or tls://…
    #[arg(long, value_name = "URL", env = "WAKELINE_NATS_SERVER", hide_env_values = true, help_heading = "NATS")]
    nats_server: Option<String>,
    /// Created if absent
    #[arg(long, value_name = "NAME", default_value = "postgres_replication", help_heading = "NATS")]
    nats_stream: String,
    /// Subjects are PREFIX.SCHEMA.TABLE.OPERATION
    #[arg(long, value_name = "PREFIX", default_value = "postgres", help_heading = "NATS")]
    nats_subject_prefix: String,
    /// A .creds file, or an NKey's seed
    #[arg(long, value_name = "FILE", help_heading = "NATS")]
    nats_credentials: Option<PathBuf>,
    /// The authorities to trust, as PEM
    #[arg(long, value_name = "FILE", help_heading = "NATS")]
    nats_ca_file: Option<PathBuf>,

    /// Like http://localhost:8080
    #[arg(long, value_name = "URL", help_heading = "Feldera")]
    feldera_url: Option<String>,
    /// The pipeline to feed
    #[arg(long, value_name = "NAME", help_heading = "Feldera")]
    feldera_pipeline: Option<String>,
    /// Feed only these, as SCHEMA_TABLE, with commas
    #[arg(long, value_delimiter = ',', value_name = "NAMES", help_heading = "Feldera")]
    feldera_tables: Vec<String>,
    /// Sent as a bearer token
    #[arg(long, value_name = "KEY", env = "FELDERA_API_KEY", hide_env_values = true, help_heading = "Feldera")]
    feldera_api_key: Option<String>,
    /// The authorities to trust, as PEM
    #[arg(long, value_name = "FILE", help_heading = "Feldera")]
    feldera_ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    #[value(alias = "pgoutput")]
    Json,
    JsonPretty,
    Text,
    Debezium,
    #[value(alias = "insert-delete", alias = "insert_delete")]
    Feldera,
    Native,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Target {
    Stdout,
    Nats,
    Feldera,
}

impl Target {
    fn parse(text: &str) -> Result<Self, &'static str> {
        Self::from_str(text.trim(), true).map_err(|_| "the targets are stdout, nats and feldera")
    }
}

/// The keys that have a value.
fn section<const N: usize>(keys: [(&str, Option<Value>); N]) -> Table {
    keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

fn text(text: &Option<String>) -> Option<Value> {
    text.clone().map(Value::from)
}

fn fixed(text: &str) -> Option<Value> {
    Some(text.into())
}

fn list(items: &[String]) -> Option<Value> {
    (!items.is_empty()).then(|| items.iter().map(|item| item.trim()).collect::<Vec<_>>().into())
}

fn path(path: &Option<PathBuf>) -> Option<Value> {
    path.as_ref().map(|path| path.to_string_lossy().into_owned().into())
}

impl Flags {
    fn has(&self, target: Target) -> bool {
        match target {
            _ if !self.target.is_empty() => self.target.contains(&target),
            Target::Stdout => true,
            Target::Nats => self.nats_server.is_some(),
            Target::Feldera => self.feldera_url.is_some() || self.feldera_pipeline.is_some(),
        }
    }

    pub fn writes_stdout(&self) -> bool {
        self.has(Target::Stdout)
    }

    pub fn config(&self) -> Result<Table, String> {
        let source = section([
            ("url", fixed(&self.connection)),
            ("slot", text(&self.slot)),
            ("publication", text(&self.publication)),
            ("tables", list(&self.tables)),
            ("exclude_tables", list(&self.exclude_tables)),
            ("skip_operations", list(&self.skip_operations)),
            ("query", text(&self.query)),
            ("table", text(&self.table)),
            ("key", list(&self.key)),
            ("token", text(&self.token).filter(|_| self.query.is_some())),
            ("on_gap", text(&self.on_gap)),
            ("compatibility", fixed("none")),
            ("on_incompatible", fixed("announce")),
            // The spool ends with this process, so the source must keep all that is in it.
            ("max_retained_log", fixed("1000PiB")),
        ]);
        let sources = section([(SOURCE, Some(source.into()))]);
        Ok(section([("sources", Some(sources.into())), ("sinks", Some(self.sinks()?.into()))]))
    }

    fn sinks(&self) -> Result<Table, String> {
        if self.has(Target::Nats) && self.nats_server.is_none() {
            return Err("the target nats needs --nats-server".into());
        }
        if self.has(Target::Feldera) && (self.feldera_url.is_none() || self.feldera_pipeline.is_none()) {
            return Err("the target feldera needs --feldera-url and --feldera-pipeline".into());
        }
        let format = match self.format {
            Format::Json | Format::JsonPretty => "pgoutput",
            Format::Text => "text",
            Format::Debezium => "debezium",
            Format::Feldera => "feldera",
            Format::Native => "native",
        };
        let formatted = |mut sink: Table| {
            sink.extend(section([
                ("format", fixed(format)),
                ("pretty", (self.format == Format::JsonPretty).then_some(true.into())),
                ("values", text(&self.values).filter(|_| self.format == Format::Feldera || !self.has(Target::Feldera))),
                ("decimals", text(&self.decimals)),
                ("times", text(&self.times)),
            ]));
            sink
        };
        let nats = section([
            ("type", fixed("nats")),
            ("url", text(&self.nats_server)),
            ("stream", fixed(&self.nats_stream)),
            ("topic_prefix", fixed(&self.nats_subject_prefix)),
            ("credentials_file", path(&self.nats_credentials)),
            ("ca_file", path(&self.nats_ca_file)),
        ]);
        let feldera = section([
            ("type", fixed("feldera")),
            ("url", text(&self.feldera_url)),
            ("pipeline", text(&self.feldera_pipeline)),
            ("only_tables", list(&self.feldera_tables)),
            ("api_key", text(&self.feldera_api_key)),
            ("ca_file", path(&self.feldera_ca_file)),
            ("values", text(&self.values)),
        ]);
        Ok(section([
            ("stdout", self.has(Target::Stdout).then(|| formatted(section([("type", fixed("stdout"))])).into())),
            ("nats", self.has(Target::Nats).then(|| formatted(nats).into())),
            ("feldera", self.has(Target::Feldera).then(|| feldera.into())),
        ]))
    }
}
