//! Starts and stops each contender for one turn.

use std::fmt;
use std::process::Command;
use std::time::Duration;

use wakeline_services::{Debezium, Sandbox, WakelineProcess, free_port};

use crate::case::Case;
use crate::debezium;
use crate::options::Options;
use crate::rig::Rig;
use crate::shapes::Shape;
use crate::topics::Topics;
use crate::workload::{PUBLICATION, TABLE, Workload};

pub const SNAPSHOT_THREADS: u32 = 2;
const STATE_TOPIC: &str = "state";
const STOP_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Contender {
    Wakeline,
    AvroWakeline,
    ExactlyOnce,
    UnpacedWakeline,
    Debezium,
    Recvlogical,
    /// One of a case that runs them itself.
    Named(&'static str),
    DeletingWakeline,
    FlightClient,
}

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Wakeline => "wakeline",
            Self::AvroWakeline => "wakeline in Avro",
            Self::ExactlyOnce => "wakeline, exactly-once",
            Self::UnpacedWakeline => "wakeline with pacing off",
            Self::Debezium => "Debezium",
            Self::Recvlogical => "pg_recvlogical",
            Self::Named(name) => name,
            Self::DeletingWakeline => "wakeline deleting",
            Self::FlightClient => "a bare Flight client",
        })
    }
}

/// One contender's turn at one case, with slots and empty topics of its own.
pub struct Turn<'a> {
    pub rig: &'a Rig<'a>,
    /// One for each source. Its database's name is the prefix of its topics.
    pub workloads: &'a [Workload<'a>],
    pub topics: Topics<'a>,
    pub case: Case,
    pub contender: Contender,
    /// Where the built-in registry listens, if this turn writes Avro.
    pub registry: Option<String>,
}

impl<'a> Turn<'a> {
    pub fn prepare(rig: &'a Rig, workloads: &'a [Workload], case: Case, contender: Contender) -> Self {
        let mut topics = Vec::new();
        for workload in workloads {
            match case {
                // A snapshot starts with making the slot.
                Case::Snapshot => {}
                Case::Latency => workload.create_slot_on_empty_table(),
                _ => workload.create_slot_before_backlog(),
            }
            topics.extend(workload.tables().iter().map(|table| format!("{}.{table}", workload.database)));
        }
        if case.shape().tables == 1 {
            topics.iter().for_each(|topic| rig.kafka.create_topic(topic, 1, &[]));
        }
        let is_avro = match contender {
            Contender::AvroWakeline => true,
            Contender::Wakeline | Contender::ExactlyOnce | Contender::UnpacedWakeline => rig.options.encoding == "avro",
            _ => false,
        };
        let registry = is_avro.then(|| format!("127.0.0.1:{}", free_port()));
        rig.wait_until_broker_rests();
        Self { rig, workloads, topics: Topics::new(&rig.kafka, topics), case, contender, registry }
    }

    /// Of a case that has just one.
    pub fn topic(&self) -> String {
        format!("{}.{TABLE}", self.workloads[0].database)
    }

    pub fn start(&self) -> Running {
        match self.contender {
            Contender::Wakeline | Contender::AvroWakeline | Contender::ExactlyOnce | Contender::UnpacedWakeline => {
                self.start_wakeline()
            }
            Contender::Debezium => Running::Debezium(debezium::start(self)),
            Contender::Recvlogical => Running::Recvlogical(start_recvlogical(&self.rig.postgres, &self.workloads[0])),
            Contender::Named(name) => unreachable!("{name} takes no turn at Kafka"),
            Contender::DeletingWakeline | Contender::FlightClient => unreachable!("the amp case takes no turns"),
        }
    }

    pub fn clean_up(self) {
        self.workloads.iter().for_each(Workload::drop_slot);
        self.topics.delete();
        if self.contender == Contender::ExactlyOnce {
            self.rig.kafka.delete_topic(STATE_TOPIC);
        }
    }

    /// With default settings, but for what the case is about.
    fn start_wakeline(&self) -> Running {
        let (rig, Shape { source_keys, sink_keys, .. }) = (self.rig, self.case.shape());
        let snapshot = match self.case {
            Case::Snapshot => format!("snapshot = 'initial'\nsnapshot_threads = {SNAPSHOT_THREADS}"),
            _ => "snapshot = 'never'".to_owned(),
        };
        let pacing = if self.contender == Contender::UnpacedWakeline { "pacing = 'off'" } else { "" };
        let delivery = match self.contender {
            Contender::ExactlyOnce => format!("delivery = 'exactly-once'\nstate_topic = '{STATE_TOPIC}'"),
            _ => String::new(),
        };
        let property = |(key, value)| format!("properties.'{key}' = '{value}'\n");
        let properties: String = rig.librdkafka_properties().into_iter().map(property).collect();
        let avro = self.registry.as_ref().map(|address| format!("encoding = 'avro'\n[registry]\nlisten = '{address}'"));
        let pipeline = |workload: &Workload| {
            format!(
                "[sources.{name}]
                 {address}
                 {snapshot}
                 {pacing}
                 {source_keys}

                 [sinks.{name}]
                 type = 'kafka'
                 source = '{name}'
                 brokers = '{brokers}'
                 format = '{format}'
                 {properties}
                 {sink_keys}
                 {delivery}
                 {avro}
                ",
                name = workload.database,
                address = workload.source_keys(&rig.database_url(&workload.database)),
                brokers = rig.brokers,
                format = rig.options.format,
                avro = avro.as_deref().unwrap_or_default(),
            )
        };
        start_wakeline(rig.options, self.case, &self.workloads.iter().map(pipeline).collect::<String>())
    }
}

pub fn start_recvlogical(postgres: &wakeline_services::Postgres, workload: &Workload) -> Sandbox {
    let sandbox = Sandbox::new("pg_recvlogical");
    let mut command = postgres.tool("pg_recvlogical");
    command
        .args(["--dbname", &postgres.url(&workload.database), "--slot", &workload.slot])
        .args(["--start", "--no-loop", "--file", "/dev/null", "--option", "proto_version=1"])
        .args(["--option", &format!("publication_names={PUBLICATION}")]);
    sandbox.spawn(&mut command);
    sandbox
}

pub fn start_wakeline(options: &Options, case: Case, pipeline: &str) -> Running {
    let process = WakelineProcess::start(&options.wakeline, pipeline);
    let pid = process.sandbox().running_pid().to_string();
    eprintln!("{case}: wakeline is process {pid}");
    let profiler = options.profiler.as_ref().map(|command| {
        let profiler = Sandbox::new("profiler");
        profiler.spawn(Command::new("sh").arg("-c").arg(format!("exec {}", command.replace("{pid}", &pid))));
        profiler
    });
    Running::Wakeline { process, profiler }
}

pub enum Running {
    Wakeline { process: WakelineProcess, profiler: Option<Sandbox> },
    Debezium(Debezium),
    Recvlogical(Sandbox),
}

impl Running {
    pub fn sandbox(&self) -> &Sandbox {
        match self {
            Self::Wakeline { process, .. } => process.sandbox(),
            Self::Debezium(debezium) => debezium.sandbox(),
            Self::Recvlogical(sandbox) => sandbox,
        }
    }

    pub fn stop(self) {
        match self {
            Self::Wakeline { process, profiler } => {
                if let Some(profiler) = profiler {
                    profiler.stop(libc::SIGINT, STOP_TIMEOUT);
                    eprint!("{}", profiler.log());
                }
                process.stop();
            }
            Self::Debezium(debezium) => debezium.stop(),
            Self::Recvlogical(sandbox) => drop(sandbox.stop(libc::SIGINT, STOP_TIMEOUT)),
        }
    }
}
