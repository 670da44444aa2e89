//! Decides whether a sink may be sent a version of a table, going by what that sink was sent last.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::diff::{self, OnIncompatible, Verdict, key_of, pin_key};
use super::history::{self, Version};
use crate::model::{Column, Table, TableName};
use crate::status::HoldKind;
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, SourceSpec, shaping};

/// Where one sink stands with one table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// The newest version that it has been admitted.
    version: u32,
    /// The newest whose `SCHEMA_CHANGE` it has had.
    announced: u32,
    /// As they were at first use, or when a change of key was last accepted.
    key: Vec<Column>,
    key_signature: String,
    /// The version that waits to be accepted. If that is `version` itself, the sink's own settings changed the key.
    blocked_at: Option<u32>,
    key_is_accepted: bool,
}

pub(crate) struct Step {
    pub version: Version,
    pub verdict: Verdict,
}

impl Step {
    pub fn is_accepted(&self) -> bool {
        self.verdict.objections().all(|objection| self.version.accepted.contains(&objection.change.column))
    }

    pub fn blocks(&self) -> bool {
        !self.is_accepted() && self.verdict.on_incompatible != OnIncompatible::Announce
    }
}

pub(crate) struct Admission {
    /// With its key as pinned.
    pub table: Arc<Table>,
    /// The changes that the sink has yet to be told of.
    pub unannounced: Vec<Step>,
    /// Why it may not be sent.
    pub objection: Option<(HoldKind, String)>,
    /// Its rows must be sent again, because their keys have other bytes now.
    pub needs_snapshot: bool,
    /// To be stored once all this has been acted on, unless nothing is new.
    pub standing: Option<Standing>,
}

impl Admission {
    /// It may be sent, and nothing has to come first.
    pub fn plain(table: Arc<Table>) -> Self {
        Self { table, unannounced: Vec::new(), objection: None, needs_snapshot: false, standing: None }
    }
}

fn key(spec: &SourceSpec, sink: usize, table: &TableName) -> Key {
    Key::new(&spec.name, Kind::Standing).text(&spec.sinks[sink].name).table(table)
}

pub(super) fn record(
    store: &Store,
    spec: &SourceSpec,
    sink: usize,
    table: &TableName,
    standing: &Standing,
    is_provisional: bool,
) -> Result<(), Fault> {
    let (key, mut writes) = (key(spec, sink, table), Writes::default());
    let undo = Key::new(&spec.name, Kind::Provisional).text(&spec.sinks[sink].name).table(table);
    if is_provisional && store.get::<serde::de::IgnoredAny>(&undo)?.is_none() {
        writes.put(undo, &(key.to_text(), store.get::<Standing>(&key)?));
    }
    writes.put(key, standing);
    // No cursor can be stored ahead of it, which is all the durability that it needs.
    store.write(writes, Durability::Logged)
}

/// Has the announcements made again that were in a transaction which did not commit.
pub(crate) fn take_back_uncommitted(store: &Store, spec: &SourceSpec) -> Result<(), Fault> {
    let (prefix, mut writes) = (Key::new(&spec.name, Kind::Provisional), Writes::default());
    for (key, standing) in store.scan::<(String, Standing)>(&prefix)? {
        writes.put(Key::from_text(&key), &standing);
    }
    store.keys(&prefix)?.into_iter().for_each(|key| writes.delete(key));
    if writes.is_empty() { Ok(()) } else { store.write(writes, Durability::Logged) }
}

pub(super) fn admit(store: &Store, spec: &SourceSpec, sink: usize, table: &Table) -> Result<Admission, Fault> {
    let (format, stored) = (&spec.sinks[sink].format, store.get::<Standing>(&key(spec, sink, &table.name))?);
    let table = Arc::new(pin_key(table, stored.as_ref().map_or(&[], |standing| &standing.key)));
    let (version, key_signature) = (table.version, format.key_signature(&table));
    let admitted = Standing {
        version,
        announced: version,
        key: key_of(&table),
        key_signature,
        blocked_at: None,
        key_is_accepted: false,
    };
    let mut admission = Admission::plain(table);
    if let Some(objection) = shaping::object(store, spec, &admission.table)? {
        return Ok(Admission { objection: Some((HoldKind::Columns, objection)), ..admission });
    }
    let Some(stored) = stored else { return Ok(Admission { standing: Some(admitted), ..admission }) };
    if version < stored.version {
        // A replay, which goes out as it did the first time.
        return Ok(admission);
    }

    let history =
        if version > stored.version { history::load(store, spec, &admission.table.name)? } else { Vec::new() };
    let (mut blocked_at, mut key_is_accepted) = (None, stored.key_is_accepted);
    for pair in history.windows(2).filter(|pair| (stored.version + 1..=version).contains(&pair[1].table.version)) {
        let step = Step {
            verdict: diff::judge(spec, sink..sink + 1, &pair[0].table, &pair[1].table),
            version: pair[1].clone(),
        };
        let number = step.version.table.version;
        key_is_accepted |= step.verdict.changes_key() && step.is_accepted();
        if step.blocks() {
            let objections: Vec<_> = step.verdict.objections().map(ToString::to_string).collect();
            admission.objection =
                Some((HoldKind::Schema, format!("its version {number} is not compatible. {}", objections.join("; "))));
            blocked_at = Some(number);
        }
        admission.unannounced.extend((number > stored.announced).then_some(step));
        if blocked_at.is_some() {
            break;
        }
    }
    admission.needs_snapshot = blocked_at.is_none() && admitted.key_signature != stored.key_signature;
    if admission.needs_snapshot && !key_is_accepted {
        let cause = "its keys would have other bytes than before, as the sink's format or options have changed";
        admission.objection = Some((HoldKind::Schema, cause.into()));
        (admission.needs_snapshot, blocked_at) = (false, Some(stored.version));
    }
    let announced = admission.unannounced.last().map_or(stored.announced, |step| step.version.table.version);
    let standing = match blocked_at {
        Some(_) => Standing { announced, blocked_at, ..stored.clone() },
        // A later version may be waiting, and stays on record.
        None => Standing { announced, blocked_at: stored.blocked_at.filter(|&blocked| blocked > version), ..admitted },
    };
    Ok(Admission { standing: (standing != stored).then_some(standing), ..admission })
}

/// Accepts whatever a sink waits at. Returns those versions.
pub(super) fn accept(store: &Store, spec: &SourceSpec, table: &TableName) -> Result<Vec<u32>, Fault> {
    let (history, mut writes, mut accepted) = (history::load(store, spec, table)?, Writes::default(), Vec::new());
    for sink in 0..spec.sinks.len() {
        let Some(mut standing) = store.get::<Standing>(&key(spec, sink, table))? else { continue };
        let Some(blocked_at) = standing.blocked_at.take() else { continue };
        standing.key_is_accepted |= blocked_at == standing.version;
        if let Some([old, new]) =
            history.windows(2).find(|pair| pair[1].table.version == blocked_at && blocked_at > standing.version)
        {
            // For every sink, since one that lags has yet to meet it.
            let changes = diff::judge(spec, 0..spec.sinks.len(), &old.table, &new.table).changes;
            Version { accepted: changes.into_iter().map(|judged| judged.change.column).collect(), ..new.clone() }
                .record(spec, &mut writes);
        }
        writes.put(key(spec, sink, table), &standing);
        accepted.push(blocked_at);
    }
    store.write(writes, Durability::Synced)?;
    accepted.sort_unstable();
    accepted.dedup();
    Ok(accepted)
}
