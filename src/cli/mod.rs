//! The command line.

mod check;
mod client;
mod drop;
mod import;
mod init;
mod once;
mod run;
mod schema;
mod signals;
mod status;
mod tail;
mod verify;

use std::path::PathBuf;

use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};
use wakeline_actors::Fault;

use self::client::Client;
use crate::admin::requests;
use crate::config::Config;
use crate::logging::LogFormat;
use crate::terminal;

/// Delivers every committed change of a database, in order, to Kafka, NATS, Feldera, a webhook, a file or stdout.
#[derive(Parser)]
#[command(
    name = "wakeline",
    version,
    after_help = "To begin:\n  \
    wakeline init postgres://USER@HOST/DATABASE > wakeline.toml\n  \
    wakeline check --config wakeline.toml\n  \
    wakeline run --config wakeline.toml"
)]
enum Cli {
    /// Run the service
    #[command(after_help = examples(&["run --config wakeline.toml", "run --config wakeline.toml --once"]))]
    Run {
        #[command(flatten)]
        config: ConfigFile,
        /// Deliver all that is committed now, snapshots included, then exit
        #[arg(long)]
        once: bool,
        /// Overrides the config's [log] format
        #[arg(long, ignore_case = true)]
        log_format: Option<LogFormat>,
    },
    /// Test a config, its sources and its sinks, changing nothing
    #[command(after_help = examples(&["check --config wakeline.toml"]))]
    Check {
        #[command(flatten)]
        config: ConfigFile,
        /// Only read the config
        #[arg(long)]
        offline: bool,
    },
    /// Print a starter config for a database
    #[command(after_help = examples(&["init postgres://cdc@localhost/shop > wakeline.toml"]))]
    Init {
        /// Like postgres://USER:PASSWORD@HOST/DATABASE or mysql://…. The password may be in PGPASSWORD or MYSQL_PWD instead
        url: String,
    },
    /// Print the config that takes over from a Debezium connector
    #[command(after_help = examples(&[
        "import connector.json --brokers kafka:9092 > wakeline.toml",
        "import http://connect:8083/connectors/shop --worker connect-distributed.properties",
    ]))]
    Import(import::Import),
    /// Stream a database's changes to stdout, NATS or Feldera, with no config file
    #[command(after_help = examples(&[
        "tail --connection postgres://cdc@localhost/shop",
        "tail -c postgres://cdc@localhost/shop --slot shop --create-slot --snapshot --format feldera",
    ]))]
    Tail(Box<tail::Flags>),
    /// Show what a running service is doing, and what it needs
    #[command(after_help = examples(&["status --watch", "status --admin https://cdc.internal:8686 --json"]))]
    Status {
        #[command(flatten)]
        client: Client,
        /// Keep it up to date
        #[arg(long)]
        watch: bool,
        /// Print the admin API's JSON
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Remote(Remote),
    /// List, compare, check and accept the versions of tables
    #[command(after_help = examples(&["schema list", "schema diff public.orders"]))]
    Schema(schema::Schema),
    /// Compare Kafka topics with their tables, while writes go on
    ///
    /// Exits 0 if all are equal, 1 if rows are missing, extra or differing, and else 3 if something could not be verified.
    #[command(after_help = examples(&[
        "verify --config wakeline.toml",
        "verify --config wakeline.toml --sink events public.orders 'sales.*' --json",
        "verify --config wakeline.toml public.orders --repair",
    ]))]
    Verify(verify::Verify),
    /// Remove a source's slot, its publication if wakeline made it, and its state
    #[command(after_help = examples(&["drop --config wakeline.toml shop"]))]
    Drop {
        #[command(flatten)]
        config: ConfigFile,
        /// The source's name in the config
        source: String,
        /// Remove only the state of this sink, which has left the config
        #[arg(long)]
        sink: Option<String>,
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
    /// Print the script that completes these commands in a shell
    #[command(after_help = examples(&["completions bash > ~/.local/share/bash-completion/completions/wakeline"]))]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn examples(commands: &[&str]) -> String {
    commands.iter().fold("Examples:".into(), |text, command| format!("{text}\n  wakeline {command}"))
}

#[derive(Subcommand)]
enum Remote {
    /// Apply the running service's config file again, as SIGHUP does. A file with a mistake changes nothing
    #[command(after_help = examples(&["reload"]))]
    Reload(Client),
    /// Stop delivering a source's changes, also across restarts
    #[command(after_help = examples(&["pause shop"]))]
    Pause(Addressed<Nothing>),
    /// Go on after a pause
    #[command(after_help = examples(&["resume shop"]))]
    Resume(Addressed<Nothing>),
    /// Send tables' current rows again, while streaming goes on
    #[command(after_help = examples(&["snapshot shop public.orders", "snapshot shop public.orders --where 'id < 1000' --sink events"]))]
    Snapshot(Addressed<requests::Snapshot>),
    /// Try held tables again
    #[command(after_help = examples(&["retry shop", "retry shop public.docs --sink events"]))]
    Retry(Addressed<requests::Retry>),
    /// Pass over an event that holds its table, keeping a record of it
    #[command(after_help = examples(&["skip shop public.docs", "skip shop public.docs --all"]))]
    Skip(Addressed<requests::Skip>),
    /// Settle a gap in a source's log
    #[command(after_help = examples(&["recover shop --resnapshot"]))]
    #[command(group = ArgGroup::new("way").required(true))]
    Recover(Addressed<requests::Recover>),
    /// Restart a source and reset its circuit breaker
    #[command(after_help = examples(&["restart shop"]))]
    Restart(Addressed<Nothing>),
    /// Stop naming the slots that `status` shows as left behind. It does not remove them
    #[command(after_help = examples(&["dismiss"]))]
    Dismiss(Client),
}

#[derive(Args)]
#[group(skip)]
struct Addressed<T: Args> {
    /// The source's name in the config
    source: String,
    #[command(flatten)]
    request: T,
    #[command(flatten)]
    client: Client,
}

#[derive(Args, serde::Serialize)]
struct Nothing {}

#[derive(Args)]
struct ConfigFile {
    /// The config file
    #[arg(long = "config", short = 'c', value_name = "FILE")]
    path: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> Result<Config, Failure> {
        Config::load(&self.path).map_err(Failure::Usage)
    }
}

enum Failure {
    /// Of the command line or the config.
    Usage(String),
    Runtime(String),
    /// Neither a failure nor a success could be shown.
    Inconclusive(String),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Runtime(fault.message)
    }
}

/// Returns the exit code.
pub fn main() -> i32 {
    let (code, message) = match execute(Cli::parse()) {
        Ok(()) => return 0,
        Err(Failure::Runtime(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
        Err(Failure::Inconclusive(message)) => (3, message),
    };
    terminal::fail(&message);
    code
}

fn execute(cli: Cli) -> Result<(), Failure> {
    match cli {
        Cli::Run { config, once, log_format } => {
            block_on(run::run(config.load()?, crate::service::Options { path: config.path, once, log_format }))
        }
        Cli::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "wakeline", &mut script);
            terminal::print(&String::from_utf8_lossy(&script));
            Ok(())
        }
        Cli::Remote(Remote::Reload(client)) => client.command("/config/reload", &Nothing {}),
        Cli::Remote(Remote::Dismiss(client)) => client.command("/left-behind/dismiss", &Nothing {}),
        Cli::Remote(Remote::Pause(command)) => command.send("pause"),
        Cli::Remote(Remote::Resume(command)) => command.send("resume"),
        Cli::Check { config, offline } => block_on(check::check(&config.load()?, offline)),
        Cli::Init { url } => block_on(init::init(&url)),
        Cli::Drop { config, source, sink, yes } => block_on(drop::drop(&config.load()?, &source, sink.as_deref(), yes)),
        Cli::Verify(verify) => block_on(verify.execute()),
        Cli::Import(import) => import.execute(),
        Cli::Tail(flags) => block_on(tail::tail(&flags)),
        Cli::Schema(schema) => schema.execute(),
        Cli::Status { client, watch, json } => status::status(&client, watch, json),
        Cli::Remote(Remote::Snapshot(command)) => command.send("snapshot"),
        Cli::Remote(Remote::Retry(command)) => command.send("retry"),
        Cli::Remote(Remote::Skip(command)) => command.send("skip"),
        Cli::Remote(Remote::Recover(command)) => command.send("recover"),
        Cli::Remote(Remote::Restart(command)) => command.send("restart"),
    }
}

impl<T: Args + serde::Serialize> Addressed<T> {
    fn send(&self, command: &str) -> Result<(), Failure> {
        self.client.command(&format!("/sources/{}/{command}", client::escape(&self.source)), &self.request)
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    // Dropping the runtime would wait for calls that are still blocked on a server that is gone.
    std::mem::ManuallyDrop::new(actix::System::new()).block_on(work)
}
