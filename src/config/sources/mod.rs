//! A `[sources.NAME]` section: what all kinds of source share, and what the engine is given for it.

#[cfg(feature = "amp")]
mod amp;
mod mysql;
mod postgres;
mod rules;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use wakeline_actors::model::{Operation, TableName};
use wakeline_actors::{Compatibility, GapPolicy, OnIncompatible, SourceSpec, Tunable, Tuning};

pub(super) use rules::patterns;

use super::keys::source::{Snapshot, Source, UnchangedToast};
use super::parse::Mistake;
use super::{Config, MIB, SinkConfig, check_name, value};
use crate::pattern::Rules;
use crate::secret_command::SecretCommand;
use crate::shaping::Shapes;
use crate::source::{Kind, TableSelection, Upstream};

const MAX_SNAPSHOT_THREADS: u16 = 64;

pub struct SourceConfig {
    pub name: String,
    pub upstream: Arc<dyn Upstream>,
    pub initial_snapshot: bool,
    pub fetch_unchanged: bool,
    snapshot_threads: usize,
    snapshot_rate: Option<u64>,
    on_gap: GapPolicy,
    max_retained_log: u64,
    pub skip_operations: Vec<Operation>,
    pub shapes: Option<Arc<Shapes>>,
    compatibility: Compatibility,
    table_compatibility: Rules<Compatibility>,
    on_incompatible: OnIncompatible,
    pub sinks: Vec<SinkConfig>,
}

impl SourceConfig {
    pub fn spec(&self, config: &Config) -> SourceSpec {
        SourceSpec {
            name: self.name.clone(),
            source: self.upstream.clone().source(),
            sinks: self.sinks.iter().map(|sink| sink.spec(self)).collect(),
            initial_snapshot: self.initial_snapshot,
            snapshot_threads: self.snapshot_threads,
            fetch_unchanged: self.fetch_unchanged,
            skip_operations: self.skip_operations.clone(),
            shaping: self.shapes.clone().map(|shapes| shapes as _),
            lease: None,
            tuning: Tunable::new(self.tuning(config)),
        }
    }

    pub fn tuning(&self, config: &Config) -> Tuning {
        let (usual, rules) = (self.compatibility, self.table_compatibility.clone());
        let compatibility = move |table: &TableName| rules.get(&table.to_string()).copied().unwrap_or(usual);
        Tuning {
            memory: config.store.memory_budget / config.sources.len(),
            snapshot_rate: self.snapshot_rate,
            on_gap: self.on_gap,
            max_retained_log: self.max_retained_log,
            blocked_after: config.blocked_after,
            compatibility: Box::new(compatibility),
            on_incompatible: self.on_incompatible,
            show_rows: config.admin.show_rows,
            sinks: self.sinks.iter().map(|sink| sink.tuning.clone()).collect(),
        }
    }
}

/// The keys that mean the same for every kind of source, checked.
struct Common<'a> {
    name: &'a str,
    /// The config's folder.
    base: &'a Path,
    password: Option<String>,
    password_command: Option<SecretCommand>,
    tables: TableSelection,
    skip_operations: Vec<Operation>,
}

pub fn resolve(
    sections: &BTreeMap<Spanned<String>, Source>,
    base: &Path,
    state_dir: &Path,
) -> Result<Vec<SourceConfig>, Mistake> {
    if sections.is_empty() {
        return Err(Mistake::anywhere(
            "there is no source. Add a [sources.NAME] section with a `url`; `wakeline init URL` prints one",
        ));
    }
    let mut sources: Vec<SourceConfig> = Vec::new();
    for (name, section) in sections {
        check_name(name)?;
        let source = resolve_one(name.get_ref(), section, base, state_dir)?;
        let place = source.upstream.claim().map(|claim| claim.place);
        let shares = |other: &&SourceConfig| other.upstream.claim().map(|claim| claim.place) == place;
        if let Some((place, other)) = place.as_ref().zip(sources.iter().find(shares)) {
            return Err(Mistake::at(
                name,
                format!("this source would share {place} with {}. Give it its own", other.name),
            ));
        }
        sources.push(source);
    }
    Ok(sources)
}

fn resolve_one(name: &str, section: &Source, base: &Path, state_dir: &Path) -> Result<SourceConfig, Mistake> {
    let kind = Kind::of(&section.url.get_ref().0).map_err(|reason| unusable_url(section, reason))?;
    // Keys are refused for every kind that is not named here, so that a new one ignores none.
    let is_database = matches!(kind, Kind::Postgres | Kind::Mysql);
    only_if!(section, kind == Kind::Amp, "an amp:// or amps:// `url`": query table key token retention ca_file);
    only_if!(section, is_database, "a database as the source": password password_file password_command tables snapshot
        snapshot_threads snapshot_rate slot publication failover unchanged_toast replica_identity messages pacing
        schemas table_skip_operations table_keys columns);
    only_if!(section, matches!(kind, Kind::Postgres | Kind::Mysql), "a postgres://, mysql:// or mariadb:// `url`": start_at);
    only_if!(section, kind == Kind::Postgres, "a postgres:// `url`": slot publication failover unchanged_toast
        replica_identity messages pacing);
    if let Some(threads) =
        section.snapshot_threads.as_ref().filter(|threads| threads.get_ref().get() > MAX_SNAPSHOT_THREADS)
    {
        return Err(Mistake::at(threads, format!("`snapshot_threads` is at most {MAX_SNAPSHOT_THREADS}")));
    }
    let skip_operations = rules::operations(&section.skip_operations);
    let common = Common {
        name,
        base,
        password: password(section, base)?,
        password_command: value(&section.password_command)
            .map(|command| SecretCommand::new("password_command", command.0, base)),
        tables: rules::tables(section)?,
        skip_operations: skip_operations.clone(),
    };
    let upstream = match kind {
        Kind::Postgres => postgres::resolve(section, common)?,
        Kind::Mysql => mysql::resolve(section, common)?,
        Kind::Amp => amp::resolve(section, common, state_dir)?,
    };

    Ok(SourceConfig {
        name: name.to_owned(),
        upstream,
        shapes: rules::shapes(section)?.map(Arc::new),
        compatibility: section.compatibility.0,
        table_compatibility: Rules::new(rules::by_pattern(&section.table_compatibility, 2, |_, choice| Ok(choice.0))?),
        on_incompatible: section.on_incompatible.0,
        initial_snapshot: is_database && value(&section.snapshot).unwrap_or_default().0 == Snapshot::Initial,
        snapshot_threads: value(&section.snapshot_threads).map_or(2, |threads| threads.get().into()),
        snapshot_rate: value(&section.snapshot_rate).map(Into::into),
        on_gap: value(&section.on_gap).unwrap_or_default().0,
        max_retained_log: section.max_retained_log.map_or(4096 * MIB, |size| size.0),
        fetch_unchanged: is_database && value(&section.unchanged_toast).unwrap_or_default().0 == UnchangedToast::Fetch,
        skip_operations,
        sinks: Vec::new(),
    })
}

#[cfg(not(feature = "amp"))]
mod amp {
    use super::*;

    pub fn resolve(section: &Source, _: Common, _: &Path) -> Result<Arc<dyn Upstream>, Mistake> {
        Err(Mistake::at(&section.url, crate::source::WITHOUT_AMP))
    }
}

fn unusable_url(section: &Source, reason: impl std::fmt::Display) -> Mistake {
    Mistake::at(&section.url, format!("`url` is not usable: {reason}"))
}

fn password(section: &Source, base: &Path) -> Result<Option<String>, Mistake> {
    let given = [
        section.password.as_ref().map(Spanned::span),
        section.password_file.as_ref().map(Spanned::span),
        section.password_command.as_ref().map(Spanned::span),
    ];
    if let Some(span) = given.into_iter().flatten().nth(1) {
        let message = "set only one of `password`, `password_file` and `password_command`".into();
        return Err(Mistake { span: Some(span), message });
    }
    let Some(file) = &section.password_file else {
        return Ok(value(&section.password).map(|secret| secret.0).filter(|text| !text.is_empty()));
    };
    let (_, text) = super::read(file, base)?;
    Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
}
