//! Ends the log between two transactions.
//!
//! `tail` keeps no state, so the next run starts where the source was confirmed, and that is always a transaction's
//! start. If nothing past that point has been delivered, nothing is repeated. So before a stop the log is read to the
//! end of its present transaction and no further, and a truncate that would stop `tail` ends it before its transaction.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use wakeline_actors::Fault;
use wakeline_actors::model::{Batch, Column, Operation, Position, Table, TableName};
use wakeline_actors::source::{Log, LogItem, Resume, Session, Source};

const IDLE: Duration = Duration::from_secs(1);

pub struct Fence {
    refuses_truncate: Box<dyn Fn(&TableName) -> bool + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// All before it has been passed on.
    passed: Position,
    is_closing: bool,
    /// The table at whose truncate the log has ended.
    truncated: Option<TableName>,
}

impl State {
    fn is_closed(&self) -> bool {
        self.truncated.is_some() || (self.is_closing && self.passed == Position::before_commit(self.passed.commit))
    }
}

impl Fence {
    pub fn new(refuses_truncate: impl Fn(&TableName) -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { refuses_truncate: Box::new(refuses_truncate), state: Mutex::default() })
    }

    pub fn around(self: &Arc<Self>, source: Arc<dyn Source>) -> Arc<dyn Source> {
        Arc::new(Fenced { inner: source, fence: self.clone() })
    }

    pub fn close(&self) {
        self.state.lock().is_closing = true;
    }

    /// Where the log ends, once it does.
    pub fn end(&self) -> Option<u64> {
        let state = self.state.lock();
        state.is_closed().then_some(state.passed.commit)
    }

    pub fn truncated(&self) -> Option<TableName> {
        self.state.lock().truncated.clone()
    }

    /// Cuts the item short, or returns false if none of it may pass.
    fn pass(&self, item: &mut LogItem) -> bool {
        let state = &mut *self.state.lock();
        if state.is_closed() {
            return false;
        }
        match item {
            LogItem::Committed { batch, through } => {
                if let Some(commit) = self.first_barred(state, batch) {
                    let transactions = &batch.transactions;
                    batch.changes.retain(|change| transactions[change.transaction as usize].commit < commit);
                    *through = state.passed.max(Position::before_commit(commit));
                }
                state.passed = *through;
            }
            LogItem::Commit { through, .. } => state.passed = *through,
            _ => {}
        }
        true
    }

    /// The first transaction of the batch that must not pass.
    fn first_barred(&self, state: &mut State, batch: &Batch) -> Option<u64> {
        let barred = batch.events().find(|event| {
            let is_later = state.is_closing && event.transaction().commit > state.passed.commit;
            if !is_later && event.operation() == Operation::Truncate && (self.refuses_truncate)(&event.table().name) {
                state.truncated = Some(event.table().name.clone());
            }
            is_later || state.truncated.is_some()
        });
        barred.map(|event| event.transaction().commit)
    }
}

struct Fenced<T> {
    inner: T,
    fence: Arc<Fence>,
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Source for Fenced<Arc<dyn Source>> {
    async fn connect(&self, resume: Resume) -> Result<Session, Fault> {
        let session = self.inner.connect(resume).await?;
        self.fence.state.lock().passed = Position::before_commit(session.start);
        Ok(Session { log: Box::new(Fenced { inner: session.log, fence: self.fence.clone() }), ..session })
    }

    fn widens(&self, from: &Column, to: &Column) -> bool {
        self.inner.widens(from, to)
    }

    fn show_position(&self, position: u64) -> String {
        self.inner.show_position(position)
    }

    fn parse_position(&self, text: &str) -> Result<u64, Fault> {
        self.inner.parse_position(text)
    }

    fn distance(&self, from: u64, to: u64) -> u64 {
        self.inner.distance(from, to)
    }

    fn moves_columns(&self) -> bool {
        self.inner.moves_columns()
    }

    fn statement_behind(&self, table: &Table) -> Option<String> {
        self.inner.statement_behind(table)
    }

    fn backlog_end(&self, log_end: u64) -> Option<u64> {
        self.inner.backlog_end(log_end)
    }

    fn refuses_snapshots(&self) -> Option<&'static str> {
        self.inner.refuses_snapshots()
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Log for Fenced<Box<dyn Log>> {
    async fn read(&mut self) -> Result<Vec<LogItem>, Fault> {
        if self.fence.end().is_some() {
            tokio::time::sleep(IDLE).await;
            return Ok(vec![LogItem::Committed { batch: Batch::default(), through: self.fence.state.lock().passed }]);
        }
        let mut items = self.inner.read().await?;
        items.retain_mut(|item| self.fence.pass(item));
        Ok(items)
    }

    fn needs_disk(&self) -> bool {
        self.inner.needs_disk()
    }
}
