//! What we tell the server.
//!
//! A status goes out twice a second whether or not we are reading, since the server's own request for one is queued
//! behind data. It carries a flush position only when that has advanced: a stopping server waits for as long as a
//! flush position trails its log, but without one it is content with what we have merely received.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::BufMut;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::{Mutex, Notify};
use wakeline_actors::Fault;
use wakeline_actors::model::now_us;
use wakeline_actors::source::{Link, LogGauge, Survey};

use super::pgoutput::EPOCH_US;
use crate::source::postgres::slot::{self, Slot};
use crate::source::postgres::survey::Database;
use crate::source::postgres::wire::{Error, Socket};

const INTERVAL: Duration = Duration::from_millis(500);

pub struct Feedback {
    database: Arc<Database>,
    socket: Mutex<WriteHalf<Box<dyn Socket>>>,
    received: AtomicU64,
    confirmed: AtomicU64,
    reply_is_due: Notify,
    /// The reader has heard nothing for a while, and wants to know that the server is there.
    pub wants_keepalive: AtomicBool,
    pub log_end: AtomicU64,
}

impl Feedback {
    pub fn new(database: Arc<Database>, socket: WriteHalf<Box<dyn Socket>>, confirmed: u64) -> Self {
        Self {
            database,
            socket: Mutex::new(socket),
            received: AtomicU64::new(0),
            confirmed: AtomicU64::new(confirmed),
            reply_is_due: Notify::new(),
            wants_keepalive: AtomicBool::new(false),
            log_end: AtomicU64::new(0),
        }
    }

    pub fn received(&self, lsn: u64, wants_reply: bool) {
        self.received.fetch_max(lsn, Relaxed);
        if wants_reply {
            self.reply_is_due.notify_one();
        }
    }

    async fn send(&self, flushed: u64) -> Result<(), Error> {
        let mut message = Vec::with_capacity(39);
        message.put_u8(b'd');
        message.put_u32(38);
        message.put_u8(b'r');
        message.put_u64(self.received.load(Relaxed).max(flushed));
        message.put_u64(flushed);
        message.put_u64(flushed);
        message.put_i64(now_us() - EPOCH_US);
        message.put_u8(self.wants_keepalive.swap(false, Relaxed).into());
        let mut socket = self.socket.lock().await;
        socket.write_all(&message).await?;
        Ok(socket.flush().await?)
    }
}

#[async_trait]
impl Link for Feedback {
    async fn keep_alive(&self) -> Fault {
        loop {
            let _ = tokio::time::timeout(INTERVAL, self.reply_is_due.notified()).await;
            if let Err(error) = self.send(0).await {
                // If the server said why it left, the reader has a better message.
                tokio::time::sleep(INTERVAL).await;
                return error.into();
            }
        }
    }

    async fn confirm(&self, position: u64) -> Result<(), Fault> {
        self.confirmed.store(position, Relaxed);
        Ok(self.send(position).await?)
    }

    async fn finish(&self) {
        let (began, Ok(mut connection)) = (Instant::now(), self.database.pool.get().await) else { return };
        while began.elapsed() < 4 * INTERVAL
            && let Ok(Some(slot)) = Slot::find(&mut connection, &self.database.settings.slot).await
            && slot.confirmed < self.confirmed.load(Relaxed)
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn gauge(&self) -> Result<LogGauge, Fault> {
        let gauge = slot::gauge(&mut *self.database.pool.get().await?, &self.database.settings.slot).await?;
        self.log_end.store(gauge.end, Relaxed);
        // The spool of `tail` ends with it, so it must never hold the only copy.
        let retention_limit = gauge.retention_limit.filter(|_| self.database.settings.tailing.is_none());
        Ok(LogGauge { retention_limit, ..gauge })
    }

    async fn survey(&self) -> Result<Survey, Fault> {
        self.database.survey(false).await
    }
}
