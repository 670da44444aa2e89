//! An [`Interpreter`] without a server, for the fuzz targets. Each question gets the answer "there is none".

use std::path::Path;
use std::sync::{Arc, LazyLock};

use tokio::runtime::{Builder, Runtime};
use wakeline_actors::model::Batch;
use wakeline_actors::source::{LogItem, Notebook};
use wakeline_actors::{Store, StoreLimits};

use super::interpreter::Stop;
use super::lookup::{Answer, Need};
use super::{Catalog, Interpreter, Waiting};
use crate::source::mysql::binlog::Event;
use crate::source::mysql::mark::{Mark, Numbering};
use crate::source::mysql::schema::describe::Described;
use crate::source::mysql::schema::history::History;
use crate::source::mysql::server::Server;
use crate::source::mysql::session::Shared;
use crate::source::mysql::wire::Pool;
use crate::source::mysql::{Settings, Url};

/// One event raises no more than this, or the reader would ask for ever.
const MOST_QUESTIONS: usize = 3;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().build().expect("a runtime"));

thread_local! {
    /// Nothing is ever saved in it, so its folder can go at once.
    static NOTEBOOK: Notebook = {
        let folder = std::env::temp_dir().join(format!("wakeline-fuzzing-{:x}", fastrand::u128(..)));
        let store = Store::open(&folder, StoreLimits::default()).expect("a temporary folder");
        std::fs::remove_dir_all(folder).expect("a temporary folder");
        Notebook::new(&store, "db")
    };
}

impl Interpreter {
    /// It captures the database `shop`, from the start of `binlog.000001`.
    pub fn offline(is_mariadb: bool) -> Self {
        let url = Url::parse("mysql://user@localhost/shop", Path::new("")).expect("a valid URL");
        let (pool, numbering) = (Pool::unconnected(&url), Numbering::starting("binlog.000001", 0));
        let settings = Arc::new(Settings { name: "db".into(), url, tables: Default::default(), start_at: None });
        let server = Server::imagined(is_mariadb);
        let shared = Arc::new(Shared::new(settings, Arc::default(), pool, server, numbering.clone()));
        let position = numbering.position("binlog.000001", 4).expect("its own file");
        let (mark, notebook) = (Mark { position, numbering, ..Mark::default() }, NOTEBOOK.with(Notebook::clone));
        let history = RUNTIME.block_on(History::load(&notebook, None)).expect("an empty notebook");
        let waiting = RUNTIME.block_on(Waiting::load(&notebook, &mark)).expect("an empty notebook");
        Self::new(shared.clone(), mark, Catalog::new(shared, history, Default::default()), waiting)
    }

    /// False if the event is garbled, or if going on takes a server or the notebook.
    pub fn interpret_offline(&mut self, event: &Event) -> bool {
        for _ in 0..=MOST_QUESTIONS {
            let answer = match self.interpret(event) {
                Ok(()) => return !self.is_replaying(),
                Err(Stop::Garbled | Stop::Needs(Need::Charset(_))) => return false,
                Err(Stop::Needs(Need::Indirections)) => Answer::Indirections(Default::default()),
                Err(Stop::Needs(Need::Definitions(tables))) => {
                    let absent = tables.into_iter().map(|(table, _)| (table, Described::Absent));
                    Answer::Definitions(absent.collect(), Default::default())
                }
            };
            self.learn(answer);
        }
        panic!("an event of type {} keeps raising questions", event.kind)
    }

    pub fn history(&self) -> &History {
        &self.catalog.history
    }

    /// What it has for the engine, and whether that includes a gap.
    pub fn into_batches(mut self) -> (Vec<Batch>, bool) {
        self.outbox.flush(&self.mark);
        let (mut batches, mut has_gap) = (Vec::new(), false);
        for item in self.outbox.items {
            match item {
                LogItem::Committed { batch, .. } | LogItem::Uncommitted { batch, .. } => batches.push(batch),
                LogItem::Survey { survey, .. } => has_gap |= !survey.gaps.is_empty(),
                _ => {}
            }
        }
        (batches, has_gap)
    }
}

#[cfg(test)]
mod tests {
    use wakeline_actors::model::TableName;

    use super::*;
    use crate::source::mysql::fuzzing::events::statement;

    #[test]
    fn a_table_is_refused_only_until_it_is_gone() {
        for (ddl, refused) in
            [("ALTER TABLE t ADD b int", 1), ("DROP TABLE t", 0), ("RENAME TABLE t TO u", 0), ("DROP DATABASE shop", 0)]
        {
            let mut interpreter = Interpreter::offline(false);
            let denied = vec![(TableName::new("shop", "t"), Described::Denied)];
            interpreter.learn(Answer::Definitions(denied, Default::default()));
            let (bytes, start) = (statement(ddl), interpreter.mark.position);
            let event = Event { start, end: start + bytes.len() as u64, ..Event::parse(&bytes).unwrap() };
            assert!(interpreter.interpret_offline(&event), "{ddl}");
            let told = interpreter.outbox.items.iter().rev().find_map(|item| match item {
                LogItem::Survey { survey, .. } => Some(survey.refused.len()),
                _ => None,
            });
            assert_eq!(told, Some(refused), "{ddl}");
        }
    }
}
