//! Brings the store into line with what the exactly-once sinks have committed, before a generation reads it.

use std::sync::Arc;

use serde::Deserialize;

use super::{FORMAT_VERSION, HEAD, Head, Mirror, pending_key};
use crate::chain::Chain;
use crate::sink::{Connection, KeptState};
use crate::store::{Durability, Key, Kind, Store, Writes};
use crate::{Fault, SourceSpec, registry};

pub(crate) struct Recalled {
    /// By sink. `None` also for an exactly-once sink that has not answered.
    pub mirrors: Vec<Option<Mirror>>,
    pub last_id: u64,
    /// Why one has not answered.
    pub silence: Option<Fault>,
}

struct Copy {
    sink: usize,
    state: KeptState,
    head: Option<Head>,
}

impl Copy {
    fn parse(spec: &SourceSpec, sink: usize, state: KeptState) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let (Some(text), name) = (state.get(HEAD), &spec.sinks[sink].name) else {
            return Ok(Self { sink, state, head: None });
        };
        let place = spec.sinks[sink].sink.exactly_once().map(|settings| settings.place).unwrap_or_default();
        let damaged = |_| Fault::definite(format!("the state in {place} is damaged. Remove it, and it is made anew"));
        let Versioned { format } = serde_json::from_str(text).map_err(damaged)?;
        if format != FORMAT_VERSION {
            return Err(Fault::definite(format!(
                "the state in {place} has format {format}, and this wakeline reads format {FORMAT_VERSION}. \
                 Run the newer wakeline that wrote it"
            )));
        }
        let head: Head = serde_json::from_str(text).map_err(damaged)?;
        if (&head.source, &head.sink) != (&spec.name, name) {
            if head.rewinds.is_empty() {
                // It was emptied.
                return Ok(Self { sink, state, head: None });
            }
            return Err(Fault::definite(format!(
                "{place} holds the state of the sink {} of the source {}. Put those names back, or remove it to start afresh",
                head.sink, head.source
            )));
        }
        Ok(Self { sink, state, head: Some(head) })
    }
}

/// What the store knows of one sink's commits.
struct Local {
    /// Any of these may be the sink's last.
    known: Vec<u64>,
    pending: Option<(u64, Writes)>,
}

impl Local {
    fn load(store: &Store, spec: &SourceSpec, sink: usize) -> Result<Self, Fault> {
        let known = store.get(&commit_key(spec, sink))?.unwrap_or_default();
        Ok(Self { known, pending: store.put_aside(&pending_key(spec, sink))? })
    }

    fn has_seen(&self, id: u64) -> bool {
        self.known.contains(&id) || self.pending.as_ref().is_some_and(|(pending, _)| *pending == id)
    }
}

fn commit_key(spec: &SourceSpec, sink: usize) -> Key {
    Key::new(&spec.name, Kind::Commit).text(&spec.sinks[sink].name)
}

/// A sink that does not answer is done without, if the store is sure of its last commit and no other node may have run.
pub(crate) async fn recall(
    store: &Store,
    spec: &Arc<SourceSpec>,
    connections: &[Arc<dyn Connection>],
) -> Result<Recalled, Fault> {
    let (mut copies, mut silent) = (Vec::new(), Vec::new());
    for (sink, connection) in connections.iter().enumerate() {
        let Some(transactions) = connection.transactions() else { continue };
        confirm_lease(spec).await?;
        match transactions.recall().await {
            Ok(state) => copies.push(Copy::parse(spec, sink, state)?),
            Err(fault) => silent.push((sink, fault.context(format!("sink {}", spec.sinks[sink].name)))),
        }
    }
    // Or another node may have committed to one sink between our recalling two.
    confirm_lease(spec).await?;
    let spec = spec.clone();
    store.run(move |store| reconcile(store, &spec, &copies, silent)).await
}

async fn confirm_lease(spec: &SourceSpec) -> Result<(), Fault> {
    match &spec.lease {
        Some(lease) => lease.confirm().await,
        None => Ok(()),
    }
}

fn reconcile(
    store: &Store,
    spec: &SourceSpec,
    copies: &[Copy],
    silent: Vec<(usize, Fault)>,
) -> Result<Recalled, Fault> {
    let locals = (0..spec.sinks.len()).map(|sink| Local::load(store, spec, sink)).collect::<Result<Vec<_>, _>>()?;
    let heads = || copies.iter().filter_map(|copy| Some((copy, copy.head.as_ref()?)));
    let newest = heads().max_by_key(|(_, head)| head.id);
    let is_unseen = |(copy, head): (&Copy, &Head)| !locals[copy.sink].has_seen(head.id);
    // A sink that joins with a commit from long ago is no sign that the store is behind. Another node's commit is.
    let is_behind = newest.is_some_and(is_unseen) || (spec.lease.is_some() && heads().any(is_unseen));
    let replacement = newest.filter(|_| is_behind);
    for (sink, fault) in &silent {
        let is_sure = !locals[*sink].known.is_empty() && locals[*sink].pending.is_none();
        if !is_sure || replacement.is_some() || spec.lease.is_some() {
            return Err(fault.clone());
        }
    }
    let ids = locals.iter().flat_map(|local| local.known.iter().chain(local.pending.as_ref().map(|(id, _)| id)));
    let last_id = ids.copied().chain(newest.map(|(_, head)| head.id)).max().unwrap_or(0);
    let writes = match replacement {
        Some((copy, head)) => restore(spec, copy, head, copies),
        None => complete(spec, locals, copies),
    };
    if !writes.is_empty() {
        store.write(writes, Durability::Synced)?;
    }
    registry::take_back_uncommitted(store, spec)?;

    let mirror =
        |sink| copies.iter().find(|copy| copy.sink == sink).map(|copy| Mirror::new(store, spec, sink, &copy.state));
    let mirrors = (0..spec.sinks.len()).map(|sink| mirror(sink).transpose()).collect::<Result<_, _>>()?;
    Ok(Recalled { mirrors, last_id, silence: silent.into_iter().next().map(|(_, fault)| fault) })
}

/// Carries out the writes of each commit that went through, and drops the others'.
fn complete(spec: &SourceSpec, locals: Vec<Local>, copies: &[Copy]) -> Writes {
    let mut writes = Writes::default();
    for (sink, Local { mut known, pending }) in locals.into_iter().enumerate() {
        let Some((id, pending)) = pending else { continue };
        match copies.iter().find(|copy| copy.sink == sink) {
            Some(copy) if copy.head.as_ref().is_some_and(|head| head.id == id) => writes.append(pending),
            Some(_) => {}
            // It is no longer exactly-once. Should it be so again, its copy must not pass for newer than the store.
            None => {
                known.push(id);
                writes.put(commit_key(spec, sink), &known);
            }
        }
        writes.delete_batch(pending_key(spec, sink));
    }
    writes
}

/// Replaces all that the store has of the source with the newest copy.
fn restore(spec: &SourceSpec, newest: &Copy, head: &Head, copies: &[Copy]) -> Writes {
    tracing::info!(
        source = spec.name,
        sink = head.sink,
        "taking the state from the sink, which is ahead of the state folder"
    );
    let (mut writes, source) = (Writes::default(), Key::source(&spec.name));
    writes.delete_values(source.clone());
    writes.delete_batches(source.clone());
    let set = |writes: &mut Writes, key: &str, value: Option<&String>| {
        let key = Key::from_text(key);
        if key.is_under(&source) {
            writes.set(key, value.map(|value| value.clone().into_bytes()));
        }
    };
    newest.state.iter().for_each(|(key, value)| set(&mut writes, key, Some(value)));
    let (mut rewinds, mut heads_seen) = (head.rewinds.clone(), Vec::new());
    for (sink, other) in copies.iter().filter_map(|copy| Some((copy.sink, copy.head.as_ref()?))) {
        heads_seen.push((commit_key(spec, sink), other.id));
        let known = newest.state.get(&commit_key(spec, sink).to_text());
        if known
            .and_then(|known| serde_json::from_str::<Vec<u64>>(known).ok())
            .is_none_or(|ids| !ids.contains(&other.id))
        {
            other.writes.iter().for_each(|(key, value)| set(&mut writes, key, value.as_ref()));
            if let Some(own) = other.rewinds.get(&other.sink).cloned() {
                let before = rewinds.remove(&other.sink).unwrap_or_default();
                rewinds.insert(other.sink.clone(), own.with_debts_of(before));
            }
        }
    }
    heads_seen.into_iter().for_each(|(key, id)| writes.put(key, &[id]));
    super::rewind::apply(&spec.name, rewinds, &mut writes);
    writes
}

/// For a sink that did not answer when the generation began. The outer fault ends the generation.
pub(crate) async fn catch_up(chain: &Chain, sink: usize) -> Result<Result<Mirror, Fault>, Fault> {
    let spec = chain.spec.clone();
    let copy = match chain.sinks[sink].transactions().recall().await {
        Ok(state) => Copy::parse(&spec, sink, state)?,
        Err(fault) => return Ok(Err(fault)),
    };
    let compare = move |store: &Store| match &copy.head {
        Some(head) if !Local::load(store, &spec, sink)?.has_seen(head.id) => {
            Err(Fault::transient(format!("sink {} is ahead of the state folder", head.sink)))
        }
        _ => Mirror::new(store, &spec, sink, &copy.state),
    };
    chain.store.run(compare).await.map(Ok)
}
