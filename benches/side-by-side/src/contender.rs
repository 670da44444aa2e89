//! Starts and stops each contender for one turn.

use std::fmt;
use std::process::Command;
use std::time::Duration;

use wakeline_services::{Debezium, Sandbox, WakelineProcess, free_port};

use crate::debezium;
use crate::options::{Case, Options};
use crate::rig::Rig;
use crate::workload::{PUBLICATION, SLOT, TABLE, Workload};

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
    /// One of the case `sinks`, which runs them itself.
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

/// One contender's turn at one case, with a slot and an empty topic of its own.
pub struct Turn<'a> {
    pub rig: &'a Rig<'a>,
    pub workload: &'a Workload<'a>,
    pub case: Case,
    pub contender: Contender,
    pub topic_prefix: String,
    /// Where the built-in registry listens, if this turn writes Avro.
    pub registry: Option<String>,
}

impl<'a> Turn<'a> {
    pub fn prepare(rig: &'a Rig, workload: &'a Workload, case: Case, contender: Contender) -> Self {
        match case {
            Case::Bulk | Case::Oltp | Case::Remote | Case::Sinks => workload.create_slot_before_backlog(),
            Case::Latency => workload.create_slot_on_empty_table(),
            // A snapshot starts with making the slot.
            _ => {}
        }
        let is_avro = match contender {
            Contender::AvroWakeline => true,
            Contender::Wakeline | Contender::ExactlyOnce | Contender::UnpacedWakeline => rig.options.encoding == "avro",
            _ => false,
        };
        let registry = is_avro.then(|| format!("127.0.0.1:{}", free_port()));
        let turn = Self { rig, workload, case, contender, topic_prefix: case.to_string(), registry };
        rig.kafka.create_topic(&turn.topic(), 1, &[]);
        rig.wait_until_broker_rests();
        turn
    }

    pub fn topic(&self) -> String {
        format!("{}.{TABLE}", self.topic_prefix)
    }

    pub fn start(&self) -> Running {
        match self.contender {
            Contender::Wakeline | Contender::AvroWakeline | Contender::ExactlyOnce | Contender::UnpacedWakeline => {
                self.start_wakeline()
            }
            Contender::Debezium => Running::Debezium(debezium::start(self)),
            Contender::Recvlogical => Running::Recvlogical(start_recvlogical(
                &self.rig.postgres,
                &self.rig.database_url(&self.workload.database),
            )),
            Contender::Named(name) => unreachable!("{name} takes no turn at Kafka"),
            Contender::DeletingWakeline | Contender::FlightClient => unreachable!("the amp case takes no turns"),
        }
    }

    pub fn clean_up(self) {
        self.workload.drop_slot(SLOT);
        self.rig.kafka.delete_topic(&self.topic());
        if self.contender == Contender::ExactlyOnce {
            self.rig.kafka.delete_topic(STATE_TOPIC);
        }
    }

    /// With default settings, but for what the case is about.
    fn start_wakeline(&self) -> Running {
        let options = self.rig.options;
        let snapshot = match self.case {
            Case::Snapshot => format!("snapshot = 'initial'\nsnapshot_threads = {SNAPSHOT_THREADS}"),
            _ => "snapshot = 'never'".to_owned(),
        };
        let pacing = if self.contender == Contender::UnpacedWakeline { "pacing = 'off'" } else { "" };
        let delivery = match self.contender {
            Contender::ExactlyOnce => format!("delivery = 'exactly-once'\nstate_topic = '{STATE_TOPIC}'"),
            _ => String::new(),
        };
        let avro = self.registry.as_ref().map(|address| format!("encoding = 'avro'\n[registry]\nlisten = '{address}'"));
        let pipeline = format!(
            "[sources.bench]
             url = '{url}'
             tables = ['{TABLE}']
             slot = '{SLOT}'
             publication = '{PUBLICATION}'
             {snapshot}
             {pacing}

             [sinks.kafka]
             type = 'kafka'
             brokers = '{brokers}'
             topic_prefix = '{topic_prefix}'
             format = '{format}'
             {delivery}
             {avro}",
            url = self.rig.database_url(&self.workload.database),
            brokers = self.rig.kafka.brokers(),
            topic_prefix = self.topic_prefix,
            format = options.format,
            avro = avro.unwrap_or_default(),
        );
        start_wakeline(options, self.case, &pipeline)
    }
}

pub fn start_recvlogical(postgres: &wakeline_services::Postgres, url: &str) -> Sandbox {
    let sandbox = Sandbox::new("pg_recvlogical");
    let mut command = postgres.tool("pg_recvlogical");
    command
        .args(["--dbname", url, "--slot", SLOT])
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
