//! A user of the library, and stores that can be watched and made to fail.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt};
use wakeline::amp::*;
use wakeline_services::amp::{Amp, Log, logs_in};

use crate::harness::PATIENCE;

pub fn query(amp: &Amp) -> Query {
    Client::new(&amp.url()).unwrap().query(super::SQL)
}

pub async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    tokio::time::timeout(PATIENCE, stream.next()).await.expect("no event came").expect("the stream ended")
}

#[derive(Default)]
pub struct Gauges {
    pub saves: AtomicUsize,
    pub loads: AtomicUsize,
    /// Counts writes down, and fails the one that reaches zero.
    pub fuse: AtomicUsize,
    /// Whether that write takes effect all the same.
    pub fails_late: AtomicBool,
    pub fails_to_prune: AtomicBool,
}

#[derive(Clone, Default)]
pub struct Watched<S> {
    pub store: S,
    gauges: Arc<Gauges>,
}

impl<S> Watched<S> {
    fn write(&self, write: impl FnOnce(&S) -> Result<(), Error>) -> Result<(), Error> {
        let blows = self.gauges.fuse.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1);
        if !blows || self.gauges.fails_late.load(SeqCst) {
            write(&self.store)?;
        }
        if blows { Err(Error::store("injected")) } else { Ok(()) }
    }

    fn remove(&self, remove: impl FnOnce(&S) -> Result<(), Error>) -> Result<(), Error> {
        if self.gauges.fails_to_prune.load(SeqCst) { Err(Error::store("injected")) } else { self.write(remove) }
    }
}

impl StateStore for Watched<MemoryStateStore> {
    fn load(&self) -> Result<Option<State>, Error> {
        self.store.load()
    }

    fn save(&self, head: &Head, remove: &[Id], insert: &[Watermark]) -> Result<(), Error> {
        self.gauges.saves.fetch_add(1, SeqCst);
        self.write(|store| store.save(head, remove, insert))
    }

    fn turns(&self) -> Turns {
        self.store.turns()
    }
}

impl BatchStore for Watched<MemoryBatchStore> {
    fn append(&self, batch: &StoredBatch) -> Result<(), Error> {
        self.write(|store| store.append(batch))
    }

    fn seek(&self, ids: RangeInclusive<Id>) -> Result<Vec<Id>, Error> {
        self.store.seek(ids)
    }

    fn load(&self, id: Id) -> Result<Option<StoredBatch>, Error> {
        self.gauges.loads.fetch_add(1, SeqCst);
        self.store.load(id)
    }

    fn prune(&self, through: Id) -> Result<(), Error> {
        self.remove(|store| store.prune(through))
    }

    fn discard(&self, ids: &[Id]) -> Result<(), Error> {
        self.remove(|store| store.discard(ids))
    }
}

/// Counts rows, and checks at each event that it would be right to.
pub struct Consumer {
    pub query: Query,
    pub state: Watched<MemoryStateStore>,
    pub batches: Watched<MemoryBatchStore>,
    pub gauges: Arc<Gauges>,
    /// The Inserts that no Delete has taken back.
    standing: BTreeMap<Id, Vec<Log>>,
    seen: BTreeMap<Id, String>,
    pub committed: Option<Id>,
}

impl Consumer {
    pub fn new(query: Query) -> Self {
        let (state, (standing, seen)) = (Watched::default(), Default::default());
        let (batches, gauges) = (Watched { gauges: state.gauges.clone(), ..Watched::default() }, state.gauges.clone());
        Self { query, state, batches, gauges, standing, seen, committed: None }
    }

    pub async fn try_open(&self) -> Result<CdcStream, Error> {
        self.query.cdc(self.state.clone(), self.batches.clone()).await
    }

    pub async fn open(&self) -> CdcStream {
        self.try_open().await.unwrap()
    }

    pub fn rows(&self) -> Vec<Log> {
        self.standing.values().flatten().cloned().collect()
    }

    pub fn kept(&self) -> Vec<Id> {
        self.batches.seek(0..=Id::MAX).unwrap()
    }

    /// The last block of each stored watermark.
    pub fn watermarks(&self) -> Vec<u64> {
        self.state.load().unwrap().unwrap().watermarks.iter().map(|watermark| watermark.ranges[0].end()).collect()
    }

    /// Describes the event by its blocks, like `+100` or `-100-101`.
    pub async fn apply(&mut self, event: CdcEvent) -> String {
        let id = event.id();
        let (sign, batches) = match event {
            CdcEvent::Insert { batch, ranges, .. } => ('+', vec![StoredBatch { id, batch, ranges }]),
            CdcEvent::Delete { batches, .. } => ('-', batches.try_collect().await.unwrap()),
        };
        let parts: Vec<_> = batches.iter().map(|stored| (stored.id, logs_in(&stored.batch))).collect();
        let shown = parts.iter().map(|(_, logs)| format!("{sign}{}", logs[0].block_num)).collect();
        assert!(Some(id) > self.committed, "event {id} was committed, and comes again");
        if let Some(before) = self.seen.get(&id) {
            assert_eq!(*before, format!("{sign}{parts:?}"), "id {id} was given to two events");
            return shown;
        }
        assert!(self.seen.last_key_value().is_none_or(|(last, _)| id > *last), "event {id} comes after a later one");
        self.seen.insert(id, format!("{sign}{parts:?}"));
        for (original, logs) in parts {
            match sign {
                '+' => drop(self.standing.insert(original, logs)),
                _ => assert_eq!(self.standing.remove(&original), Some(logs), "event {id} deletes what does not stand"),
            }
        }
        shown
    }

    pub async fn commit(&mut self, commit: Commit) -> Result<(), Error> {
        let id = commit.id();
        commit.commit().await.map(|()| self.committed = self.committed.max(Some(id)))
    }

    /// Takes the events that `expected` describes, and commits none.
    pub async fn read(&mut self, stream: &mut CdcStream, expected: &str) -> Vec<Commit> {
        let (mut shown, mut commits) = (Vec::new(), Vec::new());
        for _ in expected.split(' ') {
            let (event, commit) = next(stream).await.unwrap();
            shown.push(self.apply(event).await);
            commits.push(commit);
        }
        assert_eq!(shown.join(" "), expected);
        commits
    }

    /// Takes and commits those events, and reads the watermark behind them.
    pub async fn follow(&mut self, stream: &mut CdcStream, amp: &Amp, expected: &str) {
        let last = self.read(stream, expected).await.pop().unwrap();
        self.commit(last).await.unwrap();
        read_to_tip(stream, amp).await;
    }
}

pub fn is_at_tip(stream: &CdcStream, amp: &Amp) -> bool {
    let progress = stream.progress();
    !progress.idle_for().is_zero()
        && progress.watermark().iter().any(|range| (range.end(), range.hash.to_string()) == amp.tip())
}

/// Lets the stream read until it waits for the next block. No event may come.
pub async fn read_to_tip(stream: &mut CdcStream, amp: &Amp) {
    let began = std::time::Instant::now();
    while !is_at_tip(stream, amp) {
        assert!(began.elapsed() < PATIENCE, "the stream does not reach the last block");
        if let Ok(event) = tokio::time::timeout(Duration::from_millis(2), stream.try_next()).await {
            panic!("an event came: {:?}", event.map(|event| event.map(|(event, _)| event.id())));
        }
    }
}
