//! Keeps many messages on their way, and still in order.
//!
//! With plain pipelining a message that the server drops or refuses is overtaken by the next, and its retry then lands
//! out of order. So each names its predecessor in `Nats-Expected-Last-Msg-Id`, and the server refuses all that follow a
//! failure. Only a message whose predecessors are all acknowledged goes unchained. The chain also breaks when someone
//! else writes to the stream, or after replayed messages were dropped; we then go back to the first unacknowledged one.
//!
//! The chain lets one acknowledgement stand for many: if a message is new, and its sequence number lies exactly n past
//! that of one which was new too, the n between are ours and all stored. In any other case each gets its own.
//!
//! The server forgets ids as they age, so it may store the start of a replay again and drop the rest, which would leave
//! an older change of a row last. A duplicate whose first copy lies before its table's previous message is therefore
//! sent again, under another id.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use async_nats::header::{NATS_EXPECTED_LAST_MESSAGE_ID, NATS_MESSAGE_ID};
use async_nats::{HeaderMap, HeaderValue, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use tokio::sync::mpsc::UnboundedReceiver;
use wakeline_actors::Fault;

use super::session::{ApiError, Session};
use super::{Command, Settings};
use crate::format::labelled::Label;
use crate::sink::job::Job;

/// Under the 10,000 messages that a server queues for a stream.
const MAX_WINDOW: usize = 4096;
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const WRONG_LAST_ID: u32 = 10070;

pub async fn run(settings: &Settings, mut commands: UnboundedReceiver<Command>) {
    let mut current: Option<Pipeline> = None;
    loop {
        let command = match current.as_mut() {
            Some(pipeline) => pipeline.work_until_command(&mut commands).await,
            None => Ok(commands.recv().await),
        };
        match command {
            Ok(None) => return,
            Ok(Some(Command::Send(job))) if !job.is_live() => {}
            Ok(Some(Command::Send(job))) => match prepare(&mut current, settings, false).await {
                Ok(pipeline) => pipeline.push(job),
                Err(fault) => job.settle(Err(fault)),
            },
            Ok(Some(Command::Prepare(reply))) => {
                let _ = reply.send(prepare(&mut current, settings, true).await.map(|pipeline| pipeline.limit));
            }
            Err(fault) => {
                let jobs = current.take().into_iter().flat_map(|pipeline| pipeline.jobs);
                jobs.for_each(|(job, _)| job.settle(Err(fault.clone())));
            }
        }
    }
}

/// `looks_again` asks the server about the stream, unless messages on their way will tell.
async fn prepare<'a, 'b>(
    current: &'b mut Option<Pipeline<'a>>,
    settings: &'a Settings,
    looks_again: bool,
) -> Result<&'b mut Pipeline<'a>, Fault> {
    let is_usable = |pipeline: &Pipeline| !pipeline.jobs.is_empty() || pipeline.session.check_unbroken().is_ok();
    let pipeline = match current.take().filter(is_usable) {
        Some(idle) if looks_again && idle.jobs.is_empty() => {
            Pipeline { limit: idle.session.prepare_stream().await?, ..idle }
        }
        Some(pipeline) => pipeline,
        None => Pipeline::new(Session::connect(settings).await?).await?,
    };
    Ok(current.insert(pipeline))
}

struct Message {
    subject: Subject,
    payload: Bytes,
    id: HeaderValue,
    headers: Vec<(&'static str, HeaderValue)>,
    ends_job: bool,
}

impl Message {
    /// Its subject without the operation. A `Relation` has none: each run adds its own, ahead of any replay.
    fn table(&self) -> Option<&str> {
        self.subject.rsplit_once('.').filter(|(_, operation)| *operation != "relation").map(|(table, _)| table)
    }
}

#[derive(Deserialize)]
struct Acknowledgement {
    error: Option<ApiError>,
    #[serde(default)]
    stream: String,
    #[serde(default)]
    seq: u64,
    #[serde(default)]
    duplicate: bool,
}

struct Pipeline<'a> {
    session: Session<'a>,
    limit: usize,
    inbox: String,
    answers: Subscriber,
    /// Each with how many of its messages are unacknowledged.
    jobs: VecDeque<(Job, usize)>,
    /// The unacknowledged ones, of which the first `sent` are on their way.
    messages: VecDeque<Message>,
    sent: usize,
    /// What the first message's answer is addressed to. Numbers are never reused, so stale answers lie below it.
    first_number: u64,
    window: usize,
    /// The stream's sequence number for the last acknowledged message, if that was new to it.
    last_sequence: Option<u64>,
    /// The sequence number of each table's last acknowledged message.
    table_ends: HashMap<String, u64>,
    last_progress: Instant,
}

impl<'a> Pipeline<'a> {
    async fn new(session: Session<'a>) -> Result<Self, Fault> {
        let (limit, inbox) = (session.prepare_stream().await?, session.client.new_inbox());
        let answers = session.client.subscribe(format!("{inbox}.*")).await.map_err(|_| session.silence())?;
        Ok(Self {
            session,
            limit,
            inbox,
            answers,
            jobs: VecDeque::new(),
            messages: VecDeque::new(),
            sent: 0,
            first_number: 0,
            window: MAX_WINDOW,
            last_sequence: None,
            table_ends: HashMap::new(),
            last_progress: Instant::now(),
        })
    }

    fn push(&mut self, mut job: Job) {
        let (bytes, records) = (Bytes::from(std::mem::take(&mut job.records.bytes)), &job.records);
        let text = |span: &std::ops::Range<usize>| String::from_utf8_lossy(&bytes[span.clone()]);
        let (before, mut previous) = (self.messages.len(), None);
        for (record, value) in records.records.iter().filter_map(|record| Some((record, record.value.clone()?))) {
            let label = Label::of(records, record);
            // An event has two messages at most. Ids count within a stream, which several sinks may share.
            let part = if previous.replace(label.id) == Some(label.id) { "-2" } else { "" };
            let id = [&self.session.settings.prefix, ":", &text(label.id), part].concat();
            self.messages.push_back(Message {
                subject: Subject::try_from(bytes.slice(label.address.clone())).expect("subjects are ASCII"),
                payload: bytes.slice(value),
                id: id.try_into().expect("ids have no line breaks"),
                headers: label.headers.iter().map(|it| (it.name, HeaderValue::from_lossy(&text(&it.value)))).collect(),
                ends_job: false,
            });
        }
        if let Some(last) = self.messages.back_mut() {
            last.ends_job = true;
        }
        self.jobs.push_back((job, self.messages.len() - before));
        self.finish(0);
    }

    async fn work_until_command(
        &mut self,
        commands: &mut UnboundedReceiver<Command>,
    ) -> Result<Option<Command>, Fault> {
        loop {
            let timeout = self.session.settings.timeout;
            tokio::time::timeout(timeout, self.send()).await.map_err(|_| self.session.silence())??;
            tokio::select! {
                biased;
                answer = self.answers.next() => self.take_answer(answer.ok_or_else(|| self.session.silence())?)?,
                command = commands.recv() => return Ok(command),
                () = tokio::time::sleep(WATCH_INTERVAL), if self.sent > 0 => {
                    self.session.check_unbroken().and(self.session.check_permitted())?;
                }
            }
            if self.sent > 0 && self.last_progress.elapsed() > timeout {
                return Err(self.session.silence());
            }
        }
    }

    async fn send(&mut self) -> Result<(), Fault> {
        // Refilling a nearly full window would ask for an answer to every few messages.
        if self.sent > self.window / 2 {
            return Ok(());
        }
        let end = self.messages.len().min(self.window);
        let is_steady = self.last_sequence.is_some() && self.window == MAX_WINDOW;
        for index in self.sent..end {
            let (message, mut headers) = (&self.messages[index], HeaderMap::new());
            headers.insert(NATS_MESSAGE_ID, message.id.clone());
            match index.checked_sub(1) {
                Some(previous) => headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, self.messages[previous].id.clone()),
                None => self.last_progress = Instant::now(),
            }
            message.headers.iter().for_each(|(name, value)| headers.insert(*name, value.clone()));
            let (client, subject, payload) = (&self.session.client, message.subject.clone(), message.payload.clone());
            let published = if is_steady && index > 0 && index + 1 < end && !message.ends_job {
                client.publish_with_headers(subject, headers, payload).await
            } else {
                let reply = format!("{}.{}", self.inbox, self.first_number + index as u64);
                client.publish_with_reply_and_headers(subject, reply, headers, payload).await
            };
            published.map_err(|error| Fault::transient(format!("cannot publish to NATS: {error}")))?;
            self.sent += 1;
        }
        Ok(())
    }

    fn take_answer(&mut self, answer: async_nats::Message) -> Result<(), Fault> {
        let Settings { stream, prefix, .. } = self.session.settings;
        let number = answer.subject.rsplit('.').next().and_then(|number| number.parse::<u64>().ok());
        let index = number.and_then(|number| number.checked_sub(self.first_number));
        let Some(count) = index.filter(|&index| index < self.sent as u64).map(|index| index + 1) else { return Ok(()) };
        // "No responders" has no body.
        let Ok(answer) = serde_json::from_slice::<Acknowledgement>(&answer.payload) else {
            return Err(Fault::transient(format!(
                "no stream took a message. Check that {stream} is up, and that its subjects cover {prefix}.>"
            )));
        };
        let is_next =
            !answer.duplicate && self.last_sequence.and_then(|last| last.checked_add(count)) == Some(answer.seq);
        match answer.error {
            Some(error) if count == 1 && error.err_code != WRONG_LAST_ID => {
                let text = format!("the stream {stream} refuses a message: {}", error.description);
                return Err(Fault::transient(text + ". If it is full, make room or raise its limits"));
            }
            None if answer.stream != *stream => {
                return Err(Fault::definite(format!(
                    "the subjects {prefix}.> belong to the stream {}. Name that one in `stream`",
                    answer.stream
                )));
            }
            // A cluster may call a message a duplicate, with no number, while its first copy can still fail.
            None if answer.seq > 0 && (count == 1 || is_next) => {
                if answer.duplicate && self.rename_if_overtaken(answer.seq) {
                    self.go_back();
                    return Ok(());
                }
                self.note_table_ends(count as usize, answer.seq);
                self.last_sequence = (!answer.duplicate).then_some(answer.seq);
                self.window = (self.window + count as usize).min(MAX_WINDOW);
                self.last_progress = Instant::now();
                self.finish(count as usize);
            }
            _ => self.go_back(),
        }
        Ok(())
    }

    fn go_back(&mut self) {
        self.first_number += std::mem::take(&mut self.sent) as u64;
        (self.window, self.last_sequence) = (1, None);
    }

    /// For a first message that the stream has at `sequence`. Its new id is the same on a further replay.
    fn rename_if_overtaken(&mut self, sequence: u64) -> bool {
        let first = &mut self.messages[0];
        let Some(end) = first.table().and_then(|table| self.table_ends.get(table)).filter(|&&end| end > sequence)
        else {
            return false;
        };
        let original = first.id.as_str().split('@').next().unwrap_or_default();
        first.id = format!("{original}@{end}").try_into().expect("ids have no line breaks");
        true
    }

    /// The first `count` messages are stored in a row, up to `last`.
    fn note_table_ends(&mut self, count: usize, last: u64) {
        let mut tables = self.messages.range(..count).map(Message::table).zip(last + 1 - count as u64..).peekable();
        while let Some((table, sequence)) = tables.next() {
            let Some(table) = table.filter(|_| tables.peek().is_none_or(|(next, _)| *next != table)) else { continue };
            match self.table_ends.get_mut(table) {
                Some(end) => *end = sequence,
                None => _ = self.table_ends.insert(table.to_owned(), sequence),
            }
        }
    }

    /// Takes the first `count` messages as stored.
    fn finish(&mut self, mut count: usize) {
        self.messages.drain(..count);
        self.sent -= count;
        self.first_number += count as u64;
        while let Some((job, unacknowledged)) = self.jobs.pop_front_if(|(_, unacknowledged)| *unacknowledged <= count) {
            count -= unacknowledged;
            job.settle(Ok(()));
        }
        if let Some((_, unacknowledged)) = self.jobs.front_mut() {
            *unacknowledged -= count;
        }
    }
}
