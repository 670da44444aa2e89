//! The config that a seed stands for.

use std::sync::Arc;
use std::time::Duration;

use super::chance::{one_in, pick};
use super::format::Plain;
use super::host::Process;
use super::sink::ScriptedSink;
use super::source::ScriptedSource;
use super::world::world;
use crate::{
    Compatibility, Extras, Fault, GapPolicy, Lease, OnIncompatible, SinkSpec, SinkTuning, SourceSpec, SupervisionSpec,
    Tunable, Tuning,
};

pub const SOURCE: &str = "db";
/// It leaves each pool room for one batch.
const SMALLEST_MEMORY: usize = 8 << 10;
pub const MAX_PADDING_BYTES: usize = 40_000;
const BLOCKED_AFTER: Duration = Duration::from_millis(400);
pub const SUPERVISION: SupervisionSpec =
    SupervisionSpec { stall_timeout: Duration::from_secs(2), breaker_cooldown: Duration::from_secs(1) };

#[derive(Clone, Debug)]
pub struct Setup {
    pub tables: usize,
    pub keyless: Option<usize>,
    pub sinks: Vec<SinkSetup>,
    /// Whether the script does what may hold a table.
    pub holds: bool,
    /// Whether the script takes the state folder away, or in a cluster moves the source to the other node.
    pub loses_state: bool,
    pub is_cluster: bool,
    pub has_bookmarks: bool,
    /// Added to each row, so that a few of them fill a pool or a load from the spool.
    pub padding_bytes: usize,
    /// One in how many points has a mishap.
    pub mishap_odds: Option<u32>,
    pub max_retained_log: u64,
    memory: usize,
    on_gap: GapPolicy,
    snapshot_threads: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct SinkSetup {
    pub by_topic: bool,
    /// Set if it is exactly-once.
    pub transaction_bytes: Option<usize>,
    pub latency_ms: u64,
    marks_transactions: bool,
    has_heartbeats: bool,
    batch_bytes: usize,
}

pub fn sink_name(sink: usize) -> String {
    format!("k{sink}")
}

impl Setup {
    pub fn draw() -> Self {
        let has_exact = !one_in(4);
        let sink = |index| SinkSetup {
            by_topic: one_in(2),
            transaction_bytes: (has_exact && (index == 0 || !one_in(3))).then(|| pick(&[150, usize::MAX, usize::MAX])),
            latency_ms: pick(&[2, 20, 120]),
            marks_transactions: one_in(4),
            has_heartbeats: one_in(8),
            batch_bytes: pick(&[1, 150, 1 << 20]),
        };
        let (tables, loses_state) = (pick(&[1, 2, 2, 3]), has_exact && !one_in(3));
        let sinks: Vec<_> = (0..pick(&[1, 2])).map(sink).collect();
        Self {
            is_cluster: loses_state && sinks.iter().all(|sink| sink.transaction_bytes.is_some()) && !one_in(3),
            tables,
            keyless: one_in(4).then_some(tables - 1),
            sinks,
            holds: !one_in(3),
            loses_state,
            has_bookmarks: one_in(4),
            padding_bytes: pick(&[0, 0, MAX_PADDING_BYTES]),
            mishap_odds: pick(&[None, Some(150), Some(60), Some(30)]),
            max_retained_log: pick(&[40, u64::MAX]),
            memory: pick(&[SMALLEST_MEMORY, 160 << 10, 4 << 20][loses_state.into()..]),
            on_gap: pick(&[GapPolicy::Halt, GapPolicy::Resnapshot]),
            snapshot_threads: pick(&[1, 2]),
        }
    }

    pub fn spec(&self) -> SourceSpec {
        let sink = |(index, sink): (usize, &SinkSetup)| SinkSpec {
            name: sink_name(index),
            sink: Box::new(ScriptedSink { index, setup: *sink }),
            format: Box::new(Plain { marks_transactions: sink.marks_transactions }),
            registrar: None,
            topic: Box::new(|table| table.name.clone()),
            extras: Extras { heartbeat: sink.has_heartbeats.then_some(Duration::from_secs(2)), ..Extras::default() },
        };
        let tuning = |sink: &SinkSetup| SinkTuning { batch_bytes: sink.batch_bytes, backpressure: None };
        SourceSpec {
            name: SOURCE.into(),
            source: Arc::new(ScriptedSource),
            sinks: self.sinks.iter().enumerate().map(sink).collect(),
            initial_snapshot: true,
            snapshot_threads: self.snapshot_threads,
            fetch_unchanged: false,
            skip_operations: Vec::new(),
            shaping: None,
            lease: self.is_cluster.then(|| Arc::new(Assignment) as Arc<dyn Lease>),
            tuning: Tunable::new(Tuning {
                memory: self.memory,
                snapshot_rate: None,
                on_gap: self.on_gap,
                max_retained_log: self.max_retained_log,
                blocked_after: BLOCKED_AFTER,
                compatibility: Box::new(|_| Compatibility::Backward),
                on_incompatible: OnIncompatible::Hold,
                show_rows: false,
                sinks: self.sinks.iter().map(tuning).collect(),
            }),
        }
    }
}

struct Assignment;

#[async_trait::async_trait]
impl Lease for Assignment {
    async fn confirm(&self) -> Result<(), Fault> {
        let is_owner = world(|world| world.owner) == Process::current().node();
        is_owner.ok_or_else(|| Fault::transient("another node has the source"))
    }
}
