//! Notices a sink that returns to the config.
//!
//! While it was away the source was confirmed without it, so its cursor would pass for a gap in the whole log. The gap is
//! its alone: it joins the others where they stand, is told so, and has its tables replaced. Its spool stays, and goes first.

use crate::ledger::Cursor;
use crate::model::unique_id;
use crate::recovery::{Addressed, Announcement, report_gap};
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, GapPolicy, SourceSpec};

pub(crate) fn update(store: &Store, spec: &SourceSpec) -> Result<(), Fault> {
    let names: Vec<_> = spec.sinks.iter().map(|sink| sink.name.clone()).collect();
    let key = Key::new(&spec.name, Kind::Roster);
    let former: Vec<String> = store.get(&key)?.unwrap_or_default();
    if former == names {
        return Ok(());
    }
    let cursor_key = |sink: &str| Cursor::key(&spec.name, sink);
    let cursors = former.iter().map(|sink| store.get::<Cursor>(&cursor_key(sink))).collect::<Result<Vec<_>, _>>()?;
    // A sink that has yet to begin says nothing of where the source stands.
    let Some(lowest) = cursors.into_iter().flatten().min_by_key(|cursor| cursor.position) else {
        return store.put(key, &names, Durability::Synced);
    };
    let mut writes = Writes::default();
    writes.put(key, &names);
    for (index, sink) in names.iter().enumerate().filter(|(_, sink)| !former.contains(sink)) {
        let own = store.get::<Cursor>(&cursor_key(sink))?;
        let Some(own) = own.filter(|own| own.position != lowest.position) else { continue };
        writes.put(cursor_key(sink), &Cursor { sequence: own.sequence, ..lowest });
        let action = if spec.initial_snapshot { GapPolicy::Resnapshot } else { GapPolicy::Continue };
        let reason = format!("the sink {sink} was left out of the config for a while");
        report_gap(&spec.name, None, None, &reason, action);
        let gap = Announcement { id: unique_id(), table: None, reason, action };
        writes.put(Addressed::<Announcement>::key(spec, Kind::Announcement, index, gap.id), &gap);
        // No table has this identity, so each counts as replaced.
        for key in store.keys(&Key::new(&spec.name, Kind::KnownTable).text(sink))? {
            writes.put(key, &"");
        }
    }
    store.write(writes, Durability::Synced)
}

/// A note for each sink that has left the config with changes in its spool.
pub(crate) fn orphans(store: &Store, spec: &SourceSpec) -> Result<Vec<String>, Fault> {
    let (source, mut notes) = (&spec.name, Vec::new());
    for key in store.keys(&Key::new(source, Kind::Cursor))? {
        let (sink, is_there) = (key.last_part(), |sink: &str| spec.sinks.iter().any(|other| other.name == sink));
        let spool = Key::new(source, Kind::Spool).text(&sink);
        if !is_there(&sink) && store.scan_from::<serde::de::IgnoredAny>(&spool, &spool).next().is_some() {
            notes.push(format!(
                "the sink {sink} has left the config with changes in its spool. They are sent if it returns. To free their \
                 space, stop the service and run: wakeline drop --config FILE {source} --sink {sink}"
            ));
        }
    }
    Ok(notes)
}
