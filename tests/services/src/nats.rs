use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use async_nats::{Client, ConnectOptions};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::wait::PATIENCE;
use crate::{Sandbox, free_port};

/// A `nats-server` with JetStream.
pub struct Nats {
    port: u16,
    runtime: Runtime,
    sandbox: Sandbox,
}

#[derive(Debug)]
pub struct NatsMessage {
    pub subject: String,
    pub headers: BTreeMap<String, String>,
    pub payload: String,
}

impl Nats {
    /// With more lines of the server's config. Only a server without login or TLS can be read from here.
    pub fn start(config: &str) -> Self {
        let (port, sandbox) = (free_port(), Sandbox::new("nats"));
        sandbox.write("nats.conf", format!("listen: 127.0.0.1:{port}\njetstream {{ store_dir: data }}\n{config}"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("no runtime");
        let nats = Self { port, runtime, sandbox };
        nats.start_again();
        nats
    }

    pub fn start_again(&self) {
        // Debian's is not on a plain user's PATH.
        let program = Some("/usr/sbin/nats-server").filter(|path| Path::new(path).exists()).unwrap_or("nats-server");
        self.sandbox.spawn(Command::new(program).args(["--config", "nats.conf"]).current_dir(self.sandbox.folder()));
        self.sandbox.wait_until("it listens", PATIENCE, || TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok());
    }

    pub fn stop(&self, signal: i32) {
        self.sandbox.stop(signal, PATIENCE);
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Runs `work` on a connection of its own.
    pub fn with_client<T>(&self, work: impl AsyncFnOnce(Client) -> T) -> T {
        self.runtime.block_on(async {
            work(ConnectOptions::new().connect(self.url()).await.expect("cannot connect to NATS")).await
        })
    }

    /// Calls JetStream's API, as in `STREAM.INFO.orders`.
    pub fn api(&self, call: &str, body: &Value) -> Value {
        self.with_client(async |client| api(&client, call, body).await)
    }

    /// 0 if there is no such stream.
    pub fn count(&self, stream: &str) -> u64 {
        self.api(&format!("STREAM.INFO.{stream}"), &Value::Null)["state"]["messages"].as_u64().unwrap_or(0)
    }

    /// Up to 65,536 messages.
    pub fn read(&self, stream: &str) -> Vec<NatsMessage> {
        let count = self.count(stream) as usize;
        self.with_client(async |client| {
            let inbox = client.new_inbox();
            let messages = client.subscribe(inbox.clone()).await.expect("cannot subscribe");
            let consumer =
                json!({ "stream_name": stream, "config": { "deliver_subject": inbox, "ack_policy": "none" } });
            api(&client, &format!("CONSUMER.CREATE.{stream}"), &consumer).await;
            let message = |message: async_nats::Message| {
                let headers = message.headers.iter().flat_map(|headers| headers.iter());
                NatsMessage {
                    headers: headers.map(|(name, values)| (name.to_string(), values[0].to_string())).collect(),
                    subject: message.subject.to_string(),
                    payload: String::from_utf8_lossy(&message.payload).into_owned(),
                }
            };
            tokio::time::timeout(PATIENCE, messages.take(count).map(message).collect())
                .await
                .expect("messages are missing")
        })
    }
}

async fn api(client: &Client, call: &str, body: &Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let reply = client.request(format!("$JS.API.{call}"), body.into()).await.expect("JetStream did not answer");
    serde_json::from_slice(&reply.payload).expect("JetStream's answer is JSON")
}
