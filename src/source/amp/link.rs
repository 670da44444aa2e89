//! Reads the stream one event ahead of the engine, and commits what the engine confirms.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use wakeline_actors::Fault;
use wakeline_actors::source::{Link, LogGauge, Survey};

use super::Settings;
use super::backlog::Backlog;
use crate::amp::{CdcEvent, CdcStream, Commit};

/// An event, or why there will be no more.
pub(super) type Delivery = Result<(CdcEvent, Commit), Fault>;

pub(super) struct AmpLink {
    pub settings: Arc<Settings>,
    pub backlog: Arc<Backlog>,
    survey: Survey,
    reader: Mutex<Option<(CdcStream, mpsc::Sender<Delivery>)>>,
    unconfirmed: Mutex<Unconfirmed>,
}

#[derive(Default)]
struct Unconfirmed {
    /// The events that the engine has whole, with their sizes.
    events: VecDeque<(Commit, u64)>,
    bytes: u64,
    /// After a restart this may be ahead of the events, since all sinks may have had them.
    confirmed: u64,
}

impl AmpLink {
    pub fn new(
        settings: Arc<Settings>,
        stream: CdcStream,
        survey: Survey,
        start: u64,
    ) -> (Arc<Self>, mpsc::Receiver<Delivery>) {
        let backlog = Arc::new(Backlog::new(stream.progress(), start));
        let (sender, events) = mpsc::channel(1);
        let reader = Mutex::new(Some((stream, sender)));
        (Arc::new(Self { settings, backlog, survey, reader, unconfirmed: Mutex::default() }), events)
    }

    /// Notes that the engine has all of an event.
    pub async fn passed(&self, commit: Commit, bytes: u64) -> Result<(), Fault> {
        {
            let mut unconfirmed = self.unconfirmed.lock();
            unconfirmed.events.push_back((commit, bytes));
            unconfirmed.bytes += bytes;
        }
        self.confirm(0).await
    }

    pub fn is_confirmed(&self) -> bool {
        self.unconfirmed.lock().events.is_empty()
    }

    /// A failure goes to the log, behind the events that came before it.
    async fn read(&self) {
        let reader = self.reader.lock().take();
        if let Some((mut stream, sender)) = reader {
            while let Ok(room) = sender.reserve().await {
                let ended = || Fault::transient(format!("{} ended the stream", self.settings.client.address()));
                let delivery = stream.try_next().await.map_err(|error| self.settings.fault(error));
                let delivery = delivery.and_then(|event| event.ok_or_else(ended));
                let is_last = delivery.as_ref().map(|(event, _)| self.backlog.note_read(event.id())).is_err();
                room.send(delivery);
                if is_last {
                    break;
                }
            }
        }
    }
}

#[async_trait]
impl Link for AmpLink {
    async fn keep_alive(&self) -> Fault {
        tokio::select! {
            () = self.read() => {}
            () = self.backlog.watch(&self.settings) => {}
        }
        std::future::pending().await
    }

    async fn confirm(&self, position: u64) -> Result<(), Fault> {
        let mut last = None;
        {
            let Unconfirmed { events, bytes, confirmed } = &mut *self.unconfirmed.lock();
            *confirmed = position.max(*confirmed);
            while let Some((commit, size)) = events.pop_front_if(|(commit, _)| commit.id() < *confirmed) {
                (last, *bytes) = (Some(commit), *bytes - size);
            }
        }
        let Some(last) = last else { return Ok(()) };
        last.commit().await.map_err(|error| self.settings.fault(error))
    }

    async fn finish(&self) {}

    async fn gauge(&self) -> Result<LogGauge, Fault> {
        for range in self.backlog.progress.watermark() {
            let labels = [("source", self.settings.name.clone()), ("network", range.network.clone())];
            metrics::gauge!("wakeline_amp_block", &labels).set(range.end() as f64);
        }
        Ok(LogGauge { retained_bytes: self.unconfirmed.lock().bytes, ..LogGauge::default() })
    }

    async fn survey(&self) -> Result<Survey, Fault> {
        Ok(self.survey.clone())
    }
}
