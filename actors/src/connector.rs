//! The Connector: owns the connection to the source.
//!
//! Reading, answering the server, gauging its log and surveying its tables are separate tasks, so that running out of
//! credit stops only the first.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::chain::Chain;
use crate::model::TableName;
use crate::runtime::{Reply, Role};
use crate::source::{Link, Log, LogItem, Survey};
use crate::{Fault, assembler, recovery};

const GAUGE_INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) enum Message {
    Confirm(u64),
    StopReading,
    Finish(Reply<()>),
}

pub(crate) struct Connector {
    chain: Arc<Chain>,
    link: Arc<dyn Link>,
    stopped: Arc<AtomicBool>,
}

impl Connector {
    pub fn new(chain: Arc<Chain>, log: Box<dyn Log>, link: Arc<dyn Link>, survey: Survey) -> Self {
        let (stopped, answering) = (Arc::new(AtomicBool::new(false)), link.clone());
        chain.connector.spawn(read(chain.clone(), log, stopped.clone()));
        chain.connector.spawn(async move { Err(answering.keep_alive().await) });
        chain.connector.spawn(gauge(chain.clone(), link.clone()));
        chain.connector.spawn(watch_tables(chain.clone(), link.clone(), survey));
        Self { chain, link, stopped }
    }
}

impl Role for Connector {
    type Message = Message;

    async fn handle(&mut self, message: Message) -> Result<(), Fault> {
        match message {
            Message::Confirm(position) => {
                self.link.confirm(position).await?;
                self.chain.live.lock().confirmed = position;
            }
            Message::Finish(reply) => {
                self.link.finish().await;
                let _ = reply.send(());
            }
            Message::StopReading => self.stopped.store(true, Relaxed),
        }
        Ok(())
    }
}

async fn read(chain: Arc<Chain>, mut log: Box<dyn Log>, stopped: Arc<AtomicBool>) -> Result<(), Fault> {
    let (probe, credits) = (&chain.connector.probe, &chain.log_credits);
    let mut silence = Duration::ZERO;
    while !stopped.load(Relaxed) {
        if !credits.has_room() {
            probe.set_state("waiting for credit");
            // Waiting in short steps keeps a step in progress, by which a blocked thread is noticed.
            let _ = probe.step(timeout(GAUGE_INTERVAL, credits.room())).await;
            continue;
        }
        if log.needs_disk() && !chain.has_disk_room() {
            probe.step(sleep(GAUGE_INTERVAL)).await;
            continue;
        }
        probe.set_state("running");
        let mut bytes = 0;
        let began = Instant::now();
        let items = probe.step(log.read()).await?;
        let blocked_after = chain.spec.tuning().blocked_after;
        let was_silent = silence > blocked_after;
        silence = if items.is_empty() { silence + began.elapsed() } else { Duration::ZERO };
        if was_silent != (silence > blocked_after) {
            let fault = Fault::transient(format!("the source has sent nothing for {blocked_after:?}"));
            chain.live.problem("reading the log", (!was_silent).then_some(fault));
        }
        for item in items {
            if let LogItem::Committed { batch, .. } | LogItem::Uncommitted { batch, .. } = &item {
                bytes += batch.bytes();
            }
            chain.assembler.send(assembler::Message::Log(assembler::Entry::new(item, credits)));
        }
        // A source that is always ready would otherwise fill the budget before anything is sent.
        if bytes >= crate::model::Batch::TARGET_BYTES {
            tokio::task::yield_now().await;
        }
    }
    // Dropping the log could close the connection before the last confirmation.
    std::future::pending().await
}

async fn gauge(chain: Arc<Chain>, link: Arc<dyn Link>) -> Result<(), Fault> {
    loop {
        let gauge = link.gauge().await?;
        chain.live.lock().gauge = gauge;
        chain.lasting.meter.lock().note_log(gauge);
        chain.recheck_disk();
        sleep(GAUGE_INTERVAL).await;
    }
}

async fn watch_tables(chain: Arc<Chain>, link: Arc<dyn Link>, mut last: Survey) -> Result<(), Fault> {
    let mut cost = Duration::ZERO;
    loop {
        // A very large catalogue is surveyed less often, so that the source spends little on it.
        sleep(SURVEY_INTERVAL.max(cost * 30).min(20 * SURVEY_INTERVAL)).await;
        let began = Instant::now();
        let survey = link.survey().await?;
        cost = if survey == last { began.elapsed().min(cost * 2 + SURVEY_INTERVAL / 30) } else { Duration::ZERO };
        if survey != last {
            let message = |owner, reply| recovery::Message::Survey(owner, survey.clone(), Vec::new(), reply);
            let duties = chain.ask_coordinator(message).await?;
            publish_survey(&chain, &survey, duties.table_gaps);
            chain.assembler.send(assembler::Message::Announce(duties.announcements));
            chain.start_snapshots(duties.snapshots).await?;
            last = survey;
        }
    }
}

pub(crate) fn publish_survey(chain: &Chain, survey: &Survey, table_gaps: BTreeMap<TableName, String>) {
    for (sink, state) in chain.spec.sinks.iter().zip(&chain.sinks) {
        // Reversed, so that the oldest table keeps a topic that two would share.
        let owners = survey.tables.iter().rev().map(|table| ((sink.topic)(&table.name), table.name.clone()));
        *state.topic_owners.lock() = owners.collect();
    }
    let mut figures = chain.live.lock();
    for (table, reason) in survey.refused.iter().filter(|refusal| !figures.refused.contains(refusal)) {
        tracing::warn!(source = chain.spec.name, %table, "not captured: {reason}");
    }
    figures.tables = survey.tables.iter().map(|table| table.name.clone()).collect();
    chain.lasting.recent.keep_only(&figures.tables);
    figures.refused.clone_from(&survey.refused);
    figures.table_gaps = table_gaps;
}
