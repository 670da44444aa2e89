//! The replication stream: reading it, and answering the server on a timer of its own.

mod feedback;
mod pacing;
pub(super) mod pgoutput;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::io::ReadHalf;
use wakeline_actors::Fault;
use wakeline_actors::model::Table;
use wakeline_actors::source::{Link, Log, LogItem};

use self::feedback::Feedback;
use self::pacing::Pacer;
use self::pgoutput::{Decoder, EPOCH_US, Need, Shape};
use super::catalog::{Description, Relation};
use super::lsn::Lsn;
use super::survey::Database;
use super::visibility::Snapshot;
use super::wire::{Connection, Error, Fields, Frames, Socket, code, quote_name, quote_text};

const READ_TURN: Duration = Duration::from_secs(1);
/// How long a commit may stay invisible: when the catalogue agrees with the log anyway, and when it does not.
const SHORT_VISIBILITY_WAIT: Duration = Duration::from_millis(200);
const LONG_VISIBILITY_WAIT: Duration = Duration::from_secs(10);
/// Behind by either measure, the latency that pacing adds no longer matters.
const FAR_BEHIND_US: i64 = 200_000;
const FAR_BEHIND_BYTES: u64 = 4 << 20;

/// What one stream has found out for the next connection.
#[derive(Default)]
pub struct Lessons {
    /// Why the server could not send some of the log, which is a gap.
    pub skipped: Mutex<Option<String>>,
    /// PostgreSQL cannot stream an open transaction that undoes an ALTER and alters that table again, but it can send
    /// it whole after its commit. So after an internal error, open transactions are left to the server.
    streaming_fails: AtomicBool,
}

pub async fn start(
    database: Arc<Database>,
    mut replication: Connection,
    start: u64,
    confirmed: u64,
    lessons: Arc<Lessons>,
) -> Result<(Box<dyn Log>, Arc<dyn Link>), Fault> {
    let settings = &database.settings;
    // With no time-out the server would not speak at all while it decodes a long run of other tables' changes.
    let timeout =
        "SELECT set_config('wal_sender_timeout', '60s', false) WHERE current_setting('wal_sender_timeout') = '0';
                   SET lock_timeout = 0; SET statement_timeout = 0;
                   SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'";
    let deadline = Duration::from_millis(replication.row(timeout).await?.get(0)?).max(5 * READ_TURN);
    // A streamed message names only its top transaction, so one that a savepoint undid could not be told apart.
    let (messages, streaming) = (settings.messages, !settings.messages && !lessons.streaming_fails.load(Relaxed));
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '2', publication_names {}, \
         messages '{messages}', streaming '{streaming}')",
        quote_name(&settings.slot),
        Lsn(start),
        quote_text(&quote_name(&settings.publication)),
    );
    replication.send_query(&command).await?;
    replication.answer(|_, _| Ok(())).await?;

    let pacer = Pacer::new(replication.tcp.filter(|_| settings.pacing));
    let (socket, writer) = tokio::io::split(replication.socket);
    let feedback = Arc::new(Feedback::new(database.clone(), writer, confirmed));
    let (frames, decoder) = (replication.frames, Decoder::new(start));
    let reader = Reader {
        database,
        socket,
        frames,
        decoder,
        feedback: feedback.clone(),
        pacer,
        deadline,
        silence: Duration::ZERO,
        last_read: Instant::now(),
        lessons,
    };
    Ok((Box::new(reader), feedback))
}

struct Reader {
    database: Arc<Database>,
    socket: ReadHalf<Box<dyn Socket>>,
    frames: Frames,
    decoder: Decoder,
    feedback: Arc<Feedback>,
    pacer: Pacer,
    deadline: Duration,
    /// Counts only the time spent listening.
    silence: Duration,
    last_read: Instant,
    lessons: Arc<Lessons>,
}

#[async_trait]
impl Log for Reader {
    async fn read(&mut self) -> Result<Vec<LogItem>, Fault> {
        self.pacer.after_absence(self.last_read.elapsed());
        let items = self.read_batch().await;
        self.last_read = Instant::now();
        items
    }
}

impl Reader {
    async fn read_batch(&mut self) -> Result<Vec<LogItem>, Fault> {
        let began = Instant::now();
        loop {
            while let Some(need) = self.decode_arrived()? {
                self.meet(need).await?;
                if began.elapsed() > READ_TURN {
                    return Ok(self.decoder.take());
                }
            }
            if self.decoder.is_full() || (self.decoder.has_news() && !self.pacer.expects_more()) {
                return Ok(self.decoder.take());
            }
            self.pacer.pause().await;
            let wait = if self.decoder.has_news() { Pacer::BURST_GAP } else { READ_TURN };
            match tokio::time::timeout(wait, self.frames.fill(&mut self.socket)).await {
                Ok(count) => {
                    self.pacer.after_read(count?);
                    self.silence = Duration::ZERO;
                    if began.elapsed() > READ_TURN {
                        // A large row on a slow link: the server is not silent.
                        self.decoder.keepalive(0);
                        return Ok(self.decoder.take());
                    }
                }
                Err(_) => {
                    self.silence += wait;
                    if self.silence > self.deadline {
                        return Err(Fault::transient(format!("PostgreSQL has not answered for {:?}", self.deadline)));
                    }
                    self.feedback.wants_keepalive.store(wait == READ_TURN, Relaxed);
                    return Ok(self.decoder.take());
                }
            }
        }
    }

    /// Decodes until the bytes run out, a batch is full, or the catalogue is needed.
    fn decode_arrived(&mut self) -> Result<Option<Need>, Fault> {
        let (mut latest, mut need) = (None, None);
        while need.is_none()
            && !self.decoder.is_full()
            && let Some((tag, body)) = self.frames.next()
        {
            let mut fields = Fields(body);
            match (tag, fields.u8()) {
                (b'd', Ok(b'w')) => {
                    let (lsn, _end, sent_us) = (fields.u64()?, fields.u64()?, fields.u64()? as i64);
                    need = self.decoder.decode(lsn, fields.0)?;
                    latest = (lsn != 0).then_some((lsn, sent_us)).or(latest);
                }
                (b'd', Ok(b'k')) => {
                    let (sent, _time, wants_reply) = (fields.u64()?, fields.u64()?, fields.u8()? == 1);
                    self.decoder.keepalive(sent);
                    self.feedback.received(sent, wants_reply);
                }
                (b'E' | b'N', _) => {
                    let error = Error::from_fields(body);
                    // Up to 17 that is an error; 18 only warns, and leaves the changes out.
                    if error.is(&[if tag == b'E' { code::UNDEFINED_OBJECT } else { code::WRONG_STATE }]) {
                        let reason =
                            format!("the slot holds changes from before its publication was created ({error})");
                        return Err(Fault::transient(self.lessons.skipped.lock().insert(reason).clone()));
                    } else if tag == b'E' {
                        self.lessons.streaming_fails.fetch_or(error.is(&[code::INTERNAL]), Relaxed);
                        return Err(error.into());
                    }
                }
                (b'S', _) => {}
                (b'c' | b'C', _) => {
                    return Err(Fault::transient("PostgreSQL ended the stream, as it does when it shuts down"));
                }
                _ => return Err(Error::unexpected("an unknown message in the stream").into()),
            }
        }
        if let Some((lsn, sent_us)) = latest {
            self.feedback.received(lsn, false);
            // Both times are from the server's clock.
            self.pacer.set_far_behind(match self.decoder.commit_time_us() {
                Some(committed_us) => sent_us.saturating_add(EPOCH_US).saturating_sub(committed_us) > FAR_BEHIND_US,
                None => self.feedback.log_end.load(Relaxed).saturating_sub(lsn) > FAR_BEHIND_BYTES,
            });
        }
        Ok(need)
    }

    async fn meet(&mut self, need: Need) -> Result<(), Fault> {
        match need {
            Need::Table { relation, committed } => {
                let is_captured = self.database.captures(&relation, self.decoder.commit_time_us()).await?;
                let table = if is_captured { Some(self.describe(&relation, committed).await?) } else { None };
                self.decoder.learn(Shape { relation, table });
            }
            Need::Commit { transaction, end, shapes } => {
                let mut redescribed = Vec::new();
                for (relation, guessed) in shapes.into_iter().filter_map(|shape| Some((shape.relation, shape.table?))) {
                    let table = self.describe(&relation, Some(transaction.id)).await?;
                    redescribed.extend((table != guessed).then_some((guessed, table)));
                }
                self.decoder.commit(transaction, end, redescribed);
            }
        }
        Ok(())
    }

    async fn describe(&self, relation: &Relation, committed: Option<u64>) -> Result<Arc<Table>, Fault> {
        let (database, began) = (&self.database, Instant::now());
        let mut connection = database.pool.get().await?;
        let catalog = loop {
            let is_visible = match committed {
                Some(transaction) => Snapshot::take(&mut connection).await?.shows_streamed(transaction),
                None => true,
            };
            let catalog = Description::load(&mut connection, relation.oid, &database.settings.publication).await?;
            // The transaction may have made this very table, key or type, and a commit is streamed before it can be seen.
            if is_visible
                || catalog
                    .as_ref()
                    .is_some_and(|table| table.relation() == *relation && began.elapsed() > SHORT_VISIBILITY_WAIT)
            {
                break catalog;
            } else if began.elapsed() > LONG_VISIBILITY_WAIT {
                return Err(Fault::transient(format!(
                    "the transaction that made or altered {} is committed but not visible yet. Is it waiting for a synchronous standby?",
                    relation.name
                )));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        };
        let former_key = database.primary_keys.lock().get(&relation.oid).cloned().unwrap_or_default();
        relation.to_table(&mut connection, catalog.as_ref(), &former_key, &self.decoder.base_types).await
    }
}
