//! All that is printed for people. Table names and server messages pass through here, so control characters do not.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{LogFormat, LogLevel};

/// Escapes control characters, but for line breaks.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            safe.extend(character.escape_unicode())
        } else {
            safe.push(character)
        }
    }
    safe
}

/// Indents the later lines, so that none can pass for an entry of its own.
pub fn entry(text: &str) -> String {
    printable(text.trim_end_matches('\n')).replace('\n', "\n    ")
}

/// To stderr.
pub fn say(text: &str) {
    let _ = io::stderr().write_all(format!("{}\n", entry(text)).as_bytes());
}

/// To stdout. False once nobody reads it.
pub fn print(text: &str) -> bool {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_ok()
}

pub fn fail(message: &str) {
    if tracing::dispatcher::has_been_set() { tracing::error!("{message}") } else { say(&format!("error: {message}")) }
}

struct TextLog;

impl Write for TextLog {
    /// Gets one whole entry at a time.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        say(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    let registry = tracing_subscriber::registry()
        .with(Targets::new().with_target("wakeline", level).with_default(LevelFilter::ERROR));
    let layer = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).log_internal_errors(false);
    match format {
        LogFormat::Text => registry.with(layer.with_writer(|| TextLog)).init(),
        LogFormat::Json => registry.with(layer.json().flatten_event(true).with_writer(io::stderr)).init(),
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}
