//! The two calls that Amp answers. Messages are encoded one by one, since arrow-flight's encoder drops empty batches.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use arrow_ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use prost::Message;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tonic::{Request, Response, Status, Streaming};

use super::chain::{self, Block, Cursor};
use super::{Behaviour, NETWORK, World, logs};

const STATEMENT_TYPE: &str = "type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery";

/// Has the fields of both protobuf's `Any` and Flight SQL's `CommandStatementQuery`.
#[derive(Message)]
struct Pair {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(bytes, tag = "2")]
    bytes: Vec<u8>,
}

pub fn command(sql: &str) -> Vec<u8> {
    let statement = Pair { text: sql.into(), bytes: Vec::new() };
    Pair { text: STATEMENT_TYPE.into(), bytes: statement.encode_to_vec() }.encode_to_vec()
}

fn sql_of(descriptor: &FlightDescriptor) -> Option<String> {
    let any = Pair::decode(descriptor.cmd.clone()).ok()?;
    let is_statement = descriptor.r#type() == DescriptorType::Cmd && any.text == STATEMENT_TYPE;
    Some(Pair::decode(&any.bytes[..]).ok().filter(|_| is_statement)?.text)
}

fn header<'a, T>(request: &'a Request<T>, name: &str) -> &'a str {
    request.metadata().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

type Answer<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

fn unimplemented<T>() -> Answer<T> {
    Err(Status::unimplemented("only GetFlightInfo and DoGet are served"))
}

pub struct Service(pub(super) Arc<watch::Sender<World>>);

impl Service {
    /// As a gateway would. It quotes what it was sent, which a client must not pass on.
    fn authorize<T>(&self, request: &Request<T>) -> Result<(), Status> {
        let sent = header(request, "authorization");
        match &self.0.borrow().behaviour.token {
            Some(token) if sent != format!("Bearer {token}") => Err(Status::unauthenticated(format!("refused {sent}"))),
            _ => Ok(()),
        }
    }
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Items<HandshakeResponse>;
    type ListFlightsStream = Items<FlightInfo>;
    type DoGetStream = Items<FlightData>;
    type DoPutStream = Items<PutResult>;
    type DoExchangeStream = Items<FlightData>;
    type DoActionStream = Items<arrow_flight::Result>;
    type ListActionsStream = Items<ActionType>;

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        self.authorize(&request)?;
        let sql = sql_of(request.get_ref()).filter(|sql| sql.starts_with("SELECT"));
        let sql = sql.ok_or_else(|| Status::invalid_argument("the SQL cannot be parsed"))?;
        let is_stream = ["true", "1"].contains(&&*header(&request, "amp-stream").to_lowercase());
        let resume: Value = serde_json::from_str(header(&request, "amp-resume")).unwrap_or_default();
        if resume.is_object() && resume[NETWORK].is_null() {
            return Err(Status::internal("the cursor lacks the network"));
        }
        let cursor = resume[NETWORK]["number"].as_u64().zip(resume[NETWORK]["hash"].as_str());
        self.0.send_modify(|world| world.cursors.push(cursor.map(|cursor| cursor.0)));
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(json!((sql, is_stream, cursor)).to_string()));
        let info = FlightInfo::new().try_with_schema(&self.0.borrow().behaviour.schema).unwrap();
        Ok(Response::new(info.with_endpoint(endpoint)))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        self.authorize(&request)?;
        let (sql, is_stream, cursor): (String, bool, _) =
            serde_json::from_slice(&request.get_ref().ticket).map_err(|_| Status::invalid_argument("a bad ticket"))?;
        if is_stream && sql.contains("LIMIT") {
            return Err(Status::invalid_argument("LIMIT cannot be streamed"));
        }
        let (out, mut messages) = mpsc::channel(1);
        let (mut world, behaviour) = (self.0.subscribe(), self.0.borrow().behaviour.clone());
        let outages = world.borrow().outages;
        let mut sender = Sender { world: world.clone(), behaviour, out: out.clone(), dictionaries: None };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = async { drop(world.wait_for(|world| world.outages != outages).await) } => {
                    let _ = out.send(Err(Status::internal("an outage"))).await;
                }
                () = out.closed() => {}
                () = sender.run(cursor, is_stream) => {}
            }
        });
        Ok(Response::new(stream::poll_fn(move |context| messages.poll_recv(context)).boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        unimplemented()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        unimplemented()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        unimplemented()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        unimplemented()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        unimplemented()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        unimplemented()
    }

    async fn do_action(&self, _: Request<Action>) -> Answer<Self::DoActionStream> {
        unimplemented()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        unimplemented()
    }
}

struct Sender {
    world: watch::Receiver<World>,
    /// As it was when the stream began.
    behaviour: Behaviour,
    out: mpsc::Sender<Result<FlightData, Status>>,
    /// `None` until the schema is sent.
    dictionaries: Option<DictionaryTracker>,
}

impl Sender {
    async fn run(&mut self, mut cursor: Option<Cursor>, is_stream: bool) {
        let empty = RecordBatch::new_empty(self.behaviour.schema.clone());
        if let Some(script) = self.behaviour.script.take() {
            for (rows, metadata) in script {
                self.send(&logs::batch(0, [1; 32], rows), &metadata).await;
            }
            return;
        }
        if self.world.borrow().chain.blocks().is_empty() {
            return self.send(&empty, &json!({ "ranges": [], "ranges_complete": true })).await;
        }
        let mut remembers_orphans = self.behaviour.remembers_orphans;
        while let Some(blocks) = self.next_microbatch(cursor.as_ref(), remembers_orphans, is_stream).await {
            drop(self.world.wait_for(|world| world.behaviour.stalls_at != Some(blocks[0].number)).await);
            let metadata = chain::metadata(&blocks, false);
            // It opens with a keep-alive.
            for rows in
                [&empty].into_iter().chain(blocks.iter().map(|block| &block.rows).filter(|rows| rows.num_rows() > 0))
            {
                self.send(rows, &metadata).await;
            }
            drop(self.world.wait_for(|world| !world.behaviour.withholds_watermarks).await);
            self.send(&empty, &chain::metadata(&blocks, true)).await;
            (cursor, remembers_orphans) = (blocks.last().map(|last| (last.number, chain::hex(&last.hash))), true);
        }
    }

    async fn next_microbatch(
        &mut self,
        cursor: Option<&Cursor>,
        remembers_orphans: bool,
        waits: bool,
    ) -> Option<Vec<Block>> {
        let is_due = |world: &World| !waits || !world.chain.behind(cursor, remembers_orphans).is_empty();
        let world = self.world.wait_for(is_due).await.ok()?;
        let blocks = world.chain.behind(cursor, remembers_orphans).iter().take(world.behaviour.microbatch_blocks);
        let ahead =
            |block: &Block| Block { timestamp: block.timestamp + world.behaviour.seconds_ahead, ..block.clone() };
        Some(blocks.map(ahead).collect::<Vec<_>>()).filter(|blocks| !blocks.is_empty())
    }

    async fn send(&mut self, batch: &RecordBatch, metadata: &Value) {
        let (generator, options, mut messages) = (IpcDataGenerator::default(), IpcWriteOptions::default(), Vec::new());
        let tracker = self.dictionaries.get_or_insert_with(|| {
            let mut tracker = DictionaryTracker::new(false);
            messages.push(generator.schema_to_bytes_with_dictionary_tracker(
                batch.schema_ref(),
                &mut tracker,
                &options,
            ));
            tracker
        });
        let (dictionaries, rows) = generator.encode(batch, tracker, &options, &mut IpcWriteContext::default()).unwrap();
        let rows = FlightData::from(rows).with_app_metadata(metadata.to_string());
        for message in messages.into_iter().chain(dictionaries).map(FlightData::from).chain([rows]) {
            // The task ends as soon as the client has gone.
            let _ = self.out.send(Ok(message)).await;
        }
    }
}
