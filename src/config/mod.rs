//! The config file, checked whole and with every default filled in.

/// A key that has no effect where it stands is a misunderstanding, so it is refused rather than ignored.
macro_rules! only_if {
    ($section:expr, $applies:expr, $setting:literal: $($key:ident)*) => {$(
        if let Some(value) = $section.$key.as_ref().filter(|_| !$applies) {
            return Err(Mistake::at(value, concat!("`", stringify!($key), "` applies only with ", $setting)));
        }
    )*};
}

mod admin;
mod changes;
mod cluster;
mod keys;
mod literal;
mod parse;
#[cfg(test)]
mod reference;
mod registry;
mod sinks;
mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::io::Read;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::Spanned;
use ureq::tls::Certificate;
use wakeline_actors::{StoreLimits, SupervisionSpec};

pub use admin::{AdminConfig, DEFAULT_ADMIN};
pub use changes::Changes;
pub use parse::escape;
pub use registry::RegistryConfig;
pub use sinks::{Destination, FormatConfig, SinkConfig};
pub use sources::SourceConfig;

use self::parse::{Environment, Mistake};
use crate::logging::{LogFormat, LogLevel};

const TOPIC_RULE: &str = "a topic's name has up to 249 of the letters a to z, digits, ., _ and -";
const MIB: u64 = 1 << 20;
const MAX_FILE_BYTES: u64 = 4 * MIB;

pub struct Config {
    pub state_dir: PathBuf,
    pub store: StoreLimits,
    pub shutdown_timeout: Duration,
    pub log_level: LogLevel,
    pub log_format: LogFormat,
    pub admin: AdminConfig,
    pub otlp: Option<crate::logging::otlp::Collector>,
    /// `None` unless a sink uses Avro.
    pub registry: Option<RegistryConfig>,
    pub cluster: Option<crate::cluster::Settings>,
    pub supervision: SupervisionSpec,
    pub blocked_after: Duration,
    pub sources: Vec<SourceConfig>,
    /// The keys that are set, with their secrets redacted.
    pub shown: serde_json::Value,
    written: changes::Written,
}

impl Config {
    pub fn source(&self, name: &str) -> Option<&SourceConfig> {
        self.sources.iter().find(|source| source.name == name)
    }

    /// The error names the file and the line.
    pub fn load(path: &Path) -> Result<Self, String> {
        let (shown, mut text) = (path.display(), String::new());
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        match read {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                return Err(format!("{shown} is not UTF-8 text. Save it as UTF-8"));
            }
            Err(error) => {
                return Err(format!(
                    "cannot read the config {shown}: {error}. `wakeline init URL` prints one to start from"
                ));
            }
            Ok(length) if length as u64 > MAX_FILE_BYTES => {
                return Err(format!("{shown} is over 4 MiB, which is too large for a config"));
            }
            Ok(_) => {}
        }
        let absolute = std::path::absolute(path).map_err(|error| format!("cannot locate {shown}: {error}"))?;
        let base = absolute.parent().unwrap_or(Path::new("/"));
        Self::from_text(&text, base, &|name| std::env::var(name).ok()).map_err(|Mistake { span, message }| match span {
            Some(span) => format!(
                "{shown}, line {}: {message}",
                text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1
            ),
            None => format!("{shown}: {message}"),
        })
    }

    fn from_text(text: &str, base: &Path, environment: Environment) -> Result<Self, Mistake> {
        let (file, table) = parse::parse(text, environment)?;
        let state_dir = base.join(file.state_dir.clone().unwrap_or("state".into()));
        let mut sources = sources::resolve(&file.sources, base, &state_dir)?;
        sinks::attach(&file.sinks, &mut sources, base)?;
        if let Some(budget) =
            file.memory_budget.as_ref().filter(|budget| budget.get_ref().0 < MIB * sources.len() as u64)
        {
            return Err(Mistake::at(budget, "`memory_budget` must be at least 1MiB for each source"));
        }
        let mut shown = serde_json::json!(file);
        drop_nulls(&mut shown);
        sources.iter().for_each(|source| shown["sources"][&source.name]["url"] = source.upstream.address().into());
        let seconds = |time: Option<values::Time>, default| time.map_or(Duration::from_secs(default), |time| time.0);
        let admin = admin::resolve(&file.admin, base)?;
        Ok(Self {
            state_dir,
            store: StoreLimits {
                memory_budget: file.memory_budget.map_or(64 * MIB, |size| size.get_ref().0) as usize,
                min_free_bytes: file.min_free_disk.map_or(256 * MIB, |size| size.0),
            },
            shutdown_timeout: seconds(file.shutdown_timeout, 25),
            log_level: file.log.level.0,
            log_format: file.log.format.0,
            cluster: file.cluster.as_ref().map(|section| cluster::resolve(section, &sources, &admin)).transpose()?,
            admin,
            otlp: admin::otlp(&file.otlp)?,
            registry: registry::resolve(&file.registry, &sources, base)?,
            supervision: SupervisionSpec {
                // A read of the log may take a second, and a step must be allowed several of those.
                stall_timeout: seconds(file.supervision.stall_timeout, 60).max(Duration::from_secs(3)),
                breaker_cooldown: seconds(file.supervision.breaker_cooldown, 15),
            },
            blocked_after: seconds(file.supervision.blocked_after, 10),
            sources,
            shown,
            written: changes::flatten(table, base),
        })
    }
}

fn listen_address(listen: &Option<Spanned<String>>, default: &str) -> Result<Spanned<SocketAddr>, Mistake> {
    let listen = listen.clone().unwrap_or(Spanned::new(0..0, default.into()));
    let address = listen.get_ref().trim().to_socket_addrs().ok().and_then(|addresses| addresses.min());
    address
        .map(|address| Spanned::new(listen.span(), address))
        .ok_or_else(|| Mistake::at(&listen, format!("write `listen` as an address and a port, like \"{default}\"")))
}

fn drop_nulls(value: &mut serde_json::Value) {
    if let Some(section) = value.as_object_mut() {
        section.retain(|_, value| !value.is_null());
        section.values_mut().for_each(drop_nulls);
    }
}

fn value<T: Clone>(key: &Option<Spanned<T>>) -> Option<T> {
    key.clone().map(Spanned::into_inner)
}

fn read(file: &Spanned<PathBuf>, base: &Path) -> Result<(PathBuf, String), Mistake> {
    let path = base.join(file.get_ref());
    let text = std::fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()));
    Ok((path, text.map_err(|message| Mistake::at(file, message))?))
}

fn authorities(file: &Option<Spanned<PathBuf>>, base: &Path) -> Result<Option<Vec<Certificate<'static>>>, Mistake> {
    let read = |path: &Spanned<PathBuf>| {
        crate::http::read_authorities(&base.join(path.get_ref())).map_err(|reason| Mistake::at(path, reason))
    };
    file.as_ref().map(read).transpose()
}

/// Names go into URLs, topics, slots and the state's keys.
fn check_name(name: &Spanned<String>) -> Result<(), Mistake> {
    let text = name.get_ref();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    if is_plain && (1..=50).contains(&text.len()) && !text.starts_with('-') {
        return Ok(());
    }
    Err(Mistake::at(name, "a source's, sink's or cluster's name has up to 50 of the letters a to z, digits, _ and -"))
}
