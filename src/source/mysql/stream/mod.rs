//! Reads the binlog and yields its committed changes.
//!
//! The [`Interpreter`] takes one event at a time and never waits. When an event needs something that only the server
//! knows, it changes nothing and says what; the reader fetches that and gives it the same event again.

mod catalog;
mod changes;
mod interpreter;
mod lookup;
#[cfg(any(test, fuzzing))]
mod offline;
mod open;
mod outbox;
mod prepared;
mod rows;
mod shapes;
mod statements;
mod xa;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::time::timeout;
use wakeline_actors::Fault;
use wakeline_actors::source::{Log, LogItem};

pub use catalog::Catalog;
pub use interpreter::Interpreter;
pub use lookup::describe_all;
pub use prepared::Waiting;

use self::interpreter::Stop;
use self::lookup::Answer;
use super::binlog::{Dump, Event, Payload, SILENCE_LIMIT, kind};

/// The longest that a read waits for the server, and that committed changes wait behind an unfinished transaction.
const PATIENCE: Duration = Duration::from_secs(2);
const TURN: Duration = Duration::from_millis(50);

pub struct Reader {
    dump: Dump,
    interpreter: Interpreter,
    payload: Option<Payload>,
    question: Option<BoxFuture<'static, Result<Answer, Fault>>>,
    /// The event that raised the question, and its body.
    postponed: Option<(Event<'static>, Vec<u8>)>,
    silence: Duration,
}

impl Reader {
    pub fn new(dump: Dump, interpreter: Interpreter) -> Self {
        Self { dump, interpreter, payload: None, question: None, postponed: None, silence: Duration::ZERO }
    }

    /// Interprets the next event. False if it has yet to arrive.
    #[inline]
    fn step(&mut self) -> Result<bool, Fault> {
        let postponed = self.postponed.take();
        let event = if let Some((event, body)) = &postponed {
            Event { body, ..*event }
        } else if let Some(payload) = &mut self.payload {
            match payload.next().map_err(|_| self.interpreter.garbled(kind::PAYLOAD))? {
                Some(event) => event,
                None => {
                    self.payload = None;
                    return Ok(true);
                }
            }
        } else {
            let Some((event, file)) = self.dump.next()? else { return Ok(false) };
            if event.kind == kind::FORMAT_DESCRIPTION {
                self.interpreter.enter_file(file);
            }
            event
        };
        if event.kind == kind::PAYLOAD {
            self.payload = Some(Payload::open(&event).map_err(|_| self.interpreter.garbled(kind::PAYLOAD))?);
            return Ok(true);
        }
        match self.interpreter.interpret(&event) {
            Ok(()) => {}
            Err(Stop::Garbled) => return Err(self.interpreter.garbled(event.kind)),
            Err(Stop::Needs(need)) => {
                self.postponed = Some((Event { body: &[], ..event }, event.body.to_vec()));
                self.question = Some(self.interpreter.ask(need));
            }
        }
        Ok(true)
    }

    /// False if the server has been silent.
    async fn advance(&mut self) -> Result<bool, Fault> {
        let (began, mut has_heard) = (Instant::now(), false);
        if self.question.is_none() && self.postponed.is_none() {
            self.question = self.interpreter.review_listing();
        }
        loop {
            if let Some(question) = &mut self.question {
                let Ok(answer) = timeout(PATIENCE, question).await else { return Ok(true) };
                self.question = None;
                self.interpreter.learn(answer?);
            }
            if self.interpreter.is_replaying() {
                return self.interpreter.replay().await.map(|()| true);
            }
            let mut steps = 0;
            while self.question.is_none() && !self.interpreter.has_output() && steps < 1024 && self.step()? {
                steps += 1;
            }
            has_heard |= steps > 0;
            if self.interpreter.has_output() || (has_heard && began.elapsed() > TURN) {
                return Ok(true);
            } else if self.question.is_some() || steps == 1024 {
                continue;
            } else if self.dump.has_ended {
                return Err(Fault::transient("the server has stopped sending its binlog"));
            } else if self.interpreter.is_between_transactions() && (has_heard || self.interpreter.has_moved()) {
                return Ok(true);
            }
            match timeout(PATIENCE, self.dump.fill()).await {
                Ok(filled) => {
                    filled.map_err(|error| Fault::transient(format!("reading the binlog failed: {error}")))?
                }
                Err(_) => return Ok(has_heard),
            }
            // Part of a large event is a sign of life too.
            if began.elapsed() > PATIENCE {
                return Ok(true);
            }
        }
    }
}

#[async_trait]
impl Log for Reader {
    async fn read(&mut self) -> Result<Vec<LogItem>, Fault> {
        let is_alive = self.advance().await?;
        self.silence = if is_alive { Duration::ZERO } else { self.silence + PATIENCE };
        if self.silence > SILENCE_LIMIT {
            return Err(Fault::transient(format!("the server has sent no heartbeat for {SILENCE_LIMIT:?}")));
        } else if !is_alive {
            return Ok(Vec::new());
        }
        let items = self.interpreter.take_output().await?;
        self.interpreter.shared.read.store(self.interpreter.mark.position, Relaxed);
        Ok(items)
    }
}
