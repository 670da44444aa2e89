//! The Amp source: a [`CdcStream`](crate::amp::CdcStream) as the engine's log.
//!
//! A row's position is its event's id, the id of the Insert that brought it, and its place in that batch. The engine's
//! confirmation is the stream's commit. After a restart the stream repeats every uncommitted event under its old id
//! before it undoes anything, so to the engine it is an ordinary log: each sink passes over what lies behind its own
//! cursor, and gets the rest, whichever of them had come how far.

mod backlog;
mod cells;
mod link;
mod log;
mod numbers;
mod starter;
mod table;
mod times;
mod upstream;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tonic::Code;
use wakeline_actors::Fault;
use wakeline_actors::model::{Column, Event, Table, TableName, now_us};
use wakeline_actors::source::{
    CapturedTable, Fetched, Plan, Resume, Seam, Selection, Session, Source, Survey, Tables, Visibility,
};

use self::backlog::Backlog;
use self::link::AmpLink;
use self::log::AmpLog;
pub(super) use self::starter::starter_section;
use crate::amp::{Client, Error, Head, RocksStore, StateStore, blocking};

pub const NO_SNAPSHOTS: &str = "an Amp source has no snapshots. To send all its rows again, use `wakeline drop`";

const MERGE_BYTES: usize = 512 << 10;

pub struct Settings {
    /// The source's name in the config.
    pub name: String,
    pub client: Client,
    pub query: String,
    pub table: TableName,
    pub key: Vec<String>,
    pub retention: u64,
    /// Holds the stream's stores.
    pub folder: PathBuf,
}

impl Settings {
    fn fault(&self, error: Error) -> Fault {
        let remedy = match &error {
            Error::QueryChanged => format!(". Restore `query`, or {}", self.how_to_start_over()),
            Error::SchemaChanged => format!(". Restore the dataset, or {}", self.how_to_start_over()),
            Error::ReorgTooDeep { .. } => format!(". Raise `retention`, and {}", self.how_to_start_over()),
            Error::Server { code: Code::Unauthenticated | Code::PermissionDenied, .. } => ". Check `token`".into(),
            Error::Server { code: Code::InvalidArgument, .. } => ". Check `query`".into(),
            Error::Server { code: Code::Unimplemented, .. } => ". Check that `url` names Amp's Flight port".into(),
            _ => String::new(),
        };
        let fault = if error.is_transient() { Fault::transient } else { Fault::definite };
        fault(format!("{error}{remedy}"))
    }

    fn how_to_start_over(&self) -> String {
        format!(
            "start over: stop the service, run `wakeline drop {} --config FILE`, and empty what its sinks fill",
            self.name
        )
    }

    /// A delete must reach the topic and the key that its insert did.
    fn memo(&self) -> String {
        serde_json::json!({ "table": self.table, "key": self.key }).to_string()
    }

    /// Whether the engine's state and the stream's belong together, and to this config.
    fn check_state(&self, resume: &Resume, head: Option<&Head>) -> Result<(), Fault> {
        if resume.position.is_some() && head.is_none_or(|head| head.next() < resume.furthest) {
            return Err(self.lost_state());
        }
        self.check_memo(resume.memo.as_deref(), head)
    }

    /// The memo is also the stream's label, which is the copy that `check` can read.
    fn check_memo(&self, memo: Option<&str>, head: Option<&Head>) -> Result<(), Fault> {
        let differs = memo.into_iter().chain(head.map(Head::label)).any(|memo| memo != self.memo());
        if differs && !head.is_some_and(Head::is_blank) {
            return Err(Fault::definite(format!(
                "the state was made with another `table` or `key`, or by another kind of source. Restore them, or {}",
                self.how_to_start_over()
            )));
        }
        Ok(())
    }

    fn lost_state(&self) -> Fault {
        Fault::definite(format!(
            "{} is missing, or older than the rest of the state. Restore it, or {}",
            self.folder.display(),
            self.how_to_start_over()
        ))
    }
}

struct Amp {
    settings: Arc<Settings>,
    /// Of the latest connection.
    backlog: Mutex<Option<Arc<Backlog>>>,
}

#[async_trait]
impl Source for Amp {
    async fn connect(&self, resume: Resume) -> Result<Session, Fault> {
        let (settings, folder) = (&self.settings, self.settings.folder.clone());
        let fault = |error| settings.fault(error);
        let (store, head) = blocking(move || {
            let store = RocksStore::open(folder)?;
            Ok((store.clone(), store.state().load()?.map(|state| state.head)))
        })
        .await
        .map_err(fault)?;
        settings.check_state(&resume, head.as_ref())?;

        // Ids that start from the clock stay above those of a dropped predecessor, which consumers may remember.
        let start = head.map_or(now_us().unsigned_abs(), |head| head.committed());
        let gap = gap(&resume, start)?;
        let query = settings.client.query(&settings.query).retention(settings.retention).first_id(start);
        let query = query.label(settings.memo());
        let stream = query.merge_up_to(MERGE_BYTES).cdc(store.state(), store.batches()).await.map_err(fault)?;
        table::describe(settings, stream.schema())?;

        let captured = CapturedTable { name: settings.table.clone(), identity: String::new(), missed_changes: false };
        let survey = Survey { tables: vec![captured], memo: settings.memo(), ..Survey::default() };
        let (link, events) = AmpLink::new(settings.clone(), stream, survey.clone(), start);
        *self.backlog.lock() = Some(link.backlog.clone());
        Ok(Session {
            start,
            confirmed: start,
            gap,
            log_end: start,
            survey,
            seam: None,
            log: Box::new(AmpLog::new(link.clone(), events, start)),
            link,
            tables: Arc::new(NoTables),
        })
    }

    fn widens(&self, from: &Column, to: &Column) -> bool {
        from.value_type == to.value_type
    }

    fn show_position(&self, position: u64) -> String {
        position.to_string()
    }

    fn parse_position(&self, _text: &str) -> Result<u64, Fault> {
        Err(Fault::definite("an Amp source goes on only from where it stands, so leave the position out"))
    }

    fn backlog_end(&self, _log_end: u64) -> Option<u64> {
        self.backlog.lock().as_ref()?.end()
    }

    fn refuses_snapshots(&self) -> Option<&'static str> {
        Some(NO_SNAPSHOTS)
    }
}

/// If the engine's state is older than the stream's, a cursor lies before events that are committed and gone.
fn gap(resume: &Resume, start: u64) -> Result<Option<String>, Fault> {
    let Some(position) = resume.position.filter(|&position| position < start) else { return Ok(None) };
    let reason = format!("a sink stands at event {position}, and the stream has gone on to {start} without it");
    match resume.past_gap {
        None => Err(Fault::gap(reason)),
        // Initial snapshots are off, so only the decision to take one wants a seam.
        Some(_) if resume.wants_seam => Err(Fault::gap(format!("{reason}; {NO_SNAPSHOTS}"))),
        Some(_) => Ok(Some(reason)),
    }
}

/// The stream begins at the first block and its rows are whole, so there is nothing else to read.
struct NoTables;

#[async_trait]
impl Tables for NoTables {
    async fn fetch(&self, _: &[Event<'_>], _: usize) -> Result<Fetched, Fault> {
        Err(Fault::definite(NO_SNAPSHOTS))
    }

    async fn log_end(&self) -> Result<u64, Fault> {
        Err(Fault::definite(NO_SNAPSHOTS))
    }

    async fn seam(&self) -> Result<Arc<Seam>, Fault> {
        Err(Fault::definite(NO_SNAPSHOTS))
    }

    async fn settle(&self, _: &TableName, _: &(dyn Fn(String) + Send + Sync)) -> Result<Arc<dyn Visibility>, Fault> {
        Err(Fault::definite(NO_SNAPSHOTS))
    }

    async fn preview(&self, _: &TableName, _: &str) -> Result<(Arc<Table>, Arc<Table>), Fault> {
        Err(Fault::definite("an Amp source's columns are those of its query, and no statement alters them"))
    }

    async fn plan(&self, _: &Selection, _: Option<Arc<Seam>>) -> Result<Option<Arc<dyn Plan>>, Fault> {
        Ok(None)
    }
}
