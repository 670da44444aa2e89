//! A `[sources.NAME]` section, and what the engine is given for it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use wakeline_actors::model::{Operation, TableName};
use wakeline_actors::{Compatibility, GapPolicy, OnIncompatible, SourceSpec};
use wildmatch::WildMatch;

use super::file::{self, Pacing, ReplicaIdentity, Skippable, Snapshot, UnchangedToast};
use super::parse::Mistake;
use super::{Config, MIB, SinkConfig, check_name};
use crate::source::TableSelection;
use crate::source::postgres::{ConnInfo, Postgres, Settings};

const MAX_SNAPSHOT_THREADS: u16 = 64;

pub struct SourceConfig {
    pub postgres: Arc<Settings>,
    pub initial_snapshot: bool,
    pub snapshot_threads: usize,
    pub snapshot_rate: Option<u64>,
    pub on_gap: GapPolicy,
    pub max_retained_log: u64,
    pub fetch_unchanged: bool,
    /// The first glob that matches decides, and the last matches all.
    compatibility: Vec<(WildMatch, Compatibility)>,
    on_incompatible: OnIncompatible,
    pub sinks: Vec<SinkConfig>,
}

impl SourceConfig {
    pub fn name(&self) -> &str {
        &self.postgres.name
    }

    pub fn spec(&self, config: &Config) -> SourceSpec {
        let rules = self.compatibility.clone();
        let compatibility = move |table: &TableName| {
            rules.iter().find(|(glob, _)| glob.matches(&table.to_string())).map(|rule| rule.1).unwrap_or_default()
        };
        SourceSpec {
            compatibility: Box::new(compatibility),
            on_incompatible: self.on_incompatible,
            name: self.name().to_owned(),
            source: Arc::new(Postgres::new(self.postgres.clone())),
            sinks: self.sinks.iter().map(|sink| sink.spec(self)).collect(),
            memory: config.store.memory_budget / config.sources.len(),
            initial_snapshot: self.initial_snapshot,
            snapshot_threads: self.snapshot_threads,
            snapshot_rate: self.snapshot_rate,
            on_gap: self.on_gap,
            max_retained_log: self.max_retained_log,
            blocked_after: config.blocked_after,
            fetch_unchanged: self.fetch_unchanged,
            skip_operations: self.postgres.skip_operations.clone(),
        }
    }
}

pub fn resolve(sections: &BTreeMap<Spanned<String>, file::Source>, base: &Path) -> Result<Vec<SourceConfig>, Mistake> {
    if sections.is_empty() {
        return Err(Mistake::anywhere(
            "there is no source. Add a [sources.NAME] section with a `url`; `wakeline init URL` prints one",
        ));
    }
    let mut sources: Vec<SourceConfig> = Vec::new();
    for (name, section) in sections {
        check_name(name)?;
        let source = resolve_one(name.get_ref(), section, base)?;
        let place = |source: &SourceConfig| (source.postgres.conninfo.hosts.clone(), source.postgres.slot.clone());
        if let Some(other) = sources.iter().find(|other| place(other) == place(&source)) {
            return Err(Mistake::at(
                name,
                format!("this source would share its slot with {}. Give it its own `slot`", other.name()),
            ));
        }
        sources.push(source);
    }
    Ok(sources)
}

fn resolve_one(name: &str, section: &file::Source, base: &Path) -> Result<SourceConfig, Mistake> {
    let conninfo = ConnInfo::parse(&section.url.get_ref().0, base);
    let mut conninfo =
        conninfo.map_err(|reason| Mistake::at(&section.url, format!("`url` is not usable: {reason}")))?;
    conninfo.password = password(section, base)?.or(conninfo.password);
    if let Some(tables) = &section.tables {
        let lacks_schema = tables.get_ref().iter().find(|glob| !glob.contains(['.', '*']));
        if let Some(glob) = lacks_schema {
            return Err(Mistake::at(
                tables,
                format!("`tables` matches schema.table, so write {glob:?} as \"public.{glob}\""),
            ));
        } else if tables.get_ref().is_empty() {
            return Err(Mistake::at(
                tables,
                "`tables` is empty, so nothing would be captured. Leave it out to capture every table",
            ));
        }
    }
    // An exclusion that matches nothing would send the very table that it was meant to keep back.
    if let Some(glob) = section
        .exclude_tables
        .iter()
        .chain(section.table_compatibility.keys())
        .find(|glob| !glob.get_ref().contains(['.', '*']))
    {
        return Err(Mistake::at(
            glob,
            format!("this matches schema.table, so write {0:?} as \"public.{0}\"", glob.get_ref()),
        ));
    }
    let is_slot_name =
        |slot: &str| slot.len() < 64 && slot.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if let Some(slot) = section.slot.as_ref().filter(|slot| slot.get_ref().is_empty() || !is_slot_name(slot.get_ref()))
    {
        return Err(Mistake::at(slot, "a slot's name has up to 63 lower-case letters, digits and _"));
    }
    if let Some(publication) = section.publication.as_ref().filter(|name| !(1..64).contains(&name.get_ref().len())) {
        return Err(Mistake::at(publication, "a publication's name has 1 to 63 bytes"));
    }
    if let Some(threads) =
        section.snapshot_threads.as_ref().filter(|threads| threads.get_ref().get() > MAX_SNAPSHOT_THREADS)
    {
        return Err(Mistake::at(threads, format!("`snapshot_threads` is at most {MAX_SNAPSHOT_THREADS}")));
    }
    let operation = |skipped: Skippable| match skipped {
        Skippable::Insert => Operation::Insert,
        Skippable::Update => Operation::Update,
        Skippable::Delete => Operation::Delete,
        Skippable::Truncate => Operation::Truncate,
    };
    let defaults = Settings::new(name, conninfo);
    let excluded: Vec<_> = section.exclude_tables.iter().map(|glob| glob.get_ref().clone()).collect();
    let postgres = Settings {
        slot: section.slot.clone().map_or(defaults.slot, Spanned::into_inner),
        publication: section.publication.clone().map_or(defaults.publication, Spanned::into_inner),
        tables: TableSelection::new(section.tables.as_ref().map(|tables| &tables.get_ref()[..]), &excluded),
        skip_operations: section.skip_operations.iter().map(|choice| operation(choice.0)).collect(),
        full_identity: section.replica_identity.0 == ReplicaIdentity::Full,
        messages: section.messages,
        failover: section.failover.unwrap_or(defaults.failover),
        pacing: section.pacing.0 == Pacing::Auto,
        ..defaults
    };
    let mut rules: Vec<_> =
        section.table_compatibility.iter().map(|(glob, choice)| (glob.get_ref().as_str(), choice.0)).collect();
    rules.sort_by_key(|(glob, _)| (glob.contains(['*', '?']), std::cmp::Reverse(glob.len())));
    rules.push(("*", section.compatibility.0));
    Ok(SourceConfig {
        compatibility: rules.into_iter().map(|(glob, compatibility)| (WildMatch::new(glob), compatibility)).collect(),
        on_incompatible: section.on_incompatible.0,
        postgres: Arc::new(postgres),
        initial_snapshot: section.snapshot.0 == Snapshot::Initial,
        snapshot_threads: section.snapshot_threads.as_ref().map_or(2, |threads| threads.get_ref().get().into()),
        snapshot_rate: section.snapshot_rate.map(Into::into),
        on_gap: section.on_gap.0,
        max_retained_log: section.max_retained_log.map_or(4096 * MIB, |size| size.0),
        fetch_unchanged: section.unchanged_toast.0 == UnchangedToast::Fetch,
        sinks: Vec::new(),
    })
}

fn password(section: &file::Source, base: &Path) -> Result<Option<String>, Mistake> {
    let Some(file) = &section.password_file else {
        return Ok(section.password.clone().map(|secret| secret.0).filter(|text| !text.is_empty()));
    };
    if section.password.is_some() {
        return Err(Mistake::at(file, "set `password` or `password_file`, not both"));
    }
    let path = base.join(file.get_ref());
    let text = std::fs::read_to_string(&path)
        .map_err(|error| Mistake::at(file, format!("cannot read {}: {error}", path.display())))?;
    Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
}
