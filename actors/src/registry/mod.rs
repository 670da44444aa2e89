//! The SchemaRegistry: each table's versions, whether a sink may be sent them, and the ids of their wire schemas.
//! Once a source has started, its writes to these go through this mailbox, so a verdict and an operator's acceptance
//! cannot cross.

mod admission;
mod diff;
mod history;

use std::sync::Arc;

pub(crate) use admission::{Admission, Standing, Step, take_back_uncommitted};
pub use diff::{ChangeKind, ColumnChange, Compatibility, JudgedChange, OnIncompatible, Verdict};
pub(crate) use diff::{judge, key_of};
pub use history::Version;
pub(crate) use history::{Sighting, load as load_history, rebase};

use crate::format::WireSchema;
use crate::model::{Table, TableName};
use crate::runtime::{Answer, Role};
use crate::store::{Durability, Key, Kind, Store};
use crate::{Fault, SourceSpec};

pub(crate) struct Message(pub Arc<SourceSpec>, pub Request);

pub(crate) enum Request {
    /// Answers with the table, its version set.
    Register(Sighting, Answer<Arc<Table>>),
    Admit {
        sink: usize,
        table: Arc<Table>,
        reply: Answer<Admission>,
    },
    Record {
        sink: usize,
        table: TableName,
        standing: Standing,
        /// It counts only if the sink commits what it has just been sent.
        is_provisional: bool,
        reply: Answer<()>,
    },
    /// Accepts what the table is held at, and answers with those versions.
    Accept(TableName, Answer<Vec<u32>>),
    /// Accepts changes that have yet to happen, once each.
    Approve(TableName, Vec<ColumnChange>, Answer<()>),
    /// Looks up the id that the named registry gave a schema, or stores it.
    WireId {
        registry: String,
        schema: WireSchema,
        id: Option<u32>,
        reply: Answer<Option<u32>>,
    },
}

pub(crate) struct SchemaRegistry {
    pub store: Store,
}

impl Role for SchemaRegistry {
    type Message = Message;

    async fn handle(&mut self, Message(spec, request): Message) -> Result<(), Fault> {
        self.store
            .run(move |store| {
                serve(store, &spec, request);
                Ok(())
            })
            .await
    }
}

fn serve(store: &Store, spec: &SourceSpec, request: Request) {
    match request {
        Request::Register(sighting, reply) => drop(reply.send(history::register(store, spec, sighting))),
        Request::Admit { sink, table, reply } => drop(reply.send(admission::admit(store, spec, sink, &table))),
        Request::Record { sink, table, standing, is_provisional, reply } => {
            drop(reply.send(admission::record(store, spec, sink, &table, &standing, is_provisional)))
        }
        Request::Accept(table, reply) => drop(reply.send(admission::accept(store, spec, &table))),
        Request::Approve(table, changes, reply) => drop(reply.send(history::approve(store, spec, &table, changes))),
        Request::WireId { registry, schema, id, reply } => {
            let key = Key::new(&spec.name, Kind::WireId).text(&registry).text(&schema.subject).text(&schema.text);
            // No cursor can be stored ahead of it, which is all the durability that it needs.
            let _ = reply.send(match id {
                Some(id) => store.put(key, &id, Durability::Logged).map(|()| Some(id)),
                None => store.get(&key),
            });
        }
    }
}
