//! The slot and the publication of `wakeline tail`.
//!
//! A temporary slot ends with its connection, but a publication cannot be temporary. So that connection also holds an
//! advisory lock on the publication's name, by which a later `tail` tells one in use from one that a crash left behind.

use wakeline_actors::Fault;
use wakeline_actors::model::now_us;
use wakeline_actors::source::Resume;

use super::Settings;
use super::catalog::Inventory;
use super::lsn::Lsn;
use super::slot::{Lifetime, Slot};
use super::wire::{Connection, Error, quote_name, quote_text};
use crate::source::Tailing;

const TEMPORARY_PREFIX: &str = "wakeline_tail_";

impl Settings {
    pub(super) fn tailed(&self, tailing: Tailing) -> Self {
        let temporary = || format!("{TEMPORARY_PREFIX}{}_{}", now_us(), std::process::id());
        let slot = if tailing.names_slot { self.slot.clone() } else { temporary() };
        let publication = if tailing.names_publication { &self.publication } else { &slot }.clone();
        let conninfo = self.conninfo.clone().or_password_from_env();
        Self { conninfo, slot, publication, failover: false, tailing: Some(tailing), ..self.clone() }
    }

    /// It is read as it is, and never made, emptied or dropped.
    pub(super) fn borrows_publication(&self) -> bool {
        self.tailing.as_ref().is_some_and(|tailing| tailing.names_publication)
    }

    pub(super) fn lifetime(&self) -> Lifetime {
        match &self.tailing {
            Some(tailing) if !tailing.names_slot => Lifetime::Temporary,
            _ => Lifetime::Permanent { failover: self.failover },
        }
    }

    pub(super) fn announce_slot(&self) {
        let slot = &self.slot;
        if self.tailing.is_none() {
            tracing::info!(
                source = self.name,
                "created the slot {slot}, which keeps WAL until `wakeline drop` removes it"
            );
        } else if self.lifetime() != Lifetime::Temporary {
            let publication = format!(" DROP PUBLICATION {};", quote_name(&self.publication));
            let publication = if self.borrows_publication() { "" } else { &publication };
            tracing::warn!(
                "created the slot {slot}, which keeps WAL until you run: SELECT pg_drop_replication_slot('{slot}');{publication}"
            );
        }
    }
}

/// Checks the flags against the server, before anything is made. Returns where reading was asked to start.
pub async fn prepare(
    settings: &Settings,
    replication: &mut Connection,
    resume: &Resume,
    slot: Option<&Slot>,
    inventory: &Inventory,
    end: u64,
) -> Result<Option<u64>, Fault> {
    let Settings { slot: name, publication, tailing: Some(tailing), .. } = settings else { return Ok(None) };
    if !tailing.names_slot && !tailing.names_publication {
        replication.rows(&format!("SELECT pg_advisory_lock({})", lock_key(&quote_text(publication)))).await?;
        sweep(replication, publication).await?;
    }
    if resume.position.is_some() {
        return Ok(None);
    }
    let refusal = match (slot, tailing.start) {
        (None, _) if tailing.names_slot && !tailing.creates_slot => {
            format!("there is no slot {name}. Add --create-slot, or leave out --slot for a temporary one")
        }
        _ if inventory.publication.is_none() && tailing.names_publication => {
            format!("there is no publication {publication}. Create it, or leave out --publication")
        }
        (Some(_), _) if inventory.publication.is_none() => {
            format!("name the publication of the slot {name} with --publication")
        }
        (None, Some(_)) => {
            "a new slot starts at the log's end, so --start-lsn needs a --slot that exists already".into()
        }
        (Some(slot), Some(start)) if !(slot.confirmed..=end).contains(&start) => format!(
            "the slot {name} can be read from {} to {}, and not at {}. Correct --start-lsn",
            Lsn(slot.confirmed),
            Lsn(end),
            Lsn(start)
        ),
        _ => return Ok(tailing.start),
    };
    Err(Fault::definite(refusal))
}

fn lock_key(name: &str) -> String {
    format!("hashtext('wakeline tail'), hashtext({name})")
}

/// Drops the publications of those that were killed.
async fn sweep(connection: &mut Connection, own: &str) -> Result<(), Error> {
    let sql = format!(
        "SELECT pubname FROM pg_publication WHERE CASE WHEN pubname ~ '^{TEMPORARY_PREFIX}[0-9]{{16}}_[0-9]+$' AND pubname <> {}
             AND pg_has_role(pubowner, 'USAGE') AND NOT pg_is_in_recovery() THEN pg_try_advisory_xact_lock({}) END",
        quote_text(own),
        lock_key("pubname")
    );
    for row in connection.rows(&sql).await? {
        // Its owner may be dropping it just now.
        let _ = connection.rows(&format!("DROP PUBLICATION IF EXISTS {}", quote_name(&row.get::<String>(0)?))).await;
    }
    Ok(())
}
