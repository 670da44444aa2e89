//! The thread that keeps the catalog in step with the topic.
//!
//! It works in rounds: read to the end, append what was asked for and is missing, read that back. A round serves all
//! the requests that were waiting when it began, so thousands of tables share a few round trips.
//!
//! After any fault it reads the topic afresh from the start, and holds that against what it knew. Schemas that are
//! gone, as from a topic that was deleted, are written back in their old order. An id that has come to mean another
//! schema stops all registering.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::oneshot;
use wakeline_actors::Fault;
use wakeline_actors::format::WireSchema;

use super::catalog::{Catalog, Version};
use super::topic::{self, Log};
use super::{Known, Settings};
use crate::sink::kafka::topics::IfAbsent;
use crate::wording::counted;

/// Between rounds that nobody asked for. They notice a deleted topic.
const IDLE: Duration = Duration::from_secs(10);
/// Or a stream of requests would set up clients without pause.
const PAUSE_AFTER_FAULT: Duration = Duration::from_millis(500);

pub struct Request {
    pub schema: Option<WireSchema>,
    pub reply: oneshot::Sender<Result<(), Fault>>,
}

pub struct Keeper {
    settings: Settings,
    known: Arc<RwLock<Known>>,
}

impl Keeper {
    pub(super) fn new(settings: Settings, known: Arc<RwLock<Known>>) -> Self {
        Self { settings, known }
    }

    pub fn run(&self, inbox: &Receiver<Request>) {
        let (mut log, mut first) = (None, None);
        loop {
            let (schemas, replies): (Vec<_>, Vec<_>) =
                first.into_iter().chain(inbox.try_iter()).map(|Request { schema, reply }| (schema, reply)).unzip();
            let wanted: Vec<_> = schemas.into_iter().flatten().collect();
            let outcome = match log.take().map(|log| self.round(log, &wanted)) {
                Some(Ok(log)) => Ok(log),
                _ => self.open().and_then(|log| self.round(log, &wanted)),
            };
            let outcome = outcome.map(|open| log = Some(open)).map_err(|fault| fault.context("the schema registry"));
            self.report(outcome.clone().err());
            replies.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
            if outcome.is_err() {
                std::thread::sleep(PAUSE_AFTER_FAULT);
            }
            first = match inbox.recv_timeout(IDLE) {
                Ok(request) => Some(request),
                Err(RecvTimeoutError::Timeout) => {
                    log.iter().for_each(Log::tidy);
                    None
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
        }
    }

    fn report(&self, fault: Option<Fault>) {
        let earlier = std::mem::replace(&mut self.known.write().fault, fault.clone());
        match fault {
            _ if fault == earlier => {}
            Some(fault) => tracing::warn!("{fault}"),
            None => tracing::info!("the schema registry works again"),
        }
    }

    fn round<'a>(&self, mut log: Log<'a>, wanted: &[WireSchema]) -> Result<Log<'a>, Fault> {
        self.learn(log.read_on()?);
        let mut seen = HashSet::new();
        let is_missing =
            |schema: &_| self.known.read().catalog.as_ref().is_none_or(|known| known.find(schema).is_none());
        let missing: Vec<_> =
            wanted.iter().filter(|schema| is_missing(schema) && seen.insert(*schema)).cloned().collect();
        self.learn(log.append(&missing)?);
        Ok(log)
    }

    fn learn(&self, schemas: Vec<WireSchema>) {
        if let Some(catalog) = &mut self.known.write().catalog {
            schemas.into_iter().for_each(|schema| catalog.add(schema));
        }
    }

    fn open(&self) -> Result<Log<'_>, Fault> {
        let description = topic::inspect(&self.settings, IfAbsent::Create)?;
        let (mut log, mut fresh) = Log::read_whole(&self.settings)?;
        if let Some(doubt) = description.and_then(|description| topic::doubt(&self.settings.topic, &description)) {
            tracing::warn!("{doubt}");
        }
        // Only this thread writes to it, so holding it keeps nobody waiting.
        if let Some(earlier) = &self.known.read().catalog {
            self.restore(&mut log, earlier, &mut fresh)?;
        }
        self.known.write().catalog = Some(fresh);
        Ok(log)
    }

    fn restore(&self, log: &mut Log, earlier: &Catalog, fresh: &mut Catalog) -> Result<(), Fault> {
        let name = &self.settings.topic;
        let lost = |fresh: &Catalog| match earlier.contradicted_by(fresh) {
            Some(Version { id, subject, .. }) => Err(Fault::definite(format!(
                "the topic {name} was replaced, and now gives the id {id} of {subject} to another schema. Stop \
                 whatever else writes to it and delete it: this wakeline then writes its schemas back"
            ))),
            None => {
                let schemas = earlier.versions().iter().map(Version::schema);
                Ok(schemas.filter(|schema| fresh.find(schema).is_none()).collect::<Vec<_>>())
            }
        };
        let missing = lost(fresh)?;
        if missing.is_empty() {
            return Ok(());
        }
        tracing::warn!(
            "the topic {name} has lost {}; writing back what it lacks",
            counted(missing.len(), "schema version")
        );
        log.append(&missing)?.into_iter().for_each(|schema| fresh.add(schema));
        if lost(fresh)?.is_empty() {
            return Ok(());
        }
        Err(Fault::definite(format!("the topic {name} no longer takes all its schemas. Raise its max.message.bytes")))
    }
}
