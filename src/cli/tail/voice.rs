//! What `tail` says on stderr. The engine speaks of config keys and commands, and its user has only flags.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::flags::SOURCE;
use crate::sink::stdout;
use crate::terminal;
use crate::wording::counted;

const FLAGS: [(&str, &str); 27] = [
    ("the source's `url`", "--connection"),
    ("`url` is not usable", "--connection is not usable"),
    ("Point `url`", "Point --connection"),
    ("postgres:// `url`", "postgres:// address"),
    ("`url`", "the address"),
    ("`slot`", "--slot"),
    ("`publication`", "--publication"),
    (". List it in `exclude_tables`", ""),
    ("`exclude_tables`", "--exclude-tables"),
    ("`tables`", "--tables"),
    ("list truncate in `skip_operations`", "pass every truncate with --skip-operations truncate"),
    ("`skip_operations`", "--skip-operations"),
    ("`wakeline skip`", "--skip-undeliverable"),
    ("`values = \"text\"`", "--values text"),
    ("`decimals = \"string\"`", "--decimals string"),
    ("`values` applies only with format = \"feldera\"", "--values applies only with --format feldera"),
    ("`decimals` applies only with format = \"debezium\"", "--decimals applies only with --format debezium"),
    ("`times` applies only with format = \"debezium\"", "--times applies only with --format debezium"),
    ("`stream`", "--nats-stream"),
    ("`topic_prefix`", "--nats-subject-prefix"),
    ("`credentials_file`", "--nats-credentials"),
    ("`pipeline`", "--feldera-pipeline"),
    ("`api_key`", "--feldera-api-key"),
    (", map it in `table_names`,", ""),
    ("`only_tables`", "--feldera-tables"),
    ("`ca_file`", "the target's CA file"),
    ("the sink's `timeout`", "30 s"),
];

pub fn in_flags(text: &str) -> String {
    FLAGS.iter().fold(text.to_owned(), |text, (key, flag)| text.replace(key, flag))
}

/// Once the reader of stdout has gone, nothing more is worth saying.
pub fn say(text: &str) {
    if !stdout::is_abandoned() {
        terminal::say(&format!("wakeline: {}", in_flags(text)));
    }
}

/// Until then a failure ends `tail`, though the engine would try again.
static IS_STREAMING: AtomicBool = AtomicBool::new(false);

pub fn streaming(tables: usize, position: &str) {
    IS_STREAMING.store(true, Relaxed);
    say(&match tables {
        0 => format!("streaming from {position}, but no table is captured yet"),
        _ => format!("streaming {} from {position}", counted(tables, "table")),
    });
}

struct Warnings;

impl Write for Warnings {
    /// Gets one whole entry at a time.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let entry = String::from_utf8_lossy(bytes).replace(&format!(" source=\"{SOURCE}\""), "");
        let entry = entry.trim();
        match entry.strip_prefix("not captured: ").and_then(|rest| rest.rsplit_once(" table=")) {
            Some((reason, table)) => say(&format!("passing over {table}: {reason}")),
            // `tail` stops at a hold, or skips the event, and says that instead.
            None if entry.starts_with("held: ") => {}
            None if entry.contains("next attempt in") && !IS_STREAMING.load(Relaxed) => {}
            None => say(entry),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Passes on the engine's warnings. Its errors end `tail`, which reports them itself.
pub fn start() {
    let layer = tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false).with_ansi(false);
    let filter = filter_fn(|entry| *entry.level() == Level::WARN && entry.target().starts_with("wakeline"));
    tracing_subscriber::registry().with(layer.with_writer(|| Warnings).with_filter(filter)).init();
}
