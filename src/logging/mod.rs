//! Logs and traces. Each layer asks the current settings whether an event is for it, so a reload can change them.

pub mod otlp;

use std::io::{self, Write};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::DynFilterFn;
use tracing_subscriber::layer::{Filter, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use wakeline_actors::status::DELIVERIES;

use crate::terminal;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LogLevel {
    #[default]
    Info,
    Error,
    Warn,
    Debug,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

static SETTINGS: RwLock<(Level, LogFormat)> = RwLock::new((Level::INFO, LogFormat::Text));

/// Starts logging, or changes how it is done.
pub fn set(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    *SETTINGS.write() = (level, format);
    if tracing::dispatcher::has_been_set() {
        return;
    }
    let text = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).log_internal_errors(false);
    let json =
        tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(text.with_writer(|| TextLog).with_filter(filter(|event| is_logged(event, LogFormat::Text))))
        .with(json.with_writer(io::stderr).with_filter(filter(|event| is_logged(event, LogFormat::Json))))
        .with(otlp::Deliveries.with_filter(filter(|event| event.target() == DELIVERIES && otlp::is_on())))
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

fn is_logged(event: &Metadata<'_>, format: LogFormat) -> bool {
    let settings = *SETTINGS.read();
    *event.level() <= settings.0 && format == settings.1
}

/// Of other crates, only errors are considered: their other events may hold secrets.
fn filter<S>(wants: impl Fn(&Metadata<'_>) -> bool) -> impl Filter<S> {
    let is_considered = |event: &Metadata<'_>| event.target().starts_with("wakeline") || *event.level() == Level::ERROR;
    DynFilterFn::new(move |event, _| is_considered(event) && wants(event))
        .with_max_level_hint(LevelFilter::DEBUG)
        .with_callsite_filter(move |event| if is_considered(event) { Interest::sometimes() } else { Interest::never() })
}

struct TextLog;

impl Write for TextLog {
    /// Gets one whole entry at a time.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        terminal::say(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
