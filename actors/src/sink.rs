//! Where records go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::Fault;
use crate::format::{Record, Records, Undeliverable};
use crate::model::TableName;

pub(crate) const USUAL_APPETITE: usize = 4 << 20;

pub trait Sink: Send + Sync {
    /// True if each topic is ordered on its own and belongs to one table; false if the sink needs one total order.
    fn orders_by_topic(&self) -> bool;

    /// Whether each topic has an outlet of its own.
    fn has_topics(&self) -> bool {
        self.orders_by_topic()
    }

    /// Set if its connections have [`Connection::transactions`].
    fn exactly_once(&self) -> Option<ExactlyOnce> {
        None
    }

    /// Why the table may not go to the topic of an older one, in a sink that has one total order.
    fn refuses_sharing(&self, _owner: &TableName, _table: &TableName) -> Option<String> {
        None
    }

    /// The connection that one generation's Publishers share. Making it must not block or fail: they retry on it.
    fn connection(&self) -> Arc<dyn Connection>;
}

#[async_trait]
pub trait Connection: Send + Sync {
    /// Whether the sink can be reached. Asked every few seconds, so that health is true while nothing flows.
    async fn probe(&self) -> Result<(), Fault>;

    /// Prepares for one topic, or for all in a sink without [`Sink::has_topics`]. Called again after any failure.
    async fn open(&self, topic: Option<&str>) -> Result<Box<dyn Outlet>, Fault>;

    /// How far these groups of consumers are behind, in each partition of these topics that they read.
    async fn consumer_lag(&self, _groups: Vec<String>, _topics: Vec<String>) -> Result<Vec<ConsumerLag>, Fault> {
        Ok(Vec::new())
    }

    /// Called first. Only a sink that can lose what it has acknowledged has a use for it.
    fn keep_witness(&self, _witness: crate::Witness) {}

    fn transactions(&self) -> Option<&dyn Transactions> {
        None
    }

    /// Ends the generation. Whatever has not left yet never does, so it cannot land behind the next one's records.
    /// Called from another thread, and must not block.
    fn close(&self);
}

#[derive(Clone, Debug)]
pub struct ExactlyOnce {
    /// Where it keeps its state, for messages.
    pub place: String,
    /// A source transaction is split over several of the sink's once its records pass this size,
    pub max_bytes: usize,
    /// or have taken this long to send.
    pub max_time: Duration,
}

/// Texts by name, which mean nothing to the sink.
pub type KeptState = BTreeMap<String, String>;
/// `None` removes a name.
pub type KeptChanges = Vec<(String, Option<String>)>;

/// What a connection's outlets send is acknowledged as usual, but counts only once it is committed, all or nothing.
/// The calls come one at a time, and only while all that was sent is acknowledged.
#[async_trait]
pub trait Transactions: Send + Sync {
    /// Comes before any sending, and again until it succeeds. Keeps all earlier connections from committing, discards
    /// what they left uncommitted, and returns the state as of the last commit. Fails within seconds if it cannot.
    async fn recall(&self) -> Result<KeptState, Fault>;

    /// Adds changes of the state to the open transaction. Returns once only the commit is left to do.
    async fn stage(&self, changes: KeptChanges) -> Result<(), Fault>;

    /// Opens the next transaction too. After a fault it is not known whether this one counts.
    async fn commit(&self) -> Result<(), Fault>;

    /// Nothing is sent after it.
    async fn abort(&self) -> Result<(), Fault>;
}

#[derive(Clone, Debug, serde::Serialize, utoipa::ToSchema)]
pub struct ConsumerLag {
    pub group: String,
    pub topic: String,
    pub partition: u32,
    pub messages: u64,
    /// The age of the first message that it has not consumed, if that could be read.
    pub seconds: Option<f64>,
}

pub trait Outlet: Send {
    /// Says beforehand that a record would be refused, so that only its table is held.
    fn admit(&self, _records: &Records, _record: &Record) -> Result<(), Undeliverable> {
        Ok(())
    }

    /// How many partitions the keys are spread over. A change in it would reorder them.
    fn partitions(&self) -> Option<u32> {
        None
    }

    /// How many unsettled bytes keep it busy. More would only take up memory.
    fn appetite(&self) -> usize {
        USUAL_APPETITE
    }

    /// Takes the records without blocking, and settles the receipt once all are durable or one has failed.
    /// Records leave in the order of these calls, and none may overtake one that failed.
    fn send(&mut self, records: Records, receipt: Receipt);
}

type Settle = Box<dyn FnOnce(Result<(), Fault>) + Send>;

/// Reports the outcome of one [`Outlet::send`]. Dropping it reports a failure.
pub struct Receipt(Option<Settle>);

impl Receipt {
    pub fn new(settle: impl FnOnce(Result<(), Fault>) + Send + 'static) -> Self {
        Self(Some(Box::new(settle)))
    }

    /// With the outcome that it will report.
    pub fn awaited() -> (Self, impl Future<Output = Result<(), Fault>>) {
        let (settled, outcome) = tokio::sync::oneshot::channel();
        let outcome = async { outcome.await.expect("a receipt is settled even when it is dropped") };
        (Self::new(|outcome| drop(settled.send(outcome))), outcome)
    }

    pub fn settle(mut self, outcome: Result<(), Fault>) {
        if let Some(settle) = self.0.take() {
            settle(outcome);
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if let Some(settle) = self.0.take() {
            settle(Err(Fault::transient("the sink gave up before it had delivered")));
        }
    }
}
