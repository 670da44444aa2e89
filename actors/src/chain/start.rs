//! Starts a generation: brings the store into line with the sinks, connects, and builds the actors.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{Chain, Live, Shared, SinkState, Slot};
use crate::assembler::{self, Assembler};
use crate::connector::{self, Connector};
use crate::mirror::{self, Recalled};
use crate::recovery::{self, Begin, Decision, Owner};
use crate::runtime::{ActorKind, Mailbox};
use crate::snapshotter::Snapshotter;
use crate::source::{Notebook, Resume};
use crate::store::{Key, Kind};
use crate::supervisor::Generation;
use crate::{Fault, FaultKind, GapPolicy, SinkSpec, checkpoint, roster, shaping, watch};

/// Runs on the generation's thread.
pub(crate) fn launch(slot: Arc<Slot>, shared: Shared, generation: Generation) {
    *slot.shared.lock() = Some(shared.clone());
    let connector = Mailbox::<Connector>::new(&generation.scope, ActorKind::Connector, &slot.name);
    connector.address().probe.set_state("connecting");
    connector.address().spawn(start(slot, shared, generation, connector));
}

async fn start(
    slot: Arc<Slot>,
    shared: Shared,
    generation: Generation,
    connector: Mailbox<Connector>,
) -> Result<(), Fault> {
    let (spec, scope) = (&slot.spec.get(), &generation.scope);
    let store = slot.store.lease();
    let (leased, closing_slot) = (store.clone(), slot.clone());
    scope.on_close(move || {
        leased.revoke();
        let chain = closing_slot.chain.lock().take();
        chain.inspect(|chain| *chain.lasting.last_sinks.lock() = crate::engine::parting_report(chain));
    });
    store.wait_for_revoked().await?;
    let connections: Vec<_> = spec.sinks.iter().map(|sink| sink.sink.connection()).collect();
    connections.iter().cloned().for_each(|connection| scope.on_close(move || connection.close()));
    let Recalled { mirrors, last_id, silence } = mirror::recall(&store, spec, &connections).await?;
    let (enrolled, paused) = (spec.clone(), Key::new(&spec.name, Kind::Paused));
    if spec.sinks.iter().any(SinkSpec::is_exactly_once) {
        slot.lasting.paused.store(store.run(move |store| store.get(&paused)).await? == Some(true), SeqCst);
    }
    let orphans =
        store.run(move |store| roster::update(store, &enrolled).and(roster::orphans(store, &enrolled))).await?;

    let owner = Owner { spec: spec.clone(), generation: generation.number };
    let stored = shared.coordinator.ask(|reply| recovery::Message::Resume(owner.clone(), reply)).await??;
    let decision = slot.decision.lock().or(Decision::by_policy(spec.tuning().on_gap));
    // What looks like a gap may be a store that is behind the sink which has not answered.
    let decision = decision.filter(|_| silence.is_none());
    let may_snapshot =
        spec.initial_snapshot || decision.is_some_and(|decision| decision.action == GapPolicy::Resnapshot);
    // It would stay open for as long as the pause lasts.
    let wants_seam = may_snapshot && !slot.lasting.paused.load(SeqCst);
    let notebook = Some(Notebook::new(&store, &spec.name));
    let (past_gap, evicts) = (decision.map(|decision| decision.from), spec.lease.is_some());
    let connected = spec.source.connect(Resume { past_gap, wants_seam, evicts, notebook, ..stored }).await;
    let mut session = connected.map_err(|fault| silence.filter(|_| fault.kind == FaultKind::Gap).unwrap_or(fault))?;

    shaping::begin(&store, spec, &session).await?;

    let gap = session.gap.take().zip(decision.map(|decision| decision.action));
    let begin = Begin { start: session.start, confirmed: session.confirmed, gap, survey: session.survey.clone() };
    let (cursors, duties) =
        shared.coordinator.ask(|reply| recovery::Message::Begin(owner.clone(), begin, reply)).await??;
    *slot.decision.lock() = None;

    let mut sinks = Vec::new();
    for (((sink, &cursor), connection), mirror) in spec.sinks.iter().zip(&cursors).zip(connections).zip(mirrors) {
        sinks.push(SinkState {
            mirror: mirror.into(),
            ..SinkState::open(&slot, &store, sink, connection, cursor).await?
        });
    }
    let assembler = Mailbox::new(scope, ActorKind::TransactionAssembler, &spec.name);
    let snapshotter = Mailbox::new(scope, ActorKind::Snapshotter, &spec.name);
    let chain = Arc::new(Chain {
        spec: spec.clone(),
        lasting: slot.lasting.clone(),
        owner,
        scope: scope.clone(),
        store,
        shared,
        live: Live::new(&spec.name),
        tables: session.tables,
        sinks,
        checkpoint: checkpoint::Stored::new(session.confirmed, last_id).into(),
        log_end_at_start: session.log_end,
        log_credits: Arc::default(),
        replay_credits: Arc::default(),
        snapshot_credits: Arc::default(),
        connector: connector.address(),
        assembler: assembler.address(),
        snapshotter: snapshotter.address(),
        halting: Default::default(),
        drained: Default::default(),
    });
    {
        let mut figures = chain.live.lock();
        (figures.read, figures.confirmed, figures.gauge.end) = (session.start, session.confirmed, session.log_end);
    }
    orphans.into_iter().for_each(|note| chain.live.note(note));
    connector::publish_survey(&chain, &session.survey, duties.table_gaps);
    assembler.start(Assembler::new(chain.clone(), session.start, &cursors).await?);
    chain.assembler.send(assembler::Message::Announce(duties.announcements));
    // Before the first read, so that the log is held back wherever a first snapshot must come first.
    snapshotter.start(Snapshotter::new(chain.clone(), duties.snapshots, session.seam));
    connector.start(Connector::new(chain.clone(), session.log, session.link, session.survey));
    watch::start(&chain);

    // No actor has had a turn yet.
    let mut current = slot.chain.lock();
    if generation.number < slot.oldest_wanted.load(SeqCst) {
        drop(current);
        scope.close();
    } else if !scope.is_closed() {
        // Under the lock, so that a reload either comes before this or finds the chain.
        chain.size_pools();
        let position = spec.source.show_position(session.start);
        tracing::info!(source = spec.name, tables = chain.live.lock().tables.len(), position, "streaming");
        *current = Some(chain);
        drop(current);
        generation.up();
    }
    Ok(())
}
