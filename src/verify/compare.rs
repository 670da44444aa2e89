//! Compares one table with its topic, in rounds.
//!
//! A round notes where the topic ends, reads the table, waits until the service has delivered all that is committed by
//! then, and reads the topic to its new end. A row that was read is therefore one of the states that its key had from
//! the first end to the second, and a key that matches any of those is right. A key that matches none, and had no
//! record in between, is wrong. One that did have a record may have moved past the reader, so the next round reads it again.
//!
//! The first round only finds suspects. A commit can be in the topic before it is visible, which the later rounds wait
//! out, and compaction can remove a record in favour of one beyond the second end, which they go on to read.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use wakeline_actors::model::Batch;
use wakeline_actors::source::{Plan, Selection};
use wakeline_actors::{Fault, scan};

use super::consumer::Consumer;
use super::expected::Expected;
use super::fold::{Findings, Round};
use super::record::{Effect, Reducer};
use super::report::Progress;
use super::spill::{Entry, Kind, Spill};
use super::{Subject, keys};
use crate::sink::blocking;
use crate::wording::counted;

const ROUNDS: u32 = 10;
/// How many keys are kept in memory, to be shown, read again or repaired.
const KEYS_AT_ONCE: usize = 20_000;
const KEYS_PER_QUERY: usize = 1000;

pub struct Comparison {
    pub expected: Expected,
    pub findings: Findings,
    pub rows: u64,
    pub records: u64,
    /// Retention has removed records that no truncate has voided.
    pub is_cut: bool,
    /// Why some keys are undecided.
    pub obstacle: String,
}

/// The topic as far as it has been read.
struct Topic {
    consumer: Consumer,
    reducer: Reducer,
    /// The suspects, and then the records since.
    spill: Spill,
    truncates: Vec<Option<i64>>,
    progress: Arc<Progress>,
    patience: Duration,
}

impl Topic {
    fn read(&mut self, offsets: &[Range<i64>], is_called_off: &AtomicBool) -> Result<(), Fault> {
        self.truncates.resize(offsets.len(), None);
        self.progress.offsets.store(offsets.iter().map(|range| (range.end - range.start) as u64).sum(), Relaxed);
        self.consumer.read(offsets, self.patience, |place, key, value| {
            self.progress.records.fetch_add(1, Relaxed);
            match self.reducer.reduce(key, value)? {
                _ if is_called_off.load(Relaxed) => return Err(Fault::transient("the reading was called off")),
                Effect::Truncate => self.truncates[place.partition as usize] = Some(place.offset),
                effect => {
                    let Reducer { key, digests, .. } = &self.reducer;
                    self.spill.push(Entry { kind: Kind::Record, record: Some((effect, place)), key, digests })?;
                }
            }
            Ok(())
        })
    }

    /// On another thread, which also closes the consumer after a fault.
    async fn with<T: Send + 'static>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Fault> + Send + 'static,
    ) -> Result<(Self, T), Fault> {
        blocking(move || work(&mut self).map(|outcome| (self, outcome))).await
    }
}

impl Subject<'_> {
    pub(super) async fn compare(&self) -> Result<Comparison, Fault> {
        let (progress, options) = (&self.progress, &self.run.options);
        let expected = self.expect(self.plan(None).await?.table())?;
        let form = Arc::new(expected.form_after(&self.await_delivery().await?.versions));
        let (settings, name) = (self.sink.kafka.clone(), self.topic.clone());
        let mut topic = Topic {
            consumer: blocking(move || Consumer::new(&settings, &name)).await?,
            reducer: Reducer::new(form, self.sink.schemas.clone()),
            spill: Spill::new(&options.temp_dir),
            truncates: Vec::new(),
            progress: progress.clone(),
            patience: options.patience,
        };
        progress.records.store(0, Relaxed);
        let (findings, obstacle) = (Findings::default(), "they kept changing while they were read".into());
        let mut comparison = Comparison { expected, findings, rows: 0, records: 0, is_cut: false, obstacle };
        for number in 0..ROUNDS {
            let goes_on;
            (topic, goes_on) = self.round(topic, number > 0, &mut comparison).await?;
            if !goes_on || comparison.findings.undecided.total() == 0 {
                break;
            }
        }
        comparison.records = progress.records.load(Relaxed);
        // Closing a consumer waits for its broker.
        std::thread::spawn(move || drop(topic));
        Ok(comparison)
    }

    /// Also says whether another round could decide more.
    async fn round(&self, topic: Topic, is_recheck: bool, state: &mut Comparison) -> Result<(Topic, bool), Fault> {
        let (topic, first_ends) = topic.with(|topic| topic.consumer.offsets()).await?;
        let starts = first_ends.iter().map(|offsets| offsets.end).collect();
        let obstacle = if is_recheck { self.settle().await? } else { None };

        let is_called_off = Arc::new(AtomicBool::new(false));
        let flag = is_called_off.clone();
        let (rows, topic) = tokio::join!(
            async { self.read_rows(state, is_recheck).await.inspect_err(|_| is_called_off.store(true, Relaxed)) },
            topic.with(move |topic| topic.read(&first_ends, &flag)),
        );
        let (rows, (topic, ())) = (rows?, topic?);
        self.await_delivery().await?;

        self.progress.enter("comparing");
        let (mut findings, folder) = (std::mem::take(&mut state.findings), self.run.options.temp_dir.clone());
        let (is_enclosed, never_snapshots) = (is_recheck && obstacle.is_none(), !self.source.initial_snapshot);
        let examples = KEYS_AT_ONCE.max(self.run.options.max_keys);
        let fold = move |topic: &mut Topic| {
            let offsets = topic.consumer.offsets()?;
            topic.read(&offsets, &AtomicBool::new(false))?;
            let truncates = topic.truncates.clone();
            let is_cut = offsets.iter().zip(&truncates).any(|(range, truncate)| range.start > 0 && truncate.is_none());
            let round =
                Round { starts, truncates, is_recheck, is_enclosed, excuses_absence: is_cut || never_snapshots };
            let records = std::mem::replace(&mut topic.spill, Spill::new(&folder));
            round.fold([&rows, &records], examples, &mut findings, &mut topic.spill)?;
            Ok((findings, is_cut))
        };
        let topic_after;
        (topic_after, (state.findings, state.is_cut)) = topic.with(fold).await?;
        let goes_on = obstacle.map(|obstacle| state.obstacle = obstacle).is_none();
        Ok((topic_after, goes_on))
    }

    /// Waits until all that the topic has is visible in the table. Says why the round can confirm nothing, if so.
    async fn settle(&self) -> Result<Option<String>, Fault> {
        if let Some(why) = &self.run.service_is_away {
            // It may be running all the same.
            tokio::time::sleep(Duration::from_secs(1)).await;
            return Ok(Some(format!("only the service can tell whether they are still on their way: {why}")));
        }
        let progress = self.progress.clone();
        let waiting = move |whom| progress.enter(format!("waiting for {whom}"));
        match tokio::time::timeout(self.run.options.patience, self.tables.settle(&self.table, &waiting)).await {
            Ok(settled) => settled.map(|_| None),
            Err(_) => Ok(Some(format!("--wait ran out while {}", self.progress.stage.lock()))),
        }
    }

    async fn plan(&self, filter: Option<String>) -> Result<Arc<dyn Plan>, Fault> {
        let plan = self.tables.plan(&Selection { filter, ..Selection::whole(&self.table) }, None).await?;
        plan.ok_or_else(|| Fault::definite("the table is gone"))
    }

    /// Plans that between them read every suspect's row. `None` if only a reading of the whole table does.
    async fn plans_by_key(&self, state: &mut Comparison) -> Option<Vec<Arc<dyn Plan>>> {
        let (suspects, mut plans) = (&state.findings.undecided, Vec::new());
        // Beyond that, looking them up is no faster.
        if suspects.total() > suspects.examples.len() as u64 || suspects.total() > 100 + state.rows / 10 {
            return None;
        }
        for some in suspects.examples.chunks(KEYS_PER_QUERY) {
            let keys = some.iter().map(|suspect| keys::cells(&mut state.expected, &**self.tables, &suspect.key));
            let keys: Vec<_> = keys.collect::<Option<_>>()?;
            plans.push(self.plan(Some(self.tables.condition(&state.expected.table, &keys)?)).await.ok()?);
        }
        Some(plans)
    }

    async fn read_rows(&self, state: &mut Comparison, is_recheck: bool) -> Result<Spill, Fault> {
        let by_key = if is_recheck { self.plans_by_key(state).await } else { None };
        let plans = match by_key {
            Some(plans) => plans,
            None => vec![self.plan(None).await?],
        };
        let (mut spill, mut count) = (Spill::new(&self.run.options.temp_dir), 0);
        let subject = match state.findings.undecided.total() {
            0 => "reading".into(),
            suspects => format!("reading {} again", counted(suspects, "key")),
        };
        for plan in plans {
            let is_same = plan.table().same_shape(&state.expected.table);
            let take_in = |batch: &Batch, done: f64| {
                for event in batch.events() {
                    let Reducer { key, digests, .. } = state.expected.reduce(event)?;
                    spill.push(Entry { kind: Kind::Row, record: None, key, digests })?;
                }
                count += batch.changes.len() as u64;
                self.progress.rows.store(count, Relaxed);
                self.progress.enter(format!("{subject}, {:.0}%", done * 100.0));
                Ok(())
            };
            if !is_same || !scan(&*plan, self.rate, take_in).await? {
                return Err(Fault::transient("the table was altered or locked while it was read"));
            }
        }
        if !is_recheck {
            state.rows = count;
        }
        self.progress.enter("reading the topic");
        Ok(spill)
    }
}
