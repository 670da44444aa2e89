//! The built-in registry. Its only store is a Kafka topic, which any number of nodes may share.
//!
//! A node never decides an id or a version: it appends a subject and a text to the topic's one partition, and reads
//! the outcome back. As [`Catalog`] is a function of those records alone, every node gives the same answers without
//! a leader or a lock, and an id that has been read back is durable.

mod api;
mod catalog;
mod equivalence;
mod keeper;
mod record;
mod topic;
mod writer;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use wakeline_actors::Fault;
use wakeline_actors::format::{Registrar, Undeliverable, WireSchema};

pub use api::serve;

use self::catalog::Catalog;
use self::keeper::{Keeper, Request};
use crate::check::{Finding, Severity};
use crate::sink::kafka::{self, topics::IfAbsent};
use crate::wording::counted;

#[derive(Clone)]
pub struct Settings {
    pub listen: SocketAddr,
    pub topic: String,
    /// Those of the first Avro sink.
    pub kafka: kafka::Settings,
}

#[derive(Default)]
struct Known {
    /// `None` until the topic has been read to its end.
    catalog: Option<Catalog>,
    /// Why the last attempt to read it failed.
    fault: Option<Fault>,
}

pub struct BuiltIn {
    known: Arc<RwLock<Known>>,
    requests: mpsc::Sender<Request>,
}

impl BuiltIn {
    /// Starts reading the topic, and goes on until it is dropped.
    pub fn start(settings: Settings) -> Self {
        let (known, (requests, inbox), runtime) = (Arc::default(), mpsc::channel(), Handle::current());
        let shared = Arc::clone(&known);
        let keep = move || {
            let _runtime = runtime.enter();
            Keeper::new(settings, shared).run(&inbox);
        };
        std::thread::Builder::new().name("registry".into()).spawn(keep).expect("a thread can be started");
        Self { known, requests }
    }

    /// Returns once the catalog holds all that was in the topic at the call, and `schema` unless it was refused.
    async fn catch_up(&self, schema: Option<WireSchema>) -> Result<(), Fault> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(Request { schema, reply });
        answer.await.unwrap_or_else(|_| Err(Fault::definite("the built-in registry has stopped. Restart wakeline")))
    }

    fn id_of(&self, schema: &WireSchema) -> Option<u32> {
        Some(self.known.read().catalog.as_ref()?.find(schema)?.id)
    }
}

#[async_trait]
impl Registrar for BuiltIn {
    /// An id that was remembered elsewhere would hide that the topic has lost its schema.
    fn cache_name(&self) -> Option<String> {
        None
    }

    async fn register(&self, schema: &WireSchema) -> Result<Result<u32, Undeliverable>, Fault> {
        if self.id_of(schema).is_none() || self.known.read().fault.is_some() {
            self.catch_up(Some(schema.clone())).await?;
        }
        Ok(self.id_of(schema).ok_or_else(|| {
            Undeliverable(format!(
                "its schema for the subject {} is larger than the registry's topic accepts. Raise that topic's \
                 max.message.bytes, then run `wakeline retry`",
                schema.subject
            ))
        }))
    }
}

/// Every schema in the topic, by id. It writes nothing, and blocks.
pub fn schemas(settings: &Settings) -> Result<Vec<(u32, Arc<str>)>, Fault> {
    let (_, catalog) = topic::Log::read_whole(settings)?;
    Ok(catalog.versions().iter().map(|version| (version.id, version.text.clone())).collect())
}

pub async fn check(settings: Settings) -> Result<Vec<Finding>, Fault> {
    crate::sink::blocking(move || {
        let Settings { listen, topic: name, .. } = &settings;
        let mut findings = Vec::new();
        match topic::inspect(&settings, IfAbsent::Rehearse)? {
            None => findings.push(Severity::Ok.finding(format!("the topic {name} will be created"))),
            Some(description) => {
                let versions = counted(topic::Log::read_whole(&settings)?.1.versions().len(), "schema version");
                findings.push(Severity::Ok.finding(format!("the topic {name} holds {versions}")));
                findings.extend(topic::doubt(name, &description).map(|doubt| Severity::Warning.finding(doubt)));
            }
        }
        if let Err(error) = TcpListener::bind(listen) {
            findings.push(Severity::Warning.finding(format!(
                "cannot listen on {listen}: {error}. Unless wakeline itself is running there, choose another address \
                 with `listen` in [registry]"
            )));
        }
        Ok(findings)
    })
    .await
}
