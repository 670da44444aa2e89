//! The NATS JetStream sink: one stream, one order, and a thread for each generation's connection.

mod downstream;
mod pipeline;
mod session;
mod subject;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::ServerAddr;
use async_trait::async_trait;
use tokio::sync::{Notify, mpsc, oneshot};
use wakeline_actors::Fault;
use wakeline_actors::format::{Record, Records, Undeliverable};
use wakeline_actors::sink::{Connection, Outlet, Receipt, Sink};

use super::job::{Job, Permit};
use crate::format::labelled::Label;

/// The two ids' header names, their suffixes, and the framing.
const OWN_HEADER_BYTES: usize = 224;

#[derive(Clone)]
pub struct Settings {
    /// Without logins.
    pub servers: Vec<ServerAddr>,
    pub login: Option<Login>,
    pub ca_file: Option<PathBuf>,
    /// The certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub stream: String,
    pub prefix: String,
    pub replicas: usize,
    pub timeout: Duration,
}

#[derive(Clone)]
pub enum Login {
    Password(String, String),
    Token(String),
    /// The text of a `.creds` file.
    Credentials(String),
    /// An NKey's seed.
    Seed(String),
}

impl Settings {
    pub fn address(&self) -> String {
        self.servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect::<Vec<_>>().join(",")
    }
}

enum Command {
    Send(Job),
    /// Connects and makes the stream, if need be. Answers with the size of the largest message.
    Prepare(oneshot::Sender<Result<usize, Fault>>),
}

/// Its format must be labelled with [`subject::address`].
struct Nats(Settings);

impl Sink for Nats {
    fn orders_by_topic(&self) -> bool {
        false
    }

    fn connection(&self) -> Arc<dyn Connection> {
        let ((commands, queue), closed) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
        let (settings, closing) = (self.0.clone(), closed.clone());
        // Dropping the runtime closes the socket. If there is none, the dropped commands report that.
        std::thread::spawn(move || {
            let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else { return };
            runtime.block_on(async {
                tokio::select! {
                    () = pipeline::run(&settings, queue) => {}
                    () = closing.notified() => {}
                }
            });
        });
        Arc::new(Link { commands, closed, permit: Permit::default(), prefix_bytes: self.0.prefix.len() })
    }
}

struct Link {
    commands: mpsc::UnboundedSender<Command>,
    closed: Arc<Notify>,
    permit: Permit,
    prefix_bytes: usize,
}

impl Link {
    async fn prepare(&self) -> Result<usize, Fault> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(Command::Prepare(reply));
        answer.await.map_err(|_| Fault::transient("the connection to NATS has ended"))?
    }
}

#[async_trait]
impl Connection for Link {
    async fn probe(&self) -> Result<(), Fault> {
        self.prepare().await.map(drop)
    }

    async fn open(&self, _topic: Option<&str>) -> Result<Box<dyn Outlet>, Fault> {
        let (limit, overhead) = (self.prepare().await?, OWN_HEADER_BYTES + 2 * self.prefix_bytes);
        Ok(Box::new(NatsOutlet {
            commands: self.commands.clone(),
            permit: self.permit.for_new_outlet(),
            limit,
            overhead,
        }))
    }

    fn close(&self) {
        self.permit.close();
        self.closed.notify_one();
    }
}

struct NatsOutlet {
    commands: mpsc::UnboundedSender<Command>,
    permit: Permit,
    limit: usize,
    overhead: usize,
}

impl Outlet for NatsOutlet {
    #[inline]
    fn admit(&self, records: &Records, record: &Record) -> Result<(), Undeliverable> {
        let headers =
            Label::of(records, record).headers.iter().map(|it| it.name.len() + it.value.len() + ": \r\n".len());
        if record.value.as_ref().map_or(0, |value| value.len()) + headers.sum::<usize>() + self.overhead <= self.limit {
            return Ok(());
        }
        Err(Undeliverable(format!(
            "its message is over the {} bytes that NATS accepts. Raise the server's max_payload, or the stream's max_msg_size",
            self.limit
        )))
    }

    fn send(&mut self, records: Records, receipt: Receipt) {
        let _ = self.commands.send(Command::Send(self.permit.job(records, receipt)));
    }
}
