//! Opens a session: checks the server against the state, makes what is missing, and starts the stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wakeline_actors::Fault;
use wakeline_actors::source::{PastGap, Resume, Session};

use super::catalog::Inventory;
use super::lsn::{Lsn, visible_end};
use super::memo::Memo;
use super::passed_over::PassedOver;
use super::slot::{self, Slot};
use super::survey::Database;
use super::wire::{Connection, Pool, code, quote_name};
use super::{Postgres, Settings, capture, check, stream, tailing, timeline};

struct Gap {
    reason: String,
    /// The slot cannot be read past it.
    needs_new_slot: bool,
}

pub(super) async fn connect(source: &Postgres, resume: Resume) -> Result<Session, Fault> {
    let settings = &source.settings;
    let pool = Pool::open(&settings.conninfo).await?;
    let mut sql = pool.get_for_long().await?;
    if let Some(obstacle) = check::server_obstacles(&mut sql, &pool).await?.into_iter().next() {
        return Err(Fault::definite(obstacle));
    }
    let mut replication = pool.replication().await?;
    let host = pool.host.to_string();
    // Our own last connection may hang half-open.
    let own = source.reader.load(Relaxed);
    let mut existing = Slot::find_idle(&mut sql, &settings.slot, |pid| resume.evicts || pid == own).await?;
    let (server, end) = timeline::identify(&mut replication, host.clone()).await?;
    let inventory = Inventory::load(&mut sql, &settings.publication).await?;

    let known = resume.memo.as_deref().map(Memo::parse).transpose()?;
    let diverged = match &known {
        Some(known) => timeline::divergence(&mut replication, &host, &known.server, &server, resume.furthest).await?,
        None => None,
    };
    if diverged.is_none() && replication.is_standby && resume.furthest > end {
        return Err(Fault::transient(format!("the standby has not replayed up to {} yet", Lsn(resume.furthest))));
    }
    let asked_start = tailing::prepare(settings, &mut replication, &resume, existing.as_ref(), &inventory, end).await?;
    let gap = find_gap(source, &resume, known.as_ref(), diverged, existing.as_ref(), &inventory, end);
    let past_gap = match (&gap, resume.past_gap) {
        (Some(gap), None) => return Err(Fault::gap(gap.reason.clone())),
        (gap, past_gap) => past_gap.filter(|_| gap.is_some()),
    };
    let needs_new_slot = gap.as_ref().is_some_and(|gap| gap.needs_new_slot);
    if let Some(PastGap::At(position)) = past_gap {
        match existing.as_ref().filter(|_| !needs_new_slot) {
            Some(slot) if (slot.confirmed..=end).contains(&position) => {}
            Some(slot) => {
                return Err(Fault::gap(format!(
                    "the slot can be read from {} to {}, and not at {}",
                    Lsn(slot.confirmed),
                    Lsn(end),
                    Lsn(position)
                )));
            }
            None => return Err(Fault::gap(format!("no slot can be read at {}", Lsn(position)))),
        }
    }

    // At the first start nothing is lost by stopping, and someone is watching.
    if known.is_none()
        && existing.is_none()
        && settings.tailing.is_none()
        && let Some(refusal) = capture::explain(settings, &capture::plan(settings, &inventory).refused)
    {
        return Err(Fault::definite(refusal));
    }
    if needs_new_slot && existing.take().is_some() {
        slot::drop_slot(&mut sql, &settings.slot).await?;
    }
    // Before the slot: it cannot be read at positions where its publication did not exist.
    if inventory.publication.is_none() {
        create_publication(&mut sql, settings, &inventory).await?;
    }
    let database = Database::new(settings.clone(), pool.clone(), Memo { server, ..known.unwrap_or_default() });
    drop(sql);
    let judged = database.memo.lock().judged;
    *database.passed_over.lock().await = PassedOver::load(resume.notebook.clone(), judged).await?;
    let mut survey = database.survey(gap.is_some()).await?;
    // `tail` has no memo of its last run, but the publication shows which tables that one lacked.
    if settings.tailing.is_some() && existing.is_some() && resume.position.is_none() {
        let lacked: Vec<_> = capture::plan(settings, &inventory).missing.iter().map(|table| table.name()).collect();
        survey.tables.iter_mut().for_each(|table| table.missed_changes |= lacked.contains(&table.name));
    }

    let (confirmed, seam) = match &existing {
        Some(slot) => {
            if settings.tailing.is_none() {
                slot.set_failover(&mut replication, &settings.slot, settings.failover).await?;
            }
            (slot.confirmed, None)
        }
        None => {
            let created =
                slot::create(&pool, &mut replication, &settings.slot, settings.lifetime(), resume.wants_seam).await?;
            settings.announce_slot();
            created
        }
    };
    let start = match past_gap {
        Some(PastGap::At(position)) => position,
        Some(PastGap::Earliest) => confirmed,
        None => resume.position.or(asked_start).unwrap_or(confirmed),
    };
    let log_end = visible_end(&mut *pool.get().await?).await?;
    source.reader.store(replication.process_id, Relaxed);
    source.lessons.skipped.lock().take();
    let (log, link) = stream::start(database.clone(), replication, start, confirmed, source.lessons.clone()).await?;
    let tables = Arc::new(super::tables::TableReads(database));
    Ok(Session { start, confirmed, gap: gap.map(|gap| gap.reason), log_end, survey, seam, log, link, tables })
}

fn find_gap(
    source: &Postgres,
    resume: &Resume,
    known: Option<&Memo>,
    diverged: Option<String>,
    slot: Option<&Slot>,
    inventory: &Inventory,
    end: u64,
) -> Option<Gap> {
    let Settings { slot: name, publication, .. } = &*source.settings;
    let stamp = inventory.publication.as_ref().map(|publication| &publication.stamp);
    let unreadable = match slot {
        None if resume.position.is_some() && source.settings.lifetime() == slot::Lifetime::Temporary => {
            Some("the temporary slot ended with its connection. One that --slot names outlasts that".into())
        }
        None if resume.position.is_some() => Some(format!("the slot {name} is gone")),
        None if source.settings.needs_slot => Some(source.settings.missing_slot()),
        None => None,
        Some(slot) if slot.is_lost => {
            Some(format!("the server has invalidated the slot {name} and removed log that it needed"))
        }
        Some(_) if stamp.is_none() => {
            Some(format!("the publication {publication} does not exist, so the slot {name} cannot be read"))
        }
        Some(_) => source.lessons.skipped.lock().clone(),
    };
    // Another server numbers its publication differently, whatever it holds.
    let known = known.filter(|_| diverged.is_none());
    let drifted = known.and_then(|known| known.publication_gap(publication, stamp));
    let misplaced = slot.zip(resume.position).and_then(|(slot, position)| {
        if slot.confirmed > position {
            let (confirmed, position) = (Lsn(slot.confirmed), Lsn(position));
            Some(format!("the slot {name} starts at {confirmed}, past our position {position}: it was replaced, or read by someone else"))
        } else {
            (resume.furthest > end).then(|| format!("the server's log ends at {}, before our position {}", Lsn(end), Lsn(resume.furthest)))
        }
    });
    let needs_new_slot = unreadable.is_some() || known.is_some_and(|known| !known.is_same_publication(stamp));
    diverged.or(unreadable).or(drifted).or(misplaced).map(|reason| Gap { reason, needs_new_slot })
}

/// Makes it empty. The survey adds the tables one by one, so that a locked one holds up no other.
async fn create_publication(
    connection: &mut Connection,
    settings: &Settings,
    inventory: &Inventory,
) -> Result<(), Fault> {
    let capture = capture::plan(settings, inventory);
    let ask_owner = |cause: String| {
        if settings.tailing.is_some() {
            return Fault::definite(format!(
                "cannot create a publication: {cause}. Have the tables' owner create one, and name it with --publication"
            ));
        }
        let statements = capture.for_owner(settings, inventory).join(" ");
        Fault::definite(format!(
            "cannot create the publication {}: {cause}. As the tables' owner, run: {statements}",
            quote_name(&settings.publication)
        ))
    };
    // A publication that the tables' owner cannot add them to would only be in the way.
    if !capture.missing.is_empty() && capture.missing.iter().all(|table| !table.is_owned) {
        return Err(ask_owner("wakeline's role does not own the tables".into()));
    }
    match connection.rows(&settings.create_publication(inventory.version, &[])).await {
        Err(error) if error.is(&[code::INSUFFICIENT_PRIVILEGE, code::READ_ONLY]) => Err(ask_owner(error.to_string())),
        outcome => Ok(outcome.map(drop)?),
    }
}
