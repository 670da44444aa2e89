//! A stand-in for Amp, whose server cannot be installed. It speaks Amp's dialect of Arrow Flight over a chain that its
//! owner mines and forks, and answers every query with that chain's rows.

mod chain;
mod flight;
mod logs;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_flight::FlightDescriptor;
use arrow_flight::flight_service_server::FlightServiceServer;
use arrow_schema::SchemaRef;
use serde_json::Value;
use tokio::sync::{oneshot, watch};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use self::chain::Chain;
pub use self::logs::{Log, logs_in};
use crate::{Certificates, free_port};

pub const NETWORK: &str = "testnet";

/// How the server behaves. [`Amp::set`] changes it while it runs.
#[derive(Clone)]
pub struct Behaviour {
    pub schema: SchemaRef,
    pub token: Option<String>,
    /// The most that one microbatch covers.
    pub microbatch_blocks: usize,
    /// Each microbatch waits before its last message.
    pub withholds_watermarks: bool,
    /// A microbatch that would start at this block waits, in silence.
    pub stalls_at: Option<u64>,
    /// Added to the time of each block.
    pub seconds_ahead: u64,
    /// Whether a cursor on an orphaned block is traced back to its fork.
    pub remembers_orphans: bool,
    /// Sent in place of the chain: each message's number of rows, and its metadata.
    pub script: Option<Vec<(usize, Value)>>,
}

struct World {
    behaviour: Behaviour,
    chain: Chain,
    /// Streams end when this changes.
    outages: u64,
    /// The block that each query asked to resume behind.
    cursors: Vec<Option<u64>>,
}

pub struct Amp {
    world: Arc<watch::Sender<World>>,
    port: u16,
    _stops_when_dropped: oneshot::Sender<()>,
}

impl Amp {
    /// With an empty chain whose first block will be 100, and the columns of Amp's `logs` table.
    pub fn start() -> Self {
        Self::serve(Server::builder())
    }

    pub fn start_with_tls(certificates: &Certificates) -> Self {
        let [certificate, key] =
            [certificates.server_cert(), certificates.server_key()].map(|path| std::fs::read(path).unwrap());
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
        Self::serve(Server::builder().tls_config(tls).unwrap())
    }

    fn serve(mut server: Server) -> Self {
        let behaviour = Behaviour {
            schema: logs::batch(0, [0; 32], 0).schema(),
            token: None,
            microbatch_blocks: 1000,
            withholds_watermarks: false,
            stalls_at: None,
            seconds_ahead: 0,
            remembers_orphans: true,
            script: None,
        };
        let world = World { behaviour, chain: Chain::default(), outages: 0, cursors: Vec::new() };
        let (world, port, (stop, stopped)) = (Arc::new(watch::Sender::new(world)), free_port(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let incoming = {
            let _context = runtime.enter();
            TcpIncoming::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).unwrap().with_nodelay(Some(true))
        };
        let router = server.add_service(FlightServiceServer::new(flight::Service(world.clone())));
        std::thread::spawn(move || {
            runtime.spawn(router.serve_with_incoming(incoming));
            let _ = runtime.block_on(stopped);
        });
        Self { world, port, _stops_when_dropped: stop }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("amp://127.0.0.1:{}", self.port)
    }

    pub fn set(&self, change: impl FnOnce(&mut Behaviour)) {
        self.world.send_modify(|world| change(&mut world.behaviour));
    }

    /// Adds blocks that have these numbers of logs.
    pub fn mine(&self, blocks: &[usize]) {
        self.fork(0, blocks);
    }

    /// Replaces the last `depth` blocks, in one step.
    pub fn fork(&self, depth: usize, blocks: &[usize]) {
        self.world.send_modify(|World { chain, .. }| {
            chain.take_back(depth);
            blocks.iter().for_each(|&rows| chain.push(|number, hash| logs::batch(number, hash, rows)));
        });
    }

    /// The same with one block of any rows, whose columns become the query's.
    pub fn fork_to_rows(&self, depth: usize, rows: RecordBatch) {
        self.world.send_modify(|world| {
            world.behaviour.schema = rows.schema();
            world.chain.take_back(depth);
            world.chain.push(|_, _| rows);
        });
    }

    /// Mines a few blocks, or replaces up to `deepest` with at least as many.
    pub fn move_at_random(&self, random: &mut fastrand::Rng, deepest: usize) {
        let length = self.world.borrow().chain.blocks().len();
        let depth = if random.u8(..3) == 0 { random.usize(..=deepest.min(length)) } else { 0 };
        let blocks: Vec<_> = (0..depth.max(1) + random.usize(..3)).map(|_| random.usize(..4)).collect();
        self.set(|behaviour| behaviour.microbatch_blocks = random.usize(1..5));
        self.fork(depth, &blocks);
    }

    /// Fails every open stream.
    pub fn cut_streams(&self) {
        self.world.send_modify(|world| world.outages += 1);
    }

    /// The logs of the canonical chain, in order.
    pub fn canonical(&self) -> Vec<Log> {
        self.world.borrow().chain.blocks().iter().flat_map(|block| logs_in(&block.rows)).collect()
    }

    /// The number and hash of the last block.
    pub fn tip(&self) -> (u64, String) {
        self.world.borrow().chain.blocks().last().map(|block| (block.number, chain::hex(&block.hash))).unwrap()
    }

    /// For each query so far, the block that it asked to resume behind.
    pub fn cursors(&self) -> Vec<Option<u64>> {
        self.world.borrow().cursors.clone()
    }
}

/// What a client sends to plan a query.
pub fn descriptor(sql: &str) -> FlightDescriptor {
    FlightDescriptor::new_cmd(flight::command(sql))
}
